//! The `Check` call.

use std::{cell::LazyCell, time::Duration};

use closedts_wire::{
    RangeId, Timestamp,
    api::{self, verdict::Outcome},
    limits, runtime,
};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use tonic::Status;

use super::Receiver;
use crate::{Read, Refusal};

impl Receiver {
    pub(super) async fn check(
        &self,
        request: api::CheckRequest,
    ) -> Result<api::CheckResponse, Status> {
        limit_batch(request.reads.len())?;
        let wait = wait_of(request.wait)?;
        let mut verdicts = self.verdicts(&request.reads);
        if !wait.is_zero() && verdicts.iter().any(may_pass) {
            let _permit = self.admit_waiter()?;
            _ = timeout(wait, self.wait_for(&request.reads, verdicts)).await;
            verdicts = self.verdicts(&request.reads);
        }
        self.0.verdicts.count(&verdicts);
        Ok(api::CheckResponse { verdicts })
    }

    pub(super) fn admit_waiter(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.0.waiters.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("at most {} calls may wait", limits::WAITERS))
        })
    }

    /// Closed timestamps only rise, so the reads can be awaited one at a time.
    async fn wait_for(&self, reads: &[api::Read], mut verdicts: Vec<api::Verdict>) {
        while verdicts.iter().any(may_pass) {
            for (read, _) in reads.iter().zip(&verdicts).filter(|(_, verdict)| may_pass(verdict)) {
                if let Some(replica) = self.0.table.replica(RangeId(read.range_id)) {
                    self.0.table.wait(replica, Read::from(read).limit()).await;
                }
            }
            verdicts = self.verdicts(reads);
        }
    }

    fn verdicts(&self, reads: &[api::Read]) -> Vec<api::Verdict> {
        let lowest_limit = LazyCell::new(|| self.0.clock.now().lowest_served_limit());
        let verdict =
            |read: &api::Read| match self
                .serve(RangeId(read.range_id), &read.into(), || *lowest_limit)
            {
                Ok(verdict) => verdict,
                Err(refusal) => refusal.into(),
            };
        runtime::work(reads.len(), || reads.iter().map(verdict).collect())
    }

    fn serve(
        &self,
        range: RangeId,
        read: &Read,
        lowest_limit: impl FnOnce() -> Timestamp,
    ) -> Result<api::Verdict, Refusal> {
        if !read.suits_a_follower() {
            return Err(Refusal::LeaseholderOnly);
        }
        if read.has_uncertainty() && read.uncertainty_limit < lowest_limit() {
            return Err(Refusal::ClockNotTrusted);
        }
        let table = self.table().ok_or(Refusal::NoReplica)?;
        let replica = table.replica(range).ok_or(Refusal::NoReplica)?;
        let closed = table.check(replica, read)?;
        // Read last, the applied LAI is at least that of any promise that was used.
        let applied = table.state(replica).ok_or(Refusal::NoReplica)?.applied;
        Ok(api::Verdict { outcome: Outcome::Serve.into(), closed: closed.0, lai: applied.0 })
    }
}

impl From<Refusal> for api::Verdict {
    fn from(refusal: Refusal) -> Self {
        let (outcome, closed, lai) = match refusal {
            Refusal::NotClosed { closed } => (Outcome::NotClosed, closed.0, 0),
            Refusal::Behind { closed, lai } => (Outcome::Behind, closed.0, lai.0),
            Refusal::NoReplica | Refusal::NoRanges => (Outcome::NoReplica, 0, 0),
            Refusal::ClockNotTrusted => (Outcome::ClockNotTrusted, 0, 0),
            Refusal::LeaseholderOnly => (Outcome::LeaseholderOnly, 0, 0),
        };
        Self { outcome: outcome.into(), closed, lai }
    }
}

fn may_pass(verdict: &api::Verdict) -> bool {
    matches!(verdict.outcome(), Outcome::NotClosed | Outcome::Behind)
}

pub(super) fn limit_batch(size: usize) -> Result<(), Status> {
    if size > limits::READS_PER_BATCH {
        let limit = limits::READS_PER_BATCH;
        return Err(Status::invalid_argument(format!(
            "a batch has at most {limit} items, not {size}"
        )));
    }
    Ok(())
}

fn wait_of(wait: Option<impl TryInto<Duration>>) -> Result<Duration, Status> {
    let wait = wait.map_or(Some(Duration::ZERO), |wait| wait.try_into().ok());
    wait.filter(|&wait| wait <= limits::WAIT).ok_or_else(|| {
        Status::invalid_argument(format!("wait must be from 0 to {} s", limits::WAIT.as_secs()))
    })
}
