//! The load that was requested, against the load that was achieved.

use serde::Serialize;

/// Each kind of request.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rates {
    /// A write is done if a leaseholder took it.
    pub writes: Rate,
    /// A read is done if it was answered, since a follower may rightly refuse.
    pub reads: Rate,
    /// A move is done if the leaseholder gave the lease up.
    pub lease_moves: Rate,
    /// Renewals of per-range leases.
    pub lease_renewals: Rate,
}

/// One kind of request over a whole run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    /// What the workload asks for.
    pub requested_per_second: f64,
    /// `done`, over the time that the run took.
    pub achieved_per_second: f64,
    /// Requests that fell due.
    pub due: u64,
    /// Those that were done. The rest were refused, or never made.
    pub done: u64,
}

impl Rates {
    /// The kinds that fell well short, by name.
    pub fn shortfalls(&self) -> impl Iterator<Item = (&'static str, Rate)> + use<> {
        let named = [
            ("writes", self.writes),
            ("reads", self.reads),
            ("lease moves", self.lease_moves),
            ("lease renewals", self.lease_renewals),
        ];
        named.into_iter().filter(|(_, rate)| rate.fell_short())
    }
}

impl Rate {
    /// A run falls short if it does less than this share of the requests that fell due.
    pub const ENOUGH_PERCENT: f64 = 90.0;
    /// So that a refusal or two cannot fail a run of a few requests.
    const FORGIVEN: u64 = 5;

    /// The share of due requests that were done.
    pub fn percent_done(&self) -> f64 {
        if self.due == 0 { 100.0 } else { 100.0 * self.done as f64 / self.due as f64 }
    }

    fn fell_short(&self) -> bool {
        self.percent_done() < Self::ENOUGH_PERCENT && self.done + Self::FORGIVEN < self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_nine_tenths_is_short_unless_only_a_few_are_missing() {
        let short = |done, due| {
            Rate { requested_per_second: 0.0, achieved_per_second: 0.0, due, done }.fell_short()
        };
        assert!(short(899, 1000) && short(0, 6));
        assert!(!short(900, 1000) && !short(0, 5) && !short(0, 0));
    }
}
