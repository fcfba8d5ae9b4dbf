//! Holds the writes that a store applies against the promises that arrive, in either order.
//!
//! A write breaks a promise if its LAI is above the promise's and its timestamp is not. Both are
//! facts that never change, so whatever the auditor has forgotten, what it does report is true.

use std::{
    collections::{BTreeSet, VecDeque},
    mem::take,
};

use closedts_wire::{
    AppliedSplit, AppliedWrite, Delta, GroupId, Lai, NodeId, Promise, RangeId, Timestamp, limits,
};
use foldhash::HashMap;

use crate::Ingest;

const PROMISES_PER_RANGE: usize = 8;
const VIOLATIONS_LISTED: usize = 16;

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
    /// For each group of a range with waiting writes, the timestamp that would rule one out.
    alarms: BTreeSet<Alarm>,
}

type Alarm = (NodeId, GroupId, Timestamp, RangeId);

#[derive(Default)]
struct History {
    /// Promises that have ended, oldest first. The table soon drops them.
    promises: VecDeque<Made>,
    /// Writes that await a promise at their LAI or above.
    pending: Vec<AppliedWrite>,
    /// The earliest write that has had such a promise while another sender stands at a lower LAI.
    witness: Option<AppliedWrite>,
    alarms: Vec<Alarm>,
    /// The split that made the range, as a write to its parent at this range's lowest timestamp so far.
    origin: Option<AppliedWrite>,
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
    pub(crate) fn handle_split(&mut self, split: AppliedSplit, findings: &mut Findings) {
        let origin =
            AppliedWrite { range: split.parent, lai: split.lai, timestamp: Timestamp::MAX };
        self.history(split.right, findings).origin.get_or_insert(origin);
    }

    /// A replica that has yet to apply a split serves the right side's keys by the parent's promises. To
    /// it, each write to those keys is a write to the parent at the split's LAI.
    pub(crate) fn handle_write(
        &mut self,
        write: AppliedWrite,
        ingest: &Ingest,
        findings: &mut Findings,
    ) {
        let (mut next, violations) = (Some(write), findings.violations);
        while let Some(write) = next.filter(|_| findings.violations == violations) {
            self.hold_to_promises(write, ingest, findings);
            let origin =
                self.ranges.get_mut(&write.range).and_then(|history| history.origin.as_mut());
            // Only a lower write can break more. That also ends the loop if a store's splits form a ring.
            next = origin
                .filter(|origin| {
                    write.timestamp < origin.timestamp && write.timestamp != Timestamp::NONE
                })
                .map(|origin| {
                    origin.timestamp = write.timestamp;
                    *origin
                });
        }
    }

    fn hold_to_promises(&mut self, write: AppliedWrite, ingest: &Ingest, findings: &mut Findings) {
        let promises = self.promises(write.range, ingest);
        if write.timestamp == Timestamp::NONE || findings.judge(write, &promises) {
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
            let witness = &mut self.history(write.range, findings).witness;
            *witness = earliest_exposed(
                witness.iter().copied().chain([write]),
                &ingest.memberships(write.range),
            );
        } else if findings.pending < limits::AUDITED_WRITES {
            self.history(write.range, findings).pending.push(write);
            findings.pending += 1;
        } else {
            return findings.unchecked += 1;
        }
        self.set_alarms(write.range, &[write], ingest);
    }

    /// Notes the promises that a delta ends or makes, before the table can drop them.
    pub(crate) fn before_delta(
        &mut self,
        sender: NodeId,
        delta: &Delta,
        ingest: &Ingest,
        findings: &mut Findings,
    ) {
        let ended = delta.ranges().filter_map(|range| {
            let membership =
                ingest.memberships(range).into_iter().find(|&(node, ..)| node == sender)?;
            Some((range, membership.2))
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
            let reached = (sender, group.id, Timestamp::NONE, RangeId(0))
                ..=(sender, group.id, group.closed, RangeId(u64::MAX));
            suspects.extend(self.alarms.range(reached).map(|&(.., range)| range));
        }
        suspects.into_iter().for_each(|range| self.review(range, ingest, findings));
    }

    /// Judges a range's waiting writes by all that is now known.
    fn review(&mut self, range: RangeId, ingest: &Ingest, findings: &mut Findings) {
        let promises = self.promises(range, ingest);
        let newest = promises.iter().map(|(_, promise)| promise.lai).max();
        let Some(history) = self.ranges.get_mut(&range) else { return };
        history.alarms.drain(..).for_each(|alarm| _ = self.alarms.remove(&alarm));
        findings.pending -= history.pending.len();
        let unbroken = take(&mut history.pending)
            .into_iter()
            .filter(|&write| !findings.judge(write, &promises));
        let (settled, pending): (Vec<_>, Vec<_>) =
            unbroken.partition(|write| Some(write.lai) <= newest);
        findings.checked += settled.len() as u64;
        findings.pending += pending.len();
        let witness = history.witness.filter(|&write| !findings.judge(write, &promises));
        history.witness =
            earliest_exposed(settled.into_iter().chain(witness), &ingest.memberships(range));
        let waiting: Vec<_> = pending.iter().copied().chain(history.witness).collect();
        history.pending = pending;
        self.set_alarms(range, &waiting, ingest);
    }

    /// Brings the range's alarms forward, if these writes need that.
    fn set_alarms(&mut self, range: RangeId, writes: &[AppliedWrite], ingest: &Ingest) {
        let Some(history) = self.ranges.get_mut(&range) else { return };
        for membership @ (sender, group, _) in ingest.memberships(range) {
            let Some(write) = earliest_exposed(writes.iter().copied(), &[membership]) else {
                continue;
            };
            let old =
                history.alarms.extract_if(.., |alarm| (alarm.0, alarm.1) == (sender, group)).next();
            let alarm = old.into_iter().fold((sender, group, write.timestamp, range), Ord::min);
            old.inspect(|old| _ = self.alarms.remove(old));
            self.alarms.insert(alarm);
            history.alarms.push(alarm);
        }
    }

    /// Those with a known sender come first.
    fn promises(&self, range: RangeId, ingest: &Ingest) -> Vec<Made> {
        let memberships = ingest
            .memberships(range)
            .into_iter()
            .map(|(sender, _, promise)| (Some(sender), promise));
        let ended = self
            .ranges
            .get(&range)
            .into_iter()
            .flat_map(|history| history.promises.iter().copied());
        memberships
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
            forgotten.alarms.iter().for_each(|alarm| _ = self.alarms.remove(alarm));
            findings.pending -= forgotten.pending.len();
            findings.unchecked += forgotten.pending.len() as u64;
        }
        self.ranges.entry(range).or_default()
    }
}

/// The earliest of the writes that one of these groups could still rule out.
fn earliest_exposed(
    writes: impl Iterator<Item = AppliedWrite>,
    memberships: &[(NodeId, GroupId, Promise)],
) -> Option<AppliedWrite> {
    writes.filter(|write| memberships.iter().any(|(.., promise)| promise.lai < write.lai)).min()
}
