//! Transactions' locks: applying their steps, telling the library, and ending those that are abandoned.

use std::time::Duration;

use anyhow::Result;
use closedts_node::{LockChange, Range, Timestamp};
use redb::WriteTransaction;

use super::{Data, Engine, Entry};
use crate::{
    disk::{Descriptor, Lock, View, put_versions},
    protocol::{Response, TransactionStep, Version},
};

/// A lock that has been neither raised nor ended for this long has lost its client.
const ABANDONED_AFTER: Duration = Duration::from_millis(500);

/// The account whose lock a command may change.
pub(super) struct Touched {
    account: String,
    /// A transaction, and its new lowest commit timestamp.
    raise: Option<(u64, Timestamp)>,
}

impl Data {
    pub(super) fn touched(&self) -> Option<Touched> {
        let (Self::Lock { account, .. } | Self::Resolve { account, .. }) = self else {
            return None;
        };
        let raise = match self {
            &Self::Resolve { transaction, step: TransactionStep::Raise(to), .. } => {
                Some((transaction, to))
            }
            _ => None,
        };
        Some(Touched { account: account.clone(), raise })
    }
}

/// Applies a step to the account's lock, if that is the transaction's and is in this range.
pub(super) fn resolve(
    batch: &WriteTransaction,
    range: &mut Descriptor,
    (account, transaction): (String, u64),
    step: TransactionStep,
) -> Result<Response> {
    let Some(lock) = range.locks.get_mut(&account).filter(|lock| lock.transaction == transaction)
    else {
        return Ok(Response::Refused("the lock is not open".into()));
    };
    let (timestamp, amount) = match step {
        TransactionStep::Commit(at) => (at.max(lock.timestamp), lock.amount),
        TransactionStep::Raise(to) => {
            lock.timestamp = lock.timestamp.max(to);
            return Ok(Response::Changed);
        }
        // The primary's row of nothing is the record of an abort.
        _ if account == lock.primary => (lock.timestamp, 0),
        _ => {
            range.locks.remove(&account);
            return Ok(Response::Changed);
        }
    };
    let (value, local_timestamp) = (format!("{transaction}:{amount}"), lock.local_timestamp);
    range.locks.remove(&account);
    put_versions(batch, &[Version { key: account, timestamp, value, local_timestamp }])?;
    Ok(Response::Written(timestamp))
}

impl Engine {
    /// Reports a command that is committed to disk.
    pub(super) fn tell_applied(&self, descriptor: &Descriptor, touched: Option<Touched>) {
        let Some(range) = self.node.range(descriptor.id()) else { return };
        let Some(locks) = &self.locks else { return range.applied(&descriptor.state) };
        let change = touched.as_ref().map(|Touched { account, raise }| {
            match (descriptor.locks.get(account), *raise) {
                (Some(lock), Some((transaction, timestamp))) if lock.transaction == transaction => {
                    LockChange::Raised { transaction: transaction.into(), timestamp }
                }
                (Some(lock), _) => LockChange::Taken(for_library(account, lock)),
                (None, _) => LockChange::Ended(account.as_bytes()),
            }
        });
        if locks.applied(&range, &descriptor.state, change.as_slice()).is_err() {
            self.tell_locks(descriptor);
        }
    }

    /// For a replica that is new, or has new keys.
    pub(super) fn tell_locks(&self, descriptor: &Descriptor) {
        if let (Some(locks), Some(range)) = (&self.locks, self.node.range(descriptor.id())) {
            let all: Vec<_> =
                descriptor.locks.iter().map(|(account, lock)| for_library(account, lock)).collect();
            locks.set(&range, &descriptor.state, &all);
        }
    }

    pub(super) fn end_abandoned_locks(&self, range: &Range, descriptor: &Descriptor) -> Result<()> {
        let abandoned = self.node.clock().now() - ABANDONED_AFTER;
        for (account, lock) in
            descriptor.locks.iter().filter(|(_, lock)| lock.timestamp < abandoned)
        {
            let step = match self.record_of(lock)? {
                _ if *account == lock.primary => TransactionStep::Abort,
                Some((_, 0)) => TransactionStep::Abort,
                Some((at, _)) => TransactionStep::Commit(at),
                // The primary's leaseholder will see to it, and this node will then have its row.
                None => continue,
            };
            let data =
                Data::Resolve { account: account.clone(), transaction: lock.transaction, step };
            _ = self.keeper.propose_with(range, Entry { data, reply: None }, Range::resolve_locks);
        }
        Ok(())
    }

    /// The timestamp and the amount of the primary's row, if this node has that.
    fn record_of(&self, lock: &Lock) -> Result<Option<(Timestamp, i64)>> {
        for row in
            View::of(&self.database)?.history(&lock.primary, Timestamp::NONE, Timestamp::MAX)?.rev()
        {
            let row = row?;
            if let Some((_, amount)) = row.transfer().filter(|&(id, _)| id == lock.transaction) {
                return Ok(Some((row.timestamp, amount)));
            }
        }
        Ok(None)
    }
}

fn for_library<'a>(account: &'a str, lock: &Lock) -> closedts_node::Lock<'a> {
    closedts_node::Lock {
        key: account.as_bytes(),
        transaction: lock.transaction.into(),
        timestamp: lock.timestamp,
    }
}
