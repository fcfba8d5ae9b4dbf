//! The floor, and writes from their start until they are settled.
//!
//! A write is *evaluating* until it is proposed or dropped, and then *proposed* until the replica
//! adopts a state in which it has applied or never can. In both it is *unsettled*, and holds closing back.

use closedts_receiver::Woken;
use closedts_wire::{Lai, RangeId, Timestamp};

use super::{Activity, NextVisit, Replica};
use crate::{
    Command,
    queue::{Due, LaneId, QueueHandle},
    replicated::{Action, Operation, Ordered},
    tracker::Tracked,
};

/// A command that has taken a LAI, and may still apply.
#[derive(Clone, Copy)]
pub(super) struct Proposal {
    pub(super) lai: Lai,
    /// Its place in the order of proposing, which it has even before it has a LAI.
    pub(super) number: u64,
    /// Nothing at or above this may be closed at an earlier LAI.
    pub(super) at: Timestamp,
    /// It changes which keys the range holds.
    pub(super) reshapes: bool,
    /// It does nothing but take its LAI.
    pub(super) supersedes: bool,
    /// It is an entry of a store with [its own log format](super::own), and no [`Command`].
    pub(super) is_own_format: bool,
}

impl Replica {
    /// No new write may be at or below this.
    #[inline]
    pub(crate) fn write_floor(&self) -> Timestamp {
        self.floor.max(self.policy().floor())
    }

    /// Makes every write that starts later land above the timestamp.
    #[inline]
    pub(crate) fn raise_floor(&mut self, to: Timestamp) {
        self.floor = self.floor.max(to);
    }

    /// Starts a write at `wanted`, or at a timestamp of its own if that is not above the floor.
    #[inline(always)]
    pub(crate) fn start_write(
        &mut self,
        wanted: Timestamp,
        queue: QueueHandle<'_>,
    ) -> (Timestamp, Tracked) {
        let at = match self.reserve(wanted, queue) {
            moved if moved != wanted => self.take_own_timestamp(moved),
            unmoved => unmoved,
        };
        // Under the same lock as the reservation, so that the visit which that asked for sees the write.
        (at, self.borrow_activity(queue.queue).evaluating.track(at))
    }

    /// Gives an evaluating write a timestamp of its own above `version`. It stays tracked at its old
    /// one, which only holds closing back further.
    pub(crate) fn move_write_above(&mut self, version: Timestamp) -> Timestamp {
        self.take_own_timestamp(self.above_floor(version.next()))
    }

    /// Ends a write's evaluation, unless that has been done.
    #[inline]
    pub(crate) fn release_write(&mut self, tracked: &mut Option<Tracked>, woken: &mut Woken) {
        if let Some(tracked) = tracked.take() {
            self.activity().evaluating.release(tracked);
            self.wake_readers(woken);
        }
    }

    /// Turns an evaluating write into a proposal in one step, so that no visit finds it in neither.
    /// With `close_up_to`, the command also closes as much of that as it may.
    #[inline]
    pub(crate) fn propose_write(
        &mut self,
        range: RangeId,
        tracked: &mut Option<Tracked>,
        at: Timestamp,
        close_up_to: Option<Timestamp>,
        woken: &mut Woken,
    ) -> Command {
        // First, so that the write does not hold back what its own command closes.
        self.release_write(tracked, woken);
        let closed = close_up_to.map_or(Timestamp::NONE, |limit| self.carry(limit));
        let activity = self.activity();
        activity.newest_proposed = activity.newest_proposed.max(at);
        self.propose(range, Operation::Write(at), at, closed)
    }

    /// Takes the next LAI. Until the command is settled, nothing at or above `holds` is closed.
    /// Unless that is `MAX`, it comes from a write's start or from [`hold_at_floor`](Self::hold_at_floor).
    #[inline]
    pub(crate) fn propose(
        &mut self,
        range: RangeId,
        operation: Operation,
        holds: Timestamp,
        closed: Timestamp,
    ) -> Command {
        let lai = Lai(self.last_proposed_lai().0 + 1);
        let reshapes = matches!(operation, Operation::Split { .. } | Operation::Merge { .. });
        let supersedes = matches!(operation, Operation::Supersede);
        let activity = self.activity();
        activity.proposals += 1;
        activity.proposed.push_back(Proposal {
            lai,
            number: activity.proposals,
            at: holds,
            reshapes,
            supersedes,
            is_own_format: false,
        });
        self.command(
            range,
            Action::Ordered(Ordered { lai, generation: self.generation, closed, operation }),
        )
    }

    /// Proposes to supersede, or gives the last proposal again if that does.
    pub(crate) fn supersede_once(&mut self, range: RangeId) -> Command {
        let proposed = &mut self.activity().proposed;
        if proposed.back().is_some_and(|last| last.supersedes) {
            // Proposals have consecutive LAIs, so it comes back with the same one.
            proposed.pop_back();
        }
        self.propose(range, Operation::Supersede, Timestamp::MAX, Timestamp::NONE)
    }

    /// Like [`propose`](Self::propose), for a command that ends or raises locks. It holds nothing back.
    pub(crate) fn propose_resolving(&mut self, range: RangeId) -> Command {
        // To the library's state it is one that supersedes, so the stored format needs nothing new.
        let command = self.propose(range, Operation::Supersede, Timestamp::MAX, Timestamp::NONE);
        // But it has the store's data, so its LAI must not be given out again.
        self.activity().proposed.back_mut().expect("it has just been proposed").supersedes = false;
        command
    }

    /// Returns the floor, and makes the range due as a write just above it would. Under the same
    /// lock, [propose](Self::propose) the command that holds closing back there.
    pub(crate) fn hold_at_floor(&mut self, served: Timestamp, queue: QueueHandle<'_>) -> Timestamp {
        self.raise_floor(served);
        self.reserve(Timestamp::NONE, queue).previous()
    }

    /// The applied LAI, if no proposal is unsettled.
    #[inline]
    pub(crate) fn last_proposed_lai(&self) -> Lai {
        let last = self.activity.as_ref().and_then(|activity| activity.proposed.back());
        last.map_or(self.applied.lai, |last| last.lai)
    }

    pub(super) fn proposals(&self) -> impl Iterator<Item = &Proposal> {
        self.activity.iter().flat_map(|activity| &activity.proposed)
    }

    /// No unsettled write is below this.
    pub(super) fn oldest_unsettled(&self) -> Timestamp {
        self.activity.as_ref().map_or(Timestamp::MAX, |activity| {
            let evaluating = activity.evaluating.bound();
            activity.proposed.iter().fold(evaluating, |oldest, proposal| oldest.min(proposal.at))
        })
    }

    #[inline]
    fn above_floor(&self, wanted: Timestamp) -> Timestamp {
        wanted.max(self.write_floor().next())
    }

    /// Picks a timestamp above the floor, and sees to it that no tick closes that timestamp
    /// without a visit.
    #[inline]
    fn reserve(&mut self, wanted: Timestamp, queue: QueueHandle<'_>) -> Timestamp {
        let at = self.above_floor(wanted);
        // The policy's floor may be rising right now. But a tick that reaches `at` also reaches
        // `due`, and its visit waits for this lock.
        if at >= self.due { at } else { self.make_due(wanted, queue) }
    }

    #[inline(never)]
    fn make_due(&mut self, wanted: Timestamp, queue: QueueHandle<'_>) -> Timestamp {
        if self.due == Timestamp::MAX {
            let id = LaneId::of_this_thread();
            let mut lane = queue.queue.lane(id);
            // The floor is read again under the lane's lock: a tick has raised it, or will see `due`.
            self.due = self.above_floor(wanted);
            lane.push_due(Due { policy: self.policy().index, at: self.due, visit: queue.visit });
            // While the lock is held anyway.
            self.borrow_activity_from(&mut lane, id);
            return self.due;
        }
        // The reminder that is out is too late. One visit replaces it, however often `due` falls.
        self.request_visit(queue);
        // Read again, since a tick may have raised the floor before it could see that request.
        let at = self.above_floor(wanted);
        if at < self.due {
            (self.due, self.next_visit) = (at, NextVisit::QueuedAndDueFell);
        }
        at
    }

    /// Gives a moved write the first timestamp from `at` on that no unsettled write has. It becomes
    /// the floor, so no later write gets it, here or under a lease that inherits the floor.
    fn take_own_timestamp(&mut self, mut at: Timestamp) -> Timestamp {
        while let Some(taken) = self.activity.as_ref().and_then(|activity| activity.taken_up_to(at))
        {
            at = taken.next();
        }
        self.floor = at;
        at
    }

    /// The closed timestamp for the next command. Writes that are already proposed do not limit
    /// it, because each applies before that command or not at all.
    #[inline]
    fn carry(&mut self, limit: Timestamp) -> Timestamp {
        let applied = self.applied.closed;
        let activity = self.activity();
        let allowed = limit.min(activity.evaluating.bound().previous());
        activity.carried = activity.carried.max(applied).max(allowed);
        let carried = activity.carried;
        // Now, not when the command applies: a write that starts in between gets a later LAI.
        self.floor = self.floor.max(carried);
        carried
    }
}

impl Activity {
    /// If an unsettled write may be at `at`, the last timestamp to skip for that.
    fn taken_up_to(&self, at: Timestamp) -> Option<Timestamp> {
        // Under a lead policy every write is moved, and none is above the floor to be searched for.
        let proposed =
            || at <= self.newest_proposed && self.proposed.iter().any(|proposal| proposal.at == at);
        self.evaluating
            .span_around(at)
            .or_else(|| proposed().then_some(at))
            .filter(|&taken| taken != Timestamp::MAX)
    }
}
