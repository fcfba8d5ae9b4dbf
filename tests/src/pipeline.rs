//! The real sender, codec and table, joined without sockets.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Wake,
};

pub use closedts_node::testing::network::{Stream, next_update, publisher_with};
use closedts_receiver::{Basis, Ingest, Read, Receiver, Refusal, Table};
use closedts_sender::{BadReply, Publisher};
use closedts_wire::{Delta, Lai, Promise, RangeId, Sizes, Timestamp};

use crate::promise::Draft;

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

pub fn publisher() -> Publisher {
    publisher_with(Sizes::default())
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
        self.table().check_range(RangeId(range), &Read::at(Timestamp(at)), Basis::Resolved)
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
