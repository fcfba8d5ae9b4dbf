use closedts_wire::{Lai, Promise, RangeId, Timestamp};

use super::{Action, Command, Lease, LeaseKind, Operation, Ordered};

/// The small state that the store keeps with each replica's data, and sends in its snapshots.
///
/// [`apply`](Self::apply) each command to it, commit the result together with the command's data,
/// and then tell the library with [`Range::applied`](crate::Range::applied).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeState {
    pub(crate) shape: Shape,
    pub(crate) lai: Lai,
    /// The greatest closed timestamp that an applied command carried.
    pub(crate) closed: Timestamp,
    /// At least all that earlier leases closed or served, for any of the range's keys.
    pub(crate) floor: Timestamp,
    pub(crate) lease: Option<Lease>,
    /// Counts leases.
    pub(crate) lease_sequence: u64,
    /// At least the local timestamp of every value that another holder or another range wrote.
    pub(crate) lease_start: Timestamp,
    /// If so, its left neighbour's edge is named after it.
    pub(crate) from_split: bool,
    pub(crate) freeze: Option<Freeze>,
    /// The LAI of a merge that is waiting for its right side. It is not stored, since the store
    /// applies that entry again after a restart.
    pub(crate) unfinished_merge: Option<Lai>,
}

/// Which keys a range holds, as far as the library needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) id: RangeId,
    /// Rises whenever the range's keys change or a merge is called off. For any one key, it rises
    /// from each range that holds the key to the next.
    pub(crate) generation: u64,
    /// Names the boundary at the range's right end, after the range that was created with it.
    /// A merge ends the boundary, and its name, for good.
    pub(crate) edge: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Freeze {
    /// The merge can apply only while the left side is exactly this.
    pub(crate) left: Shape,
    pub(crate) lai: Lai,
}

/// What the store does with a command that applied.
#[derive(Debug)]
#[must_use]
pub enum Applied<'a> {
    /// Write the command's data at this timestamp.
    Write(Timestamp),
    /// Move the keys to a new range.
    Split(NewRange),
    /// Finish with [`Merge::absorb`], and take over the right side's keys.
    Merge(Merge<'a>),
    /// Only the library's state changed. If the command [resolves locks](crate::Range::resolve_locks), do that.
    Other,
}

/// Why a command does not apply. Every replica rejects it alike, and the store skips its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    /// It was put in another range's log.
    #[error("the command is for range {0}")]
    OtherRange(RangeId),
    /// It was proposed under another lease.
    #[error("the lease changed after the command was proposed")]
    LeaseChanged,
    /// A later command overtook it, or this is a second copy of one that applied.
    #[error("the command's LAI has been passed")]
    LaiPassed,
    /// The range split, merged or froze after it was started.
    #[error("the range changed after the command was started")]
    RangeChanged,
    /// It writes where the range has promised not to. The store has a bug, or its state is corrupt.
    #[error(
        "range {range} promised no write at or below {} after LAI {}, but a command writes at {write}",
        promise.closed, promise.lai
    )]
    BrokenPromise {
        /// The range.
        range: RangeId,
        /// The promise that the write would break.
        promise: Promise,
        /// The write's timestamp.
        write: Timestamp,
    },
}

/// The right side of a split. Commit its state, then [open](crate::Range::open_right) it.
#[derive(Debug)]
#[must_use]
pub struct NewRange(pub(crate) RangeState);

/// A merge that applies as soon as this node's replica of the right side has caught up.
#[derive(Debug)]
#[must_use = "the merge has not applied until the right side is absorbed"]
pub struct Merge<'a> {
    left: &'a mut RangeState,
    merged: RangeState,
    right: RangeId,
    freeze_lai: Lai,
}

/// Apply more of the right side's log, then apply the merge again. Later commands must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("range {0} has not applied its freeze on this node")]
pub struct RightSideBehind(pub RangeId);

impl RangeState {
    /// A range that no split made: it has no lease and no commands.
    pub fn new(id: RangeId) -> Self {
        Self::at(id, Lai(0))
    }

    /// Like [`new`](Self::new), for a store that has counted the range's commands until now.
    /// Every replica must switch over at the same command.
    pub fn at(id: RangeId, lai: Lai) -> Self {
        Self {
            shape: Shape { id, generation: 0, edge: id.0 },
            lai,
            closed: Timestamp::NONE,
            floor: Timestamp::NONE,
            lease: None,
            lease_sequence: 0,
            lease_start: Timestamp::NONE,
            from_split: false,
            freeze: None,
            unfinished_merge: None,
        }
    }

    /// The range.
    pub fn id(&self) -> RangeId {
        self.shape.id
    }

    /// The applied LAI, and the closed timestamp that the applied commands carried.
    pub fn applied(&self) -> Promise {
        Promise { lai: self.lai, closed: self.closed }
    }

    /// Rises with each split, freeze and merge. See [`Range::generation`](crate::Range::generation).
    pub fn generation(&self) -> u64 {
        self.shape.generation
    }

    /// The latest lease, which may have expired.
    pub fn lease(&self) -> Option<Lease> {
        self.lease
    }

    /// The range that this one is frozen to merge into.
    pub fn frozen_for(&self) -> Option<RangeId> {
        self.freeze.map(|freeze| freeze.left.id)
    }

    /// Of two ranges' states that share a key, whether this one has held it more recently. It says
    /// which of two overlapping replicas a snapshot may replace.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        self.shape.generation > other.shape.generation
    }

    /// Applies the next command of the range's log. Commit the state even after a rejection.
    ///
    /// # Panics
    ///
    /// If an earlier merge was not [absorbed](Merge::absorb). Going on would corrupt the replica.
    #[inline]
    pub fn apply(&mut self, command: &Command) -> Result<Applied<'_>, Rejected> {
        if let Some(merge) = self.unfinished_merge.take() {
            assert_eq!(command.lai(), Some(merge), "range {} skipped a merge", self.shape.id);
        }
        if command.range != self.shape.id {
            return Err(Rejected::OtherRange(command.range));
        }
        if command.lease_sequence != self.lease_sequence {
            return Err(Rejected::LeaseChanged);
        }
        match &command.action {
            Action::Ordered(ordered) => return self.apply_ordered(ordered),
            &Action::NewLease { lease, floor, start, takeover } => {
                // Read only now, because a renewal may have overtaken the takeover.
                let expired = self.lease.filter(|_| takeover).and_then(|old| old.expiration());
                self.inherit(floor, start);
                self.inherit(expired.unwrap_or_default(), expired.unwrap_or_default());
                (self.lease, self.lease_sequence) = (Some(lease), self.lease_sequence + 1);
            }
            &Action::Renew { expiration } => self.renew(expiration),
        }
        Ok(Applied::Other)
    }

    /// Whether `left` could be this range's neighbour. A store may take an outdated state for one.
    pub(crate) fn may_follow(&self, left: Shape) -> bool {
        !self.from_split || left.edge == self.shape.id.0
    }

    /// Whether the merge that froze this range has not applied, and never can: it never could, or
    /// the left side has moved on and the boundary is still there.
    pub(crate) fn outlived(&self, Freeze { left, .. }: Freeze, neighbour: Shape) -> bool {
        !self.may_follow(left)
            || (neighbour.generation > left.generation && neighbour.edge == left.edge)
    }

    pub(crate) fn renew(&mut self, expiration: Timestamp) {
        if let Some(Lease { kind: LeaseKind::PerRange(until), .. }) = &mut self.lease {
            *until = expiration.max(*until);
        }
    }

    /// For a store that runs its own merges, and so needs no record of whom the freeze is for.
    pub(crate) fn set_frozen(&mut self, is_frozen: bool) {
        self.freeze = is_frozen.then_some(Freeze { left: self.shape, lai: self.lai });
    }

    /// Where every new lease starts from.
    #[inline]
    pub(crate) fn write_floor(&self) -> Timestamp {
        self.floor.max(self.closed)
    }

    #[inline]
    fn apply_ordered(&mut self, command: &Ordered) -> Result<Applied<'_>, Rejected> {
        if command.lai <= self.lai {
            return Err(Rejected::LaiPassed);
        }
        if command.generation != self.shape.generation {
            return Err(Rejected::RangeChanged);
        }
        let Operation::Write(write) = command.operation else { return Ok(self.reshape(command)) };
        let promise = Promise { lai: self.lai, closed: self.write_floor() };
        if write <= promise.closed {
            // It still uses up its LAI, or its proposer would wait for it for ever.
            self.lai = command.lai;
            return Err(Rejected::BrokenPromise { range: self.shape.id, promise, write });
        }
        self.advance(command);
        Ok(Applied::Write(write))
    }

    fn reshape(&mut self, command: &Ordered) -> Applied<'_> {
        let mut next = self.clone();
        next.advance(command);
        next.shape.generation += u64::from(command.operation != Operation::Supersede);
        let mut applied = Applied::Other;
        match command.operation {
            Operation::Write(_) | Operation::Supersede | Operation::AbortMerge => {}
            Operation::Split { right, floor } => {
                // Its LAI goes on from the split's, so a blank replica cannot use its promises.
                let (shape, floor) =
                    (Shape { id: right, ..next.shape }, floor.max(next.write_floor()));
                applied = Applied::Split(NewRange(Self {
                    shape,
                    floor,
                    from_split: true,
                    ..next.clone()
                }));
                next.shape.edge = right.0;
            }
            Operation::Freeze { left, floor, time } => {
                next.inherit(floor, time);
                next.freeze = Some(Freeze { left, lai: next.lai });
            }
            Operation::Merge { right, lai, floor, time } => {
                next.inherit(floor, time);
                next.shape.generation = next.shape.generation.max(right.generation + 1);
                next.shape.edge = right.edge;
                self.unfinished_merge = Some(command.lai);
                return Applied::Merge(Merge {
                    left: self,
                    merged: next,
                    right: right.id,
                    freeze_lai: lai,
                });
            }
            Operation::Thaw => next.freeze = None,
        }
        *self = next;
        applied
    }

    #[inline]
    fn advance(&mut self, command: &Ordered) {
        (self.lai, self.closed) = (command.lai, self.closed.max(command.closed));
    }

    pub(crate) fn inherit(&mut self, floor: Timestamp, start: Timestamp) {
        (self.floor, self.lease_start) = (self.floor.max(floor), self.lease_start.max(start));
    }
}

impl NewRange {
    /// The state to commit for the right side.
    pub fn state(&self) -> &RangeState {
        &self.0
    }
}

impl Merge<'_> {
    /// The range that is merged away.
    pub fn right(&self) -> RangeId {
        self.right
    }

    /// Applies the merge, given this node's state of the right side. Delete that state in the same
    /// commit, and then [remove](crate::Range::remove) its replica.
    pub fn absorb(self, right: &RangeState) -> Result<(), RightSideBehind> {
        if right.id() != self.right || right.lai < self.freeze_lai {
            return Err(RightSideBehind(self.right));
        }
        *self.left = self.merged;
        Ok(())
    }
}
