//! One replica's open locks.

use std::{
    cell::Cell,
    collections::{BTreeSet, hash_map::Entry},
};

use closedts_receiver::Read;
use closedts_wire::{Lai, OldestLock, Timestamp};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Lock, LockChange};

/// Tables that have grown past this are freed, and not kept as the spare.
const SPARE_LOCKS: usize = 64;

thread_local! {
    /// A range that has no lock keeps no tables, and its next lock should not have to allocate them.
    static SPARE: Cell<Option<Box<Tables>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct OpenLocks(Option<Box<Tables>>);

#[derive(Default)]
struct Tables {
    /// Each lock's transaction.
    keys: HashMap<SmallVec<[u8; 32]>, u128>,
    transactions: HashMap<u128, Transaction>,
    /// Those, by their lowest commit timestamp.
    order: BTreeSet<(Timestamp, u128)>,
}

struct Transaction {
    locks: usize,
    /// It commits at or above this.
    lowest: Timestamp,
    /// The timestamp of its first lock here.
    since: Timestamp,
    /// That was taken at this LAI or a later one.
    first_lai: Lai,
}

impl OpenLocks {
    /// The change was made at `first_lai` or later.
    #[inline]
    pub(super) fn apply(&mut self, change: &LockChange<'_>, first_lai: Lai) {
        let tables = self.0.get_or_insert_with(|| SPARE.take().unwrap_or_default());
        match *change {
            LockChange::Taken(lock) => tables.take(lock, first_lai),
            LockChange::Raised { transaction, timestamp } => tables.raise(transaction, timestamp),
            LockChange::Ended(key) => _ = tables.keys.remove(key).inspect(|&id| tables.release(id)),
        }
        if let Some(empty) = self.0.take_if(|tables| tables.keys.is_empty()) {
            SPARE.set((empty.keys.capacity() <= SPARE_LOCKS).then_some(empty));
        }
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<OldestLock> {
        let tables = self.0.as_ref()?;
        let &(timestamp, transaction) = tables.order.first()?;
        Some(OldestLock { timestamp, transaction, since: tables.transactions[&transaction].since })
    }

    /// A lock in the uncertainty interval may belong to a transaction that was acknowledged before the
    /// read began. One that was proposed after the read was accepted cannot.
    pub(super) fn blocks(&self, read: &Read, earlier: Lai) -> bool {
        self.0.as_ref().is_some_and(|tables| {
            let mut in_reach = tables.order.range(..=(read.limit(), u128::MAX));
            in_reach.any(|(_, id)| tables.transactions[id].first_lai <= earlier)
        })
    }
}

impl Tables {
    fn take(&mut self, Lock { key, transaction: id, timestamp }: Lock<'_>, mut first_lai: Lai) {
        // A lock that names no timestamp could commit at any.
        let lowest = timestamp.max(Timestamp::NONE.next());
        let mut since = lowest;
        if let Some(replaced) = self.keys.insert(SmallVec::from_slice(key), id) {
            // A transaction that writes its lock again is no younger for that.
            if let Some(same) = self.transactions.get(&id).filter(|_| replaced == id) {
                (since, first_lai) = (same.since, same.first_lai);
            }
            self.release(replaced);
        }
        match self.transactions.entry(id) {
            Entry::Vacant(new) => {
                new.insert(Transaction { locks: 1, lowest, since, first_lai });
                self.order.insert((lowest, id));
            }
            Entry::Occupied(known) => {
                let known = known.into_mut();
                known.locks += 1;
                known.move_to(known.lowest.min(lowest), id, &mut self.order);
            }
        }
    }

    fn raise(&mut self, id: u128, timestamp: Timestamp) {
        if let Some(known) = self.transactions.get_mut(&id) {
            known.move_to(known.lowest.max(timestamp), id, &mut self.order);
        }
    }

    fn release(&mut self, id: u128) {
        let Entry::Occupied(mut known) = self.transactions.entry(id) else { return };
        known.get_mut().locks -= 1;
        if known.get().locks == 0 {
            self.order.remove(&(known.remove().lowest, id));
        }
    }
}

impl Transaction {
    fn move_to(&mut self, lowest: Timestamp, id: u128, order: &mut BTreeSet<(Timestamp, u128)>) {
        if lowest != self.lowest {
            order.remove(&(std::mem::replace(&mut self.lowest, lowest), id));
            order.insert((lowest, id));
        }
    }
}
