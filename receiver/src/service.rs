//! The tokio layer around the table.

mod audit;
mod check;
mod counters;
mod follow;
mod grpc;
mod peers;
mod report;
mod sets;
mod turns;

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use closedts_wire::{
    Change, Delta, Evictions, NodeId, RangeId, clock::SidecarClock, codec::SharedDelta, limits,
    quic::LinkHealth, runtime,
};
use futures_util::{Stream, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, watch};
use tracing::error;

use self::turns::Turns;
use crate::{BadDelta, Feed, Findings, GroupStatus, ReplicaState, Source, Table};

const RESUBSCRIBE: Duration = Duration::from_secs(10);

/// A sidecar's receiver: applies its peers' deltas, and serves `Report`, `Check` and `Follow`.
#[derive(Clone)]
pub struct Receiver(Arc<Shared>);

struct Shared {
    table: Arc<Table>,
    clock: SidecarClock,
    feed: Mutex<Feed>,
    /// Wakes the `Follow` calls after each change.
    changed: watch::Sender<()>,
    needs_sweep: Notify,
    links: Mutex<BTreeMap<NodeId, Arc<peers::Inbound>>>,
    reports: Turns,
    evictions: Mutex<Evictions>,
    /// The turn of the `Report` call that the table's replicas came from.
    reporter: AtomicU64,
    waiters: Arc<Semaphore>,
    violations: Mutex<audit::ViolationLog>,
    verdicts: counters::VerdictCounters,
}

/// What a receiver is doing. Reading it visits no range.
#[derive(Clone, Debug)]
pub struct ReceiverStatus {
    /// Whether a `Report` call is open.
    pub store_attached: bool,
    /// Whether two stores keep ending each other's calls.
    pub store_contested: bool,
    /// How many ranges have a replica or a sender.
    pub ranges: usize,
    /// Each sender's groups.
    pub groups: Vec<GroupStatus>,
    /// Calls that wait for a timestamp.
    pub waiters: usize,
    /// Open `Follow` calls.
    pub followers: usize,
    /// Whether an `Audit` call is open.
    pub auditing: bool,
    /// What auditing has found.
    pub findings: Findings,
    /// The link from each peer that has ever connected.
    pub peers: BTreeMap<NodeId, LinkHealth>,
}

impl Receiver {
    /// A receiver with an empty table. Install the metrics recorder first.
    pub fn new(clock: SidecarClock) -> Self {
        let feed = Feed::default();
        Self(Arc::new(Shared {
            table: feed.ingest().table().clone(),
            clock,
            feed: Mutex::new(feed),
            changed: watch::Sender::new(()),
            needs_sweep: Notify::new(),
            links: Mutex::default(),
            reports: Turns::default(),
            evictions: Mutex::default(),
            reporter: AtomicU64::new(u64::MAX),
            waiters: Arc::new(Semaphore::new(limits::WAITERS)),
            violations: Mutex::default(),
            verdicts: counters::VerdictCounters::new(),
        }))
    }

    /// Applies this node's own deltas until the future is dropped. If the table is full, it takes
    /// a new subscription a little later, as a peer would.
    pub async fn receive_local<S>(self, node: NodeId, subscribe: impl Fn() -> S)
    where
        S: Stream<Item = Arc<SharedDelta>>,
    {
        while let Err(error) = self.apply_all(node, subscribe()).await {
            error!(%error, "cannot apply this node's own promises");
            tokio::time::sleep(RESUBSCRIBE).await;
        }
    }

    /// Frees what ended streams leave behind, until the future is dropped.
    pub async fn sweep(self) {
        loop {
            self.0.needs_sweep.notified().await;
            while self.sweep_batch() {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Whether a `Report` call is open.
    pub fn has_store(&self) -> bool {
        self.table().is_some()
    }

    /// What the receiver is doing now.
    pub fn status(&self) -> ReceiverStatus {
        let peers = self
            .0
            .links
            .lock()
            .iter()
            .map(|(&id, link)| (id, link.health.lock().clone()))
            .collect();
        let ranges = self.0.table.ranges();
        let feed = runtime::lock(&self.0.feed);
        ReceiverStatus {
            store_attached: self.has_store(),
            store_contested: self.0.evictions.lock().is_rivalry(Instant::now()),
            ranges,
            groups: feed.ingest().groups().collect(),
            waiters: limits::WAITERS - self.0.waiters.available_permits(),
            followers: feed.followers(),
            auditing: feed.is_auditing(),
            findings: feed.findings().clone(),
            peers,
        }
    }

    /// Where a range's replica stands, and where its promises come from.
    pub fn describe(&self, range: RangeId) -> (Option<ReplicaState>, Vec<Source>) {
        // No delta applies under this lock, so the two agree.
        let feed = runtime::lock(&self.0.feed);
        let replica = self.table().and_then(|table| table.state(table.replica(range)?));
        (replica, feed.ingest().sources(range))
    }

    async fn apply_all(
        &self,
        node: NodeId,
        deltas: impl Stream<Item = Arc<SharedDelta>>,
    ) -> Result<(), BadDelta> {
        let mut deltas = pin!(deltas);
        while let Some(shared) = deltas.next().await {
            let delta = shared.delta();
            runtime::work(delta.entries(), || {
                delta
                    .clone()
                    .split(limits::FRAME_ENTRIES)
                    .into_iter()
                    .try_for_each(|part| self.apply(node, part))
            })?;
        }
        Ok(())
    }

    fn apply(&self, sender: NodeId, delta: Delta) -> Result<(), BadDelta> {
        self.change(|feed| feed.handle_delta(sender, delta))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Feed) -> T) -> T {
        let mut feed = runtime::lock(&self.0.feed);
        let result = change(&mut feed);
        if feed.ingest().needs_sweep() {
            self.0.needs_sweep.notify_one();
        }
        if feed.findings().violations > 0 {
            self.0.violations.lock().catch_up(feed.findings());
        }
        MutexGuard::unlock_fair(feed);
        self.0.changed.send_replace(());
        result
    }

    fn sweep_batch(&self) -> bool {
        let mut feed = runtime::lock(&self.0.feed);
        feed.sweep();
        let more = feed.ingest().needs_sweep();
        MutexGuard::unlock_fair(feed);
        more
    }
}
