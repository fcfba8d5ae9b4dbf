//! Each replica's oldest lock, which holds its resolved timestamp below its closed one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use closedts_wire::{Arena, OldestLock, Timestamp, sync::AtomicU64};

use super::{ReplicaId, Table, row::Stored};
use crate::{Basis, Woken};

/// An [`OldestLock`]. It is written under its entry's lock, and only `timestamp` is read without that.
#[derive(Default)]
#[repr(align(32))]
pub(super) struct LockCell {
    /// 0 while there is no lock.
    timestamp: AtomicU64,
    since: AtomicU64,
    transaction: [AtomicU64; 2],
}

impl Table {
    /// Makes each replica that is reported from now on resolve nothing until it is told its oldest lock.
    pub fn expect_locks(&self) {
        self.expects_locks.store(true, Release);
    }

    /// Replaces the replica's oldest lock. A new lock must be told before its LAI is, and an ended one
    /// only once a storage snapshot would see its outcome.
    #[inline]
    pub fn set_oldest_lock(&self, replica: ReplicaId, lock: Option<OldestLock>) -> Woken {
        if let Stored::Packed(_) = *self.rows.get(replica.slot).stored.lock() {
            // Nobody waits on a packed entry. The row is still locked.
            if self.replica_in(replica.slot) == Some(replica) {
                self.store_lock(replica.slot, lock);
            }
            return Woken::default();
        }
        let (_, woken) = self.update_replica(replica, |entry| {
            self.store_lock(replica.slot, lock);
            entry.tell_watches();
        });
        woken
    }

    /// The replica's oldest lock, if it has any.
    pub fn oldest_lock(&self, replica: ReplicaId) -> Option<OldestLock> {
        let cell = self.lock_cell(replica.slot)?;
        let _row = self.rows.get(replica.slot).stored.lock();
        let [low, high] = cell.transaction.each_ref().map(|half| u128::from(half.load(Relaxed)));
        let [timestamp, since] =
            [&cell.timestamp, &cell.since].map(|at| Timestamp(at.load(Relaxed)));
        let is_open =
            timestamp != Timestamp::NONE && self.replica_in(replica.slot) == Some(replica);
        is_open.then_some(OldestLock { timestamp, transaction: high << 64 | low, since })
    }

    /// The most that the locks of the slot's replica let it serve.
    #[inline]
    pub(super) fn below_locks(&self, slot: u32, basis: Basis) -> Timestamp {
        let cell = self.lock_cell(slot).filter(|_| basis == Basis::Resolved);
        // With no lock, that wraps to the end of time.
        cell.map_or(Timestamp::MAX, |cell| Timestamp(cell.timestamp.load(Acquire).wrapping_sub(1)))
    }

    /// The caller holds the entry's lock.
    #[inline]
    pub(super) fn store_lock(&self, slot: u32, lock: Option<OldestLock>) {
        let Some(OldestLock { timestamp, transaction, since }) = lock else {
            self.lock_cell(slot).inspect(|cell| cell.timestamp.store(0, Release));
            return;
        };
        let cell = self.locks.get_or_init(Arena::default).get(slot);
        cell.transaction[0].store(transaction as u64, Relaxed);
        cell.transaction[1].store((transaction >> 64) as u64, Relaxed);
        cell.since.store(since.0, Relaxed);
        cell.timestamp.store(timestamp.0, Release);
        self.cells.get(slot).note_locks();
    }

    #[inline]
    fn lock_cell(&self, slot: u32) -> Option<&LockCell> {
        self.cells.peek(slot).filter(|cell| cell.has_had_locks())?;
        self.locks.get()?.peek(slot)
    }
}
