use std::{mem, sync::Arc};

use closedts_receiver::Replica;
use closedts_wire::{RangeId, api};

use super::{BATCH, take_last};
use crate::node::Shared;

/// Tells the sidecar what the replicas have applied. That serves only its `Check` and diagnosis.
pub(crate) struct Reporter {
    node: Arc<Shared>,
    removed: Vec<RangeId>,
    changed: Vec<Replica>,
    refusals: Option<api::Refusals>,
}

impl Reporter {
    pub(super) fn new(node: Arc<Shared>) -> Self {
        Self { node, removed: Vec::new(), changed: Vec::new(), refusals: None }
    }

    pub(super) fn start(&mut self, replicas: Vec<Replica>) {
        self.changed = replicas;
    }

    /// Takes on what has changed, unless the last tick's reports are still being sent.
    pub(crate) fn handle_tick(&mut self) {
        self.refusals = self.refusals.or_else(|| self.node.refusals.take());
        if self.removed.is_empty() && self.changed.is_empty() {
            let mut agenda = self.node.agenda.lock();
            (self.removed, self.changed) =
                (mem::take(&mut agenda.removed), mem::take(&mut agenda.unreported));
        }
    }

    pub(crate) fn poll_report(&mut self) -> Option<api::ReplicaReport> {
        let removed = take_last(&mut self.removed, BATCH);
        let room = if self.removed.is_empty() { BATCH } else { 0 };
        let changed = take_last(&mut self.changed, room);
        (!removed.is_empty() || !changed.is_empty() || self.refusals.is_some()).then(|| {
            api::ReplicaReport {
                refusals: self.refusals.take(),
                removed: removed.into_iter().map(|range| range.0).collect(),
                replicas: changed
                    .into_iter()
                    .filter_map(|replica| self.describe(replica))
                    .collect(),
            }
        })
    }

    fn describe(&self, replica: Replica) -> Option<api::Replica> {
        let mut place = self.node.replicas.get(replica).lock();
        let live = place.as_mut().filter(|live| live.is_of(replica) && !live.installing)?;
        live.unreported = false;
        Some(api::Replica {
            range_id: live.id.0,
            applied_lai: live.applied.lai.0,
            log_closed: live.applied.closed.0,
        })
    }
}
