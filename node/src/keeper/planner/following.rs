//! How a node gives up a lease that it should not have: through the log while it still leads, and
//! otherwise by a release to whoever does.

use closedts_wire::{NodeId, Timestamp};

use super::{Goal, Look, Order, Planner};
use crate::{replica::LeaseState, telemetry::Event};

impl Planner {
    /// For a leader that is fenced or shutting down. What is in the log reaches the next leader
    /// even if this node is gone by then, and reaches this node's next run too.
    pub(super) fn resign(&mut self, look: &mut Look) {
        let (id, is_in_force) = (look.range.id(), self.end_of_own_lease(look).is_some());
        let is_owed = is_in_force || look.work.asked.is_some();
        let (round, work) = (&mut self.round, &mut look.work);
        work.owed_since = is_owed.then(|| work.owed_since.unwrap_or(round.time));
        work.lacks_lease = self.is_fenced;
        if work.lease.take(Goal::Vacate(look.standing.sequence), round.time, round.terms.retry()) {
            if let Some(command) = is_in_force.then(|| look.range.vacate()).flatten() {
                round.take(Event::Vacate, Some(id), Order::Vacate(command));
            }
            // A fenced node stays up, and can still release by message.
            if self.is_fenced || !is_owed {
                round.take(Event::StepDown, Some(id), Order::StepDown(id));
            }
        }
        work.wake_at(work.lease.next);
    }

    /// While there is no leader the lease stays in use, since this node may well be elected again.
    pub(super) fn follow(&mut self, look: &mut Look, leader: Option<NodeId>) {
        let end = self.end_of_own_lease(look);
        look.work.asked.take_if(|(_, epoch)| *epoch != self.own_epoch);
        let (round, work) = (&mut self.round, &mut look.work);
        if end.is_none() && work.asked.is_none() {
            work.owed_since = None;
            return;
        }
        if let Some(leader) = leader {
            if work.lease.take(
                Goal::Release(look.standing.sequence),
                round.time,
                round.terms.retry() / 2,
            ) {
                let held = end.and_then(|_| look.range.release());
                let asked =
                    work.asked.and_then(|(sequence, epoch)| look.range.decline(sequence, epoch));
                for release in held.into_iter().chain(asked) {
                    round.note(Event::Release, Some(release.range));
                    round.node.0.send_release(leader, release);
                }
            }
            work.wake_at(work.lease.next);
        }

        let since = *work.owed_since.get_or_insert(round.time);
        match end.filter(|&end| end != Timestamp::MAX && work.asked.is_none()) {
            Some(end) => work.wake_at(round.time_at(end).max(round.time + round.terms.retry())),
            // A shared lease never runs out by itself, so the only other way to free the range is to end it.
            None if round.time >= since + round.terms.length => {
                self.records.replace(self.own_epoch);
                work.wake_at(round.time + round.terms.length);
            }
            None => work.wake_at(since + round.terms.length),
        }
    }

    /// When the range's lease ends, if it is this incarnation's and has not. That is the end of time
    /// for a shared lease that may still be renewed.
    fn end_of_own_lease(&self, look: &Look) -> Option<Timestamp> {
        let node = &self.round.node;
        let is_own =
            !matches!(look.standing.state, LeaseState::NeverLeased | LeaseState::HeldByOther);
        let kind = is_own.then_some(look.standing.kind)?;
        let end = node.0.leases.end_of(node.id(), kind).unwrap_or(Timestamp::MAX);
        // A fenced clock may take a lease for expired that the others do not.
        let has_ended = end == Timestamp::NONE || (end <= self.round.now && !self.is_fenced);
        (!has_ended).then_some(end)
    }
}
