//! A node that leads every range, with its sidecar's sender and two peers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use closedts_node::{
    Clock, Driver, LeaseRecord, Node, NodeId, Range, RangeState, Settings, Timestamp,
};
use closedts_sender::{Consumer, ConsumerId, Publisher};
use closedts_wire::{
    api,
    codec::{Encoder, SharedDelta},
};
use prost::Message;

use crate::workload::{LEAD, Spec, Workload, policy_name};

pub const START: Timestamp = Timestamp(1_800_000_000_000_000_000);
const INTERVAL: Duration = Duration::from_millis(50);
const NODE: NodeId = NodeId(1);

pub struct Store {
    pub node: Node,
    pub driver: Driver,
    wall: Arc<AtomicU64>,
    settings: Vec<Settings>,
    tick: api::Tick,
}

pub struct Sidecar {
    publisher: Publisher,
    local: ConsumerId,
    peers: [(ConsumerId, Encoder); 2],
}

impl Store {
    pub fn new(policies: usize) -> Self {
        let wall = Arc::new(AtomicU64::new(START.0));
        let reading = wall.clone();
        let clock = Clock::new(
            move || Timestamp(reading.load(Ordering::Relaxed)),
            Duration::from_millis(500),
        );
        let (node, mut driver) = Node::new(NODE, clock);
        let mut record = LeaseRecord::new(NODE);
        record.apply(&node.heartbeat(Duration::from_secs(1 << 24))).unwrap();
        node.observe(&record);
        driver.attach();
        let settings = (0..policies)
            .map(|policy| Settings::policy(policy_name(policy)).followers([1, 2, 3].map(NodeId)));
        let targets = (0..policies).map(|policy| {
            (policy_name(policy), api::Target { timestamp: 0, offset_nanos: offset(policy) })
        });
        let tick = api::Tick {
            targets: targets.collect(),
            interval_nanos: INTERVAL.as_nanos() as u64,
            clock: None,
        };
        Self { node, driver, wall, settings: settings.collect(), tick }
    }

    pub fn follow(&self, spec: &Spec) -> (Range, RangeState) {
        let state = RangeState::at(spec.id, spec.lai);
        (self.node.open(&state, &self.settings[spec.policy]).unwrap(), state)
    }

    pub fn lead(&self, spec: &Spec) -> (Range, RangeState) {
        let (range, mut state) = self.follow(spec);
        _ = state.apply(&range.acquire(self.node.shared_lease(NODE).unwrap()).unwrap()).unwrap();
        range.applied(&state);
        (range, state)
    }

    /// A timestamp that the tick after next will close, so that it passes through the calendar.
    pub fn soon_closed(&self, policy: usize) -> Timestamp {
        (Timestamp(self.wall.load(Ordering::Relaxed)) + INTERVAL * 3 / 2).offset(offset(policy))
    }

    pub fn tick(&mut self) -> impl Iterator<Item = api::Promise> {
        self.wall.fetch_add(self.tick.interval_nanos, Ordering::Relaxed);
        self.driver.handle_tick(&self.tick);
        std::iter::from_fn(|| self.driver.poll_promise())
    }

    pub fn discard_reports(&mut self) {
        while self.driver.poll_report().is_some() {}
    }
}

impl Sidecar {
    pub fn new(policies: usize) -> Self {
        let mut publisher = Publisher::default();
        (0..policies).for_each(|policy| publisher.add_policy(&policy_name(policy)));
        let peers = [2, 3]
            .map(|node| (publisher.subscribe(Consumer::Peer(NodeId(node))), Encoder::default()));
        Self { local: publisher.subscribe(Consumer::Local), publisher, peers }
    }

    /// From the node's tick to every peer's frames. Returns the bytes for one peer.
    pub fn tick(&mut self, store: &mut Store) -> usize {
        let mut bytes = 0;
        for promise in store.tick() {
            let promise = api::Promise::decode(&*promise.encode_to_vec()).unwrap();
            self.publisher.handle_promise(promise, START).unwrap();
            while self.publisher.poll_delta(&self.local).is_some() {}
            for (peer, encoder) in &mut self.peers {
                while let Some(delta) = self.publisher.poll_delta(peer) {
                    bytes += frame_bytes(&delta, encoder);
                }
            }
        }
        bytes / self.peers.len()
    }

    /// What a peer that connects now is sent.
    pub fn snapshot(&mut self) -> Arc<SharedDelta> {
        let peer = self.publisher.subscribe(Consumer::Peer(NodeId(2)));
        let snapshot = self.publisher.poll_delta(&peer).unwrap();
        self.publisher.unsubscribe(peer);
        snapshot
    }
}

/// A sidecar that has been told of these ranges.
pub fn published(workload: &Workload, ranges: impl Iterator<Item = Spec>) -> Sidecar {
    let (mut store, mut sidecar) = (Store::new(workload.policies), Sidecar::new(workload.policies));
    ranges.for_each(|spec| _ = store.lead(&spec));
    sidecar.tick(&mut store);
    sidecar
}

pub fn frame_bytes(delta: &SharedDelta, encoder: &mut Encoder) -> usize {
    delta.bodies().iter().map(|body| encoder.header(body).len() + body.len()).sum()
}

fn offset(policy: usize) -> i64 {
    if policy == LEAD { 575_000_000 } else { -3_000_000_000 }
}
