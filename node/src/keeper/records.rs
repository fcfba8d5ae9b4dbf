//! The keeper's part in shared leases: it renews this node's, and revokes those that are in the way.
//!
//! Ranges wait here in sets, so that a dead node's million ranges cost one timer and one revocation.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use closedts_wire::{NodeId, RangeId};

use super::{
    attempts::Attempts,
    planner::{Order, Round},
};
use crate::telemetry::Event;

/// How often this node asks for a shared lease while a range that it leads needs one.
const ASK_EVERY: Duration = Duration::from_millis(50);

/// What a range waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    /// This node's shared lease to be valid.
    Own,
    /// This epoch of a node's shared lease to be past renewal.
    End(NodeId, u64),
}

#[derive(Default)]
pub(super) struct Records {
    waiting: BTreeMap<Awaited, (BTreeSet<RangeId>, Attempts<()>)>,
    last_heartbeat: Option<Duration>,
    /// An epoch of this node's that must end, since a range under it cannot be handed over.
    to_replace: Option<u64>,
    /// When [`tend`](Self::tend) must run, though no record has changed.
    pub(super) due: Option<Duration>,
}

impl Records {
    pub(super) fn wait(&mut self, awaited: Awaited, range: RangeId) {
        let (ranges, _) = self.waiting.entry(awaited).or_insert_with(|| {
            // What it waits for may have happened since it looked.
            self.due = Some(Duration::ZERO);
            Default::default()
        });
        ranges.insert(range);
    }

    pub(super) fn stop_waiting(&mut self, awaited: Awaited, range: RangeId) {
        if let Some((ranges, _)) = self.waiting.get_mut(&awaited) {
            ranges.remove(&range);
        }
    }

    pub(super) fn replace(&mut self, epoch: u64) {
        if self.to_replace < Some(epoch) {
            (self.to_replace, self.last_heartbeat, self.due) =
                (Some(epoch), None, Some(Duration::ZERO));
        }
    }

    /// Makes the requests that are due, and adds the ranges whose wait is over to `ready`.
    pub(super) fn tend(&mut self, round: &mut Round, ready: &mut BTreeSet<RangeId>) {
        let mut due = None;
        self.waiting.retain(|&awaited, (ranges, revocations)| {
            let is_over = match awaited {
                Awaited::Own => round.node.shared_lease(round.node.id()).is_some(),
                Awaited::End(holder, epoch) => {
                    round.node.0.leases.record(holder).final_expiration(epoch).is_some()
                }
            };
            if is_over {
                ready.extend(std::mem::take(ranges));
            }
            if let (Awaited::End(holder, epoch), false) = (awaited, ranges.is_empty()) {
                due = due.into_iter().chain(revoke(round, holder, epoch, revocations)).min();
            }
            !ranges.is_empty()
        });
        self.due = due.into_iter().chain(self.heartbeat(round)).min();
    }

    /// Returns when the next is due.
    fn heartbeat(&mut self, round: &mut Round) -> Option<Duration> {
        let (node, terms) = (round.node.clone(), round.terms);
        if !terms.is_shared || round.is_leaving {
            return None;
        }
        let pause = match self.waiting.contains_key(&Awaited::Own) {
            true => ASK_EVERY.min(terms.retry()),
            false => terms.renew_every(),
        };
        if self.last_heartbeat.is_none_or(|last| round.time >= last + pause) {
            self.last_heartbeat = Some(round.time);
            let length = terms.length_for(node.0.policies.lock().longest_lead_in_use(round.now));
            let (event, request) = match self.to_replace == Some(node.0.leases.own().0) {
                true => (Event::Replace, node.replace_shared_lease(length)),
                false => (Event::Heartbeat, node.heartbeat(length)),
            };
            round.take(event, None, Order::Record(request));
        }
        self.last_heartbeat.map(|last| last + pause)
    }
}

/// Returns when to look again, unless a new record must come first.
fn revoke(
    round: &mut Round,
    holder: NodeId,
    epoch: u64,
    tries: &mut Attempts<()>,
) -> Option<Duration> {
    let record = round.node.0.leases.record(holder);
    // A wrong clock takes a valid lease for an expired one.
    if record.epoch != epoch || round.is_leaving {
        return None;
    }
    if record.expiration > round.now {
        return Some(round.time_at(record.expiration));
    }
    if tries.take((), round.time, round.terms.retry() / 2) {
        round.take(Event::Revoke, None, Order::Record(record.revocation(round.now)));
    }
    Some(tries.next)
}
