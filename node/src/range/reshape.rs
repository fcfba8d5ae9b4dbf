//! Splits and merges.

use std::cmp::Ordering;

use closedts_wire::{RangeId, Timestamp};

use super::Range;
use crate::{
    Command, MergeError, NewRange, OpenError, RangeState, Unavailable,
    replica::{LeaseState, Replica},
    replicated::{Operation, Shape},
};

impl Range {
    /// A command that splits a new range off this one's right end. `right` must never have been used.
    pub fn split(&self, right: RangeId) -> Result<Command, Unavailable> {
        self.with_now(|replica, now| {
            let floor = self.hold_at_floor(replica, now)?;
            // The right side starts with what the command closes, which can be all of the floor:
            // if the split applies, every write that is evaluating now is refused.
            let closed = floor.min(self.node.expiration(replica.lease_kind()).previous());
            let closed = Some(closed)
                .filter(|&closed| closed > replica.applied().closed)
                .unwrap_or_default();
            Ok(replica.propose(self.id, Operation::Split { right, floor }, floor.next(), closed))
        })
    }

    /// Opens the right side of a split, with this range's settings and lease.
    pub fn open_right(&self, right: NewRange) -> Result<Range, OpenError> {
        let inherited = self.with_any(|replica| {
            // If this replica may not use the lease, an earlier one may have used it on those keys.
            // A lease that it has already passed may have been such a one.
            let may_use_lease = match replica.lease_sequence().cmp(&right.state().lease_sequence) {
                Ordering::Less => true,
                Ordering::Equal => replica.lease_state() != LeaseState::NotResumable,
                Ordering::Greater => false,
            };
            (replica.settings().clone(), may_use_lease)
        });
        let (settings, may_use_lease) = inherited.ok_or(OpenError::Removed(self.id))?;
        Self::open(&self.node, right.state(), settings, may_use_lease)
    }

    /// The first step of a merge: a command that freezes this range, so that its left neighbour can
    /// absorb it. From this call on it closes, serves and writes nothing as leaseholder.
    pub fn freeze(&self, left: &RangeState) -> Result<Command, Unavailable> {
        let command = self.with_now(|replica, now| {
            self.leads_anytime(replica, now)?;
            // Under the lock, the last reading covers every write's local timestamp.
            Ok(replica.propose_freeze(
                left.shape,
                self.node.clock.last(),
                self.served(),
                self.queue(),
            ))
        });
        self.watch_for_loss(command)
    }

    /// The second step of a merge: a command that absorbs the frozen right neighbour.
    pub fn merge(&self, right: &RangeState) -> Result<Command, MergeError> {
        self.with_now(|replica, now| {
            let is_for_this =
                |left: Shape| (left.id, left.generation) == (self.id, replica.generation());
            let freeze = right
                .freeze
                .filter(|freeze| is_for_this(freeze.left) && right.may_follow(freeze.left));
            let merge = Operation::Merge {
                right: right.shape,
                lai: freeze.ok_or(MergeError::NotFrozen)?.lai,
                floor: right.write_floor(),
                time: right.lease_start,
            };
            let floor = self.hold_at_floor(replica, now)?;
            Ok(replica.propose(self.id, merge, floor.next(), Timestamp::NONE))
        })
    }

    /// A command after which no merge into this range that has been started can apply.
    pub fn abort_merge(&self) -> Result<Command, Unavailable> {
        self.watch_for_loss(self.with_now(|replica, now| {
            self.leads_anytime(replica, now)?;
            Ok(replica.propose(self.id, Operation::AbortMerge, Timestamp::MAX, Timestamp::NONE))
        }))
    }

    /// A command that ends this range's freeze, once its merge cannot apply. It takes this node's
    /// current states of the range and of whichever range now holds the keys just before it.
    pub fn thaw(&self, own: &RangeState, neighbour: &RangeState) -> Result<Command, MergeError> {
        let command = self.with_now(|replica, now| {
            self.holds(replica, now)?;
            let current = (own.id(), own.shape.generation) == (self.id, replica.generation());
            let freeze = own.freeze.filter(|_| current).ok_or(MergeError::NotFrozen)?;
            if !own.outlived(freeze, neighbour.shape) {
                return Err(MergeError::MayStillApply);
            }
            Ok(replica.propose(self.id, Operation::Thaw, Timestamp::MAX, Timestamp::NONE))
        });
        self.watch_for_loss(command)
    }

    /// For a command that holds no timestamp back, so that no tick would find that it was lost.
    pub(super) fn watch_for_loss<E>(&self, command: Result<Command, E>) -> Result<Command, E> {
        command.inspect(|_| self.node.keeper.mention(self.id))
    }

    /// Holds closing back as a write just above the floor would, so that no timestamp from after
    /// the range's keys change is published at a LAI from before. Returns the floor.
    pub(super) fn hold_at_floor(
        &self,
        replica: &mut Replica,
        now: Timestamp,
    ) -> Result<Timestamp, Unavailable> {
        self.leads_anytime(replica, now)?;
        Ok(replica.hold_at_floor(self.served(), self.queue()))
    }
}
