//! What a store tells its receiver about its replicas.

use crate::{Lai, Promise, RangeId, Timestamp};

/// What has changed among a store's replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaReport {
    /// Replicas that can no longer serve. They are applied first.
    pub removed: Vec<RangeId>,
    /// Each replica's applied LAI, and the closed timestamp that its commands carried.
    pub replicas: Vec<(RangeId, Promise)>,
    /// For the metrics.
    pub refusals: RefusalCounts,
}

/// Follower reads that the store has refused in its own process, by outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are named after the refusals")]
pub struct RefusalCounts {
    pub not_closed: u64,
    pub behind: u64,
    pub no_replica: u64,
    pub leaseholder_only: u64,
    pub clock_not_trusted: u64,
}

/// Writes for the auditor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppliedWrites {
    /// The writes.
    pub writes: Vec<AppliedWrite>,
    /// How many the store has left out since its last message.
    pub skipped: u32,
}

/// A write that a replica applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppliedWrite {
    /// Its timestamp.
    pub timestamp: Timestamp,
    /// Its range.
    pub range: RangeId,
    /// Its command's LAI.
    pub lai: Lai,
}
