//! Each replica's oldest lock, which holds its resolved timestamp below its closed one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use closedts_wire::{Arena, OldestLock, Timestamp, sync::AtomicU64};

use super::{ReplicaId, Table, cell::Cell, row::Stored};
use crate::{Basis, Woken};

/// Each slot's [`OldestLock`]. It is written under its entry's lock.
#[derive(Default)]
pub(super) struct OldestLocks {
    /// 0 where there is none. Readers take no lock for these, which are apart so that more fit the cache.
    timestamps: Arena<AtomicU64>,
    /// Its `since`, and the two halves of its transaction.
    holders: Arena<[AtomicU64; 3]>,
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

    /// Whether the replica has ever been told of a lock.
    #[inline]
    pub fn has_had_locks(&self, replica: ReplicaId) -> bool {
        self.cells.peek(replica.slot).is_some_and(Cell::has_had_locks)
    }

    /// The replica's oldest lock, if it has any.
    pub fn oldest_lock(&self, replica: ReplicaId) -> Option<OldestLock> {
        let locks = self.locks.get().filter(|_| self.has_had_locks(replica))?;
        let _row = self.rows.get(replica.slot).stored.lock();
        let timestamp = Timestamp(locks.timestamps.get(replica.slot).load(Relaxed));
        let [since, low, high] =
            locks.holders.get(replica.slot).each_ref().map(|word| word.load(Relaxed));
        let transaction = u128::from(high) << 64 | u128::from(low);
        let is_open =
            timestamp != Timestamp::NONE && self.replica_in(replica.slot) == Some(replica);
        is_open.then_some(OldestLock { timestamp, transaction, since: Timestamp(since) })
    }

    /// The most that the locks of the slot's replica let it serve.
    pub(super) fn below_locks(&self, slot: u32, basis: Basis) -> Timestamp {
        match self.cells.peek(slot).is_some_and(Cell::has_had_locks) {
            true => self.below_stored_lock(slot, basis),
            false => Timestamp::MAX,
        }
    }

    /// The same, for a replica that is known to have had locks.
    #[inline(always)]
    pub(super) fn below_stored_lock(&self, slot: u32, basis: Basis) -> Timestamp {
        let locks = self.locks.get().filter(|_| basis == Basis::Resolved);
        let oldest = locks
            .and_then(|locks| locks.timestamps.peek(slot))
            .map_or(0, |oldest| oldest.load(Acquire));
        // With no lock, that wraps to the end of time.
        Timestamp(oldest.wrapping_sub(1))
    }

    /// The caller holds the entry's lock.
    #[inline]
    pub(super) fn store_lock(&self, slot: u32, lock: Option<OldestLock>) {
        let Some(OldestLock { timestamp, transaction, since }) = lock else {
            let oldest = self.locks.get().and_then(|locks| locks.timestamps.peek(slot));
            return oldest.into_iter().for_each(|oldest| oldest.store(0, Release));
        };
        let locks = self.locks.get_or_init(OldestLocks::default);
        let holder = [since.0, transaction as u64, (transaction >> 64) as u64];
        locks
            .holders
            .get(slot)
            .iter()
            .zip(holder)
            .for_each(|(word, value)| word.store(value, Relaxed));
        locks.timestamps.get(slot).store(timestamp.0, Release);
        self.cells.get(slot).note_locks();
    }
}
