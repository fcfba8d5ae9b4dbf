//! The receiver at work: the deltas of the peers and of this node go into the table.

mod asking;
mod auditing;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use closedts_receiver::{
    BadDelta, Findings, Ingest, Keeping, Origin, PolicyStatus, Progress, Receiver, Table,
};
use closedts_sender::Publisher;
use closedts_wire::{
    Delta, NodeId, RangeId, Sizes,
    feed::{Consumer, Feeding},
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::yield_now};
use tracing::error;

pub(crate) use self::{
    asking::{Asking, Unanswered},
    auditing::Auditing,
};
use crate::{
    bulk,
    feed::SharedFeed,
    turns::{Turn, Turns},
};

const RESUBSCRIBE: Duration = Duration::from_secs(10);

pub(crate) struct Receiving {
    pub(crate) table: Arc<Table>,
    pub(crate) receiver: Arc<SharedFeed<Receiver>>,
    /// `Report` calls. An embedded transport has none, since its store writes the table itself.
    pub(crate) reports: Option<Turns>,
    /// The number of the `Report` call that the table's replicas came from.
    reporter: AtomicU64,
    /// That call's requests, if its store reports only on request.
    asking: Mutex<Option<Arc<Asking>>>,
    needs_sweep: Notify,
    violations: Mutex<auditing::ViolationLog>,
    frame: usize,
}

/// What a receiver is doing. Reading it visits no range.
pub(crate) struct ReceiverStatus {
    pub(crate) store_attached: bool,
    pub(crate) store_contested: bool,
    /// How many ranges have a replica or a sender.
    pub(crate) ranges: usize,
    pub(crate) policies: Vec<PolicyStatus>,
    pub(crate) follow_calls: usize,
    pub(crate) auditing: bool,
    pub(crate) findings: Findings,
}

impl Receiving {
    /// `shared` writes the table of a store in this process. Without one, the table is a new one.
    pub(crate) fn new(shared: Option<Ingest>, sizes: Sizes) -> Arc<Self> {
        let reports = shared.is_none().then(Turns::default);
        let ingest = shared.unwrap_or_else(|| Ingest::with_capacity(sizes.table_ranges));
        Arc::new(Self {
            table: ingest.table().clone(),
            receiver: SharedFeed::new(Receiver::new(ingest, sizes)),
            reports,
            reporter: AtomicU64::new(0),
            asking: Mutex::default(),
            needs_sweep: Notify::new(),
            violations: Mutex::default(),
            frame: sizes.frame,
        })
    }

    /// The table, if its replicas are those of the store that is here now. Those of a `Report` call
    /// that has ended count as forgotten, even before they have been removed.
    pub(crate) fn replicas(&self) -> Option<&Table> {
        let is_open = |reports: &Turns| reports.is_open(self.reporter.load(Ordering::Acquire));
        self.reports.as_ref().is_none_or(is_open).then_some(&self.table)
    }

    /// Call it once the table has no replica of an earlier `Report` call.
    pub(crate) fn trust_reports(&self, call: &Turn) {
        *self.asking.lock() = None;
        self.reporter.store(call.number(), Ordering::Release);
    }

    /// Takes the call's first report's word on whether the store must be asked.
    pub(crate) fn set_asking(&self, asking: Option<Arc<Asking>>) {
        // It outlasts the call, or the table would swell while a store restarts.
        self.table.set_keeping(if asking.is_some() { Keeping::Newest } else { Keeping::Several });
        *self.asking.lock() = asking;
    }

    /// Call this just before looking up the ranges' replicas.
    pub(crate) async fn ask_store(
        &self,
        ranges: impl IntoIterator<Item = RangeId>,
    ) -> Result<(), Unanswered> {
        let Some(asking) = self.asking.lock().clone() else { return Ok(()) };
        asking.ask(&Vec::from_iter(ranges)).await
    }

    /// Has a store that reports on request do so for the range now, and not at its next tick. Returns
    /// whether it is such a store.
    pub(crate) async fn hurry_report(&self, range: RangeId) -> bool {
        let Some(asking) = self.asking.lock().clone() else { return false };
        asking.ask_again(range).await;
        true
    }

    /// Applies this node's own deltas until the future is dropped. If the table is full, it takes
    /// a new subscription a little later, as a peer would.
    pub(crate) async fn receive_own(
        self: Arc<Self>,
        node: NodeId,
        publisher: Arc<SharedFeed<Publisher>>,
    ) {
        while let Err(error) = self.apply_own(node, &publisher).await {
            error!(%error, "cannot apply this node's own promises");
            tokio::time::sleep(RESUBSCRIBE).await;
        }
    }

    /// Frees what ended streams leave behind, until the future is dropped.
    pub(crate) async fn sweep(self: Arc<Self>) {
        let sweep_batch = |receiver: &mut Receiver| {
            receiver.sweep();
            receiver.ingest().needs_sweep()
        };
        loop {
            self.needs_sweep.notified().await;
            while self.receiver.step(sweep_batch) {
                yield_now().await;
            }
        }
    }

    pub(crate) fn apply(&self, sender: NodeId, delta: Delta) -> Result<(), BadDelta> {
        self.change(|receiver| receiver.handle_delta(sender, delta))
    }

    /// Ends a sender's groups, for when its stream ends.
    pub(crate) fn restart(&self, sender: NodeId) {
        self.change(|receiver| receiver.restart(sender));
    }

    pub(crate) fn status(&self) -> ReceiverStatus {
        let ranges = self.table.ranges();
        let mut receiver = self.receiver.lock();
        let follow_calls = receiver.feed().subscriptions().len();
        ReceiverStatus {
            store_attached: self.replicas().is_some(),
            store_contested: self.reports.as_ref().is_some_and(Turns::is_contested),
            ranges,
            policies: receiver.ingest().policies().collect(),
            follow_calls,
            auditing: receiver.is_auditing(),
            findings: receiver.findings().clone(),
        }
    }

    /// Where a range's replica stands, and where its promises come from.
    pub(crate) fn describe(&self, range: RangeId) -> (Option<Progress>, Vec<Origin>) {
        // No delta applies under this lock, so the two agree.
        let receiver = self.receiver.lock();
        let replica = self.replicas().and_then(|table| table.state(table.replica(range)?));
        (replica, receiver.ingest().origins(range))
    }

    async fn apply_own(
        &self,
        node: NodeId,
        publisher: &Arc<SharedFeed<Publisher>>,
    ) -> Result<(), BadDelta> {
        let mut changes = pin!(publisher.subscribe(Consumer::Local));
        while let Some(change) = changes.next().await {
            let delta = &change.update().delta;
            // In frames, as a peer's would come, so that other senders' ticks get in between.
            let frames = || delta.clone().split(self.frame).into_iter();
            bulk::work(delta.entries(), || frames().try_for_each(|frame| self.apply(node, frame)))?;
        }
        Ok(())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Receiver) -> T) -> T {
        self.receiver.change(|receiver| {
            let result = change(receiver);
            if receiver.ingest().needs_sweep() {
                self.needs_sweep.notify_one();
            }
            if receiver.findings().violations > 0 {
                self.violations.lock().catch_up(receiver.findings());
            }
            result
        })
    }
}
