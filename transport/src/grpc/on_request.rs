//! The `Check` call, with `close_on_request`.

use std::time::Duration;

use closedts_receiver::{Asked, Basis, Read};
use closedts_wire::{
    Closed, Declined, NodeId, RangeId, Timestamp,
    api::{self, verdict::Outcome},
};
use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Api,
    check::{plain, range_of},
};

/// How often a store that reports at each tick is asked whether it has applied an answer's LAI.
const REPORT_EVERY: Duration = Duration::from_millis(1);

impl Api {
    /// `verdicts` are those of the reads without asking.
    pub(super) async fn check_on_request(
        &self,
        reads: &[api::Read],
        mut verdicts: Vec<api::Verdict>,
        basis: Basis,
        wait: Duration,
    ) -> api::CheckResponse {
        let deadline = Instant::now() + wait;
        let mut requested = vec![api::Requested::default(); reads.len()];
        let mut asked = Vec::new();
        for (position, read) in reads.iter().enumerate() {
            let (verdict, requested) = (&mut verdicts[position], &mut requested[position]);
            if verdict.outcome() == Outcome::Serve {
                // No leaseholder has spoken, so every value up to the global limit is uncertain.
                requested.local_limit = read.uncertainty_limit;
                (requested.timestamp, requested.global_limit) =
                    (read.timestamp, read.uncertainty_limit);
                continue;
            }
            match self.ask(range_of(read), &plain(read), basis, verdict, requested) {
                Ok(request) => asked.push((position, request)),
                Err(declined) => requested.set_declined(declined.into()),
            }
        }
        let outcomes = join_all(asked.into_iter().map(|(position, request)| {
            let served =
                timeout_at(deadline, self.catch_up(range_of(&reads[position]), request, basis));
            served.map(move |served| (position, served.unwrap_or(Err(Declined::Deadline))))
        }))
        .await;

        // Every leaseholder has closed the earliest of their presents.
        let presents = outcomes.iter().filter(|(position, _)| reads[*position].timestamp == 0);
        let presents = presents.filter_map(|(_, outcome)| outcome.ok());
        let present =
            presents.map(|closed| (closed.promise.closed, closed.uncertainty_limit)).min();
        for (position, outcome) in outcomes {
            let (read, requested) = (plain(&reads[position]), &mut requested[position]);
            match outcome {
                Ok(closed) => {
                    let (timestamp, global) = (present
                        .filter(|_| read.timestamp == Timestamp::NONE))
                    .unwrap_or((read.timestamp, read.uncertainty_limit));
                    (requested.timestamp, requested.global_limit) = (timestamp.0, global.0);
                    requested.local_limit = closed.local_limit(closed.clock, global).0;
                    requested.generation = Some(closed.generation);
                    let (closed, lai) = (closed.promise.closed.0, closed.promise.lai.0);
                    verdicts[position] =
                        api::Verdict { outcome: Outcome::Serve.into(), closed, lai };
                }
                Err(declined) => {
                    requested.set_declined(declined.into());
                    requested.leaseholder =
                        declined.leaseholder().map(|node| node.0).or(requested.leaseholder);
                }
            }
        }
        api::CheckResponse { verdicts, requested }
    }

    /// Leaves the verdict as it should be if no answer comes.
    fn ask(
        &self,
        range: RangeId,
        read: &Read,
        basis: Basis,
        verdict: &mut api::Verdict,
        requested: &mut api::Requested,
    ) -> Result<Asked, Declined> {
        let leaseholder: Option<NodeId> =
            self.parts.receiving.receiver.lock().ingest().leader(range);
        requested.leaseholder = leaseholder.map(|node| node.0);
        if !read.suits_a_request() {
            return Err(Declined::LeaseholderOnly);
        }
        if !self.trusts_clock_for(read) {
            verdict.set_outcome(Outcome::ClockNotTrusted);
            return Err(Declined::ClockNotTrusted);
        }
        if self.parts.receiving.replicas().and_then(|table| table.replica(range)).is_none() {
            verdict.set_outcome(Outcome::NoReplica);
            return Err(Declined::NoReplica);
        }
        self.parts.mesh.mailbox.requests.ask(
            leaseholder.ok_or(Declined::NoLease)?,
            range,
            read,
            basis,
        )
    }

    fn trusts_clock_for(&self, read: &Read) -> bool {
        let lowest = || self.parts.clock.now().lowest_served_limit();
        match read.timestamp {
            // Its timestamp is not from this clock, but a retry would wait on it.
            Timestamp::NONE => lowest() != Timestamp::MAX,
            _ => !read.has_uncertainty() || read.uncertainty_limit >= lowest(),
        }
    }

    /// Waits for the answer, and then for the replica.
    async fn catch_up(
        &self,
        range: RangeId,
        request: Asked,
        basis: Basis,
    ) -> Result<Closed, Declined> {
        let (closed, receiving) = (request.await?, &self.parts.receiving);
        // If the store is silent, the table has no replica.
        _ = receiving.ask_store([range]).await;
        let replica = receiving.replicas().and_then(|table| table.replica(range));
        let replica = replica.ok_or(Declined::NoReplica)?;
        let hurry_reports = async {
            let is_behind = || {
                receiving
                    .table
                    .state(replica)
                    .is_some_and(|state| state.applied < closed.promise.lai)
            };
            while is_behind() && receiving.hurry_report(range).await {
                sleep(REPORT_EVERY).await;
            }
            std::future::pending().await
        };
        let is_ready = tokio::select! {
            biased;
            is_ready = receiving.table.follow_answer(replica, &closed, basis) => is_ready,
            never = hurry_reports => never,
        };
        // The replicas of a `Report` call that has ended count as forgotten.
        (is_ready && receiving.replicas().is_some()).then_some(closed).ok_or(Declined::NoReplica)
    }
}
