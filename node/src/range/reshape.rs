//! Splits and merges.

use std::cmp::Ordering;

use closedts_wire::{RangeId, Timestamp};

use super::Range;
use crate::{
    Command, MergeError, NewRange, OpenError, RangeState, Unavailable,
    live::{Freeze, Live, Tenure},
    replicated::{Operation, Shape},
};

impl Range {
    /// A command that splits a new range off this one's right end. `right` must never have been used.
    pub fn split(&self, right: RangeId) -> Result<Command, Unavailable> {
        self.with_now(|live, now| {
            let floor = self.hold_at_floor(live, now)?;
            // The right side starts with what the command closes, which can be all of the floor:
            // if the split applies, every write that is evaluating now is refused.
            let closed = floor.min(self.node.expiration(live.term()).previous());
            let closed =
                Some(closed).filter(|&closed| closed > live.applied.closed).unwrap_or_default();
            Ok(self.propose(live, Operation::Split { right, floor }, floor.next(), closed))
        })
    }

    /// Opens the right side of a split, with this range's settings and lease.
    pub fn open_right(&self, right: NewRange) -> Result<Range, OpenError> {
        let inherited = self.with_any(|live| {
            // If this replica may not use the lease, an earlier one may have used it on those keys.
            // A lease that it has already passed may have been such a one.
            let may_use_lease = match live.lease_sequence.cmp(&right.state().lease_sequence) {
                Ordering::Less => true,
                Ordering::Equal => live.tenure != Tenure::Found,
                Ordering::Greater => false,
            };
            (live.placement.clone(), may_use_lease)
        });
        let (placement, may_use_lease) = inherited.ok_or(OpenError::Removed(self.id))?;
        Self::open(&self.node, right.state(), placement, may_use_lease)
    }

    /// The first step of a merge: a command that freezes this range, so that its left neighbour can
    /// absorb it. From this call on it closes, serves and writes nothing as leaseholder.
    pub fn freeze(&self, left: &RangeState) -> Result<Command, Unavailable> {
        self.with_now(|live, now| {
            self.leads_anytime(live, now)?;
            live.freeze = Freeze::Proposed;
            self.look_again(live);
            let (floor, time) = (live.write_floor(), self.node.clock.last());
            let freeze = Operation::Freeze { left: left.shape, floor, time };
            Ok(self.propose(live, freeze, Timestamp::MAX, Timestamp::NONE))
        })
    }

    /// The second step of a merge: a command that absorbs the frozen right neighbour.
    pub fn merge(&self, right: &RangeState) -> Result<Command, MergeError> {
        self.with_now(|live, now| {
            let is_for_this =
                |left: Shape| (left.id, left.generation) == (self.id, live.generation);
            let freeze = right
                .freeze
                .filter(|freeze| is_for_this(freeze.left) && right.may_follow(freeze.left));
            let merge = Operation::Merge {
                right: right.shape,
                lai: freeze.ok_or(MergeError::NotFrozen)?.lai,
                floor: right.write_floor(),
                time: right.lease_start,
            };
            let floor = self.hold_at_floor(live, now)?;
            Ok(self.propose(live, merge, floor.next(), Timestamp::NONE))
        })
    }

    /// A command after which no merge into this range that has been started can apply.
    pub fn abort_merge(&self) -> Result<Command, Unavailable> {
        self.with_now(|live, now| {
            self.leads_anytime(live, now)?;
            Ok(self.propose(live, Operation::AbortMerge, Timestamp::MAX, Timestamp::NONE))
        })
    }

    /// A command that ends this range's freeze, once its merge cannot apply. It takes this node's
    /// current states of the range and of whichever range now holds the keys just before it.
    pub fn thaw(&self, own: &RangeState, neighbour: &RangeState) -> Result<Command, MergeError> {
        self.with_now(|live, now| {
            self.holds(live, now)?;
            let current = (own.id(), own.shape.generation) == (self.id, live.generation);
            let freeze = own.freeze.filter(|_| current).ok_or(MergeError::NotFrozen)?;
            if !own.outlived(freeze, neighbour.shape) {
                return Err(MergeError::MayStillApply);
            }
            Ok(self.propose(live, Operation::Thaw, Timestamp::MAX, Timestamp::NONE))
        })
    }

    /// Holds closing back as a write just above the floor would, so that no timestamp from after
    /// the range's keys change is published at a LAI from before. Returns the floor.
    fn hold_at_floor(&self, live: &mut Live, now: Timestamp) -> Result<Timestamp, Unavailable> {
        self.leads_anytime(live, now)?;
        Ok(self.reserve(live, Timestamp::NONE).previous())
    }
}
