use std::sync::Arc;

use closedts_wire::{Promise, RangeId, RefusalCounts, ReplicaReport, ReportRequest};

use super::take_last;
use crate::{node::NodeState, queue::Visit};

/// Tells a sidecar what the replicas that it has asked about have applied.
pub(super) struct Reporter {
    node: Arc<NodeState>,
    removed: Vec<RangeId>,
    changed: Vec<Visit>,
    refusals: Option<RefusalCounts>,
    /// The last request whose answer is still in the node's queue.
    requested: Option<u64>,
    /// The last one that `removed` and `changed` answer.
    answering: Option<u64>,
}

impl Reporter {
    pub(super) fn new(node: Arc<NodeState>) -> Self {
        let (removed, changed) = Default::default();
        Self { node, removed, changed, refusals: None, requested: None, answering: None }
    }

    pub(super) fn handle_tick(&mut self) {
        self.refusals = self.refusals.or_else(|| {
            self.node.refusals.take().inspect(|counts| self.node.telemetry.count_refusals(counts))
        });
        self.take_queued();
    }

    /// The answer goes through the queue, so that it keeps its place among the replicas' removals.
    pub(super) fn handle_request(&mut self, request: &ReportRequest) {
        for &range in &request.ranges {
            let Some(replica) = self.node.table.replica(range) else { continue };
            let queue = self.node.queue_handle(Visit { range, replica });
            self.node.with_replica(replica, |replica| match request.forget {
                true => replica.end_reports(queue),
                false => replica.start_reports(queue),
            });
        }
        self.requested = Some(request.number);
    }

    pub(super) fn poll_report(&mut self, batch: usize) -> Option<ReplicaReport> {
        if self.requested.is_some() {
            self.take_queued();
        }
        let removed = take_last(&mut self.removed, batch);
        // Removals go first, or one could undo the report of the replica that followed it.
        let room = if self.removed.is_empty() { batch } else { 0 };
        let changed = take_last(&mut self.changed, room);
        let is_last = self.is_done();
        let (answered, refusals) = (self.answering.take_if(|_| is_last), self.refusals.take());
        if removed.is_empty() && changed.is_empty() && refusals.is_none() && answered.is_none() {
            return None;
        }
        let refusals = refusals.unwrap_or_default();
        let mut report = ReplicaReport { removed, refusals, answered, ..ReplicaReport::default() };
        changed.into_iter().for_each(|visit| self.describe(visit, &mut report));
        Some(report)
    }

    /// Takes on what has changed, unless earlier reports are still being sent.
    fn take_queued(&mut self) {
        if self.is_done() {
            (self.removed, self.changed) = self.node.queue.take_reports();
            self.answering = self.requested.take().or(self.answering);
        }
    }

    fn is_done(&self) -> bool {
        self.removed.is_empty() && self.changed.is_empty()
    }

    fn describe(&self, Visit { range, replica: id }: Visit, report: &mut ReplicaReport) {
        self.node.with_replica(id, |replica| {
            let Some(applied) = replica.take_report() else { return };
            report.replicas.push((range, applied, self.node.table.oldest_lock(id).map(Box::new)));
            // Under the replica's lock, the table has applied that LAI and no later one.
            let closed = self.node.table.closed(id).filter(|&closed| closed > applied.closed);
            report.promises.extend(closed.map(|closed| (range, Promise { closed, ..applied })));
        });
    }
}
