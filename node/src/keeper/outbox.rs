//! Duties that wait for the store, each range's in the order that they were made.
//!
//! A command applies only above the applied LAI, so one that overtakes another gets that one
//! rejected. A LAI is therefore taken and queued under one lock, which comes before the replica's.

use std::{
    collections::VecDeque,
    sync::atomic::{
        AtomicBool, AtomicU64,
        Ordering::{AcqRel, Relaxed},
    },
};

use closedts_wire::{RangeId, limits};
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use super::Duty;
use crate::Unavailable;

/// So that proposals to different ranges seldom share a lock.
const LANES: usize = u64::BITS as usize;

pub(super) struct Outbox<T> {
    lanes: [CachePadded<Mutex<Vec<Duty<T>>>>; LANES],
    /// A bit for each lane that has any.
    filled: AtomicU64,
    is_closed: AtomicBool,
}

pub(super) struct Lane<'a, T> {
    duties: MutexGuard<'a, Vec<Duty<T>>>,
    filled: &'a AtomicU64,
    index: usize,
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        let lanes = std::array::from_fn(|_| CachePadded::default());
        Self { lanes, filled: AtomicU64::new(0), is_closed: AtomicBool::new(false) }
    }
}

impl<T> Outbox<T> {
    /// For the keeper's own duties, which it makes only a few at a time.
    pub(super) fn lane(&self, range: RangeId) -> Lane<'_, T> {
        // Fibonacci hashing, since range ids often share their low bits.
        let index =
            (range.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - LANES.ilog2())) as usize;
        Lane { duties: self.lanes[index].lock(), filled: &self.filled, index }
    }

    pub(super) fn lane_with_room(&self, range: RangeId) -> Result<Lane<'_, T>, Unavailable> {
        let lane = self.lane(range);
        match lane.duties.len() {
            // Under the lane's lock, so `close` either is seen here or finds what is pushed.
            _ if self.is_closed.load(Relaxed) => Err(Unavailable::KeeperStopped),
            limits::QUEUED_PROPOSALS.. => Err(Unavailable::TooManyProposals),
            _ => Ok(lane),
        }
    }

    pub(super) fn move_to(&self, taken: &mut VecDeque<Duty<T>>) {
        let mut filled = self.filled.swap(0, AcqRel);
        while filled != 0 {
            taken.extend(self.lanes[filled.trailing_zeros() as usize].lock().drain(..));
            filled &= filled - 1;
        }
    }

    /// Refuses the store's proposals from now on, and moves out those that it has.
    pub(super) fn close(&self, taken: &mut VecDeque<Duty<T>>) {
        self.is_closed.store(true, Relaxed);
        self.lanes.iter().for_each(|lane| taken.extend(lane.lock().drain(..)));
    }
}

impl<T> Lane<'_, T> {
    /// Returns whether the outbox was empty, so that whoever waits for it must be woken.
    pub(super) fn push(mut self, duty: Duty<T>) -> bool {
        self.duties.push(duty);
        self.duties.len() == 1 && self.filled.fetch_or(1 << self.index, AcqRel) == 0
    }
}
