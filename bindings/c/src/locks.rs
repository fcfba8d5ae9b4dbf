//! For a store with transactions: its locks, which hold each replica's resolved timestamp back.

use closedts_bindings::{Code, Failure};
use closedts_node::{Lai, Lock, LockChange, Locks, Timestamp};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_shared, with_node, with_shared},
    pointers::{Items, Out},
    values::{Value, closedts_own_range, closedts_range, closedts_state},
};

/// It replaces any lock that the key had.
pub const CLOSEDTS_LOCK_TAKEN: u32 = 0;
/// The transaction's record forbids it to commit below the timestamp. It needs no key.
pub const CLOSEDTS_LOCK_RAISED: u32 = 1;
/// The key's lock was committed or aborted. It needs only the key.
pub const CLOSEDTS_LOCK_ENDED: u32 = 2;

/// A lock, or what an applied command did to one.
#[repr(C)]
pub struct closedts_lock {
    /// One of `CLOSEDTS_LOCK_`.
    pub change: u32,
    /// Tells it from the range's other locks.
    pub key: Items<u8>,
    /// How many bytes that has.
    pub key_length: usize,
    /// The store's name for its transaction.
    pub transaction: u64,
    /// The high half of a name of 128 bits.
    pub transaction_high: u64,
    /// The transaction commits at or above this. A new lock's is that of its write.
    pub timestamp: u64,
}

impl closedts_lock {
    fn lock(&self) -> Result<Lock<'_>, Failure> {
        let transaction = u128::from(self.transaction_high) << 64 | u128::from(self.transaction);
        Ok(Lock {
            key: self.key.slice(self.key_length)?,
            transaction,
            timestamp: Timestamp(self.timestamp),
        })
    }

    fn change(&self) -> Result<LockChange<'_>, Failure> {
        let lock @ Lock { key, transaction, timestamp } = self.lock()?;
        match self.change {
            CLOSEDTS_LOCK_TAKEN => Ok(LockChange::Taken(lock)),
            CLOSEDTS_LOCK_RAISED => Ok(LockChange::Raised { transaction, timestamp }),
            CLOSEDTS_LOCK_ENDED => Ok(LockChange::Ended(key)),
            other => Err(Failure::invalid(format!("{other} is no kind of change to a lock"))),
        }
    }
}

fn convert<'a, T>(
    locks: &'a Items<closedts_lock>,
    count: usize,
    to: fn(&'a closedts_lock) -> Result<T, Failure>,
) -> Result<Vec<T>, Failure> {
    locks.slice(count)?.iter().map(to).collect()
}

/// Has the node's follower reads go by the resolved timestamp. Call it before opening any replica. Each
/// then resolves nothing until it is given its locks.
///
/// Any thread. The caller releases `locks`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_locks_new(
    node: closedts_handle,
    locks: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(locks, error, || with_node(node, |host| insert_shared(Locks::new(&host.node))))
}

/// Takes the place of `closedts_range_applied`, with what the commands did to locks. After
/// `CLOSEDTS_LOCKS_UNKNOWN`, call `closedts_locks_set` with the same state.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_locks_applied(
    locks: closedts_handle,
    range: Option<&closedts_range>,
    state: Option<&closedts_state>,
    changes: Items<closedts_lock>,
    count: usize,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(locks, |locks: &Locks| {
            closedts_range::with(range, |range| {
                Ok(locks.applied(
                    range,
                    closedts_state::get(state)?,
                    &convert(&changes, count, closedts_lock::change)?,
                )?)
            })
        })
    })
}

/// Gives a replica all of its locks, as they are in `state`: after it is opened, and after a snapshot.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_locks_set(
    locks: closedts_handle,
    range: Option<&closedts_range>,
    state: Option<&closedts_state>,
    all: Items<closedts_lock>,
    count: usize,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(locks, |locks: &Locks| {
            closedts_range::with(range, |range| {
                Ok(locks.set(
                    range,
                    closedts_state::get(state)?,
                    &convert(&all, count, closedts_lock::lock)?,
                ))
            })
        })
    })
}

/// `closedts_locks_applied`, in place of `closedts_own_applied`.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_locks_applied_own(
    locks: closedts_handle,
    range: Option<&closedts_own_range>,
    index: u64,
    changes: Items<closedts_lock>,
    count: usize,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(locks, |locks: &Locks| {
            closedts_own_range::with(range, |range| {
                Ok(locks.applied_own(
                    range,
                    Lai(index),
                    &convert(&changes, count, closedts_lock::change)?,
                )?)
            })
        })
    })
}

/// `closedts_locks_set`, for a store with its own log format. Call it after a split, a freeze, a thaw
/// and a merge too.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_locks_set_own(
    locks: closedts_handle,
    range: Option<&closedts_own_range>,
    index: u64,
    all: Items<closedts_lock>,
    count: usize,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_shared(locks, |locks: &Locks| {
            closedts_own_range::with(range, |range| {
                Ok(locks.set_own(range, Lai(index), &convert(&all, count, closedts_lock::lock)?))
            })
        })
    })
}
