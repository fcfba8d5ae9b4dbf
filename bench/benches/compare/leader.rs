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
use closedts_sender::Publisher;
use closedts_wire::{
    Interner, Target, Tick, TickReply, api,
    codec::Encoder,
    feed::{Change, Consumer, Feeding, Subscription},
    limits,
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
    tick: Tick,
}

pub struct Sidecar {
    publisher: Publisher,
    interner: Interner<Settings>,
    local: Subscription,
    peers: [(Subscription, Encoder); 2],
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
            (policy_name(policy), Target { offset_nanos: offset(policy), ..Target::default() })
        });
        let tick = Tick { targets: targets.collect(), interval: INTERVAL, ..Tick::default() };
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

    /// A timestamp that the tick after next will close, so that it passes through the reminders.
    pub fn soon_closed(&self, policy: usize) -> Timestamp {
        (Timestamp(self.wall.load(Ordering::Relaxed)) + INTERVAL * 3 / 2).offset(offset(policy))
    }

    pub fn tick(&mut self) -> impl Iterator<Item = TickReply> {
        self.wall.fetch_add(INTERVAL.as_nanos() as u64, Ordering::Relaxed);
        self.driver.handle_tick(&self.tick);
        std::iter::from_fn(|| self.driver.poll_reply())
    }

    pub fn discard_reports(&mut self) {
        while self.driver.poll_report().is_some() {}
    }
}

impl Sidecar {
    pub fn new(policies: usize) -> Self {
        let mut publisher = Publisher::default();
        (0..policies).for_each(|policy| publisher.add_policy(&policy_name(policy)));
        let peers = [2, 3].map(|node| {
            (publisher.feed().subscribe(Consumer::Peer(NodeId(node))), Encoder::default())
        });
        let local = publisher.feed().subscribe(Consumer::Local);
        Self { publisher, interner: Interner::default(), local, peers }
    }

    /// From the node's tick to every peer's frames. Returns the bytes for one peer.
    pub fn tick(&mut self, store: &mut Store) -> usize {
        let mut bytes = 0;
        for reply in store.tick() {
            let message = api::Promise::from(reply).encode_to_vec();
            let reply = api::Promise::decode(&*message).unwrap().into_reply(&mut self.interner);
            self.publisher.handle_reply(reply, START).unwrap();
            while self.publisher.poll_change(self.local).is_some() {}
            for (peer, encoder) in &mut self.peers {
                while let Some(change) = self.publisher.poll_change(*peer) {
                    bytes += frame_bytes(&change, encoder);
                }
            }
        }
        bytes / self.peers.len()
    }

    /// What a peer that connects now is sent.
    pub fn snapshot(&mut self) -> Vec<Arc<Change>> {
        let peer = self.publisher.feed().subscribe(Consumer::Peer(NodeId(2)));
        let snapshot = std::iter::from_fn(|| self.publisher.poll_change(peer)).collect();
        self.publisher.feed().unsubscribe(peer);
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

pub fn frame_bytes(change: &Change, encoder: &mut Encoder) -> usize {
    change
        .frames(limits::FRAME_ENTRIES)
        .iter()
        .map(|body| encoder.header(body).len() + body.len())
        .sum()
}

fn offset(policy: usize) -> i64 {
    if policy == LEAD { 575_000_000 } else { -3_000_000_000 }
}
