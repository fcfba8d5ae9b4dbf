use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use closedts_wire::{AppliedSplit, AppliedWrite, AppliedWrites};
use parking_lot::Mutex;

use crate::{
    Command, Node,
    replicated::{Action, Operation, Ordered},
};

/// Writes and splits that may wait to be sent. Any more are only counted.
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
    /// Passes a write or a split that [applied](crate::Applied) to the transport's auditor, which holds
    /// writes against the promises it has seen. It does nothing unless the driver was [made to](crate::Driver::with_audit).
    #[inline]
    pub fn audit(&self, command: &Command) {
        if self.0.audit.enabled.load(Relaxed)
            && let Action::Ordered(Ordered { lai, operation, .. }) = command.action
        {
            let (AppliedWrites { writes, splits, skipped }, range) =
                (&mut *self.0.audit.queued.lock(), command.range);
            match operation {
                Operation::Write(_) | Operation::Split { .. }
                    if writes.len() + splits.len() >= QUEUED_WRITES =>
                {
                    *skipped = skipped.saturating_add(1)
                }
                Operation::Write(timestamp) => writes.push(AppliedWrite { range, lai, timestamp }),
                Operation::Split { right, .. } => {
                    splits.push(AppliedSplit { parent: range, lai, right })
                }
                _ => {}
            }
        }
    }

    /// Whether the driver was made [with the audit](crate::Driver::with_audit).
    #[cfg(any(feature = "sidecar", feature = "embedded"))]
    pub(crate) fn is_audited(&self) -> bool {
        self.0.audit.enabled.load(Relaxed)
    }
}
