//! What a store tells its receiver about its replicas.

use crate::{Lai, OldestLock, Promise, RangeId, Timestamp};

/// What has changed among a store's replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaReport {
    /// Replicas that can no longer serve. They are applied first.
    pub removed: Vec<RangeId>,
    /// Each replica's applied LAI, the closed timestamp that its commands carried, and its oldest lock.
    pub replicas: Vec<(RangeId, Promise, Option<Box<OldestLock>>)>,
    /// Promises that the store's copy of the table has kept, and the sidecar's may not have.
    pub promises: Vec<(RangeId, Promise)>,
    /// For the metrics.
    pub refusals: RefusalCounts,
    /// With this report, every request up to this number has been answered in full.
    pub answered: Option<u64>,
}

/// What a sidecar asks of a store that reports only on request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportRequest {
    /// It rises from 1.
    pub number: u64,
    /// Those that have a replica are to be reported, now and until they are reported as removed.
    pub ranges: Vec<RangeId>,
    /// Instead, they are to be reported as removed.
    pub forget: bool,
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
    pub locked: u64,
}

impl RefusalCounts {
    /// The outcomes, as metrics name them.
    pub const NAMES: [&str; 6] =
        ["not_closed", "behind", "no_replica", "leaseholder_only", "clock_not_trusted", "locked"];

    /// In the order of [`NAMES`](Self::NAMES).
    pub fn by_outcome(self) -> [u64; 6] {
        let Self { not_closed, behind, no_replica, leaseholder_only, clock_not_trusted, locked } =
            self;
        [not_closed, behind, no_replica, leaseholder_only, clock_not_trusted, locked]
    }
}

/// Writes for the auditor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppliedWrites {
    /// The writes.
    pub writes: Vec<AppliedWrite>,
    /// How many the store has left out since its last message.
    pub skipped: u32,
    /// Splits, which count before the writes.
    pub splits: Vec<AppliedSplit>,
}

/// A split that a replica applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppliedSplit {
    /// The range that goes on as the left side.
    pub parent: RangeId,
    /// The split's LAI there.
    pub lai: Lai,
    /// The new range.
    pub right: RangeId,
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
