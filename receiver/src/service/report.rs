//! The `Report` call.

use std::sync::atomic::Ordering;

use closedts_wire::{Lai, Promise, RangeId, Timestamp, api};
use futures_util::Stream;
use tokio::{sync::watch, task::spawn_blocking};
use tonic::{Status, Streaming};

use super::Receiver;
use crate::{Table, TableFull};

/// A report with more replicas than this is applied off the async threads.
const SMALL_REPORT: usize = 4096;

impl Receiver {
    /// The table, if its replicas belong to an open `Report` call.
    pub(super) fn table(&self) -> Option<&Table> {
        self.0.replicas_valid.load(Ordering::Acquire).then_some(&self.0.table)
    }

    /// Acknowledgements are counted, not queued, so a store that never reads them costs nothing.
    pub(super) fn report(
        self,
        reports: Streaming<api::ReplicaReport>,
    ) -> impl Stream<Item = Result<api::ReportAck, Status>> {
        let (applied, count) = watch::channel(0u64);
        let call = tokio::spawn(async move {
            let (_turn, replaced) = self.0.reports.take().await;
            self.0.replicas_valid.store(true, Ordering::Release);
            let ended = self.apply_reports(reports, replaced, applied).await;
            self.0.replicas_valid.store(false, Ordering::Release);
            let table = self.0.table.clone();
            _ = spawn_blocking(move || table.replicas().for_each(|replica| table.remove(replica)))
                .await;
            ended
        });
        futures_util::stream::try_unfold((count, 0, call), |(mut count, sent, call)| async move {
            if count.wait_for(|&applied| applied > sent).await.is_ok() {
                return Ok(Some((api::ReportAck {}, (count, sent + 1, call))));
            }
            call.await.map_err(|error| Status::internal(error.to_string()))?.map(|()| None)
        })
    }

    async fn apply_reports(
        &self,
        mut reports: Streaming<api::ReplicaReport>,
        replaced: impl Future<Output = ()>,
        applied: watch::Sender<u64>,
    ) -> Result<(), Status> {
        let mut replaced = std::pin::pin!(replaced);
        loop {
            let report = tokio::select! {
                biased;
                () = &mut replaced => return Err(Status::aborted("a newer Report call began")),
                report = reports.message() => report?,
            };
            let Some(report) = report else { return Ok(()) };
            let outcome = if report.replicas.len() + report.removed.len() <= SMALL_REPORT {
                apply(&self.0.table, &report)
            } else {
                let table = self.0.table.clone();
                let outcome = spawn_blocking(move || apply(&table, &report)).await;
                outcome.map_err(|error| Status::internal(error.to_string()))?
            };
            outcome.map_err(|full| Status::resource_exhausted(full.to_string()))?;
            applied.send_modify(|applied| *applied += 1);
        }
    }
}

fn apply(table: &Table, report: &api::ReplicaReport) -> Result<(), TableFull> {
    let removed = report.removed.iter().filter_map(|&range| table.replica(RangeId(range)));
    removed.for_each(|replica| table.remove(replica));
    for replica in &report.replicas {
        let (lai, closed) = (Lai(replica.applied_lai), Timestamp(replica.log_closed));
        table.report(RangeId(replica.range_id), Promise { lai, closed })?;
    }
    Ok(())
}
