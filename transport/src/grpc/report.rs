//! The `Report` call.

use std::{pin::pin, sync::Arc};

use closedts_wire::{ReplicaReport, api};
use futures_util::{Stream, stream};
use tokio::{sync::watch, task::JoinHandle};
use tonic::{Status, Streaming};

use super::{Api, EMBEDDED, replaced};
use crate::{bulk, turns::Turn};

impl Api {
    pub(super) fn report(
        self,
        reports: Streaming<api::ReplicaReport>,
    ) -> Result<impl Stream<Item = Result<api::ReportAck, Status>>, Status> {
        let calls = self.parts.receiving.reports.as_ref();
        let turn = Arc::new(calls.ok_or_else(|| Status::failed_precondition(EMBEDDED))?.take());
        let (count, applied) = watch::channel(0);
        // A task outlives the call, so the replicas are removed however that ends.
        let task = tokio::spawn(self.serve_reports(turn.clone(), reports, count));
        Ok(stream::try_unfold(Acks { turn, applied, sent: 0, task }, Acks::next))
    }

    async fn serve_reports(
        self,
        turn: Arc<Turn>,
        reports: Streaming<api::ReplicaReport>,
        applied: watch::Sender<u64>,
    ) -> Result<(), Status> {
        let _cleaning_up = turn.after_earlier_ones().await;
        self.parts.receiving.trust_reports(&turn);
        let ended = self.apply_reports(&turn, reports, applied).await;
        // First, so that no read is served from replicas that are being removed.
        turn.end();
        let table = &self.parts.receiving.table;
        bulk::work(table.ranges(), || {
            table.replicas().for_each(|replica| drop(table.remove(replica)))
        });
        ended
    }

    async fn apply_reports(
        &self,
        turn: &Turn,
        mut reports: Streaming<api::ReplicaReport>,
        applied: watch::Sender<u64>,
    ) -> Result<(), Status> {
        let mut ended = pin!(turn.ended());
        loop {
            let report = tokio::select! {
                biased;
                () = &mut ended => return Err(replaced("Report")),
                report = reports.message() => report?,
            };
            let Some(report) = report.map(ReplicaReport::from) else { return Ok(()) };
            let table = &self.parts.receiving.table;
            bulk::work(report.replicas.len() + report.removed.len(), || {
                table.handle_report(&report)
            })
            .map_err(|full| Status::resource_exhausted(full.to_string()))?;
            self.parts.counters.count_refusals_in_store(report.refusals);
            applied.send_modify(|applied| *applied += 1);
        }
    }
}

/// Acknowledgements are counted, not queued, so a store that never reads them costs nothing.
struct Acks {
    turn: Arc<Turn>,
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
        self.turn.end();
    }
}
