//! Splits and merges.

use closedts_wire::{RangeId, Timestamp};

use super::Range;
use crate::{
    Command, MergeError, NewRange, OpenError, RangeState, Unavailable,
    live::{Freeze, Live},
    replicated::{Operation, Shape},
};

impl Range {
    /// A command that splits a new range off this one's right end. `right` must never have been used.
    pub fn split(&self, right: RangeId) -> Result<Command, Unavailable> {
        self.with(|live| self.propose_at_floor(live, |floor| Operation::Split { right, floor }))
    }

    /// Opens the right side of a split, with this range's settings and lease.
    pub fn open_right(&self, right: NewRange) -> Result<Range, OpenError> {
        let placement = self.with_any(|live| live.placement.clone());
        Self::open(&self.node, right.state(), placement.ok_or(OpenError::Removed(self.id))?, true)
    }

    /// The first step of a merge: a command that freezes this range, so that its left neighbour can
    /// absorb it. From this call on it closes, serves and writes nothing as leaseholder.
    pub fn freeze(&self, left: &RangeState) -> Result<Command, Unavailable> {
        self.with(|live| {
            self.leads_anytime(live)?;
            live.freeze = Freeze::Proposed;
            self.look_again(live);
            let (floor, time) = (live.write_floor(), self.node.clock.now());
            let freeze = Operation::Freeze { left: left.shape, floor, time };
            Ok(self.propose(live, freeze, Timestamp::MAX, false))
        })
    }

    /// The second step of a merge: a command that absorbs the frozen right neighbour.
    pub fn merge(&self, right: &RangeState) -> Result<Command, MergeError> {
        self.with(|live| {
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
            Ok(self.propose_at_floor(live, |_| merge)?)
        })
    }

    /// A command after which no merge into this range that has been started can apply.
    pub fn abort_merge(&self) -> Result<Command, Unavailable> {
        self.with(|live| {
            self.leads_anytime(live)?;
            Ok(self.propose(live, Operation::AbortMerge, Timestamp::MAX, false))
        })
    }

    /// A command that ends this range's freeze, once its merge cannot apply. It takes this node's
    /// current states of the range and of whichever range now holds the keys just before it.
    pub fn thaw(&self, own: &RangeState, neighbour: &RangeState) -> Result<Command, MergeError> {
        self.with(|live| {
            self.holds(live)?;
            let current = (own.id(), own.shape.generation) == (self.id, live.generation);
            let freeze = own.freeze.filter(|_| current).ok_or(MergeError::NotFrozen)?;
            if !own.outlived(freeze, neighbour.shape) {
                return Err(MergeError::MayStillApply);
            }
            Ok(self.propose(live, Operation::Thaw, Timestamp::MAX, false))
        })
    }

    /// Holds closing back as a write just above the floor would, so that no timestamp from after
    /// the range's keys change is published at a LAI from before.
    fn propose_at_floor(
        &self,
        live: &mut Live,
        operation: impl FnOnce(Timestamp) -> Operation,
    ) -> Result<Command, Unavailable> {
        self.leads_anytime(live)?;
        let holds = self.reserve(live, Timestamp::NONE);
        Ok(self.propose(live, operation(holds.previous()), holds, false))
    }
}
