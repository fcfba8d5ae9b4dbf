//! The `Report` call.

use std::{pin::pin, sync::atomic::Ordering, time::Instant};

use closedts_wire::{Lai, Promise, RangeId, Timestamp, api, runtime};
use futures_util::{Stream, stream};
use tokio::{sync::watch, task::JoinHandle};
use tonic::{Status, Streaming};

use super::{Receiver, turns::Turn};
use crate::{Table, TableFull};

impl Receiver {
    /// The table, if its replicas belong to a `Report` call that is open and is the newest. Those
    /// of any other call count as forgotten, even before they have been removed.
    pub(super) fn table(&self) -> Option<&Table> {
        let reporter = self.0.reporter.load(Ordering::Acquire);
        self.0.reports.is_newest(reporter).then_some(&self.0.table)
    }

    pub(super) fn report(
        self,
        reports: Streaming<api::ReplicaReport>,
    ) -> impl Stream<Item = Result<api::ReportAck, Status>> {
        if self.has_store() {
            self.0.evictions.lock().record(Instant::now());
        }
        let (turn, (count, applied)) = (self.0.reports.next(), watch::channel(0));
        let task = tokio::spawn(self.clone().serve_reports(turn, reports, count));
        stream::try_unfold(Acks { receiver: self, turn, applied, sent: 0, task }, Acks::next)
    }

    async fn serve_reports(
        self,
        turn: Turn,
        reports: Streaming<api::ReplicaReport>,
        applied: watch::Sender<u64>,
    ) -> Result<(), Status> {
        let _turn = self.0.reports.begin().await;
        self.0.reporter.store(turn, Ordering::Release);
        let ended = self.apply_reports(turn, reports, applied).await;
        self.0.reports.end(turn);
        let table = &self.0.table;
        runtime::work(table.ranges(), || {
            table.replicas().for_each(|replica| drop(table.remove(replica)))
        });
        ended
    }

    async fn apply_reports(
        &self,
        turn: Turn,
        mut reports: Streaming<api::ReplicaReport>,
        applied: watch::Sender<u64>,
    ) -> Result<(), Status> {
        let mut replaced = pin!(self.0.reports.ended(turn));
        loop {
            let report = tokio::select! {
                biased;
                () = &mut replaced => return Err(Status::aborted("a newer Report call began")),
                report = reports.message() => report?,
            };
            let Some(report) = report else { return Ok(()) };
            runtime::work(report.replicas.len() + report.removed.len(), || {
                apply(&self.0.table, &report)
            })
            .map_err(|full| Status::resource_exhausted(full.to_string()))?;
            report.refusals.inspect(|refusals| self.0.verdicts.count_in_store(refusals));
            applied.send_modify(|applied| *applied += 1);
        }
    }
}

/// Acknowledgements are counted, not queued, so a store that never reads them costs nothing.
struct Acks {
    receiver: Receiver,
    turn: Turn,
    applied: watch::Receiver<u64>,
    sent: u64,
    task: JoinHandle<Result<(), Status>>,
}

impl Acks {
    async fn next(mut self) -> Result<Option<(api::ReportAck, Self)>, Status> {
        if self.applied.wait_for(|&applied| applied > self.sent).await.is_ok() {
            self.sent += 1;
            return Ok(Some((api::ReportAck {}, self)));
        }
        (&mut self.task).await.map_err(|error| Status::internal(error.to_string()))?.map(|()| None)
    }
}

impl Drop for Acks {
    fn drop(&mut self) {
        self.receiver.0.reports.end(self.turn);
    }
}

fn apply(table: &Table, report: &api::ReplicaReport) -> Result<(), TableFull> {
    let removed = report.removed.iter().filter_map(|&range| table.replica(RangeId(range)));
    removed.for_each(|replica| drop(table.remove(replica)));
    for replica in &report.replicas {
        let (lai, closed) = (Lai(replica.applied_lai), Timestamp(replica.log_closed));
        table.report(RangeId(replica.range_id), Promise { lai, closed })?;
    }
    Ok(())
}
