use crate::Timestamp;

/// The lock that holds a replica's resolved timestamp back the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OldestLock {
    /// Its transaction commits at or above this. It is never none.
    pub timestamp: Timestamp,
    /// The store's name for that transaction.
    pub transaction: u128,
    /// The timestamp of the transaction's first lock in the range, before any raise.
    pub since: Timestamp,
}

impl OldestLock {
    /// Stands for locks that the store has yet to tell of. Nothing is resolved below it.
    pub const UNKNOWN: Self =
        Self { timestamp: Timestamp(1), transaction: 0, since: Timestamp::NONE };
}
