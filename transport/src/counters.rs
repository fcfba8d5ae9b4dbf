//! The metrics that count events. They have a recorder of their own, so a store that embeds the
//! transport needs no global one, and keeps its own to itself.

use std::time::Duration;

use closedts_wire::{
    RefusalCounts,
    api::{self, verdict::Outcome},
};
use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const TICK_BUCKETS: &[f64] = &[
    1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0,
];
const PEER_REFUSALS: [&str; 7] =
    ["busy", "certificate", "cluster", "denied", "identity", "unknown_peer", "version"];
/// In the order of [`RefusalCounts::NAMES`].
const READ_REFUSALS: [Outcome; RefusalCounts::NAMES.len()] = [
    Outcome::NotClosed,
    Outcome::Behind,
    Outcome::NoReplica,
    Outcome::LeaseholderOnly,
    Outcome::ClockNotTrusted,
    Outcome::Locked,
];
/// Histogram samples pile up until they are drained.
const UPKEEP: Duration = Duration::from_secs(5);

/// Every series starts at zero, which lets `increase` see its first event.
pub(crate) struct Counters {
    recorded: PrometheusHandle,
    pub(crate) tick_seconds: Histogram,
    pub(crate) replies_refused: Counter,
    pub(crate) stores_refused: Counter,
    pub(crate) reload_ok: Gauge,
    peers_refused: [Counter; PEER_REFUSALS.len()],
    served: Counter,
    refused: [Counter; READ_REFUSALS.len()],
    refused_in_store: [Counter; READ_REFUSALS.len()],
}

impl Counters {
    pub(crate) fn new() -> Self {
        let builder =
            PrometheusBuilder::new().set_buckets(TICK_BUCKETS).expect("there are buckets");
        let recorder = builder.build_recorder();
        let counters =
            metrics::with_local_recorder(&recorder, || Self::register(recorder.handle()));
        counters.reload_ok.set(1.0);
        counters
    }

    fn register(recorded: PrometheusHandle) -> Self {
        let (ticks, reload) = ("closedts_tick_duration_seconds", "closedts_config_reload_ok");
        describe_histogram!(ticks, "Time to turn one Promise into deltas.");
        describe_gauge!(reload, "Whether the config on disk was accepted.");
        let named = |name: &'static str, help: &'static str| {
            describe_counter!(name, help);
            name
        };
        let replies = named("closedts_promises_refused_total", "Promises that broke a rule.");
        let stores = named(
            "closedts_stores_refused_total",
            "Attach calls with the wrong node id or cluster.",
        );
        let peers =
            named("closedts_peers_refused_total", "Connections that this sidecar turned away.");
        let verdicts = named("closedts_verdicts_total", "Reads answered by Check.");
        let in_store = named(
            "closedts_store_refusals_total",
            "Follower reads that the store refused in its own process.",
        );
        let by_outcome = |metric: &'static str| {
            RefusalCounts::NAMES.map(|name| counter!(metric, "outcome" => name))
        };
        Self {
            recorded,
            tick_seconds: histogram!(ticks),
            replies_refused: counter!(replies),
            stores_refused: counter!(stores),
            reload_ok: gauge!(reload),
            peers_refused: PEER_REFUSALS.map(|reason| counter!(peers, "reason" => reason)),
            served: counter!(verdicts, "outcome" => "serve"),
            refused: by_outcome(verdicts),
            refused_in_store: by_outcome(in_store),
        }
    }

    pub(crate) fn count_refused_peer(&self, reason: &str) {
        let mut counters = PEER_REFUSALS.iter().zip(&self.peers_refused);
        counters.find(|(name, _)| **name == reason).inspect(|(_, counter)| counter.increment(1));
    }

    pub(crate) fn count_verdicts(&self, verdicts: &[api::Verdict]) {
        let refused = READ_REFUSALS.into_iter().zip(&self.refused);
        for (outcome, counter) in refused.chain([(Outcome::Serve, &self.served)]) {
            match verdicts.iter().filter(|verdict| verdict.outcome == outcome as i32).count() {
                0 => {}
                count => counter.increment(count as u64),
            }
        }
    }

    pub(crate) fn count_refusals_in_store(&self, refusals: RefusalCounts) {
        self.refused_in_store
            .iter()
            .zip(refusals.by_outcome())
            .for_each(|(counter, count)| counter.increment(count));
    }

    /// In Prometheus's text format.
    pub(crate) fn render(&self) -> String {
        self.recorded.render()
    }

    pub(crate) fn upkeep(&self) -> impl Future<Output = ()> + use<> {
        let recorded = self.recorded.clone();
        async move {
            loop {
                tokio::time::sleep(UPKEEP).await;
                recorded.run_upkeep();
            }
        }
    }
}
