//! For a store with transactions.

use closedts_node::{self as node, Lai, LockChange, Timestamp};
use pyo3::prelude::*;

use crate::{error::Result, node::Node, own::OwnRange, range::Range, replicated::RangeState};

#[derive(FromPyObject)]
enum ChangeArg {
    Taken(Py<Lock>),
    Raised(Py<LockRaised>),
    Ended(Py<LockEnded>),
}

impl Lock {
    fn lock(&self) -> node::Lock<'_> {
        node::Lock {
            key: &self.key,
            transaction: self.transaction,
            timestamp: Timestamp(self.timestamp),
        }
    }
}

fn convert(changes: &[ChangeArg]) -> Vec<LockChange<'_>> {
    changes
        .iter()
        .map(|change| match change {
            ChangeArg::Taken(lock) => LockChange::Taken(lock.get().lock()),
            ChangeArg::Raised(raised) => LockChange::Raised {
                transaction: raised.get().transaction,
                timestamp: Timestamp(raised.get().timestamp),
            },
            ChangeArg::Ended(ended) => LockChange::Ended(&ended.get().key),
        })
        .collect()
}

/// Has a node's follower reads go by the resolved timestamp. Make it before opening any replica. Each
/// then resolves nothing until `set`.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Locks(node::Locks);

#[pymethods]
impl Locks {
    #[new]
    fn new(node: &Node) -> Self {
        Self(node::Locks::new(&node.0.node))
    }

    /// Takes the place of `Range.applied`, with what the commands did to locks. After `LocksUnknown`, call
    /// `set` with the same state.
    fn applied(&self, range: &Range, state: &RangeState, changes: Vec<ChangeArg>) -> Result<()> {
        Ok(self.0.applied(&range.0, &state.0, &convert(&changes))?)
    }

    /// Gives a replica all of its locks, as they are in the state: after it is opened, and after a
    /// snapshot.
    fn set(&self, range: &Range, state: &RangeState, locks: Vec<Py<Lock>>) {
        self.0.set(&range.0, &state.0, &Vec::from_iter(locks.iter().map(|lock| lock.get().lock())));
    }

    /// Takes the place of `OwnRange.applied`. Call it before any other report with a later index.
    fn applied_own(&self, range: &OwnRange, index: u64, changes: Vec<ChangeArg>) -> Result<()> {
        Ok(self.0.applied_own(&range.0, Lai(index), &convert(&changes))?)
    }

    /// `set`, for an `OwnRange`. Call it after a split, a freeze, a thaw and a merge too.
    fn set_own(&self, range: &OwnRange, index: u64, locks: Vec<Py<Lock>>) {
        self.0.set_own(
            &range.0,
            Lai(index),
            &Vec::from_iter(locks.iter().map(|lock| lock.get().lock())),
        );
    }
}

/// An open lock. As a change, it replaces any that the key had.
#[pyclass(frozen, get_all, module = "closedts")]
pub(crate) struct Lock {
    /// Tells it from the range's other locks.
    pub(crate) key: Vec<u8>,
    /// The store's name for its transaction, of up to 128 bits.
    pub(crate) transaction: u128,
    /// The transaction commits at or above this. A new lock's is that of its write.
    pub(crate) timestamp: u64,
}

#[pymethods]
impl Lock {
    #[new]
    fn new(key: &[u8], transaction: u128, timestamp: u64) -> Self {
        Self { key: key.into(), transaction, timestamp }
    }
}

/// A transaction's record forbids it to commit below a timestamp.
#[pyclass(frozen, get_all, module = "closedts")]
pub(crate) struct LockRaised {
    /// The transaction.
    pub(crate) transaction: u128,
    /// Its lowest commit timestamp.
    pub(crate) timestamp: u64,
}

#[pymethods]
impl LockRaised {
    #[new]
    fn new(transaction: u128, timestamp: u64) -> Self {
        Self { transaction, timestamp }
    }
}

/// A key's lock was committed or aborted.
#[pyclass(frozen, get_all, module = "closedts")]
pub(crate) struct LockEnded {
    /// The key.
    pub(crate) key: Vec<u8>,
}

#[pymethods]
impl LockEnded {
    #[new]
    fn new(key: &[u8]) -> Self {
        Self { key: key.into() }
    }
}
