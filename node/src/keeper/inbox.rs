//! What the store's threads and the library leave for the keeper. Nothing is kept while there is none.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::Waker,
    time::Duration,
};

use closedts_receiver::Woken;
use closedts_wire::{NodeId, RangeId};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use crate::releases::{Release, ReleaseKey};

#[derive(Default)]
pub(crate) struct Inbox {
    /// The length of the keeper's leases in nanoseconds, or 0 while there is no keeper.
    lease_nanos: AtomicU64,
    news: Mutex<News>,
    waker: AtomicWaker,
}

/// Newer news of a range replaces older, so the node's ranges bound all of it.
#[derive(Default)]
pub(crate) struct News {
    pub(super) leaders: BTreeMap<RangeId, Option<NodeId>>,
    /// Ranges with a new lease, a command that may be lost, or no replica any more.
    pub(crate) ranges: BTreeSet<RangeId>,
    /// Each with the node that sent it.
    pub(crate) releases: BTreeMap<ReleaseKey, (NodeId, Release)>,
    pub(crate) has_new_record: bool,
    /// The newest epoch of this node's shared lease under which a replica was removed.
    pub(crate) abandoned_epoch: Option<u64>,
    pub(super) is_shutting_down: bool,
}

impl Inbox {
    pub(super) fn open(&self, lease: Duration) {
        let opened =
            self.lease_nanos.compare_exchange(0, lease.as_nanos() as u64, Relaxed, Relaxed);
        assert!(opened.is_ok(), "the node already has a keeper");
    }

    pub(super) fn close(&self) {
        self.lease_nanos.store(0, Relaxed);
        self.take();
    }

    /// The length of the keeper's leases, if there is a keeper.
    pub(crate) fn lease(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.lease_nanos.load(Relaxed))).filter(|lease| !lease.is_zero())
    }

    /// Adds news. Dropping the result wakes the keeper.
    pub(crate) fn push(&self, add: impl FnOnce(&mut News)) -> Woken {
        let mut woken = Woken::default();
        if self.lease().is_some() {
            add(&mut self.news.lock());
            woken.extend(self.waker.take());
        }
        woken
    }

    /// Has the keeper look at the range.
    #[cold]
    pub(crate) fn nudge(&self, range: RangeId) -> Woken {
        self.push(|news| _ = news.ranges.insert(range))
    }

    /// The same, whenever the keeper next runs. It runs no waker, so a lane's lock may be held.
    pub(crate) fn mention(&self, range: RangeId) {
        if self.lease().is_some() {
            self.news.lock().ranges.insert(range);
        }
    }

    pub(crate) fn wake(&self) {
        self.waker.wake();
    }

    /// Call this before [`take`](Self::take), so that news that comes in between is not slept through.
    pub(super) fn register(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    pub(super) fn take(&self) -> News {
        std::mem::take(&mut self.news.lock())
    }
}
