use std::sync::Arc;

use closedts_receiver::ReplicaId;
use closedts_wire::{Promise, RangeId, RefusalCounts, ReplicaReport};

use super::take_last;
use crate::node::NodeState;

/// Tells a sidecar what the replicas have applied. That serves only its `Check` and diagnosis.
pub(super) struct Reporter {
    node: Arc<NodeState>,
    removed: Vec<RangeId>,
    changed: Vec<ReplicaId>,
    refusals: Option<RefusalCounts>,
}

impl Reporter {
    pub(super) fn new(node: Arc<NodeState>) -> Self {
        Self { node, removed: Vec::new(), changed: Vec::new(), refusals: None }
    }

    pub(super) fn start(&mut self, replicas: Vec<ReplicaId>) {
        self.changed = replicas;
    }

    /// Leaves only the refusal counts to report.
    pub(super) fn stop(&mut self) {
        (self.removed, self.changed) = Default::default();
        self.node.queue.lock().stop_reporting();
    }

    /// Takes on what has changed, unless the last tick's reports are still being sent.
    pub(super) fn handle_tick(&mut self) {
        self.refusals = self.refusals.or_else(|| self.node.refusals.take());
        if self.removed.is_empty() && self.changed.is_empty() {
            (self.removed, self.changed) = self.node.queue.lock().take_reports();
        }
    }

    pub(super) fn poll_report(&mut self, batch: usize) -> Option<ReplicaReport> {
        let removed = take_last(&mut self.removed, batch);
        // Removals go first, or one could undo the report of the replica that followed it.
        let room = if self.removed.is_empty() { batch } else { 0 };
        let changed = take_last(&mut self.changed, room);
        if removed.is_empty() && changed.is_empty() && self.refusals.is_none() {
            return None;
        }
        let replicas = changed.into_iter().filter_map(|id| self.describe(id)).collect();
        Some(ReplicaReport {
            removed,
            replicas,
            refusals: self.refusals.take().unwrap_or_default(),
        })
    }

    fn describe(&self, id: ReplicaId) -> Option<(RangeId, Promise)> {
        self.node
            .replicas
            .get(id.index())
            .lock()
            .as_mut()
            .filter(|replica| replica.is(id))?
            .take_report()
    }
}
