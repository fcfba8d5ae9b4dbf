//! Hands changes to any number of consumers, and never waits for one.
//!
//! A sender's feed serves its peers and its own node's table. A table's feed serves `Follow`. A
//! consumer that keeps up gets each change. One that is new, or falls behind, is owed only the newest
//! state of the ranges that it has missed, which is read from the [`Source`] a frame at a time as
//! the consumer takes it. Ticks run in between, and add to what it has missed.

mod held;
mod missed;

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

pub use roaring::RoaringBitmap as Slots;
use slab::Slab;

use self::missed::Missed;
pub use self::{held::HeldTicks, missed::Frame};
use crate::{GroupDelta, NodeId, RangeId, Sizes, Update};

/// Entries that may wait in a queue behind its first change.
const QUEUED_ENTRIES: usize = 1 << 16;

/// The state that a feed's changes are made to. Each range has a small number there, its slot.
pub trait Source {
    /// The sender of every change, if there is only one.
    const ONLY_SENDER: Option<NodeId>;

    /// How many senders there are now. Each makes a change every tick.
    fn senders(&self) -> usize {
        1
    }

    /// The slots of the ranges that a consumer follows, and perhaps others.
    fn slots(&self, consumer: Consumer) -> Slots;

    /// The slots of those ranges that have one.
    fn slots_of(&self, ranges: &[RangeId]) -> Vec<u32>;

    /// Adds all that stands about the range in a slot, if there is one and the consumer follows it.
    fn describe(&self, slot: u32, consumer: Consumer, frame: &mut Frame);

    /// Each sender's groups, with their policies and timestamps and without members.
    fn groups(&self) -> impl Iterator<Item = (NodeId, GroupDelta)>;
}

/// Who reads a feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    /// A table on this node, which is told about every range.
    Local,
    /// A peer, which is told about the ranges that it follows.
    Peer(NodeId),
}

/// Names one subscription to a feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subscription(usize);

/// An update that any number of consumers share, with what is worked out for it only once.
#[derive(Debug)]
pub struct Change {
    update: Update,
    slots: OnceLock<Slots>,
    removed: OnceLock<Arc<[RangeId]>>,
    #[cfg(feature = "codec")]
    frames: OnceLock<Vec<bytes::Bytes>>,
}

/// The consumers of one source, and what each has yet to get, in bounded memory.
#[derive(Default)]
pub struct Feed {
    subscribers: Slab<Subscriber>,
    sizes: Sizes,
}

struct Subscriber {
    consumer: Consumer,
    queue: VecDeque<Arc<Change>>,
    queued_entries: usize,
    /// How much of the queue came from catching up, and does not count against its bound.
    caught_up: usize,
    /// What it is owed after the queue. While there is any, new changes go here.
    missed: Option<Missed>,
}

impl Change {
    /// Wraps an update without encoding it.
    pub fn new(update: Update) -> Arc<Self> {
        Arc::new(Self {
            update,
            slots: OnceLock::new(),
            removed: OnceLock::new(),
            #[cfg(feature = "codec")]
            frames: OnceLock::new(),
        })
    }

    /// What changed.
    pub fn update(&self) -> &Update {
        &self.update
    }

    /// The bodies of its frames, of at most `entries` each. The first peer to ask encodes them.
    #[cfg(feature = "codec")]
    pub fn frames(&self, entries: usize) -> &[bytes::Bytes] {
        self.frames.get_or_init(|| crate::codec::encode_delta(self.update.delta.clone(), entries))
    }

    /// Apart from the change, so that a consumer that has missed them holds nothing else.
    fn removed(&self) -> Arc<[RangeId]> {
        self.removed.get_or_init(|| self.update.delta.removed.as_slice().into()).clone()
    }

    /// It may be asked later than the change was made. A range that has lost its slot by then has
    /// been removed, and one that has a new slot has been added, each by a change of its own.
    fn slots(&self, source: &impl Source) -> &Slots {
        self.slots.get_or_init(|| {
            let mut slots = source.slots_of(&Vec::from_iter(self.update.delta.ranges()));
            slots.sort_unstable();
            slots.dedup();
            Slots::from_sorted_iter(slots).expect("they are sorted")
        })
    }
}

impl Feed {
    /// A feed with no consumers.
    pub fn new(sizes: Sizes) -> Self {
        Self { subscribers: Slab::new(), sizes }
    }

    /// Adds a consumer, which is owed the whole current state.
    pub fn subscribe(&mut self, consumer: Consumer) -> Subscription {
        let (queue, missed) = (VecDeque::new(), Some(Missed::everything()));
        Subscription(self.subscribers.insert(Subscriber {
            consumer,
            queue,
            queued_entries: 0,
            caught_up: 0,
            missed,
        }))
    }

    /// Removes a consumer, and frees what it had yet to get.
    pub fn unsubscribe(&mut self, subscription: Subscription) {
        self.subscribers.remove(subscription.0);
    }

    /// Every consumer.
    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = (Subscription, Consumer)> {
        self.subscribers.iter().map(|(key, subscriber)| (Subscription(key), subscriber.consumer))
    }

    /// Gives a consumer a change that has just been made to the source.
    pub fn push(&mut self, to: Subscription, change: &Arc<Change>, source: &impl Source) {
        let Subscriber { queue, queued_entries, caught_up, missed, .. } =
            &mut self.subscribers[to.0];
        if let Some(missed) = missed {
            return missed.add(change, source, self.sizes);
        }
        *queued_entries += change.update.delta.entries();
        queue.push_back(change.clone());
        let waiting = queue.len() - *caught_up;
        if waiting > self.sizes.queued_changes * source.senders().max(1)
            || (waiting > 1 && *queued_entries > QUEUED_ENTRIES)
        {
            let missed = missed.insert(Missed::default());
            std::mem::take(queue).iter().for_each(|change| missed.add(change, source, self.sizes));
            (*queued_entries, *caught_up) = (0, 0);
        }
    }

    /// Gives every consumer the change.
    pub fn push_to_all(&mut self, change: &Arc<Change>, source: &impl Source) {
        let subscriptions: Vec<_> =
            self.subscriptions().map(|(subscription, _)| subscription).collect();
        subscriptions.into_iter().for_each(|to| self.push(to, change, source));
    }

    /// The consumer's next change, if one is ready. If not, it may be [behind](Self::is_behind).
    pub fn pop(&mut self, subscription: Subscription) -> Option<Arc<Change>> {
        let subscriber = &mut self.subscribers[subscription.0];
        let change = subscriber.queue.pop_front()?;
        subscriber.queued_entries -= change.update.delta.entries();
        subscriber.caught_up = subscriber.caught_up.saturating_sub(1);
        Some(change)
    }

    /// Whether the consumer gets nothing more until [`catch_up`](Self::catch_up) is called.
    pub fn is_behind(&self, subscription: Subscription) -> bool {
        let subscriber = self.subscribers.get(subscription.0);
        subscriber
            .is_some_and(|subscriber| subscriber.missed.is_some() && subscriber.queue.is_empty())
    }

    /// Readies one frame of what the consumer has missed, if it is behind.
    pub fn catch_up(&mut self, subscription: Subscription, source: &impl Source) {
        if !self.is_behind(subscription) {
            return;
        }
        let subscriber = &mut self.subscribers[subscription.0];
        let Some(missed) = &mut subscriber.missed else { return };
        let updates = missed.next_frame(subscriber.consumer, source, self.sizes.catch_up_frame);
        subscriber.missed.take_if(|missed| missed.is_empty());
        subscriber.queued_entries = updates.iter().map(|update| update.delta.entries()).sum();
        subscriber.caught_up = updates.len();
        subscriber.queue.extend(updates.into_iter().map(Change::new));
    }
}

/// A state machine whose changes go to a [`Feed`].
pub trait Feeding {
    /// The feed.
    fn feed(&mut self) -> &mut Feed;

    /// Calls [`Feed::catch_up`] with the state.
    fn catch_up(&mut self, subscription: Subscription);

    /// The consumer's next change, for a caller that need not pace the catching up.
    fn poll_change(&mut self, subscription: Subscription) -> Option<Arc<Change>> {
        while self.feed().is_behind(subscription) {
            self.catch_up(subscription);
        }
        self.feed().pop(subscription)
    }
}
