use std::sync::Arc;

use closedts_wire::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// Bounds the calls that wait for a timestamp: in number, and in the ranges that their memory goes by.
pub(crate) struct Waiters {
    calls: Arc<Semaphore>,
    ranges: Arc<Semaphore>,
}

impl Default for Waiters {
    fn default() -> Self {
        let [calls, ranges] =
            [limits::WAITERS, limits::WAITED_RANGES].map(Semaphore::new).map(Arc::new);
        Self { calls, ranges }
    }
}

impl Waiters {
    /// Makes room for a call over at most one batch of ranges, until the permits are dropped.
    pub(super) fn admit(&self, ranges: usize) -> Result<[OwnedSemaphorePermit; 2], Status> {
        let call = self.calls.clone().try_acquire_owned();
        let call = call.map_err(|_| {
            Status::resource_exhausted(format!("at most {} calls may wait", limits::WAITERS))
        })?;
        let ranges = self.ranges.clone().try_acquire_many_owned(ranges as u32).map_err(|_| {
            Status::resource_exhausted(format!(
                "the calls that wait may name at most {} ranges in all",
                limits::WAITED_RANGES
            ))
        })?;
        Ok([call, ranges])
    }

    pub(crate) fn count(&self) -> usize {
        limits::WAITERS - self.calls.available_permits()
    }
}
