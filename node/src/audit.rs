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

    #[inline]
    pub(crate) fn add_write(&self, write: AppliedWrite) {
        self.add(|queued| queued.writes.push(write));
    }

    pub(crate) fn add_split(&self, split: AppliedSplit) {
        self.add(|queued| queued.splits.push(split));
    }

    #[inline]
    fn add(&self, push: impl FnOnce(&mut AppliedWrites)) {
        if self.enabled.load(Relaxed) {
            let queued = &mut *self.queued.lock();
            if queued.writes.len() + queued.splits.len() < QUEUED_WRITES {
                push(queued);
            } else {
                queued.skipped = queued.skipped.saturating_add(1);
            }
        }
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
        let (range, Action::Ordered(Ordered { lai, operation, .. })) =
            (command.range, command.action)
        else {
            return;
        };
        match operation {
            Operation::Write(timestamp) => {
                self.0.audit.add_write(AppliedWrite { range, lai, timestamp })
            }
            Operation::Split { right, .. } => {
                self.0.audit.add_split(AppliedSplit { parent: range, lai, right })
            }
            _ => {}
        }
    }

    /// Whether the driver was made [with the audit](crate::Driver::with_audit).
    #[cfg(any(feature = "sidecar", feature = "embedded"))]
    pub(crate) fn is_audited(&self) -> bool {
        self.0.audit.enabled.load(Relaxed)
    }
}
