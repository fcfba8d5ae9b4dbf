//! The write path.

use std::{borrow::Cow, fmt, mem};

use closedts_receiver::Woken;
use closedts_wire::{OracleTimestamp, RangeId, Timestamp};

use super::Range;
use crate::{
    Command, Unavailable,
    replica::Replica,
    replicated::{Action, Operation},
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
    #[inline(always)]
    pub fn write(&self, timestamp: Timestamp) -> Result<Write<'_>, Unavailable> {
        self.prefetch();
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
        self.with(|replica| {
            self.leads(replica, timestamp, now)?;
            let (at, tracked) = replica.start_write(timestamp, self.queue());
            Ok(Write {
                range: Cow::Borrowed(self),
                tracked: Some(tracked),
                timestamp: at,
                local_timestamp: now,
                moved: at != timestamp,
                started_under: (replica.lease_sequence(), replica.generation()),
            })
        })
    }

    /// A command with no effect, except that no earlier proposal can apply after it. It lets the
    /// range close again when a proposal may have been lost.
    pub fn supersede(&self) -> Result<Command, Unavailable> {
        self.with_now(|replica, now| {
            self.holds(replica, now)?;
            Ok(replica.propose(self.id, Operation::Supersede, Timestamp::MAX, Timestamp::NONE))
        })
    }

    /// A command that commits, aborts or raises [locks](crate::Locks). It has no timestamp of its own, so
    /// closing neither moves nor rejects it. It applies as [`Applied::Other`](crate::Applied::Other), and
    /// the store then changes each of its locks that is still open in this range, and nothing else.
    pub fn resolve_locks(&self) -> Result<Command, Unavailable> {
        self.watch_for_loss(self.with_now(|replica, now| {
            // A merge takes the right side's locks as they were at its freeze.
            self.leads_anytime(replica, now)?;
            Ok(replica.propose_resolving(self.id))
        }))
    }

    /// Like [`supersede`](Self::supersede), but gives the last proposal again if that is such a
    /// command. So a range whose log takes nothing does not pile them up.
    pub(crate) fn supersede_once(&self) -> Result<Command, Unavailable> {
        self.with(|replica| {
            self.holds(replica, self.node.clock.last())?;
            Ok(replica.supersede_once(self.id))
        })
    }

    /// Whether a command may still apply, as far as this replica has applied.
    pub fn is_pending(&self, command: &Command) -> bool {
        let pending = self.with_any(|replica| {
            replica.lease_sequence() == command.lease_sequence
                && match command.action {
                    Action::Ordered(ordered) => {
                        replica.generation() == ordered.generation
                            && replica.applied().lai < ordered.lai
                    }
                    Action::NewLease { .. } => true,
                    Action::Renew { expiration } => {
                        self.node.expiration(replica.lease_kind()) < expiration
                    }
                }
        });
        pending.unwrap_or(false)
    }

    /// The most that a command may close: the policy's target, and nothing that the next holder
    /// may write at.
    #[inline(always)]
    fn closing_limit(&self, replica: &Replica) -> Timestamp {
        let target = replica.policy().target(self.node.clock.last());
        target.min(self.node.expiration(replica.lease_kind()).previous())
    }

    /// For a command that closes nothing. Left at the last tick's floor, a busy lead range would always
    /// have a write in flight there, and so trail its policy by a whole interval.
    #[inline(always)]
    pub(super) fn keep_up_with_lead(&self, replica: &mut Replica) {
        if replica.policy().leads() {
            replica.raise_floor(self.closing_limit(replica));
        }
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
            self.timestamp = self.range.with_now(|replica, now| {
                self.check_unchanged(replica)?;
                self.range.leads_anytime(replica, now)?;
                self.range.check_horizon(replica, version, now)?;
                Ok::<_, Unavailable>(replica.move_write_above(version))
            })?;
            self.moved = true;
        }
        Ok(())
    }

    /// The timestamp to write at, for a store that uses an oracle's. A moved write may have landed
    /// between two of those, and then moves on to one of its own.
    pub fn oracle_timestamp(&mut self) -> Result<OracleTimestamp, Unavailable> {
        loop {
            let rounded = OracleTimestamp::at_or_above(self.timestamp);
            match Timestamp::from(rounded) {
                exact if exact == self.timestamp => return Ok(rounded),
                above => self.move_above(above.previous())?,
            }
        }
    }

    /// Takes the next LAI. The command also closes a timestamp for replicas that apply it.
    ///
    /// Commands must reach the log in the order of their LAIs, or the overtaken ones are rejected.
    /// [`Keeper::propose`](crate::Keeper::propose) sees to that.
    #[inline(always)]
    pub fn propose(mut self) -> Result<Command, Unavailable> {
        self.finish(true, &mut Woken::default())
    }

    /// Like [`propose`](Self::propose), but leaves all closing to the side transport.
    #[inline(always)]
    pub fn propose_without_closing(mut self) -> Result<Command, Unavailable> {
        self.finish(false, &mut Woken::default())
    }

    /// The same write, free to outlive the handle that started it.
    pub fn into_owned(mut self) -> Write<'static> {
        let range = Cow::Owned(Range::clone(&self.range));
        Write { range, tracked: mem::take(&mut self.tracked), ..self }
    }

    pub(crate) fn range_id(&self) -> RangeId {
        self.range.id
    }

    /// Drop `woken` once no lock is held.
    #[inline(always)]
    pub(crate) fn finish(
        &mut self,
        carry: bool,
        woken: &mut Woken,
    ) -> Result<Command, Unavailable> {
        let at = self.timestamp;
        self.end_evaluation(|range, replica, tracked| {
            let close_up_to = carry.then(|| range.closing_limit(replica));
            if !carry {
                range.keep_up_with_lead(replica);
            }
            replica.propose_write(range.id, tracked, at, close_up_to, woken)
        })
    }

    /// Runs `propose` under the replica's lock, if the write may still be proposed.
    #[inline(always)]
    pub(super) fn end_evaluation<T>(
        &mut self,
        propose: impl FnOnce(&Range, &mut Replica, &mut Option<Tracked>) -> T,
    ) -> Result<T, Unavailable> {
        let mut tracked = self.tracked.take();
        let proposed = self.range.with(|replica| {
            self.check_unchanged(replica)?;
            self.range.leads_anytime(replica, self.local_timestamp)?;
            Ok(propose(&self.range, replica, &mut tracked))
        });
        // A write that was refused is still tracked, and is released as it drops.
        self.tracked = tracked;
        proposed
    }

    #[inline]
    fn check_unchanged(&self, replica: &Replica) -> Result<(), Unavailable> {
        let unchanged = self.started_under == (replica.lease_sequence(), replica.generation());
        if unchanged { Ok(()) } else { Err(Unavailable::RangeChanged) }
    }
}

impl Drop for Write<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.tracked.is_some() {
            let mut woken = Woken::default();
            self.range.with_any(|replica| replica.release_write(&mut self.tracked, &mut woken));
        }
    }
}

impl fmt::Debug for Write<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("range", &self.range).field("at", &self.timestamp).finish()
    }
}
