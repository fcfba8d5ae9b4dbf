//! One node and its transport: the real state machines, joined by what a socket would carry.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use closedts_node::{
    Clock, Driver, LeaseRecord, Node, NodeId, Range, RangeState, Settings, Timestamp,
};
use closedts_receiver::{Keeping, Receiver};
use closedts_sender::Publisher;
use closedts_wire::{
    Interner, Sizes, Target, Tick, api,
    codec::{Decoder, Encoder, Message},
    feed::{Consumer, Feeding, Subscription},
    limits,
};
use prost::bytes::Bytes;

use crate::workload::{LEAD, Spec, policy_name};

pub const START: Timestamp = Timestamp(1_800_000_000_000_000_000);
pub const INTERVAL: Duration = Duration::from_millis(50);
const LENGTH_PREFIX_BYTES: usize = 4;

/// Where a node's transport runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Embedded,
    /// Every message between the two is encoded and decoded, and the store has a copy of the table.
    Sidecar,
}

pub struct Host {
    pub node: Node,
    driver: Driver,
    wall: Arc<AtomicU64>,
    settings: Vec<Settings>,
    tick: Tick,
    publisher: Publisher,
    own_changes: Subscription,
    receiver: Receiver,
    calls: Option<Calls>,
}

/// What a sidecar keeps for its store's calls.
struct Calls {
    interner: Interner<Settings>,
    follow: Subscription,
}

/// One sender's stream to one peer.
pub struct Stream {
    sender: NodeId,
    subscription: Subscription,
    encoder: Encoder,
    decoder: Decoder,
    in_flight: Vec<Bytes>,
}

impl Host {
    pub fn new(id: u64, mode: Mode, policies: usize) -> Self {
        let wall = Arc::new(AtomicU64::new(START.0));
        let reading = wall.clone();
        let clock = Clock::new(
            move || Timestamp(reading.load(Ordering::Relaxed)),
            Duration::from_millis(500),
        );
        let (node, mut driver) = Node::new(NodeId(id), clock);
        let mut record = LeaseRecord::new(node.id());
        record.apply(&node.heartbeat(Duration::from_secs(1 << 24))).unwrap();
        node.observe(&record);

        let mut receiver = match mode {
            Mode::Embedded => Receiver::new(driver.share_table(), Sizes::default()),
            Mode::Sidecar => Receiver::default(),
        };
        let calls = (mode == Mode::Sidecar).then(|| {
            // As the library's `Report` call has it.
            receiver.ingest().table().set_keeping(Keeping::Newest);
            let follow = receiver.feed().subscribe(Consumer::Local);
            Calls { interner: Interner::default(), follow }
        });
        let mut publisher = Publisher::default();
        (0..policies).for_each(|policy| publisher.add_policy(&policy_name(policy)));
        let own_changes = publisher.feed().subscribe(Consumer::Local);
        driver.attach();

        let settings = (0..policies)
            .map(|policy| Settings::policy(policy_name(policy)).followers([1, 2, 3].map(NodeId)))
            .collect();
        let targets = (0..policies).map(|policy| {
            (policy_name(policy), Target { offset_nanos: offset(policy), ..Target::default() })
        });
        let tick = Tick { targets: targets.collect(), interval: INTERVAL, ..Tick::default() };
        Self { node, driver, wall, settings, tick, publisher, own_changes, receiver, calls }
    }

    pub fn follow(&self, spec: &Spec) -> (Range, RangeState) {
        let state = RangeState::at(spec.id, spec.lai);
        (self.node.open(&state, &self.settings[spec.policy]).unwrap(), state)
    }

    pub fn lead(&self, spec: &Spec) -> (Range, RangeState) {
        let (range, mut state) = self.follow(spec);
        let lease = self.node.shared_lease(self.node.id()).unwrap();
        _ = state.apply(&range.acquire(lease).unwrap()).unwrap();
        range.applied(&state);
        (range, state)
    }

    /// What the last tick closed, at least.
    pub fn target(&self, policy: usize) -> Timestamp {
        Timestamp(self.wall.load(Ordering::Relaxed)).offset(offset(policy))
    }

    /// A timestamp that the tick after next will close, so that it passes through the reminders.
    pub fn soon_closed(&self, policy: usize) -> Timestamp {
        self.target(policy) + INTERVAL * 3 / 2
    }

    /// A new stream, which begins with a snapshot.
    pub fn stream_to(&mut self, peer: u64) -> Stream {
        Stream {
            sender: self.node.id(),
            subscription: self.publisher.feed().subscribe(Consumer::Peer(NodeId(peer))),
            encoder: Encoder::default(),
            decoder: Decoder::default(),
            in_flight: Vec::new(),
        }
    }

    /// All that a tick does on this node, up to the frames of these streams.
    pub fn tick(&mut self, streams: &mut [Stream]) {
        self.wall.fetch_add(INTERVAL.as_nanos() as u64, Ordering::Relaxed);
        let tick = self.tick.clone();
        self.driver.handle_tick(&match self.calls {
            Some(_) => by_grpc(api::Tick::from(tick)).into(),
            None => tick,
        });
        while let Some(mut reply) = self.driver.poll_reply() {
            if let Some(Calls { interner, .. }) = &mut self.calls {
                reply = by_grpc(api::Promise::from(reply)).into_reply(interner);
            }
            self.publisher.handle_reply(reply, START).unwrap();
            streams.iter_mut().for_each(|stream| self.send(stream));
            while let Some(change) = self.publisher.poll_change(self.own_changes) {
                for frame in change.update().delta.clone().split(limits::FRAME_ENTRIES) {
                    self.receiver.handle_delta(self.node.id(), frame).unwrap();
                }
                self.copy_table();
            }
        }
        while let Some(report) = self.driver.poll_report() {
            if self.calls.is_some() {
                let report = by_grpc(api::ReplicaReport::from(report)).into();
                self.receiver.ingest().table().handle_report(&report).unwrap();
            }
        }
    }

    /// Puts all that the stream is owed in flight.
    pub fn send(&mut self, stream: &mut Stream) {
        while let Some(change) = self.publisher.poll_change(stream.subscription) {
            for body in change.frames(limits::FRAME_ENTRIES) {
                stream.in_flight.push([&stream.encoder.header(body)[..], body].concat().into());
            }
        }
    }

    /// From the frames in flight to reads that can be served.
    pub fn receive(&mut self, stream: &mut Stream) {
        for frame in stream.in_flight.drain(..) {
            let message = stream.decoder.decode(frame.slice(LENGTH_PREFIX_BYTES..)).unwrap();
            let Some(Message::Delta(delta)) = message else { panic!("only deltas are sent") };
            self.receiver.handle_delta(stream.sender, delta).unwrap();
            self.copy_table();
        }
    }

    fn copy_table(&mut self) {
        let Some(Calls { follow, .. }) = self.calls else { return };
        for change in iter::from_fn(|| self.receiver.poll_change(follow)) {
            let update = by_grpc(api::Update::from(change.update()));
            self.driver.handle_update(update.try_into().unwrap()).unwrap();
        }
    }
}

impl Stream {
    pub fn bytes_in_flight(&self) -> usize {
        self.in_flight.iter().map(Bytes::len).sum()
    }
}

fn by_grpc<M: prost::Message + Default>(message: M) -> M {
    M::decode(&*message.encode_to_vec()).unwrap()
}

pub fn offset(policy: usize) -> i64 {
    if policy == LEAD { 575_000_000 } else { -3_000_000_000 }
}
