//! The `Report` call.

use std::{pin::pin, sync::Arc};

use closedts_wire::{ReplicaReport, ReportRequest, api};
use futures_util::{Stream, stream};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
};
use tonic::{Status, Streaming};

use super::{Api, EMBEDDED, replaced};
use crate::{bulk, receiving::Asking, turns::Turn};

impl Api {
    pub(super) fn report(
        self,
        reports: Streaming<api::ReplicaReport>,
    ) -> Result<impl Stream<Item = Result<api::ReportAck, Status>>, Status> {
        let calls = self.parts.receiving.reports.as_ref();
        let turn = Arc::new(calls.ok_or_else(|| Status::failed_precondition(EMBEDDED))?.take());
        let (count, applied) = watch::channel(0);
        let (ask, requests) = mpsc::channel(1);
        // A task outlives the call, so the replicas are removed however that ends.
        let task = tokio::spawn(self.serve_reports(turn.clone(), reports, count, ask));
        Ok(stream::try_unfold(Acks { turn, applied, sent: 0, requests, task }, Acks::next))
    }

    async fn serve_reports(
        self,
        turn: Arc<Turn>,
        reports: Streaming<api::ReplicaReport>,
        applied: watch::Sender<u64>,
        ask: mpsc::Sender<ReportRequest>,
    ) -> Result<(), Status> {
        let _cleaning_up = turn.after_earlier_ones().await;
        self.parts.receiving.trust_reports(&turn);
        let ended = self.apply_reports(&turn, reports, applied, ask).await;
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
        ask: mpsc::Sender<ReportRequest>,
    ) -> Result<(), Status> {
        let (receiving, answered) = (&self.parts.receiving, watch::Sender::new(0));
        let (mut ended, mut ask, mut forgetting) = (pin!(turn.ended()), Some(ask), JoinSet::new());
        loop {
            let report = tokio::select! {
                biased;
                () = &mut ended => return Err(replaced("Report")),
                report = reports.message() => report?,
            };
            let Some(report) = report else { return Ok(()) };
            if let Some(ask) = ask.take() {
                let asking = (report.on_request)
                    .then(|| Asking::new(receiving.table.clone(), ask, answered.subscribe()));
                receiving.set_asking(asking.clone());
                let quiet = self.parts.config.borrow().sizes.reports_quiet;
                asking.map(|asking| forgetting.spawn(asking.forget_when_quiet(quiet)));
            }
            let report = ReplicaReport::from(report);
            let entries = report.replicas.len() + report.removed.len() + report.promises.len();
            bulk::work(entries, || receiving.table.handle_report(&report))
                .map_err(|full| Status::resource_exhausted(full.to_string()))?;
            self.parts.counters.count_refusals_in_store(report.refusals);
            report.answered.map(|number| answered.send_replace(number));
            applied.send_modify(|applied| *applied += 1);
        }
    }
}

/// Acknowledgements are counted, not queued, so a store that never reads them costs nothing.
struct Acks {
    turn: Arc<Turn>,
    applied: watch::Receiver<u64>,
    sent: u64,
    requests: mpsc::Receiver<ReportRequest>,
    task: JoinHandle<Result<(), Status>>,
}

impl Acks {
    async fn next(mut self) -> Result<Option<(api::ReportAck, Self)>, Status> {
        let is_applied =
            async { self.applied.wait_for(|&applied| applied > self.sent).await.is_ok() };
        let ack = tokio::select! {
            Some(request) = self.requests.recv() => Some(api::ReportAck { request: Some(request.into()) }),
            is_applied = is_applied => is_applied.then(api::ReportAck::default),
        };
        if let Some(ack) = ack {
            self.sent += u64::from(ack.request.is_none());
            return Ok(Some((ack, self)));
        }
        (&mut self.task).await.map_err(|error| Status::internal(error.to_string()))?.map(|()| None)
    }
}

impl Drop for Acks {
    fn drop(&mut self) {
        self.turn.end();
    }
}
