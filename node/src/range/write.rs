//! The write path.

use std::{borrow::Cow, fmt, mem};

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
    /// Starts a write at `timestamp`, or just above the range's floor if that is higher. Then check
    /// that its keys belong to the range, and evaluate it at [`Write::timestamp`].
    ///
    /// A retry after a rejection is a new write, and starts here again.
    #[inline]
    pub fn write(&self, timestamp: Timestamp) -> Result<Write<'_>, Unavailable> {
        self.with(|live| {
            let local_timestamp = self.node.clock.last();
            self.leads(live, timestamp.max(local_timestamp))?;
            let at = self.reserve(live, timestamp);
            live.unsettled += 1;
            Ok(Write {
                range: Cow::Borrowed(self),
                tracked: Some(live.busy().evaluating.track(at)),
                timestamp: at,
                local_timestamp,
                moved: at != timestamp,
                started_under: (live.lease_sequence, live.generation),
            })
        })
    }

    /// A command with no effect, except that no earlier proposal can apply after it. It lets the
    /// range close again when a proposal may have been lost.
    pub fn supersede(&self) -> Result<Command, Unavailable> {
        self.with(|live| {
            self.holds(live)?;
            Ok(self.propose(live, Operation::Supersede, Timestamp::MAX, false))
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
        live.due = live.due.min(at);
        at
    }

    /// Takes the next LAI. Until the command is settled, nothing at or above `holds` is closed.
    #[inline]
    pub(super) fn propose(
        &self,
        live: &mut Live,
        operation: Operation,
        holds: Timestamp,
        carry: bool,
    ) -> Command {
        let closed = if carry { self.carry(live) } else { Timestamp::NONE };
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
        let Self { range, tracked, timestamp, started_under, .. } = &mut self;
        range.with(|live| {
            if *started_under != (live.lease_sequence, live.generation) {
                return Err(Unavailable::RangeChanged);
            }
            range.leads_anytime(live)?;
            release(live, tracked);
            Ok(range.propose(live, Operation::Write(*timestamp), *timestamp, carry))
        })
    }
}

#[inline]
fn release(live: &mut Live, tracked: &mut Option<Tracked>) {
    if let Some(tracked) = tracked.take() {
        live.unsettled -= 1;
        let busy = live.busy();
        busy.evaluating.release(tracked);
        busy.wake_readers();
    }
}

impl Drop for Write<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.tracked.is_some() {
            self.range.with_any(|live| release(live, &mut self.tracked));
        }
    }
}

impl fmt::Debug for Write<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("range", &self.range).field("at", &self.timestamp).finish()
    }
}
