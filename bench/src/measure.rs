use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::Rates;

/// Two days, since a request can be as late as a run is long.
const LONGEST_MICROS: u64 = 2 * 86_400_000_000;

/// One stretch of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    /// When it ended, from the start of the run.
    pub seconds: f64,
    /// Writes that a leaseholder took so far.
    pub writes: u64,
    /// Reads served by followers so far.
    pub reads_served: u64,
    /// Reads refused so far.
    pub reads_refused: u64,
    /// How far followers trailed their policy's target in this stretch.
    pub staleness_ms: Percentiles,
}

/// Points of a distribution.
#[derive(Clone, Copy, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// A whole run.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// How long load was offered.
    pub seconds: f64,
    /// Requested against achieved.
    pub rates: Rates,
    /// Whether any of the rates [fell well short](Rates::shortfalls).
    pub fell_short: bool,
    /// Writes that a leaseholder took.
    pub writes: u64,
    /// Writes that no replica would take, as while a lease moves.
    pub writes_refused: u64,
    /// Leases that their holder gave up.
    pub lease_moves: u64,
    /// Moves that found no lease free to move, or no other replica to take it.
    pub lease_moves_refused: u64,
    /// Reads served by followers. Each was checked against the writes.
    pub reads_served: u64,
    /// Reads that followers refused.
    pub reads_refused: u64,
    /// Stale reads.
    pub violations: u64,
    /// What the first stale read missed.
    pub first_violation: Option<String>,
    /// The median time from a node's closing a timestamp to a follower's being able to serve it.
    pub propagation_p50_ms: f64,
    /// Its 99th percentile.
    pub propagation_p99_ms: f64,
    /// How far followers trailed their policy's target, over all reads.
    pub staleness_ms: Percentiles,
    /// The same distribution as (quantile, milliseconds).
    pub staleness_quantiles: Vec<(f64, f64)>,
    /// From when a write was due until it was proposed or refused.
    pub write_latency_ms: Percentiles,
    /// From when a read was due until it was answered.
    pub read_latency_ms: Percentiles,
    /// Of one core, for the thread that makes, applies and checks every store's requests.
    pub generator_cpu_percent: f64,
}

pub(crate) struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_MICROS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_micros().try_into().unwrap_or(u64::MAX));
    }

    pub(crate) fn millis_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }

    pub(crate) fn percentiles(&self) -> Percentiles {
        Percentiles {
            p50: self.millis_at(0.5),
            p99: self.millis_at(0.99),
            max: self.millis_at(1.0),
        }
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) writes: u64,
    pub(crate) writes_refused: u64,
    pub(crate) lease_moves: u64,
    pub(crate) lease_moves_refused: u64,
    pub(crate) lease_renewals: u64,
    pub(crate) reads_served: u64,
    pub(crate) reads_refused: u64,
    pub(crate) write_latency: Latencies,
    pub(crate) read_latency: Latencies,
    pub(crate) staleness: Latencies,
    recent_staleness: Latencies,
}

impl Tally {
    pub(crate) fn write(&mut self, accepted: bool, latency: Duration) {
        *if accepted { &mut self.writes } else { &mut self.writes_refused } += 1;
        self.write_latency.record(latency);
    }

    pub(crate) fn lease_move(&mut self, moved: bool) {
        *if moved { &mut self.lease_moves } else { &mut self.lease_moves_refused } += 1;
    }

    pub(crate) fn read(&mut self, served: bool, trail: Duration, latency: Duration) {
        *if served { &mut self.reads_served } else { &mut self.reads_refused } += 1;
        self.read_latency.record(latency);
        self.staleness.record(trail);
        self.recent_staleness.record(trail);
    }

    pub(crate) fn sample(&mut self, elapsed: Duration) -> Sample {
        let staleness_ms = self.recent_staleness.percentiles();
        self.recent_staleness.0.reset();
        let Self { writes, reads_served, reads_refused, .. } = *self;
        Sample { seconds: elapsed.as_secs_f64(), writes, reads_served, reads_refused, staleness_ms }
    }
}
