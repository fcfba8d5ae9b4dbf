//! Holds the writes that a store applies against the promises that arrive, in either order.
//!
//! A write breaks a promise if its LAI is above the promise's and its timestamp is not. Both are
//! facts that never change, so whatever the auditor has forgotten, what it does report is true.

use std::collections::{BTreeSet, VecDeque};

use closedts_wire::{Delta, GroupId, Lai, NodeId, Promise, RangeId, Timestamp, limits};
use foldhash::HashMap;

use crate::Ingest;

const PROMISES_PER_RANGE: usize = 8;
const VIOLATIONS_LISTED: usize = 16;

/// A write that a replica applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppliedWrite {
    /// Its timestamp.
    pub timestamp: Timestamp,
    /// Its range.
    pub range: RangeId,
    /// Its command's LAI.
    pub lai: Lai,
}

/// A write that a promise had ruled out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "range {}: {} promised no write at or below {} after LAI {}, but LAI {} wrote at {}",
    write.range,
    sender.map_or("a node that has since disconnected".into(), |node| format!("node {node}")),
    promise.closed, promise.lai, write.lai, write.timestamp
)]
pub struct Violation {
    /// Who made the promise, if that is still known.
    pub sender: Option<NodeId>,
    /// The promise.
    pub promise: Promise,
    /// The write.
    pub write: AppliedWrite,
}

/// What auditing has found since the sidecar started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Writes that broke none of the promises made before them.
    pub checked: u64,
    /// Writes for which there was no room, or whose promises had been forgotten or never came.
    pub unchecked: u64,
    /// Writes that await a promise at their LAI or above.
    pub pending: usize,
    /// Writes that broke a promise.
    pub violations: u64,
    /// The last few of those, oldest first.
    pub recent: VecDeque<Violation>,
}

type Made = (Option<NodeId>, Promise);

/// It exists only while a store streams its writes.
#[derive(Default)]
pub(crate) struct Auditor {
    ranges: HashMap<RangeId, History>,
    oldest_first: VecDeque<RangeId>,
    /// Writes that a group would rule out by reaching their timestamp, unless their range moves on.
    alarms: BTreeSet<(NodeId, GroupId, AppliedWrite)>,
}

#[derive(Default)]
struct History {
    /// Promises that have ended, oldest first. The table soon drops them.
    promises: VecDeque<Made>,
    /// In LAI order.
    pending: VecDeque<AppliedWrite>,
}

impl Findings {
    /// Returns whether the write broke one of the promises.
    fn judge(&mut self, write: AppliedWrite, promises: &[Made]) -> bool {
        let is_broken =
            |(_, promise): &&Made| promise.lai < write.lai && write.timestamp <= promise.closed;
        let Some(&(sender, promise)) = promises.iter().find(is_broken) else { return false };
        self.violations += 1;
        self.recent.drain(..(self.recent.len() + 1).saturating_sub(VIOLATIONS_LISTED));
        self.recent.push_back(Violation { sender, promise, write });
        true
    }
}

impl Auditor {
    pub(crate) fn handle_write(
        &mut self,
        write: AppliedWrite,
        ingest: &Ingest,
        findings: &mut Findings,
    ) {
        let promises = self.promises(write.range, ingest);
        if findings.judge(write, &promises) {
            return;
        }
        let knows = |side: fn(&Lai, &Lai) -> bool| {
            promises.iter().any(|(_, promise)| side(&promise.lai, &write.lai))
        };
        if knows(Lai::ge) {
            let above_all = promises.iter().all(|(_, promise)| promise.closed < write.timestamp);
            *if knows(Lai::lt) || above_all {
                &mut findings.checked
            } else {
                &mut findings.unchecked
            } += 1;
        } else if findings.pending.max(self.alarms.len()) >= limits::AUDITED_WRITES {
            findings.unchecked += 1;
        } else {
            let pending = &mut self.history(write.range, findings).pending;
            pending.insert(pending.partition_point(|earlier| earlier.lai <= write.lai), write);
            findings.pending += 1;
            self.set_alarms(write, ingest);
        }
    }

    /// Notes the promises that a delta ends or makes, before the table can drop them.
    pub(crate) fn before_delta(
        &mut self,
        sender: NodeId,
        delta: &Delta,
        ingest: &Ingest,
        findings: &mut Findings,
    ) {
        if delta.restart {
            self.alarms.retain(|&(node, ..)| node != sender);
        }
        let ended = delta.ranges().filter_map(|range| {
            let standing = ingest.standing(range).into_iter().find(|&(node, ..)| node == sender)?;
            Some((range, standing.2))
        });
        for (range, promise) in ended.chain(delta.promises.iter().copied()) {
            let promises = &mut self.history(range, findings).promises;
            promises.drain(..(promises.len() + 1).saturating_sub(PROMISES_PER_RANGE));
            promises.push_back((Some(sender), promise));
        }
    }

    pub(crate) fn after_delta(
        &mut self,
        sender: NodeId,
        delta: &Delta,
        ingest: &Ingest,
        findings: &mut Findings,
    ) {
        let mut suspects: BTreeSet<_> =
            delta.ranges().filter(|range| self.ranges.contains_key(range)).collect();
        for group in &delta.groups {
            let first = AppliedWrite { timestamp: Timestamp::NONE, range: RangeId(0), lai: Lai(0) };
            let last = AppliedWrite {
                timestamp: group.closed,
                range: RangeId(u64::MAX),
                lai: Lai(u64::MAX),
            };
            let rung = self
                .alarms
                .extract_if((sender, group.id, first)..=(sender, group.id, last), |_| true);
            let is_pending = |write: &AppliedWrite| {
                let oldest =
                    self.ranges.get(&write.range).and_then(|history| history.pending.front());
                oldest.is_some_and(|oldest| oldest.lai <= write.lai)
            };
            suspects
                .extend(rung.map(|(.., write)| write).filter(is_pending).map(|write| write.range));
        }
        suspects.into_iter().for_each(|range| self.review(range, ingest, findings));
    }

    /// Judges a range's pending writes by all that is now known.
    fn review(&mut self, range: RangeId, ingest: &Ingest, findings: &mut Findings) {
        let pending =
            self.ranges.get_mut(&range).map(|history| std::mem::take(&mut history.pending));
        let Some(mut pending) = pending.filter(|pending| !pending.is_empty()) else { return };
        let promises = self.promises(range, ingest);
        let newest = promises.iter().map(|(_, promise)| promise.lai).max();
        findings.pending -= pending.len();
        pending.retain(|&write| {
            let (broke, settled) = (findings.judge(write, &promises), Some(write.lai) <= newest);
            findings.checked += u64::from(settled && !broke);
            !settled && !broke
        });
        findings.pending += pending.len();
        pending.iter().for_each(|&write| self.set_alarms(write, ingest));
        self.history(range, findings).pending = pending;
    }

    fn set_alarms(&mut self, write: AppliedWrite, ingest: &Ingest) {
        if self.alarms.len() < 2 * limits::AUDITED_WRITES {
            self.alarms.extend(
                ingest
                    .standing(write.range)
                    .into_iter()
                    .map(|(sender, group, _)| (sender, group, write)),
            );
        }
    }

    /// Those with a known sender come first.
    fn promises(&self, range: RangeId, ingest: &Ingest) -> Vec<Made> {
        let standing =
            ingest.standing(range).into_iter().map(|(sender, _, promise)| (Some(sender), promise));
        let ended = self
            .ranges
            .get(&range)
            .into_iter()
            .flat_map(|history| history.promises.iter().copied());
        standing
            .chain(ended)
            .chain(ingest.kept(range).into_iter().map(|promise| (None, promise)))
            .collect()
    }

    fn history(&mut self, range: RangeId, findings: &mut Findings) -> &mut History {
        if !self.ranges.contains_key(&range) {
            self.oldest_first.push_back(range);
        }
        if self.oldest_first.len() > limits::AUDITED_RANGES
            && let Some(forgotten) =
                self.oldest_first.pop_front().and_then(|oldest| self.ranges.remove(&oldest))
        {
            findings.pending -= forgotten.pending.len();
            findings.unchecked += forgotten.pending.len() as u64;
        }
        self.ranges.entry(range).or_default()
    }
}
