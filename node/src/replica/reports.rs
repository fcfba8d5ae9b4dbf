//! What a sidecar is told of the replica, for its `Check` and diagnosis. The store reads its own copy
//! of the table, so it reports only the replicas that the sidecar has asked about.

use std::mem;

use closedts_wire::Promise;

use super::Replica;
use crate::queue::QueueHandle;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reports {
    /// The sidecar does not have the replica, or is about to be told to forget it.
    Unwanted,
    /// It has been told all that the replica has applied.
    Current,
    /// The next report will name the replica, so it need not be queued again.
    Queued,
}

impl Replica {
    /// Has the replica reported now and after each change, unless it is installing a snapshot.
    pub(crate) fn start_reports(&mut self, queue: QueueHandle<'_>) {
        // Even if it is queued, since that may have been for an earlier sidecar.
        if !self.installing {
            self.queue_report(queue);
        }
    }

    /// Has the sidecar forget the replica. It asks again if it needs to.
    pub(crate) fn end_reports(&mut self, queue: QueueHandle<'_>) {
        if mem::replace(&mut self.reports, Reports::Unwanted) != Reports::Unwanted {
            queue.queue.events().push_removed(queue.visit.range);
        }
    }

    /// Has the next report say what the replica has applied, if the sidecar wants to know.
    #[inline]
    pub(crate) fn report_change(&mut self, queue: QueueHandle<'_>) {
        if self.reports == Reports::Current {
            self.queue_report(queue);
        }
    }

    /// It may repeat the last, which a removal that was queued earlier may since have undone.
    pub(crate) fn take_report(&mut self) -> Option<Promise> {
        (self.reports != Reports::Unwanted).then(|| {
            self.reports = Reports::Current;
            self.applied
        })
    }

    #[cold]
    fn queue_report(&mut self, queue: QueueHandle<'_>) {
        self.reports = Reports::Queued;
        queue.queue.events().push_unreported(queue.visit);
    }
}
