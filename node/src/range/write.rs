//! The write path.

use std::{borrow::Cow, fmt, mem};

use closedts_receiver::Woken;
use closedts_wire::{Lai, Timestamp};

use super::Range;
use crate::{
    Command, Unavailable,
    agenda::Due,
    live::{Busy, Live, Proposed},
    replicated::{Action, Operation, Ordered},
    tracker::Tracked,
};

/// A write that is evaluating. It holds closing back until it is proposed or dropped.
#[must_use = "dropping a write releases it"]
pub struct Write<'a> {
    range: Cow<'a, Range>,
    /// Taken when the write is proposed.
    tracked: Option<Tracked>,
    timestamp: Timestamp,
    local_timestamp: Timestamp,
    moved: bool,
    /// The lease sequence and the generation that it started under.
    started_under: (u64, u64),
}

impl Range {
    /// Starts a write at `timestamp`, or moves it to a timestamp of its own just above the range's
    /// floor. Then check that its keys belong to the range, and evaluate it at [`Write::timestamp`].
    ///
    /// A retry after a rejection is a new write, and starts here again.
    #[inline]
    pub fn write(&self, timestamp: Timestamp) -> Result<Write<'_>, Unavailable> {
        // The last reading is enough to accept a write, but only a new one can refuse it.
        self.start_write(timestamp, self.node.clock.last())
            .or_else(|_| self.start_write_now(timestamp))
    }

    #[cold]
    fn start_write_now(&self, timestamp: Timestamp) -> Result<Write<'_>, Unavailable> {
        self.start_write(timestamp, self.node.clock.now())
    }

    #[inline(always)]
    fn start_write(&self, timestamp: Timestamp, now: Timestamp) -> Result<Write<'_>, Unavailable> {
        self.with(|live| {
            self.leads(live, timestamp, now)?;
            let at = match self.reserve(live, timestamp) {
                moved if moved != timestamp => live.take_own_timestamp(moved),
                unmoved => unmoved,
            };
            live.unsettled += 1;
            Ok(Write {
                range: Cow::Borrowed(self),
                tracked: Some(live.busy().evaluating.track(at)),
                timestamp: at,
                local_timestamp: now,
                moved: at != timestamp,
                started_under: (live.lease_sequence, live.generation),
            })
        })
    }

    /// A command with no effect, except that no earlier proposal can apply after it. It lets the
    /// range close again when a proposal may have been lost.
    pub fn supersede(&self) -> Result<Command, Unavailable> {
        self.with_now(|live, now| {
            self.holds(live, now)?;
            Ok(self.propose(live, Operation::Supersede, Timestamp::MAX, Timestamp::NONE))
        })
    }

    /// Whether a command may still apply, as far as this replica has applied.
    pub fn is_pending(&self, command: &Command) -> bool {
        let pending = self.with_any(|live| {
            live.lease_sequence == command.lease_sequence
                && match command.action {
                    Action::Ordered(ordered) => {
                        live.generation == ordered.generation && live.applied.lai < ordered.lai
                    }
                    Action::NewLease { .. } => true,
                    Action::Renew { expiration } => self.node.expiration(live.term()) < expiration,
                }
        });
        pending.unwrap_or(false)
    }

    /// Picks a timestamp above the floor, and sees to it that no tick closes that timestamp
    /// without looking at the range.
    #[inline]
    pub(super) fn reserve(&self, live: &mut Live, wanted: Timestamp) -> Timestamp {
        let at = live.above_floor(wanted);
        if at >= live.due { at } else { self.make_due(live, wanted) }
    }

    #[inline(never)]
    fn make_due(&self, live: &mut Live, wanted: Timestamp) -> Timestamp {
        if live.due == Timestamp::MAX {
            let mut agenda = self.node.agenda.lock();
            live.due = live.above_floor(wanted);
            let due = Due { policy: live.policy().index, at: live.due, replica: self.replica };
            agenda.add(|agenda| &mut agenda.due, due);
            let spare = live.busy.is_none().then(|| agenda.spare.pop()).flatten();
            drop(agenda);
            live.busy = live.busy.take().or(spare.map(Busy::reuse));
            return live.due;
        }
        self.look_again(live);
        let at = live.above_floor(wanted);
        if at < live.due {
            (live.due, live.busy().due_fell) = (at, true);
        }
        at
    }

    /// Takes the next LAI. Until the command is settled, nothing at or above `holds` is closed.
    #[inline]
    pub(super) fn propose(
        &self,
        live: &mut Live,
        operation: Operation,
        holds: Timestamp,
        closed: Timestamp,
    ) -> Command {
        let applied = live.applied.lai;
        live.unsettled += 1;
        let proposed = &mut live.busy().proposed;
        let lai = Lai(proposed.back().map_or(applied, |last| last.lai).0 + 1);
        let reshapes = matches!(operation, Operation::Split { .. } | Operation::Merge { .. });
        proposed.push_back(Proposed { lai, at: holds, reshapes });
        let action =
            Action::Ordered(Ordered { lai, generation: live.generation, closed, operation });
        Command { range: self.id, lease_sequence: live.lease_sequence, action }
    }

    /// The closed timestamp for the next command. Writes that are already proposed do not limit
    /// it, because each applies before that command or not at all.
    #[inline]
    fn carry(&self, live: &mut Live) -> Timestamp {
        let target = live.policy().target(self.node.clock.last());
        let (expiration, applied) = (self.node.expiration(live.term()), live.applied.closed);
        let busy = live.busy();
        let allowed = target.min(busy.evaluating.bound().min(expiration).previous());
        busy.carried = busy.carried.max(applied).max(allowed);
        let carried = busy.carried;
        live.floor = live.floor.max(carried);
        carried
    }
}

impl Write<'_> {
    /// The timestamp to write at. If it is in the future, [wait for it](crate::Clock::wait_until)
    /// before acknowledging the write.
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// Whether the timestamp is above the one that was asked for.
    pub fn was_moved(&self) -> bool {
        self.moved
    }

    /// The leaseholder's clock when the write started. Store it with the value, for
    /// [`Limits::retry`](crate::Limits::retry).
    pub fn local_timestamp(&self) -> Timestamp {
        self.local_timestamp
    }

    /// Moves the write above a version that its key already has, unless it is there. It gets a
    /// timestamp of its own, so that other writers who saw the same version do not share it.
    pub fn move_above(&mut self, version: Timestamp) -> Result<(), Unavailable> {
        if self.timestamp <= version {
            self.timestamp = self.range.with_now(|live, now| {
                self.check_unchanged(live)?;
                self.range.leads_anytime(live, now)?;
                self.range.check_horizon(live, version, now)?;
                // It stays tracked at its old timestamp, which only holds closing back further.
                Ok::<_, Unavailable>(live.take_own_timestamp(live.above_floor(version.next())))
            })?;
            self.moved = true;
        }
        Ok(())
    }

    /// Takes the next LAI. The command also closes a timestamp for replicas that apply it.
    #[inline]
    pub fn propose(self) -> Result<Command, Unavailable> {
        self.finish(true)
    }

    /// Like [`propose`](Self::propose), but leaves all closing to the side transport.
    #[inline]
    pub fn propose_without_closing(self) -> Result<Command, Unavailable> {
        self.finish(false)
    }

    /// The same write, free to outlive the handle that started it.
    pub fn into_owned(mut self) -> Write<'static> {
        let range = Cow::Owned(Range::clone(&self.range));
        Write { range, tracked: mem::take(&mut self.tracked), ..self }
    }

    #[inline]
    fn finish(mut self, carry: bool) -> Result<Command, Unavailable> {
        let (mut tracked, mut woken) = (self.tracked.take(), Woken::default());
        let Self { range, timestamp, local_timestamp, .. } = &self;
        let command = range.with(|live| {
            self.check_unchanged(live)?;
            range.leads_anytime(live, *local_timestamp)?;
            release(live, &mut tracked, &mut woken);
            let closed = if carry { range.carry(live) } else { Timestamp::NONE };
            let busy = live.busy();
            busy.newest_proposed = busy.newest_proposed.max(*timestamp);
            Ok(range.propose(live, Operation::Write(*timestamp), *timestamp, closed))
        });
        self.tracked = tracked;
        command
    }

    #[inline]
    fn check_unchanged(&self, live: &Live) -> Result<(), Unavailable> {
        let unchanged = self.started_under == (live.lease_sequence, live.generation);
        if unchanged { Ok(()) } else { Err(Unavailable::RangeChanged) }
    }
}

#[inline]
fn release(live: &mut Live, tracked: &mut Option<Tracked>, woken: &mut Woken) {
    if let Some(tracked) = tracked.take() {
        live.unsettled -= 1;
        live.busy().evaluating.release(tracked);
        live.wake_readers(woken);
    }
}

impl Drop for Write<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.tracked.is_some() {
            let mut woken = Woken::default();
            self.range.with_any(|live| release(live, &mut self.tracked, &mut woken));
        }
    }
}

impl fmt::Debug for Write<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("range", &self.range).field("at", &self.timestamp).finish()
    }
}
