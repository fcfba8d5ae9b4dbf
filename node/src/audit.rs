use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use closedts_wire::api;
use parking_lot::Mutex;

use crate::{
    Command, Driver, Node,
    replicated::{Action, Operation, Ordered},
};

/// Writes that may wait to be sent. Any more are only counted.
const QUEUED_WRITES: usize = 1 << 16;

/// Applied writes on their way to the sidecar's auditor.
#[derive(Default)]
pub(crate) struct AuditQueue {
    pub(crate) enabled: AtomicBool,
    queued: Mutex<api::AppliedWrites>,
}

impl AuditQueue {
    pub(crate) fn take(&self) -> Option<api::AppliedWrites> {
        Some(mem::take(&mut *self.queued.lock()))
            .filter(|batch| *batch != api::AppliedWrites::default())
    }
}

impl Node {
    /// Passes a command that [applied](crate::Applied::Write) to the sidecar's auditor, which holds
    /// it against the promises it has seen. It does nothing unless the driver was [made to](Driver::with_audit).
    #[inline]
    pub fn audit(&self, command: &Command) {
        if self.0.audit.enabled.load(Relaxed)
            && let Action::Ordered(Ordered { lai, operation: Operation::Write(at), .. }) =
                command.action
        {
            let mut queued = self.0.audit.queued.lock();
            if queued.writes.len() < QUEUED_WRITES {
                queued.writes.push(api::AppliedWrite {
                    range_id: command.range.0,
                    lai: lai.0,
                    timestamp: at.0,
                });
            } else {
                queued.skipped = queued.skipped.saturating_add(1);
            }
        }
    }
}

impl Driver {
    /// Turns the sidecar's auditor on for the writes passed to [`Node::audit`].
    pub fn with_audit(self) -> Self {
        self.node.audit.enabled.store(true, Relaxed);
        self
    }

    /// The next message of the `Audit` call.
    pub fn poll_audit(&mut self) -> Option<api::AppliedWrites> {
        self.node.audit.take()
    }
}
