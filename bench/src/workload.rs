use std::time::Duration;

use closedts_node::Lai;
use foldhash::HashSet;
use rand::{Rng, RngExt};
use serde::Serialize;

/// What the synthetic stores do.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    /// How many ranges there are in all.
    pub ranges: usize,
    /// How their ids are spread.
    pub ids: Ids,
    /// Replicas of each range, or one on each node if there are fewer nodes.
    pub replicas: usize,
    /// Each policy, and its weight among the ranges.
    pub policies: Vec<(String, f64)>,
    /// Writes a second, over all ranges.
    pub write_rate: f64,
    /// Which ranges are written and read.
    pub skew: Skew,
    /// Follower reads a second.
    pub read_rate: f64,
    /// Which kind of lease the ranges have.
    pub leases: Leases,
    /// Lease transfers a second.
    pub lease_moves: f64,
    /// How long after the leaseholder a follower applies a command.
    #[serde(skip)]
    pub follower_delay: Duration,
    /// Whether the stores ignore their write floors, so that the checker has something to catch.
    pub break_promises: bool,
    /// Seeds every random choice.
    pub seed: u64,
}

/// How N range ids are spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Ids {
    /// 1 to N.
    Dense,
    /// Drawn from 1 to 10N.
    Sparse,
    /// Drawn from all 64 bits.
    Random,
}

/// Which ranges get the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Skew {
    /// All alike.
    Uniform,
    /// The n-th busiest gets 1/n as much as the busiest.
    Zipf,
}

/// Which kind of lease the ranges have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Leases {
    /// One for each node.
    Shared,
    /// One for each range, renewed every 3 s.
    PerRange,
}

/// Distinct range ids, in the order drawn.
pub fn range_ids(ids: Ids, count: usize, rng: &mut impl Rng) -> Vec<u64> {
    let highest = match ids {
        Ids::Dense => return (1..=count as u64).collect(),
        Ids::Sparse => 10 * count as u64,
        Ids::Random => u64::MAX,
    };
    let mut seen = HashSet::default();
    let drawn = std::iter::repeat_with(|| rng.random_range(1..=highest));
    drawn.filter(|&id| seen.insert(id)).take(count).collect()
}

/// A LAI that is log-uniform in 10..1,000,000.
pub fn any_lai(rng: &mut impl Rng) -> Lai {
    Lai(10f64.powf(rng.random_range(1.0..6.0)) as u64)
}
