use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_receiver::Findings;
use closedts_wire::AppliedWrites;
use tracing::error;

use super::Receiving;
use crate::bulk;

/// One bug can break thousands of promises a second.
const LOG_EVERY: Duration = Duration::from_secs(1);

/// Keeps the auditor on until it is dropped.
pub(crate) struct Auditing(Arc<Receiving>);

impl Auditing {
    pub(crate) fn start(receiving: &Arc<Receiving>) -> Self {
        receiving.receiver.lock().start_audit();
        Self(receiving.clone())
    }

    /// It takes the lock for a frame at a time, so ticks get in between.
    pub(crate) fn audit(&self, AppliedWrites { writes, skipped, splits }: AppliedWrites) {
        let audit = |part| self.0.change(|receiver| receiver.audit(&part));
        let none = AppliedWrites::default;
        audit(AppliedWrites { skipped, ..none() });
        let entries = splits.len() + writes.len();
        let splits =
            splits.chunks(self.0.frame).map(|part| AppliedWrites { splits: part.into(), ..none() });
        let writes =
            writes.chunks(self.0.frame).map(|part| AppliedWrites { writes: part.into(), ..none() });
        bulk::work(entries, || splits.chain(writes).for_each(audit));
    }
}

impl Drop for Auditing {
    fn drop(&mut self) {
        self.0.receiver.lock().end_audit();
    }
}

#[derive(Default)]
pub(super) struct ViolationLog {
    logged: u64,
    last: Option<Instant>,
}

impl ViolationLog {
    pub(super) fn catch_up(&mut self, findings: &Findings) {
        if findings.violations > self.logged
            && self.last.is_none_or(|last| last.elapsed() >= LOG_EVERY)
            && let Some(violation) = findings.recent.back()
        {
            error!(%violation, in_all = findings.violations, "a promise was broken");
            (self.logged, self.last) = (findings.violations, Some(Instant::now()));
        }
    }
}
