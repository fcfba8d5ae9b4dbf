//! The part of a replica that it has only while writes or snapshots are under way.
//!
//! A range borrows one for a write, and returns it once that is settled. So a node needs as many as
//! it has writes in flight, and they stay in the cache. A busy range keeps its own.

use std::{
    collections::{BTreeMap, VecDeque},
    task::Waker,
};

use closedts_wire::{Promise, Timestamp};

use super::{Proposal, Replica, snapshots::Snapshots};
use crate::{
    queue::{Lane, LaneId, WorkQueue},
    tracker::Tracker,
};

/// A range that has borrowed this often is busy, until a visit finds it idle.
const BUSY: u8 = 16;

#[derive(Default)]
pub(crate) struct Activity {
    /// Writes that have started and are not yet proposed.
    pub(super) evaluating: Tracker,
    /// Commands that may still apply, in LAI order.
    pub(super) proposed: VecDeque<Proposal>,
    /// How many there have been, for any range that has borrowed this.
    pub(super) proposals: u64,
    /// The last closed timestamp put on a command.
    pub(super) carried: Timestamp,
    /// The last promise sent for the range alone, so that it is not sent twice.
    pub(super) promised: Promise,
    /// No write has been proposed above this.
    pub(super) newest_proposed: Timestamp,
    /// Present while any snapshot is open.
    pub(super) snapshots: Option<Box<Snapshots>>,
    /// Leaseholder reads that wait for a write to leave, by ticket.
    pub(super) readers: BTreeMap<u64, Waker>,
    lender: LaneId,
}

impl Replica {
    /// For what is rarer than a write, and may allocate.
    #[inline(always)]
    pub(super) fn activity(&mut self) -> &mut Activity {
        self.activity.get_or_insert_with(Activity::allocate)
    }

    #[inline]
    pub(super) fn borrow_activity(&mut self, queue: &WorkQueue) -> &mut Activity {
        if self.activity.is_none() {
            self.borrow_activity_slowly(queue);
        }
        self.activity()
    }

    #[inline]
    pub(super) fn borrow_activity_from(&mut self, lane: &mut Lane, lender: LaneId) {
        if self.activity.is_none() {
            self.activity.insert(lane.pop_spare().unwrap_or_else(Activity::allocate)).lender =
                lender;
            self.borrowings = self.borrowings.saturating_add(1);
        }
    }

    #[inline]
    pub(super) fn return_activity_unless_busy(&mut self, queue: &WorkQueue) {
        if self.borrowings < BUSY {
            self.return_activity(queue);
        }
    }

    /// For the end of a visit.
    #[inline]
    pub(crate) fn return_idle_activity(&mut self, queue: &WorkQueue) {
        if self.due == Timestamp::MAX {
            self.borrowings = 0;
            if self.activity.is_some() {
                self.return_activity(queue);
            }
        }
    }

    #[inline(never)]
    fn borrow_activity_slowly(&mut self, queue: &WorkQueue) {
        let lender = LaneId::of_this_thread();
        self.borrow_activity_from(&mut queue.lane(lender), lender);
    }

    /// Does nothing while it is in use.
    #[inline(never)]
    fn return_activity(&mut self, queue: &WorkQueue) {
        if let Some(mut idle) = self.activity.take_if(|activity| activity.is_idle()) {
            // The floor has what was carried, and the rest matters only while a write is unsettled.
            (idle.carried, idle.promised, idle.newest_proposed) = Default::default();
            queue.lane(idle.lender).push_spare(idle);
        }
    }
}

impl Activity {
    #[cold]
    #[inline(never)]
    fn allocate() -> Box<Self> {
        Box::default()
    }

    fn is_idle(&self) -> bool {
        let Self { evaluating, proposed, snapshots, readers, .. } = self;
        evaluating.is_empty() && proposed.is_empty() && snapshots.is_none() && readers.is_empty()
    }
}
