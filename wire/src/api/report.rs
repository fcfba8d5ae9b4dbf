//! The messages of `Report` and `Audit`.

use crate::{
    AppliedSplit, AppliedWrite, AppliedWrites, Lai, OldestLock, Promise, RangeId, RefusalCounts,
    ReplicaReport, ReportRequest, Timestamp, api,
};

impl From<ReplicaReport> for api::ReplicaReport {
    fn from(
        ReplicaReport { removed, replicas, promises, refusals, answered }: ReplicaReport,
    ) -> Self {
        let RefusalCounts {
            not_closed,
            behind,
            no_replica,
            leaseholder_only,
            clock_not_trusted,
            locked,
        } = refusals;
        let counts = api::Refusals {
            not_closed,
            behind,
            no_replica,
            leaseholder_only,
            clock_not_trusted,
            locked,
        };
        let replica =
            |(range, applied, lock): (RangeId, Promise, Option<Box<OldestLock>>)| api::Replica {
                range_id: range.0,
                applied_lai: applied.lai.0,
                log_closed: applied.closed.0,
                oldest_lock: lock.map(|lock| Box::new((*lock).into())),
            };
        Self {
            removed: removed.into_iter().map(|range| range.0).collect(),
            replicas: replicas.into_iter().map(replica).collect(),
            refusals: (refusals != RefusalCounts::default()).then_some(counts),
            on_request: false,
            answered,
            promises: promises.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<api::ReplicaReport> for ReplicaReport {
    fn from(report: api::ReplicaReport) -> Self {
        let api::ReplicaReport { removed, replicas, refusals, answered, promises, .. } = report;
        let api::Refusals {
            not_closed,
            behind,
            no_replica,
            leaseholder_only,
            clock_not_trusted,
            locked,
        } = refusals.unwrap_or_default();
        let replica = |api::Replica { range_id, applied_lai, log_closed, oldest_lock }| {
            let applied = Promise { lai: Lai(applied_lai), closed: Timestamp(log_closed) };
            (RangeId(range_id), applied, oldest_lock.map(|lock| Box::new((*lock).into())))
        };
        Self {
            removed: removed.into_iter().map(RangeId).collect(),
            replicas: replicas.into_iter().map(replica).collect(),
            promises: promises.into_iter().map(Into::into).collect(),
            answered,
            refusals: RefusalCounts {
                not_closed,
                behind,
                no_replica,
                leaseholder_only,
                clock_not_trusted,
                locked,
            },
        }
    }
}

impl From<OldestLock> for api::OldestLock {
    fn from(OldestLock { timestamp, transaction, since }: OldestLock) -> Self {
        Self {
            timestamp: timestamp.0,
            transaction: transaction as u64,
            transaction_high: (transaction >> 64) as u64,
            since: since.0,
        }
    }
}

impl From<api::OldestLock> for OldestLock {
    fn from(lock: api::OldestLock) -> Self {
        Self {
            // A lock that names no timestamp could commit at any.
            timestamp: Timestamp(lock.timestamp).max(Self::UNKNOWN.timestamp),
            transaction: u128::from(lock.transaction_high) << 64 | u128::from(lock.transaction),
            since: Timestamp(lock.since),
        }
    }
}

impl From<ReportRequest> for api::ReportRequest {
    fn from(ReportRequest { number, ranges, forget }: ReportRequest) -> Self {
        Self { number, range_ids: ranges.into_iter().map(|range| range.0).collect(), forget }
    }
}

impl From<api::ReportRequest> for ReportRequest {
    fn from(api::ReportRequest { number, range_ids, forget }: api::ReportRequest) -> Self {
        Self { number, ranges: range_ids.into_iter().map(RangeId).collect(), forget }
    }
}

impl From<AppliedWrites> for api::AppliedWrites {
    fn from(AppliedWrites { writes, skipped, splits }: AppliedWrites) -> Self {
        let write = |AppliedWrite { timestamp, range, lai }| api::AppliedWrite {
            range_id: range.0,
            lai: lai.0,
            timestamp: timestamp.0,
        };
        let split = |AppliedSplit { parent, lai, right }| api::AppliedSplit {
            range_id: parent.0,
            lai: lai.0,
            right_range_id: right.0,
        };
        let splits = splits.into_iter().map(split).collect();
        Self { writes: writes.into_iter().map(write).collect(), skipped, splits }
    }
}

impl From<api::AppliedWrites> for AppliedWrites {
    fn from(api::AppliedWrites { writes, skipped, splits }: api::AppliedWrites) -> Self {
        let write = |api::AppliedWrite { range_id, lai, timestamp }| AppliedWrite {
            timestamp: Timestamp(timestamp),
            range: RangeId(range_id),
            lai: Lai(lai),
        };
        let split = |api::AppliedSplit { range_id, lai, right_range_id }| AppliedSplit {
            parent: RangeId(range_id),
            lai: Lai(lai),
            right: RangeId(right_range_id),
        };
        let splits = splits.into_iter().map(split).collect();
        Self { writes: writes.into_iter().map(write).collect(), skipped, splits }
    }
}
