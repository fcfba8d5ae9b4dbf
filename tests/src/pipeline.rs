//! The real sender, codec and table, joined without sockets.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Wake,
};

use closedts_receiver::{Feed, Read, Refusal, Table};
use closedts_sender::{BadPromise, Consumer, ConsumerId, Publisher};
use closedts_wire::{
    Delta, Lai, NodeId, Promise, RangeId, Timestamp,
    codec::{Decoder, Encoder, Message, SharedDelta},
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
    pub fn send(&mut self, delta: &SharedDelta) {
        for body in delta.bodies() {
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

pub fn publisher() -> Publisher {
    let mut publisher = Publisher::default();
    publisher.add_policy(REGIONAL);
    publisher.add_policy(GLOBAL);
    publisher
}

/// A node's table, and what a test needs to play its store.
#[derive(Default)]
pub struct Follower {
    pub feed: Feed,
}

impl Follower {
    pub fn table(&self) -> &Arc<Table> {
        self.feed.ingest().table()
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
        while self.feed.ingest().needs_sweep() {
            self.feed.sweep();
        }
    }
}

/// A sender's stream to one follower.
pub struct Stream {
    sender: NodeId,
    pub consumer: ConsumerId,
    pub wire: Wire,
}

impl Stream {
    pub fn new(publisher: &mut Publisher, from: u64, to: u64) -> Self {
        let consumer = if from == to { Consumer::Local } else { Consumer::Peer(NodeId(to)) };
        Self {
            sender: NodeId(from),
            consumer: publisher.subscribe(consumer),
            wire: Wire::default(),
        }
    }

    /// Delivers the next frame, and returns what it said.
    pub fn step(&mut self, publisher: &mut Publisher, feed: &mut Feed) -> Option<Delta> {
        let delta = self.wire.receive().or_else(|| {
            self.wire.send(&*publisher.poll_delta(&self.consumer)?);
            self.wire.receive()
        })?;
        feed.handle_delta(self.sender, delta.clone()).unwrap();
        Some(delta)
    }

    pub fn flush(&mut self, publisher: &mut Publisher, feed: &mut Feed) -> Vec<Delta> {
        std::iter::from_fn(|| self.step(publisher, feed)).collect()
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
        let (mut publisher, follower) = (publisher(), Follower::default());
        replicas.into_iter().for_each(|(range, lai)| follower.applied(range, lai));
        let mut pair = Self { stream: Stream::new(&mut publisher, 1, 2), publisher, follower };
        pair.flush();
        pair
    }

    /// Publishes and delivers. Returns what travelled.
    #[track_caller]
    pub fn send(&mut self, draft: Draft) -> Vec<Delta> {
        self.publish(draft).unwrap();
        self.flush()
    }

    pub fn publish(&mut self, draft: Draft) -> Result<(), BadPromise> {
        self.publisher.handle_promise(draft.0, Timestamp::NONE)
    }

    pub fn flush(&mut self) -> Vec<Delta> {
        self.stream.flush(&mut self.publisher, &mut self.follower.feed)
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
