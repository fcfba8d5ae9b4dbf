//! The real sender, codec and table, joined without sockets.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Wake,
};

use closedts_receiver::{Ingest, Read, Receiver, Refusal, Table};
use closedts_sender::{BadReply, Publisher};
use closedts_wire::{
    Delta, Lai, NodeId, Promise, RangeId, Sizes, Timestamp, Update, api,
    codec::{Decoder, Encoder, Message},
    feed::{Change, Consumer, Feeding, Subscription},
};
use prost::bytes::Bytes;

use crate::promise::{Draft, GLOBAL, REGIONAL};

/// One direction of a stream, with the frames that are in flight.
#[derive(Default)]
pub struct Wire {
    encoder: Encoder,
    decoder: Decoder,
    frames: VecDeque<Bytes>,
    pub bytes: usize,
}

impl Wire {
    pub fn send(&mut self, change: &Change, frame_entries: usize) {
        for body in change.frames(frame_entries) {
            let frame = Bytes::from([&self.encoder.header(body)[..], body].concat());
            self.bytes += frame.len();
            self.frames.push_back(frame.slice(4..));
        }
    }

    pub fn receive(&mut self) -> Option<Delta> {
        match self.decoder.decode(self.frames.pop_front()?) {
            Ok(Some(Message::Delta(delta))) => Some(delta),
            other => panic!("expected a delta, got {other:?}"),
        }
    }
}

/// Sizes that a handful of ranges cross. `small` gives a number from 1 to 4.
pub fn tiny_sizes(mut small: impl FnMut() -> usize) -> Sizes {
    Sizes {
        batch: small(),
        frame: small(),
        catch_up_frame: small(),
        queued_changes: small(),
        missed_removals: small(),
        own_group: small(),
        ..Sizes::default()
    }
}

/// The next item of a `Follow` call, as the store gets it.
pub fn next_update(receiver: &mut Receiver, call: Subscription) -> Option<Update> {
    let change = receiver.poll_change(call)?;
    Some(api::Update::from(change.update()).try_into().unwrap())
}

pub fn publisher() -> Publisher {
    publisher_with(Sizes::default())
}

pub fn publisher_with(sizes: Sizes) -> Publisher {
    let mut publisher = Publisher::new(sizes);
    publisher.add_policy(REGIONAL);
    publisher.add_policy(GLOBAL);
    publisher
}

/// A node's table, and what a test needs to play its store.
#[derive(Default)]
pub struct Follower {
    pub receiver: Receiver,
}

impl Follower {
    pub fn new(sizes: Sizes) -> Self {
        Self { receiver: Receiver::new(Ingest::with_capacity(sizes.table_ranges), sizes) }
    }

    pub fn table(&self) -> &Arc<Table> {
        self.receiver.ingest().table()
    }

    pub fn applied(&self, range: u64, lai: u64) {
        self.table()
            .report(RangeId(range), Promise { lai: Lai(lai), closed: Timestamp::NONE })
            .unwrap();
    }

    pub fn remove(&self, range: u64) {
        self.table().replica(RangeId(range)).inspect(|&replica| drop(self.table().remove(replica)));
    }

    pub fn check(&self, range: u64, at: u64) -> Result<Timestamp, Refusal> {
        self.table().check_range(RangeId(range), &Read::at(Timestamp(at)))
    }

    #[track_caller]
    pub fn closed(&self, range: u64) -> u64 {
        self.table().closed(self.table().replica(RangeId(range)).expect("a replica")).unwrap().0
    }

    pub fn sweep(&mut self) {
        while self.receiver.ingest().needs_sweep() {
            self.receiver.sweep();
        }
    }
}

/// A sender's stream to one follower.
pub struct Stream {
    sender: NodeId,
    pub subscription: Subscription,
    frame_entries: usize,
    pub wire: Wire,
    /// The parts on their way to the sender's own table, for which nothing is encoded.
    local: Option<VecDeque<Delta>>,
}

impl Stream {
    pub fn new(publisher: &mut Publisher, from: u64, to: u64) -> Self {
        let consumer = if from == to { Consumer::Local } else { Consumer::Peer(NodeId(to)) };
        Self {
            sender: NodeId(from),
            subscription: publisher.feed().subscribe(consumer),
            frame_entries: Sizes::default().frame,
            wire: Wire::default(),
            local: (from == to).then(VecDeque::new),
        }
    }

    pub fn with_frame(self, frame_entries: usize) -> Self {
        Self { frame_entries, ..self }
    }

    /// Delivers the next frame, and returns what it said.
    pub fn step(&mut self, publisher: &mut Publisher, receiver: &mut Receiver) -> Option<Delta> {
        let delta = self.receive().or_else(|| {
            self.send(&*publisher.poll_change(self.subscription)?);
            self.receive()
        })?;
        receiver.handle_delta(self.sender, delta.clone()).unwrap();
        Some(delta)
    }

    pub fn flush(&mut self, publisher: &mut Publisher, receiver: &mut Receiver) -> Vec<Delta> {
        std::iter::from_fn(|| self.step(publisher, receiver)).collect()
    }

    fn send(&mut self, change: &Change) {
        match &mut self.local {
            Some(parts) => parts.extend(change.update().delta.clone().split(self.frame_entries)),
            None => self.wire.send(change, self.frame_entries),
        }
    }

    fn receive(&mut self) -> Option<Delta> {
        self.local.as_mut().map_or_else(|| self.wire.receive(), VecDeque::pop_front)
    }
}

/// Node 1, which sends to node 2.
pub struct Pair {
    pub publisher: Publisher,
    pub stream: Stream,
    pub follower: Follower,
}

impl Pair {
    /// The follower has applied these (range, LAI).
    pub fn new(replicas: impl IntoIterator<Item = (u64, u64)>) -> Self {
        Self::with_sizes(Sizes::default(), replicas)
    }

    pub fn with_sizes(sizes: Sizes, replicas: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let (mut publisher, follower) = (publisher_with(sizes), Follower::new(sizes));
        replicas.into_iter().for_each(|(range, lai)| follower.applied(range, lai));
        let stream = Stream::new(&mut publisher, 1, 2).with_frame(sizes.frame);
        let mut pair = Self { stream, publisher, follower };
        pair.flush();
        pair
    }

    /// Publishes and delivers. Returns what travelled.
    #[track_caller]
    pub fn send(&mut self, draft: Draft) -> Vec<Delta> {
        self.publish(draft).unwrap();
        self.flush()
    }

    pub fn publish(&mut self, draft: Draft) -> Result<(), BadReply> {
        self.publisher.handle_reply(draft.into_reply(), Timestamp::NONE)
    }

    pub fn flush(&mut self) -> Vec<Delta> {
        self.stream.flush(&mut self.publisher, &mut self.follower.receiver)
    }

    #[track_caller]
    pub fn closed(&self, range: u64) -> u64 {
        self.follower.closed(range)
    }
}

/// A waker that counts.
#[derive(Default)]
pub struct Wakes(AtomicUsize);

impl Wakes {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
