use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use closedts_receiver::{
    Basis, Ingest, Read, Refusal, ReplicaId, Requests, Table, TooStale, WatchEnded,
};
use closedts_wire::{
    Arena, Asker, Evictions, Explanation, NodeId, PeerAddress, RangeId, Timestamp, sync::Mutex,
};
use futures_util::Stream;
use tokio::sync::Notify;

use crate::{
    Clock, ClockStatus, Driver, Lease, LeaseRecord, LeaseRequest, OpenError, Range, RangeState,
    Settings, Stall,
    audit::AuditQueue,
    horizon::Horizon,
    keeper::Inbox,
    locks::LockTable,
    policies::{Policies, Policy},
    queue::{QueueHandle, Visit, WorkQueue},
    refusals::Refusals,
    releases,
    replica::Replica,
    replicated::LeaseKind,
    shared_leases::SharedLeases,
    stalls::Stalls,
    telemetry::Telemetry,
};

/// Allowed for a promise to reach a follower, on top of the time between ticks.
const PROPAGATION: Duration = Duration::from_millis(25);

pub(crate) type Explainer = Arc<dyn Fn(RangeId) -> Option<Explanation> + Send + Sync>;

/// One run of a storage node. Clones share everything.
#[derive(Clone)]
pub struct Node(pub(crate) Arc<NodeState>);

/// What a node's handles and its driver share.
///
/// # Lock order
///
/// 1. One lane of a keeper's outbox.
/// 2. One replica, and never two.
/// 3. One of the locks in `queue`, or `policies`.
///
/// The table's locks, `locks`, `withheld`, `declined`, `stalls`, `keeper`, and the locks inside `leases` and
/// `clock` may be taken under a replica's, and none of the node's is taken under them. The rest are
/// taken alone. None is held while a waker or a logger runs, and only a lane's while the wall clock does.
pub(crate) struct NodeState {
    pub(crate) id: NodeId,
    /// Tells this run of the node from the others, whose leases it never uses.
    pub(crate) incarnation: u64,
    pub(crate) clock: Clock,
    pub(crate) horizon: Horizon,
    /// What each replica can serve as a follower.
    pub(crate) table: Arc<Table>,
    /// By the index of each replica in the table, so that a handle needs no look-up.
    pub(crate) replicas: Arena<Mutex<Option<Replica>>>,
    pub(crate) queue: WorkQueue,
    pub(crate) policies: parking_lot::Mutex<Policies>,
    pub(crate) leases: SharedLeases,
    pub(crate) refusals: Refusals,
    pub(crate) audit: AuditQueue,
    pub(crate) keeper: Inbox,
    pub(crate) releases: releases::Outgoing,
    /// What this node has asked other leaseholders to close.
    pub(crate) requests: Arc<Requests>,
    /// The driver may have a message for another node.
    pub(crate) has_messages: Arc<Notify>,
    /// Only if the store tells of locks.
    pub(crate) locks: OnceLock<LockTable>,
    /// Only if the store has a timestamp cache of its own: the newest read that each replica has served
    /// as leaseholder, by its index. One that an earlier replica left there is harmless.
    pub(crate) served: OnceLock<Arena<AtomicU64>>,
    /// The sequence of each lease that was released unseen, until its range gets that far. It outlasts
    /// the replica, since a later one could apply that lease too.
    pub(crate) declined: parking_lot::Mutex<BTreeMap<RangeId, u64>>,
    pub(crate) stalls: Stalls,
    pub(crate) telemetry: Telemetry,
    /// Asks the transport that is attached.
    pub(crate) explainer: parking_lot::Mutex<Option<Explainer>>,
    /// The latest expiration of any lease that this incarnation has held. Policy floors stay below it.
    latest_expiration: AtomicU64,
    /// Tells waiting leaseholder reads apart.
    pub(crate) tickets: AtomicU64,
    /// How often another store has lately taken this one's sidecar.
    pub(crate) evictions: parking_lot::Mutex<Evictions>,
    /// The store's list of peers, and how often it has been set.
    pub(crate) peers: parking_lot::Mutex<(Vec<PeerAddress>, u64)>,
    /// The sidecar has held idle ticks back, to send them together.
    pub(crate) has_merged_ticks: AtomicBool,
    /// Only its `interval`, `error` and `peers_refused` are kept up.
    pub(crate) status: parking_lot::Mutex<NodeStatus>,
    /// Ranges led here whose policy the transport does not know.
    pub(crate) withheld: parking_lot::Mutex<BTreeMap<RangeId, (ReplicaId, Arc<Policy>)>>,
}

/// How the node stands with its transport and its peers' clocks, and which of its ranges are stuck.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The time between ticks, while a transport is attached and has ticked.
    pub interval: Option<Duration>,
    /// Why the link to the transport last failed, until it works again.
    pub error: Option<String>,
    /// Ranges led here that do not close, because the transport does not know their policy.
    pub withheld: BTreeMap<RangeId, String>,
    /// Up to 100 of the ranges that are stuck, and why.
    pub stalled: BTreeMap<RangeId, Stall>,
    /// This run's shared lease has expired, so no range under it closes or takes a write.
    pub shared_lease_expired: bool,
    /// Whether the clock is in holdover, or the node is fenced.
    pub clock: ClockStatus,
    /// Another store uses the same sidecar, and the two keep evicting each other.
    pub contested: bool,
    /// Why the transport refused the last [`set_peers`](Node::set_peers). It keeps the list before.
    pub peers_refused: Option<String>,
}

impl Node {
    /// Starts a new incarnation of a node. [Connect](Driver::connect) the driver to the sidecar.
    pub fn new(id: NodeId, clock: Clock) -> (Self, Driver) {
        Self::with_incarnation(id, rand::random(), clock)
    }

    /// Like [`new`](Self::new), for a store that must be deterministic. No earlier run of this node
    /// may have had the same `incarnation`.
    pub fn with_incarnation(id: NodeId, incarnation: u64, clock: Clock) -> (Self, Driver) {
        let (ingest, has_messages) = (Ingest::default(), Arc::<Notify>::default());
        let bell = has_messages.clone();
        let shared = Arc::new(NodeState {
            id,
            incarnation,
            clock,
            horizon: Horizon::default(),
            table: ingest.table().clone(),
            replicas: Arena::default(),
            queue: WorkQueue::default(),
            policies: Default::default(),
            leases: SharedLeases::default(),
            refusals: Refusals::default(),
            audit: AuditQueue::default(),
            keeper: Inbox::default(),
            releases: Default::default(),
            requests: Requests::new(Asker(incarnation), move || bell.notify_one()),
            has_messages,
            locks: OnceLock::new(),
            served: OnceLock::new(),
            declined: Default::default(),
            stalls: Stalls::default(),
            telemetry: Telemetry::default(),
            explainer: Default::default(),
            latest_expiration: AtomicU64::new(0),
            tickets: AtomicU64::new(0),
            evictions: Default::default(),
            peers: Default::default(),
            has_merged_ticks: AtomicBool::new(false),
            status: Default::default(),
            withheld: Default::default(),
        });
        (Self(shared.clone()), Driver::new(shared, ingest))
    }

    /// The node's id.
    pub fn id(&self) -> NodeId {
        self.0.id
    }

    /// Tells this run of the node from its others. A lease names it.
    pub fn incarnation(&self) -> u64 {
        self.0.incarnation
    }

    /// The node's clock.
    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// How the node stands with its transport and its peers' clocks.
    pub fn status(&self) -> NodeStatus {
        let clock = self.0.clock.with_timekeeper(|timekeeper| timekeeper.status());
        let withheld = self
            .0
            .withheld
            .lock()
            .iter()
            .map(|(&range, (_, policy))| (range, policy.name.clone()))
            .collect();
        let (now, (epoch, expiration)) = (self.0.clock.now(), self.0.leases.own());
        NodeStatus {
            withheld,
            stalled: self.0.stalls.list(now),
            shared_lease_expired: epoch > 0 && expiration <= now,
            clock,
            contested: self.0.is_contested(),
            ..self.0.status.lock().clone()
        }
    }

    /// Gives the transport the store's own membership, in place of the last that it was given, to add
    /// to its config's peers. It may include this node. Call it first before connecting, so that the
    /// peers check the clock. A list that the transport refuses shows in [`status`](Self::status).
    pub fn set_peers(&self, peers: impl IntoIterator<Item = PeerAddress>) {
        let peers = peers.into_iter().collect();
        let (current, version) = &mut *self.0.peers.lock();
        (*current, *version) = (peers, *version + 1);
    }

    /// For a store with a timestamp cache of its own, by key. From now on a leaseholder's read no longer
    /// moves every later write of its range above it.
    ///
    /// The store records a read in its cache before it calls [`Range::route`]. It looks a write's keys up
    /// there after [`Range::write`], and [moves it above](crate::Write::move_above) what it finds. The cache
    /// need not survive a restart, or follow a lease, a split or a merge.
    pub fn use_own_timestamp_cache(&self) {
        self.0.served.get_or_init(Arena::default);
    }

    /// Opens a replica: a new range, one read from disk, or one that a snapshot created.
    ///
    /// A lease in the state is never resumed. If this incarnation has removed a replica of the
    /// range, the state must be no older than that replica's was.
    pub fn open(&self, state: &RangeState, settings: &Settings) -> Result<Range, OpenError> {
        let settings = self.0.policies.lock().resolve(settings);
        Range::open(&self.0, state, settings, false)
    }

    /// The range's replica, if it is open.
    pub fn range(&self, id: RangeId) -> Option<Range> {
        Some(Range::new(self.0.clone(), id, self.0.table.replica(id)?))
    }
}

/// Leases, for a store that has no [`Keeper`](crate::Keeper). One with shared leases still calls `observe`.
impl Node {
    /// A request that renews this node's shared lease for `duration` from now, or takes a new one.
    /// The duration should be well above the longest lead.
    ///
    /// Just after [connecting](Driver::connect), a request for any lease waits until peers have
    /// checked the clock, for at most 1.5 s. A fenced node's request changes nothing.
    pub fn heartbeat(&self, duration: Duration) -> LeaseRequest {
        self.request_shared_lease(duration, LeaseRecord::heartbeat)
    }

    /// Like [`heartbeat`](Self::heartbeat), but gives the current shared lease up for a new one.
    /// Every range under the old one must then be acquired again, by any node. It is the way out if
    /// a range is under this node's shared lease and has no replica here.
    pub fn replace_shared_lease(&self, duration: Duration) -> LeaseRequest {
        self.request_shared_lease(duration, LeaseRecord::acquisition)
    }

    /// Learns of any node's shared lease, once the record is committed. Older news is ignored.
    /// At each start, observe every record on disk.
    pub fn observe(&self, record: &LeaseRecord) {
        let is_own = (record.holder, record.incarnation) == self.0.identity();
        if record.holder != self.0.id {
            self.0.clock.with_timekeeper(|timekeeper| timekeeper.hear_of_lease(record.expiration));
        }
        self.0.leases.observe(record, is_own);
        if is_own {
            self.0.note_expiration(record.expiration);
        }
        self.0.keeper.push(|news| news.has_new_record = true);
    }

    /// A node's shared lease, if it is valid now: this node's own to [acquire](Range::acquire) a
    /// range with, or another's to [transfer](Range::transfer) one to.
    pub fn shared_lease(&self, holder: NodeId) -> Option<Lease> {
        let lease = self.0.leases.record(holder).lease(self.0.clock.now())?;
        (holder != self.0.id || lease.incarnation == self.0.incarnation).then_some(lease)
    }

    /// A lease of this node's for one range, which lasts `duration` from now. It waits for the
    /// clock's first check as [`heartbeat`](Self::heartbeat) does. A fenced node's is expired.
    pub fn range_lease(&self, duration: Duration) -> Lease {
        self.0.lease_until(self.0.clock.expiration_in(duration).unwrap_or_default())
    }

    fn request_shared_lease(
        &self,
        duration: Duration,
        request: fn(&LeaseRecord, u64, Timestamp, Timestamp) -> LeaseRequest,
    ) -> LeaseRequest {
        let NodeState { id, incarnation, clock, leases, .. } = &*self.0;
        let (expiration, record) = (clock.expiration_in(duration), leases.record(*id));
        match expiration {
            Some(expiration) => request(&record, *incarnation, clock.last(), expiration),
            None => record.renewal(*incarnation, Timestamp::NONE),
        }
    }
}

/// Follower reads. None of these calls the transport. With [`Locks`](crate::Locks), they go by the resolved timestamp.
impl Node {
    /// [`Range::check`], by range id.
    #[inline]
    pub fn check(&self, range: RangeId, read: &Read) -> Result<Timestamp, Refusal> {
        self.check_by(range, read, Basis::Resolved)
    }

    /// For a bounded-staleness read: the newest timestamp that this node's replicas of all the
    /// ranges can serve, if it is not older than `oldest`. Take the storage snapshot next, and check
    /// in it that the ranges still hold the keys. Naming no range is an error.
    pub fn negotiate(&self, ranges: &[RangeId], oldest: Timestamp) -> Result<Timestamp, TooStale> {
        self.negotiate_by(ranges, oldest, Basis::Resolved)
    }

    /// For change feeds and backups: the lowest timestamp that the ranges can serve, each time that it
    /// rises. A slow reader gets the newest. Check after this call which keys the ranges hold; the
    /// stream ends with an error before it gives a timestamp for any other keys, or one that a snapshot
    /// has skipped writes to reach.
    pub fn watch(
        &self,
        ranges: &[RangeId],
    ) -> impl Stream<Item = Result<Timestamp, WatchEnded>> + use<> {
        self.0.table.watch(ranges, Basis::Resolved)
    }

    /// For routing: a timestamp that healthy followers can be expected to serve now under a policy.
    /// It is a forecast, not a promise. There is none unless the transport is ticking the policy.
    pub fn expected_closed(&self, policy: &str) -> Option<Timestamp> {
        let interval = self.0.status.lock().interval?;
        let intervals = 1 + u32::from(self.0.has_merged_ticks.load(Ordering::Relaxed));
        Some(self.target(policy)? - intervals * interval - PROPAGATION)
    }

    /// What a tick would close now under a policy, once the transport has named that policy, unless
    /// the node is fenced.
    pub fn target(&self, policy: &str) -> Option<Timestamp> {
        let now = self.0.clock.now();
        let target = self.0.policies.lock().all().iter().find(|p| p.name == policy)?.target(now);
        (target != Timestamp::NONE && !self.0.clock.guard.is_fenced()).then_some(target)
    }

    #[inline]
    pub(crate) fn check_by(
        &self,
        range: RangeId,
        read: &Read,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        let checked =
            self.0.check_clock(read).and_then(|()| self.0.table.check_range(range, read, basis));
        checked.inspect_err(|refusal| self.0.refusals.count(refusal))
    }

    pub(crate) fn negotiate_by(
        &self,
        ranges: &[RangeId],
        oldest: Timestamp,
        basis: Basis,
    ) -> Result<Timestamp, TooStale> {
        let negotiated = self.0.table.negotiate(ranges, oldest, basis);
        negotiated.inspect_err(|stale| self.0.refusals.count(&stale.refusal))
    }
}

impl NodeState {
    #[inline]
    pub(crate) fn identity(&self) -> (NodeId, u64) {
        (self.id, self.incarnation)
    }

    #[inline]
    pub(crate) fn queue_handle(&self, visit: Visit) -> QueueHandle<'_> {
        QueueHandle { queue: &self.queue, visit }
    }

    /// Runs `act` under the replica's lock, unless it is removed. What it returns outlives the lock.
    #[inline(always)]
    pub(crate) fn with_replica<T>(
        &self,
        id: ReplicaId,
        act: impl FnOnce(&mut Replica) -> T,
    ) -> Option<T> {
        match &mut *self.replicas.get(id.index()).lock() {
            Some(replica) if replica.is(id) => Some(act(replica)),
            _ => None,
        }
    }

    /// A read of the present is only as good as the clock that stamped it, which may be this one.
    #[inline(always)]
    pub(crate) fn check_clock(&self, read: &Read) -> Result<(), Refusal> {
        match read.has_uncertainty()
            && read.uncertainty_limit < self.clock.guard.lowest_served_limit()
        {
            true => self.check_clock_anew(read),
            false => Ok(()),
        }
    }

    /// The clock may have become trusted again since anyone last looked.
    #[cold]
    fn check_clock_anew(&self, read: &Read) -> Result<(), Refusal> {
        let lowest = self.clock.with_timekeeper(|timekeeper| timekeeper.lowest_served_limit());
        if read.uncertainty_limit < lowest { Err(Refusal::ClockNotTrusted) } else { Ok(()) }
    }

    /// The expiration of a lease of this incarnation's. An epoch that has ended counts as expired.
    #[inline]
    pub(crate) fn expiration(&self, kind: LeaseKind) -> Timestamp {
        match (kind, self.leases.own()) {
            (LeaseKind::PerRange(expiration), _) => expiration,
            (LeaseKind::Shared { epoch }, (own, expiration)) if epoch == own => expiration,
            _ => Timestamp::NONE,
        }
    }

    /// A per-range lease for this incarnation.
    pub(crate) fn lease_until(&self, expiration: Timestamp) -> Lease {
        Lease {
            holder: self.id,
            incarnation: self.incarnation,
            kind: LeaseKind::PerRange(expiration),
        }
    }

    pub(crate) fn is_contested(&self) -> bool {
        self.evictions.lock().is_rivalry(Instant::now())
    }

    pub(crate) fn note_expiration(&self, expiration: Timestamp) {
        self.latest_expiration.fetch_max(expiration.0, Ordering::AcqRel);
    }

    pub(crate) fn latest_expiration(&self) -> Timestamp {
        Timestamp(self.latest_expiration.load(Ordering::Acquire))
    }
}
