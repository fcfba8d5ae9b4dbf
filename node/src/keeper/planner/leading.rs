//! What a range's leader does: it gets the lease, keeps it, and gets the range past lost commands.

use closedts_wire::Timestamp;

use super::{Attempts, Awaited, Goal, Look, Order, Planner};
use crate::{
    AcquireError, Command, Lease, releases::ReleaseKey, replica::LeaseState, replicated::LeaseKind,
    telemetry::Event,
};

impl Planner {
    pub(super) fn lead(&mut self, look: &mut Look) {
        look.work.owed_since = None;
        let is_as_wanted = match look.standing.kind {
            LeaseKind::Shared { epoch } => self.round.terms.is_shared && epoch == self.own_epoch,
            LeaseKind::PerRange(_) => !self.round.terms.is_shared,
        };
        if look.standing.state != LeaseState::Held || !is_as_wanted {
            return self.acquire(look);
        }
        if let Some(Goal::Acquire(_)) = look.work.lease.goal() {
            self.patience.succeed(look.work.lease.since, self.round.time);
            look.work.lease = Attempts::default();
        }
        if let LeaseKind::PerRange(expiration) = look.standing.kind {
            self.renew(look, expiration);
        }
        self.supersede_lost_commands(look);
    }

    fn acquire(&mut self, look: &mut Look) {
        let (id, goal) = (look.range.id(), Goal::Acquire(look.standing.sequence));
        let (time, terms) = (self.round.time, self.round.terms);
        look.work.lacks_lease = true;
        if !look.work.lease.is_due(goal, time) {
            return look.work.wake_at(look.work.lease.next);
        }
        let Some(lease) = self.own_lease(look) else { return };
        let (event, command) = match self.new_lease(look, lease) {
            Ok(made) => made,
            Err(refusal) => return self.await_end(look, &refusal),
        };
        self.round.take(event, Some(id), Order::Lease(command));
        if let LeaseKind::Shared { epoch } = lease.kind {
            look.work.asked = Some((look.standing.sequence, epoch));
        }
        look.work.lease.note(goal, time, terms.retry());
        look.work.wake_at(look.work.lease.next);
        if self.patience.take(look.work.lease.since, time, terms.length) {
            self.round.take(Event::StepDown, Some(id), Order::StepDown(id));
        }
    }

    /// The lease to ask for. If there is none yet, the range waits for one.
    fn own_lease(&mut self, look: &mut Look) -> Option<Lease> {
        let round = &mut self.round;
        if round.terms.is_shared {
            let lease = round.node.shared_lease(round.node.id());
            look.work.awaits = lease.is_none().then_some(Awaited::Own);
            return lease;
        }
        let Some(expiration) = round.expiration_in(round.terms.length_for(look.standing.lead))
        else {
            look.work.wake_at(round.time + round.terms.retry());
            return None;
        };
        Some(round.node.0.lease_until(expiration))
    }

    fn new_lease(&self, look: &Look, lease: Lease) -> Result<(Event, Command), AcquireError> {
        let release = self.releases.get(&ReleaseKey::new(look.range.id(), look.standing.sequence));
        match release.and_then(|(from, release)| look.range.accept_release(*from, release, lease)) {
            Some(transfer) => Ok((Event::Transfer, transfer)),
            None => Ok((Event::Acquire, look.range.acquire(lease)?)),
        }
    }

    /// Waits for another's lease to end. Its release, if one comes first, is news.
    fn await_end(&self, look: &mut Look, refusal: &AcquireError) {
        let (round, holder) = (&self.round, look.standing.holder);
        let is_in_the_way =
            !matches!(refusal, AcquireError::NoReplica | AcquireError::ClockNotTrusted);
        match (round.node.0.leases.end_of(holder, look.standing.kind), look.standing.kind) {
            (Some(end), _) if is_in_the_way => {
                look.work.wake_at(round.time_at(end.max(round.now.next())))
            }
            (None, LeaseKind::Shared { epoch }) if is_in_the_way => {
                look.work.awaits = Some(Awaited::End(holder, epoch))
            }
            _ => look.work.wake_at(round.time + round.terms.retry()),
        }
    }

    fn renew(&mut self, look: &mut Look, expiration: Timestamp) {
        let (round, work) = (&mut self.round, &mut look.work);
        let length = round.terms.length_for(look.standing.lead);
        let renew_at = expiration - (length - round.terms.renew_every());
        work.lacks_lease = expiration <= round.now;
        if round.now < renew_at {
            return work.wake_at(round.time_at(renew_at));
        }
        if work.lease.take(Goal::Renew(expiration), round.time, round.terms.retry())
            && let Some(until) = round.expiration_in(length)
            && let Ok(command) = look.range.renew_until(until, round.now)
        {
            round.take(Event::Renew, Some(look.range.id()), Order::Lease(command));
        }
        // No news comes when a renewal applies, and the next must not be late.
        work.wake_at(work.lease.next.min(round.time + round.terms.renew_every()));
    }

    /// A proposal is taken for lost once the replica has applied nothing for a while. If it is only
    /// slow, it is ahead of what supersedes it in the log, and still applies.
    fn supersede_lost_commands(&mut self, look: &mut Look) {
        let (round, waiting) = (&mut self.round, &mut look.work.unapplied);
        if !look.standing.has_proposals {
            *waiting = Attempts::default();
            return;
        }
        let position = (look.standing.sequence, look.standing.applied);
        let was_there = waiting.goal() == Some(position);
        if waiting.take(position, round.time, round.terms.renew_every()) && was_there {
            round.take(
                Event::Supersede,
                Some(look.range.id()),
                Order::Supersede(look.range.clone()),
            );
        }
        look.work.wake_at(look.work.unapplied.next);
    }
}
