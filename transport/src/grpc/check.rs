//! The `Check` call.

use std::{cell::LazyCell, sync::Arc, time::Duration};

use closedts_receiver::{Basis, Read, ReadKind, Refusal};
use closedts_wire::{
    RangeId, Timestamp,
    api::{self, read::Kind, verdict::Outcome},
    limits,
};
use tokio::time::timeout;
use tonic::Status;

use super::Api;

impl Api {
    pub(super) async fn check(
        &self,
        request: api::CheckRequest,
    ) -> Result<api::CheckResponse, Status> {
        limit_batch(request.reads.len())?;
        let wait = wait_of(request.wait)?;
        if request.close_on_request {
            limit_requests(request.reads.len(), wait)?;
        }
        let (reads, basis) =
            (Arc::new(request.reads), Basis::ignoring_locks_if(request.ignore_locks));
        let mut verdicts = self.verdicts(&reads, basis).await;
        let response = if request.close_on_request {
            let _permit = self.parts.waiters.admit(reads.len())?;
            self.check_on_request(&reads, verdicts, basis, wait).await
        } else {
            if !wait.is_zero() && verdicts.iter().any(may_pass) {
                let _permit = self.parts.waiters.admit(reads.len())?;
                _ = timeout(wait, self.wait_for(&reads, verdicts, basis)).await;
                verdicts = self.verdicts(&reads, basis).await;
            }
            api::CheckResponse { verdicts, requested: Vec::new() }
        };
        self.parts.counters.count_verdicts(&response.verdicts);
        Ok(response)
    }

    /// Timestamps all but only rise, so the reads can be awaited one at a time.
    async fn wait_for(
        &self,
        reads: &Arc<Vec<api::Read>>,
        mut verdicts: Vec<api::Verdict>,
        basis: Basis,
    ) {
        while verdicts.iter().any(may_pass) {
            for (read, _) in reads.iter().zip(&verdicts).filter(|(_, verdict)| may_pass(verdict)) {
                if let Some(replica) = self.parts.receiving.table.replica(range_of(read)) {
                    self.parts.receiving.table.wait(replica, plain(read).limit(), basis).await;
                }
            }
            verdicts = self.verdicts(reads, basis).await;
        }
    }

    async fn verdicts(&self, reads: &Arc<Vec<api::Read>>, basis: Basis) -> Vec<api::Verdict> {
        // If the store is silent, the refusal is NO_REPLICA.
        _ = self.parts.receiving.ask_store(reads.iter().map(range_of)).await;
        let (size, api, reads) = (reads.len(), self.clone(), reads.clone());
        let judge = move || {
            let lowest_limit = LazyCell::new(|| api.parts.clock.now().lowest_served_limit());
            let serve =
                |read: &api::Read| api.serve(range_of(read), &plain(read), basis, || *lowest_limit);
            reads.iter().map(|read| serve(read).unwrap_or_else(refused)).collect()
        };
        self.bulk.work(size, judge).await
    }

    fn serve(
        &self,
        range: RangeId,
        read: &Read,
        basis: Basis,
        lowest_limit: impl FnOnce() -> Timestamp,
    ) -> Result<api::Verdict, Refusal> {
        if !read.suits_a_follower() {
            return Err(Refusal::LeaseholderOnly);
        }
        if read.has_uncertainty() && read.uncertainty_limit < lowest_limit() {
            return Err(Refusal::ClockNotTrusted);
        }
        let table = self.parts.receiving.replicas().ok_or(Refusal::NoReplica)?;
        let replica = table.replica(range).ok_or(Refusal::NoReplica)?;
        let mut before = None;
        loop {
            let closed = table.check(replica, read, basis)?;
            // Read last, the applied LAI is at least that of any promise that was used.
            let applied = table.state(replica).ok_or(Refusal::NoReplica)?.applied;
            // With locks it must be no later than the check's either, or a merge could hide below it.
            if !table.has_had_locks(replica) || before.replace(applied) == Some(applied) {
                return Ok(api::Verdict {
                    outcome: Outcome::Serve.into(),
                    closed: closed.0,
                    lai: applied.0,
                });
            }
        }
    }
}

pub(super) fn range_of(read: &api::Read) -> RangeId {
    RangeId(read.range_id)
}

pub(super) fn plain(read: &api::Read) -> Read {
    // The generated getter would take an unknown kind for a plain one.
    let kind = match Kind::try_from(read.kind) {
        Ok(Kind::Plain) => ReadKind::Plain,
        Ok(Kind::ServerTimestamp) => ReadKind::ServerTimestamp,
        _ => ReadKind::Write,
    };
    Read {
        timestamp: Timestamp(read.timestamp),
        uncertainty_limit: Timestamp(read.uncertainty_limit),
        kind,
    }
}

pub(super) fn refused(refusal: Refusal) -> api::Verdict {
    let (outcome, closed, lai) = match refusal {
        Refusal::NotClosed { closed } => (Outcome::NotClosed, closed.0, 0),
        Refusal::Behind { closed, lai } => (Outcome::Behind, closed.0, lai.0),
        Refusal::Locked { resolved } => (Outcome::Locked, resolved.0, 0),
        Refusal::ClockNotTrusted => (Outcome::ClockNotTrusted, 0, 0),
        Refusal::LeaseholderOnly => (Outcome::LeaseholderOnly, 0, 0),
        _ => (Outcome::NoReplica, 0, 0),
    };
    api::Verdict { outcome: outcome.into(), closed, lai }
}

fn may_pass(verdict: &api::Verdict) -> bool {
    matches!(verdict.outcome(), Outcome::NotClosed | Outcome::Behind | Outcome::Locked)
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

fn limit_requests(reads: usize, wait: Duration) -> Result<(), Status> {
    if wait.is_zero() || reads > limits::OPEN_REQUESTS {
        let limit = limits::OPEN_REQUESTS;
        return Err(Status::invalid_argument(format!(
            "close_on_request needs a wait, and at most {limit} reads"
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
