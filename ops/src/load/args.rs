use humantime::format_duration;
use std::{collections::BTreeMap, ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::{Arg, Parser, builder::RangedU64ValueParser};
use closedts_bench::{Ids, Leases, Skew, Workload};
use closedts_wire::limits;

use closedts_transport::{Policy, config::parse_duration};

const MAX_NODES: u64 = 256;
const MAX_RATE: f64 = 1e9;
const MAX_REPLICAS_IN_ALL: usize = 1 << 26;
const MILLISECOND: Duration = Duration::from_millis(1);
/// The timeline grows for as long as a run lasts.
const DURATIONS: RangeInclusive<Duration> = MILLISECOND..=Duration::from_hours(24);
/// Warming up takes two ticks, and must end within the stores' first lease.
const INTERVALS: RangeInclusive<Duration> = MILLISECOND..=Duration::from_secs(20);
const FOLLOWER_DELAYS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_hours(1);

#[derive(Parser)]
#[command(mut_args = take_negative_values, after_help = "Exits 1 if a read was stale or none was served, 2 on an error, and 3 if under 90% of a requested rate was achieved.

Examples:
  closedts load --ranges 1000000 --interval 10ms --report run.html
  closedts load --leases per-range --lease-moves 100 --skew zipf --json
  closedts load --config node-1.toml")]
pub struct LoadArgs {
    /// Nodes to start on loopback
    #[arg(long, default_value = "3", value_parser = count(MAX_NODES))]
    pub(super) nodes: usize,
    /// Load this running sidecar instead, or several. The cluster's name must start with "load-"
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "interval", "policies", "embedded"])]
    pub(super) config: Vec<PathBuf>,
    /// Run each transport inside its store, with no sidecar
    #[arg(long)]
    pub(super) embedded: bool,
    /// Ranges in all
    #[arg(long, default_value = "100000", value_parser = count(limits::RANGES_PER_SENDER as u64))]
    ranges: usize,
    /// How range ids are spread
    #[arg(long, default_value = "sparse")]
    ids: Ids,
    /// Replicas of each range, at most one a node
    #[arg(long, default_value = "3", value_parser = count(MAX_NODES))]
    replicas: usize,
    /// The time between ticks
    #[arg(long, default_value = "50ms", value_parser = |text: &str| within(INTERVALS, parse_duration(text)?))]
    pub(super) interval: Duration,
    /// How many policies: with two or more, one leads and the rest lag
    #[arg(long, default_value = "2", value_parser = count(limits::POLICIES as u64))]
    policies: usize,
    /// The share of ranges under lead policies, from 0 to 1
    #[arg(long, default_value = "0.1", value_parser = |text: &str| number(text, 1.0))]
    lead_share: f64,
    /// Writes a second
    #[arg(long, default_value = "1000", value_parser = rate)]
    write_rate: f64,
    /// Follower reads a second
    #[arg(long, default_value = "20000", value_parser = rate)]
    read_rate: f64,
    /// Which ranges get the writes and reads
    #[arg(long, default_value = "uniform")]
    skew: Skew,
    /// The kind of lease
    #[arg(long, default_value = "shared")]
    leases: Leases,
    /// Lease transfers a second
    #[arg(long, default_value = "0", value_parser = rate)]
    lease_moves: f64,
    /// How long after the leaseholder a follower applies a command
    #[arg(long, default_value = "20ms", value_parser = |text: &str| within(FOLLOWER_DELAYS, parse_duration(text)?))]
    follower_delay: Duration,
    /// How long to offer load, at most a day
    #[arg(long, default_value = "10s", value_parser = run_length)]
    pub(super) duration: Duration,
    /// Seeds the ids, the policies and the requests
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Make the stores ignore their write floors, to see the checker catch stale reads
    #[arg(long)]
    break_promises: bool,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(super) json: bool,
    /// Write a self-contained HTML page with plots
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(mut_args = take_negative_values)]
pub struct DemoArgs {
    /// How long to offer load, at most a day
    #[arg(long, default_value = "10s", value_parser = run_length)]
    duration: Duration,
    /// Make the stores ignore their write floors, to see the checker catch stale reads
    #[arg(long)]
    break_promises: bool,
    /// Run each transport inside its store, with no sidecar
    #[arg(long)]
    embedded: bool,
}

/// The demo is the load generator's defaults.
impl From<DemoArgs> for LoadArgs {
    fn from(DemoArgs { duration, break_promises, embedded }: DemoArgs) -> Self {
        Self { duration, break_promises, embedded, ..Self::parse_from(["load"]) }
    }
}

impl LoadArgs {
    /// Each of these flags may be in bounds, and their product still be far too much.
    pub(super) fn check_size(&self) -> anyhow::Result<()> {
        let nodes = if self.config.is_empty() { self.nodes } else { self.config.len() };
        let in_all = self.ranges * self.replicas.min(nodes);
        ensure!(
            in_all <= MAX_REPLICAS_IN_ALL,
            "--ranges times --replicas is {in_all}, and may be at most {MAX_REPLICAS_IN_ALL}"
        );
        Ok(())
    }

    /// The policies of the transports that the run starts.
    pub(super) fn policies(&self) -> impl Iterator<Item = (String, Policy)> {
        let lag = |millis| Policy::Lag(Duration::from_millis(millis));
        (1..=self.policies as u64).map(move |number| match number {
            1 => ("regional".into(), lag(3000)),
            2 => ("global".into(), Policy::AutoLead),
            _ => (format!("regional-{number}"), lag(3000 + 10 * number)),
        })
    }

    /// TOML for the sidecars that the run starts.
    pub(super) fn sidecar_settings(&self) -> String {
        let table = |(name, policy)| match policy {
            Policy::Lag(lag) => format!("[policies.{name}]\nlag = \"{}\"\n", format_duration(lag)),
            _ => format!("[policies.{name}]\nlead = \"auto\"\n"),
        };
        let policies: String = self.policies().map(table).collect();
        format!("interval = \"{}\"\n{policies}", format_duration(self.interval))
    }

    /// Spreads the ranges over policies, which come by name and with whether each leads.
    pub(super) fn workload(&self, policies: BTreeMap<String, bool>) -> Workload {
        let leads = policies.values().filter(|&&is_lead| is_lead).count();
        let weight = |is_lead| match is_lead {
            _ if leads == 0 || leads == policies.len() => 1.0,
            true => self.lead_share / leads as f64,
            false => (1.0 - self.lead_share) / (policies.len() - leads) as f64,
        };
        Workload {
            ranges: self.ranges,
            ids: self.ids,
            replicas: self.replicas,
            policies: policies
                .iter()
                .map(|(name, &is_lead)| (name.clone(), weight(is_lead)))
                .collect(),
            write_rate: self.write_rate,
            skew: self.skew,
            read_rate: self.read_rate,
            leases: self.leases,
            lease_moves: self.lease_moves,
            follower_delay: self.follower_delay,
            break_promises: self.break_promises,
            seed: self.seed,
        }
    }
}

/// Otherwise `-5s` is taken for an unknown flag, and the error does not say whose value it is.
fn take_negative_values(arg: Arg) -> Arg {
    let has_default_value = arg.get_action().takes_values() && !arg.get_default_values().is_empty();
    arg.allow_hyphen_values(has_default_value)
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn rate(text: &str) -> Result<f64, String> {
    number(text, MAX_RATE)
}

fn number(text: &str, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
    number.ok_or_else(|| format!("expected a number from 0 to {most}"))
}

/// A bare number is seconds.
fn run_length(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        // NaN, negative and huge numbers are all out of bounds.
        Ok(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        Err(_) => parse_duration(text)?,
    };
    within(DURATIONS, duration)
}

fn within(bounds: RangeInclusive<Duration>, duration: Duration) -> Result<Duration, String> {
    let [least, most] = [*bounds.start(), *bounds.end()].map(format_duration);
    let duration = Some(duration).filter(|duration| bounds.contains(duration));
    duration.ok_or_else(|| format!("expected a duration from {least} to {most}"))
}
