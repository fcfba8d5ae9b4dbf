use closedts_wire::api::{self, verdict::Outcome};
use metrics::{Counter, counter};

const REFUSALS: [(Outcome, &str); 5] = [
    (Outcome::NotClosed, "not_closed"),
    (Outcome::Behind, "behind"),
    (Outcome::NoReplica, "no_replica"),
    (Outcome::LeaseholderOnly, "leaseholder_only"),
    (Outcome::ClockNotTrusted, "clock_not_trusted"),
];

/// Handles, which are much cheaper to use than names.
pub(super) struct VerdictCounters {
    served: Counter,
    refused: [Counter; REFUSALS.len()],
    refused_in_store: [Counter; REFUSALS.len()],
}

impl VerdictCounters {
    pub(super) fn new() -> Self {
        let by_outcome =
            |metric: &'static str| REFUSALS.map(|(_, name)| counter!(metric, "outcome" => name));
        Self {
            served: counter!("closedts_verdicts_total", "outcome" => "serve"),
            refused: by_outcome("closedts_verdicts_total"),
            refused_in_store: by_outcome("closedts_store_refusals_total"),
        }
    }

    pub(super) fn count(&self, verdicts: &[api::Verdict]) {
        let refused = REFUSALS.iter().map(|(outcome, _)| *outcome).zip(&self.refused);
        for (outcome, counter) in refused.chain([(Outcome::Serve, &self.served)]) {
            match verdicts.iter().filter(|verdict| verdict.outcome == outcome as i32).count() {
                0 => {}
                count => counter.increment(count as u64),
            }
        }
    }

    pub(super) fn count_in_store(&self, refusals: &api::Refusals) {
        let counts = [
            refusals.not_closed,
            refusals.behind,
            refusals.no_replica,
            refusals.leaseholder_only,
            refusals.clock_not_trusted,
        ];
        self.refused_in_store
            .iter()
            .zip(counts)
            .for_each(|(counter, count)| counter.increment(count));
    }
}
