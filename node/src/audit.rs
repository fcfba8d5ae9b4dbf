use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use closedts_wire::{AppliedWrite, AppliedWrites};
use parking_lot::Mutex;

use crate::{
    Command, Node,
    replicated::{Action, Operation, Ordered},
};

/// Writes that may wait to be sent. Any more are only counted.
const QUEUED_WRITES: usize = 1 << 16;

/// Applied writes on their way to the transport's auditor.
#[derive(Default)]
pub(crate) struct AuditQueue {
    enabled: AtomicBool,
    queued: Mutex<AppliedWrites>,
}

impl AuditQueue {
    pub(crate) fn enable(&self) {
        self.enabled.store(true, Relaxed);
    }

    pub(crate) fn take(&self) -> Option<AppliedWrites> {
        Some(mem::take(&mut *self.queued.lock())).filter(|batch| *batch != AppliedWrites::default())
    }
}

impl Node {
    /// Passes a command that [applied](crate::Applied::Write) to the transport's auditor, which holds
    /// it against the promises it has seen. It does nothing unless the driver was [made to](crate::Driver::with_audit).
    #[inline]
    pub fn audit(&self, command: &Command) {
        if self.0.audit.enabled.load(Relaxed)
            && let Action::Ordered(Ordered { lai, operation: Operation::Write(at), .. }) =
                command.action
        {
            let mut queued = self.0.audit.queued.lock();
            if queued.writes.len() < QUEUED_WRITES {
                queued.writes.push(AppliedWrite { range: command.range, lai, timestamp: at });
            } else {
                queued.skipped = queued.skipped.saturating_add(1);
            }
        }
    }

    /// Whether the driver was made [with the audit](crate::Driver::with_audit).
    #[cfg(any(feature = "sidecar", feature = "embedded"))]
    pub(crate) fn is_audited(&self) -> bool {
        self.0.audit.enabled.load(Relaxed)
    }
}
