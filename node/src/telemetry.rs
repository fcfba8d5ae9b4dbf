//! The library's metrics. Ticks and the keeper count into atomics, which are passed to the process's
//! `metrics` recorder once a second. So a follower read or a write does nothing for them, and a recorder may
//! be installed at any time.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use closedts_wire::RefusalCounts;
use metrics::{counter, gauge};
use tracing::{info, warn};

use crate::Node;

/// Something that the keeper does.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Acquire,
    Transfer,
    Renew,
    Release,
    Vacate,
    Supersede,
    StepDown,
    Heartbeat,
    Replace,
    Revoke,
}

/// By [`Event`].
const EVENTS: [&str; 10] = [
    "acquire",
    "transfer",
    "renew",
    "release",
    "vacate",
    "supersede",
    "step_down",
    "heartbeat",
    "replace",
    "revoke",
];
const REQUESTS: [&str; 2] = ["redirected", "granted"];

#[derive(Default)]
pub(crate) struct Telemetry {
    ticks: AtomicU64,
    visits: AtomicU64,
    events: [AtomicU64; EVENTS.len()],
    refusals: [AtomicU64; RefusalCounts::NAMES.len()],
    requests: [AtomicU64; REQUESTS.len()],
    /// Whether the last line in the log said so.
    is_stalled: AtomicBool,
}

impl Event {
    pub(crate) fn name(self) -> &'static str {
        EVENTS[self as usize]
    }
}

impl Telemetry {
    pub(crate) fn count(&self, event: Event) {
        self.events[event as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_request(&self, is_granted: bool) {
        self.requests[usize::from(is_granted)].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_tick(&self, visits: usize) {
        self.ticks.fetch_add(1, Relaxed);
        self.visits.fetch_add(visits as u64, Relaxed);
    }

    pub(crate) fn count_refusals(&self, counts: &RefusalCounts) {
        self.refusals
            .iter()
            .zip(counts.by_outcome())
            .for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
    }
}

/// Passes on what was counted since the last call, and logs the start and the end of stalls.
pub(crate) fn emit(node: &Node) {
    let (counts, status, id) = (&node.0.telemetry, node.status(), node.id().to_string());
    let take = |count: &AtomicU64| count.swap(0, Relaxed);
    counter!("closedts_node_ticks_total", "node" => id.clone()).increment(take(&counts.ticks));
    counter!("closedts_node_visits_total", "node" => id.clone()).increment(take(&counts.visits));
    for (step, count) in EVENTS.into_iter().zip(&counts.events) {
        counter!("closedts_node_keeper_steps_total", "node" => id.clone(), "step" => step)
            .increment(take(count));
    }
    for (outcome, count) in RefusalCounts::NAMES.into_iter().zip(&counts.refusals) {
        counter!("closedts_node_reads_refused_total", "node" => id.clone(), "outcome" => outcome)
            .increment(take(count));
    }
    for (outcome, count) in REQUESTS.into_iter().zip(&counts.requests) {
        counter!("closedts_node_requests_total", "node" => id.clone(), "outcome" => outcome)
            .increment(take(count));
    }
    let longest = status.stalled.iter().max_by_key(|(_, stall)| stall.lasted);
    let gauges = [
        ("closedts_node_attached", f64::from(status.interval.is_some())),
        ("closedts_node_fenced", f64::from(status.clock.fenced)),
        ("closedts_node_withheld_ranges", status.withheld.len() as f64),
        ("closedts_node_stalled_ranges", status.stalled.len() as f64),
        (
            "closedts_node_longest_stall_seconds",
            longest.map_or(0.0, |(_, stall)| stall.lasted.as_secs_f64()),
        ),
    ];
    gauges.into_iter().for_each(|(name, value)| gauge!(name, "node" => id.clone()).set(value));

    match (counts.is_stalled.swap(longest.is_some(), Relaxed), longest) {
        (false, Some((range, stall))) => {
            warn!(node = node.id().0, range = range.0, %stall, "a range is stalled")
        }
        (true, None) => info!(node = node.id().0, "no range is stalled any more"),
        _ => {}
    }
}
