//! A store with its own copy of the table reports a replica only on request. So whoever has a
//! question about some ranges first has the store report those, and it goes on doing so until
//! nobody has asked for a while.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use closedts_receiver::Table;
use closedts_wire::{RangeId, ReportRequest, limits};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedRwLockReadGuard, RwLock, mpsc, watch},
    time::{sleep, timeout},
};

use crate::bulk;

/// Ranges in one request. The store answers between two ticks.
const REQUEST_RANGES: usize = 1 << 12;

/// One `Report` call's requests.
pub(crate) struct Asking {
    table: Arc<Table>,
    requests: mpsc::Sender<ReportRequest>,
    /// The number of the last request.
    sent: Mutex<u64>,
    answered: watch::Receiver<u64>,
    /// Questions read it, and forgetting writes it. So no question finds a replica that is about to go.
    questions: Arc<RwLock<()>>,
    was_asked: AtomicBool,
}

/// While this lives, the store keeps reporting the replicas that were asked for.
#[derive(Default)]
pub(crate) struct Asked {
    _question: Option<OwnedRwLockReadGuard<()>>,
    /// The store did not answer in time, so it may have replicas that the table lacks.
    pub(crate) is_unanswered: bool,
}

impl Asking {
    pub(crate) fn new(
        table: Arc<Table>,
        requests: mpsc::Sender<ReportRequest>,
        answered: watch::Receiver<u64>,
    ) -> Arc<Self> {
        let (sent, questions, was_asked) = Default::default();
        Arc::new(Self { table, requests, sent, answered, questions, was_asked })
    }

    /// Waits until the table has those of the ranges that have a replica, or the store has been
    /// silent for too long.
    pub(super) async fn ask(&self, ranges: &[RangeId]) -> Asked {
        self.was_asked.store(true, Relaxed);
        let question = timeout(limits::REPORT_WAIT, self.questions.clone().read_owned()).await.ok();
        let mut is_unanswered = question.is_none();
        for ranges in ranges.chunks(REQUEST_RANGES) {
            let is_missing = |range: &RangeId| self.table.replica(*range).is_none();
            let missing: Vec<_> = ranges.iter().copied().filter(is_missing).collect();
            if !is_unanswered && !missing.is_empty() {
                is_unanswered =
                    timeout(limits::REPORT_WAIT, self.request(missing, false)).await.is_err();
            }
            tokio::task::consume_budget().await;
        }
        Asked { _question: question, is_unanswered }
    }

    /// Has the store stop reporting once nobody asks, until the future is dropped.
    pub(crate) async fn forget_when_quiet(self: Arc<Self>, quiet: Duration) {
        loop {
            sleep(quiet).await;
            if self.was_asked.swap(false, Relaxed) {
                continue;
            }
            let Ok(_no_questions) = self.questions.try_write() else { continue };
            let reported = || self.table.replicas().map(|replica| self.table.range_of(replica));
            let reported: Vec<_> = bulk::work(self.table.ranges(), || reported().collect());
            for ranges in reported.chunks(REQUEST_RANGES) {
                self.request(ranges.to_vec(), true).await;
                // What is left is forgotten the next time.
                if self.was_asked.load(Relaxed) {
                    break;
                }
            }
        }
    }

    /// Waits for the answer, or for the call's end.
    async fn request(&self, ranges: Vec<RangeId>, forget: bool) {
        let Ok(room) = self.requests.reserve().await else { return };
        let number = {
            // Under the lock, so that the numbers rise along the stream.
            let mut sent = self.sent.lock();
            *sent += 1;
            room.send(ReportRequest { number: *sent, ranges, forget });
            *sent
        };
        _ = self.answered.clone().wait_for(|&answered| answered >= number).await;
    }
}
