use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_wire::{
    Evictions, NodeId, Reason, api,
    clock::{ClockStatus, SidecarClock},
    codec::SharedDelta,
    quic::LinkHealth,
    runtime,
};
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{ActiveRange, BadPromise, Consumer, ConsumerId, GroupStatus, Policies, Publisher};

const LONGEST_ACTIVE_LISTED: usize = 10;

/// A sidecar's sender: serves `Publish`, and feeds the peers and the local receiver.
#[derive(Clone)]
pub struct Sender(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    publisher: Mutex<Publisher>,
    pub(crate) clock: SidecarClock,
    /// Wakes the consumers after each change.
    published: watch::Sender<()>,
    pub(crate) policies: watch::Sender<Policies>,
    /// Counts `Publish` calls, and has a receiver for each one that is open. It changes only under
    /// the publisher's lock.
    calls: watch::Sender<u64>,
    evictions: Mutex<Evictions>,
    pub(crate) links: Mutex<BTreeMap<NodeId, Arc<Mutex<LinkHealth>>>>,
}

/// What a sender is doing. Reading it visits no range.
#[derive(Clone, Debug)]
pub struct SenderStatus {
    /// Whether a `Publish` call is open.
    pub store_attached: bool,
    /// Whether two stores keep ending each other's calls.
    pub store_contested: bool,
    /// The tick that the store would be sent now.
    pub tick: api::Tick,
    /// Each policy's group.
    pub groups: Vec<GroupStatus>,
    /// How many ranges follow no group, by reason.
    pub active: BTreeMap<Reason, usize>,
    /// The few ranges that have been active longest.
    pub longest_active: Vec<ActiveRange>,
    /// How many leases are remembered.
    pub leases: usize,
    /// The link to each peer.
    pub peers: BTreeMap<NodeId, LinkHealth>,
}

impl Sender {
    /// A sender with no store and no peers.
    pub fn new(policies: Policies, clock: SidecarClock) -> Self {
        let sender = Self(Arc::new(Shared {
            publisher: Mutex::default(),
            clock,
            evictions: Mutex::default(),
            published: watch::Sender::new(()),
            policies: watch::Sender::new(policies.clone()),
            calls: watch::Sender::new(0),
            links: Mutex::default(),
        }));
        sender.reconfigure(policies);
        sender
    }

    /// Changes the interval and the policies from the next tick on. Policies can be added, but
    /// none may be left out.
    pub fn reconfigure(&self, policies: Policies) {
        self.change(|publisher| policies.names().for_each(|name| publisher.add_policy(name)));
        self.0.policies.send_modify(|current| current.reconfigure(policies));
    }

    /// A consumer's deltas, starting with the current state. It may be read at any pace.
    pub fn subscribe(&self, consumer: Consumer) -> impl Stream<Item = Arc<SharedDelta>> + use<> {
        let id = Some(runtime::lock(&self.0.publisher).subscribe(consumer));
        let published = self.0.published.subscribe();
        stream::unfold(Subscription { sender: self.clone(), id, published }, |mut this| async {
            Some((this.next().await?, this))
        })
    }

    /// Whether a `Publish` call is open.
    pub fn has_store(&self) -> bool {
        self.0.calls.receiver_count() > 0
    }

    /// What the sender is doing now.
    pub fn status(&self) -> SenderStatus {
        let peers =
            self.0.links.lock().iter().map(|(&id, link)| (id, link.lock().clone())).collect();
        let tick = self.tick();
        let publisher = runtime::lock(&self.0.publisher);
        SenderStatus {
            store_attached: self.has_store(),
            store_contested: self.0.evictions.lock().is_rivalry(Instant::now()),
            tick,
            groups: publisher.groups().collect(),
            active: publisher.active_counts().clone(),
            longest_active: publisher.longest_active().take(LONGEST_ACTIVE_LISTED).collect(),
            leases: publisher.leases(),
            peers,
        }
    }

    pub(crate) fn tick(&self) -> api::Tick {
        let furthest = self.0.links.lock().values().filter_map(|link| link.lock().round_trip).max();
        furthest.inspect(|&round_trip| {
            self.adjust_lead(|policies| policies.handle_round_trip(round_trip))
        });
        let (now, status) = {
            let clock = self.0.clock.now();
            (clock.time(), clock.status())
        };
        let clock = (status != ClockStatus::default()).then(|| status.into());
        api::Tick { clock, ..self.0.policies.borrow().tick(now) }
    }

    pub(crate) fn set_store_offset(&self, max_clock_offset: Duration) {
        self.adjust_lead(|policies| policies.handle_store_offset(max_clock_offset));
    }

    /// It applies from the next tick, and does not start the interval over.
    fn adjust_lead(&self, adjust: impl FnOnce(&mut Policies)) {
        self.0.policies.send_if_modified(|policies| {
            adjust(policies);
            false
        });
    }

    /// Starts a `Publish` call. The result changes when a newer call replaces this one.
    pub(crate) fn begin_call(&self) -> watch::Receiver<u64> {
        if self.has_store() {
            self.record_eviction();
        }
        self.change(|publisher| {
            publisher.restart();
            self.0.calls.send_modify(|calls| *calls += 1);
            self.0.calls.subscribe()
        })
    }

    /// Notes that one store's call has ended another's.
    pub(crate) fn record_eviction(&self) {
        self.0.evictions.lock().record(Instant::now());
    }

    /// Publishes a Promise, unless its call has been replaced.
    pub(crate) fn publish(
        &self,
        call: &watch::Receiver<u64>,
        promise: api::Promise,
    ) -> Result<(), BadPromise> {
        let api::Promise { leases, dropped, ranges, active, inactive, .. } = &promise;
        let entries = leases.len() + dropped.len() + ranges.len() + active.len() + inactive.len();
        let now = self.0.clock.now().time();
        self.change(|publisher| match call.has_changed() {
            Ok(false) => runtime::work(entries, || publisher.handle_promise(promise, now)),
            _ => Ok(()),
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Publisher) -> T) -> T {
        let result = change(&mut runtime::lock(&self.0.publisher));
        self.0.published.send_replace(());
        result
    }
}

struct Subscription {
    sender: Sender,
    /// Taken only on drop.
    id: Option<ConsumerId>,
    published: watch::Receiver<()>,
}

impl Subscription {
    async fn next(&mut self) -> Option<Arc<SharedDelta>> {
        loop {
            self.published.mark_unchanged();
            if let Some(delta) =
                runtime::lock(&self.sender.0.publisher).poll_delta(self.id.as_ref()?)
            {
                return Some(delta);
            }
            self.published.changed().await.ok()?;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            runtime::lock(&self.sender.0.publisher).unsubscribe(id);
        }
    }
}
