//! A store with its own copy of the table reports a replica only on request. So whoever has a
//! question about some ranges first has the store report those, and it goes on reporting each until
//! nobody has asked about that one for a while.

use std::{
    collections::BTreeSet,
    iter::from_fn,
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_receiver::{ReplicaId, Table};
use closedts_wire::{RangeId, ReportRequest, feed::Slots, limits};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::yield_now,
    time::{sleep, timeout},
};

use crate::bulk;

/// Ranges in one request. The store answers between two ticks.
const REQUEST_RANGES: usize = 1 << 12;

/// One `Report` call's requests.
pub(crate) struct Asking {
    table: Arc<Table>,
    requests: mpsc::Sender<ReportRequest>,
    answered: watch::Receiver<u64>,
    state: Mutex<State>,
}

/// Replicas are known here by their index.
#[derive(Default)]
struct State {
    /// The number of the last request.
    sent: u64,
    /// Asked about since the last round of forgetting.
    asked: Slots,
    /// The store has been told to forget these, so they are about to leave the table.
    forgetting: Slots,
    /// To be asked for again in the next such request.
    hurried: BTreeSet<RangeId>,
    last_hurried: Option<Instant>,
}

/// The store did not answer in time, so it may have replicas that the table lacks.
#[derive(Debug, thiserror::Error)]
#[error("this node's store does not answer its sidecar")]
pub(crate) struct Unanswered;

impl Asking {
    pub(crate) fn new(
        table: Arc<Table>,
        requests: mpsc::Sender<ReportRequest>,
        answered: watch::Receiver<u64>,
    ) -> Arc<Self> {
        Arc::new(Self { table, requests, answered, state: Mutex::default() })
    }

    /// Waits until the table has those of the ranges that have a replica. They then stay for a quiet
    /// period at least, and for as long as anyone waits on them.
    pub(super) async fn ask(&self, ranges: &[RangeId]) -> Result<(), Unanswered> {
        for (count, chunk) in ranges.chunks(REQUEST_RANGES).enumerate() {
            let missing: Vec<_> = {
                let mut state = self.state.lock();
                chunk
                    .iter()
                    .copied()
                    .filter(|&range| !state.keeps(self.table.replica(range)))
                    .collect()
            };
            if !missing.is_empty() {
                let answer = self.request(false, |_| missing);
                timeout(limits::REPORT_WAIT, answer).await.map_err(|_| Unanswered)?;
            } else if count > 0 {
                yield_now().await;
            }
        }
        Ok(())
    }

    /// Asks for a new report of a replica that the table has. Callers share one request in each pause,
    /// so call it again after that.
    pub(super) async fn ask_again(&self, range: RangeId) {
        let is_due = {
            let State { hurried, last_hurried, .. } = &mut *self.state.lock();
            hurried.insert(range);
            let is_due = last_hurried.is_none_or(|last| last.elapsed() >= limits::REQUEST_PAUSE);
            last_hurried.take_if(|_| is_due);
            last_hurried.get_or_insert_with(Instant::now);
            is_due
        };
        if is_due {
            let choose = |state: &mut State| {
                from_fn(|| state.hurried.pop_first()).take(REQUEST_RANGES).collect()
            };
            self.request(false, choose).await;
        }
    }

    /// Has the store stop reporting what nobody asks about, until the future is dropped.
    pub(crate) async fn forget_when_quiet(self: Arc<Self>, quiet: Duration) {
        loop {
            // A replica that comes after this is spared, so each gets a whole period.
            self.state.lock().asked.clear();
            let reported: Vec<_> =
                bulk::work(self.table.ranges(), || self.table.replicas().collect());
            sleep(quiet).await;
            for replicas in reported.chunks(REQUEST_RANGES) {
                let choose = |State { asked, forgetting, .. }: &mut State| {
                    let is_unused = |replica: &&ReplicaId| {
                        !asked.contains(replica.index()) && self.table.is_unawaited(**replica)
                    };
                    let unused: Vec<_> = replicas.iter().filter(is_unused).collect();
                    forgetting.extend(unused.iter().map(|replica| replica.index()));
                    unused.into_iter().map(|&replica| self.table.range_of(replica)).collect()
                };
                self.request(true, choose).await;
                self.state.lock().forgetting.clear();
                yield_now().await;
            }
        }
    }

    /// Waits for the answer, or for the call's end.
    async fn request(&self, forget: bool, choose: impl FnOnce(&mut State) -> Vec<RangeId>) {
        let Ok(room) = self.requests.reserve().await else { return };
        let number = {
            // Under one lock, so that a question that finds its replica being forgotten asks for it
            // in a later request, and the numbers rise along the stream.
            let mut state = self.state.lock();
            let ranges = choose(&mut state);
            if ranges.is_empty() {
                return;
            }
            state.sent += 1;
            room.send(ReportRequest { number: state.sent, ranges, forget });
            state.sent
        };
        _ = self.answered.clone().wait_for(|&answered| answered >= number).await;
    }
}

impl State {
    /// Notes a question. Returns whether its replica is in the table, and will stay.
    fn keeps(&mut self, replica: Option<ReplicaId>) -> bool {
        replica.is_some_and(|replica| {
            self.asked.insert(replica.index());
            !self.forgetting.contains(replica.index())
        })
    }
}
