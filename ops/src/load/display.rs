//! Progress on standard error, and the summary.

use std::time::Duration;

use closedts_bench::{Percentiles, Rate};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::{Moment, Outcome};
use closedts_transport::admin::view::Fact;

pub struct Progress {
    bar: ProgressBar,
    /// Without a terminal, one line is printed for each second.
    printed_seconds: u64,
}

impl Progress {
    pub fn start(nodes: usize, ranges: usize, duration: Duration) -> Self {
        eprintln!("opening {} ranges on {nodes} nodes", HumanCount(ranges as u64));
        let style =
            ProgressStyle::with_template("{bar:12} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style);
        Self { bar: bar.with_finish(ProgressFinish::AndClear), printed_seconds: 0 }
    }

    pub fn show(&mut self, Moment { sample, cost }: &Moment) {
        let line = format!(
            "followers trail {:.0} ms | {:.0} B/tick | {} writes | {} reads served, {} refused",
            sample.staleness_ms.p50,
            cost.wire_bytes_per_tick,
            HumanCount(sample.writes),
            HumanCount(sample.reads_served),
            HumanCount(sample.reads_refused),
        );
        if self.bar.is_hidden() && sample.seconds as u64 > self.printed_seconds {
            self.printed_seconds = sample.seconds as u64;
            eprintln!("{:>3} s  {line}", self.printed_seconds);
        }
        self.bar.set_position((sample.seconds * 1e3) as u64);
        self.bar.set_message(line);
    }
}

/// The headline figures, by name.
pub fn facts(outcome: &Outcome) -> Vec<Fact> {
    let Outcome { nodes, workload, summary, cost, .. } = outcome;
    let count = |count| HumanCount(count).to_string();
    let (rates, trail) = (summary.rates, summary.staleness_ms);
    let (p50, p99) = (summary.propagation_p50_ms, summary.propagation_p99_ms);
    let mut facts = vec![
        ("ranges", format!("{} on {nodes} nodes", count(workload.ranges as u64))),
        ("duration", format!("{:.1} s", summary.seconds)),
        ("writes", achieved(rates.writes)),
        ("reads", achieved(rates.reads)),
        ("lease moves", achieved(rates.lease_moves)),
    ];
    if rates.lease_renewals.requested_per_second > 0.0 {
        facts.push(("lease renewals", achieved(rates.lease_renewals)));
    }
    facts.push(("writes refused", count(summary.writes_refused)));
    if rates.lease_moves.requested_per_second > 0.0 {
        facts.push(("lease moves refused", count(summary.lease_moves_refused)));
    }
    facts.extend([
        ("reads served", count(summary.reads_served)),
        ("reads refused", count(summary.reads_refused)),
        ("stale reads", count(summary.violations)),
        ("write latency", latency(summary.write_latency_ms)),
        ("read latency", latency(summary.read_latency_ms)),
        ("followers trail target", format!("p50 {:.1} ms, p99 {:.1} ms", trail.p50, trail.p99)),
        ("propagation", format!("p50 {p50:.2} ms, p99 {p99:.2} ms")),
        ("bytes per tick and peer", format!("{:.0}", cost.wire_bytes_per_tick)),
    ]);
    facts.extend(spending(outcome));
    facts
}

/// A rate, with decimals only where they matter.
pub fn per_second(rate: f64) -> String {
    if rate < 100.0 {
        ((rate * 100.0).round() / 100.0).to_string()
    } else {
        HumanCount(rate.round() as u64).to_string()
    }
}

fn achieved(rate: Rate) -> String {
    if rate.requested_per_second == 0.0 {
        return "none requested".into();
    }
    format!(
        "{} a second of {} requested ({:.1}% done)",
        per_second(rate.achieved_per_second),
        per_second(rate.requested_per_second),
        rate.percent_done(),
    )
}

fn latency(Percentiles { p50, p99, max }: Percentiles) -> String {
    format!("p50 {p50:.2} ms, p99 {p99:.2} ms, max {max:.2} ms")
}

fn spending(Outcome { summary, cost, .. }: &Outcome) -> Vec<Fact> {
    let cpu = |percent: f64| format!("{percent:.1}% of a core");
    let both = |percent, bytes| format!("{}, {}", cpu(percent), HumanBytes(bytes));
    let process = both(cost.stores_cpu_percent, cost.stores_memory_bytes);
    let generator = ("  requests and checker", cpu(summary.generator_cpu_percent));
    // The two are measured over slightly different stretches, so the rest could dip below zero.
    let rest = cpu((cost.stores_cpu_percent - summary.generator_cpu_percent).max(0.0));
    match cost.all_sidecars_cpu_percent {
        Some(all) => vec![
            ("busiest sidecar", both(cost.sidecar_cpu_percent, cost.sidecar_memory_bytes)),
            ("all sidecars", cpu(all)),
            ("all stores", process),
            generator,
            ("  links to sidecars", rest),
        ],
        None => vec![("whole process", process), generator, ("  links and transports", rest)],
    }
}
