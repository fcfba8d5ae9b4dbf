//! The `Audit` call.

use std::time::{Duration, Instant};

use closedts_wire::{Lai, RangeId, Timestamp, api, limits, runtime};
use tonic::{Status, Streaming};
use tracing::error;

use super::Receiver;
use crate::{AppliedWrite, Findings};

/// One bug can break thousands of promises a second.
const LOG_EVERY: Duration = Duration::from_secs(1);

impl Receiver {
    pub(super) async fn audit(
        &self,
        mut batches: Streaming<api::AppliedWrites>,
    ) -> Result<(), Status> {
        let _auditing = Auditing::start(self);
        while let Some(api::AppliedWrites { writes, skipped }) = batches.message().await? {
            runtime::lock(&self.0.feed).skip_writes(skipped);
            for part in writes.chunks(limits::FRAME_ENTRIES) {
                runtime::work(writes.len(), || {
                    self.change(|feed| part.iter().for_each(|write| feed.audit(write.into())))
                });
            }
        }
        Ok(())
    }
}

impl From<&api::AppliedWrite> for AppliedWrite {
    fn from(write: &api::AppliedWrite) -> Self {
        Self {
            range: RangeId(write.range_id),
            lai: Lai(write.lai),
            timestamp: Timestamp(write.timestamp),
        }
    }
}

/// Keeps the auditor on, however the call ends.
struct Auditing<'a>(&'a Receiver);

impl<'a> Auditing<'a> {
    fn start(receiver: &'a Receiver) -> Self {
        runtime::lock(&receiver.0.feed).start_audit();
        Self(receiver)
    }
}

impl Drop for Auditing<'_> {
    fn drop(&mut self) {
        runtime::lock(&self.0.0.feed).end_audit();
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
