use std::sync::Arc;

use closedts_wire::{
    Backlog, Delta, GroupId, Lai, Next, NodeId, Promise, RangeId, Reason, codec::SharedDelta,
};
use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use crate::audience::{AudienceId, Audiences};

/// Deltas that a consumer may fall behind by before it is sent the newest state instead.
const QUEUED_DELTAS: usize = 16;

/// Who reads a publisher's deltas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    /// This node's own receiver, which is told about every range.
    Local,
    /// A peer, which is told about the ranges that it follows.
    Peer(NodeId),
}

/// Names one subscription to a publisher.
#[derive(Debug)]
pub struct ConsumerId(usize);

/// One statement about a range.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Removed,
    Active(Reason),
    Added(GroupId, Lai),
    Advanced(GroupId, u64),
    Promise(Promise),
}

/// An entry, and who is to get it.
pub(crate) struct Routed {
    pub(crate) range: RangeId,
    pub(crate) audience: AudienceId,
    pub(crate) entry: Entry,
}

impl Entry {
    pub(crate) fn add_to(self, delta: &mut Delta, range: RangeId) {
        match self {
            Self::Removed => delta.removed.push(range),
            Self::Active(reason) => delta.active.push((range, reason)),
            Self::Added(group, lai) => delta.group_mut(group).added.push((range, lai)),
            Self::Advanced(group, growth) => delta.group_mut(group).advanced.push((range, growth)),
            Self::Promise(promise) => delta.promises.push((range, promise)),
        }
    }
}

/// The consumers, and what each has yet to get.
#[derive(Default)]
pub(crate) struct Feed {
    subscribers: Slab<Subscriber>,
    by_peer: HashMap<NodeId, SmallVec<[usize; 1]>>,
}

struct Subscriber {
    consumer: Consumer,
    backlog: Backlog<Arc<SharedDelta>>,
}

impl Feed {
    pub(crate) fn subscribe(&mut self, consumer: Consumer) -> ConsumerId {
        let key =
            self.subscribers.insert(Subscriber { consumer, backlog: Backlog::new(QUEUED_DELTAS) });
        if let Consumer::Peer(node) = consumer {
            self.by_peer.entry(node).or_default().push(key);
        }
        ConsumerId(key)
    }

    pub(crate) fn unsubscribe(&mut self, ConsumerId(key): ConsumerId) {
        self.subscribers.remove(key);
        self.by_peer.retain(|_, keys| {
            keys.retain(|other| *other != key);
            !keys.is_empty()
        });
    }

    pub(crate) fn pop(&mut self, id: &ConsumerId) -> Option<(Consumer, Next<Arc<SharedDelta>>)> {
        let subscriber = &mut self.subscribers[id.0];
        Some((subscriber.consumer, subscriber.backlog.pop()?))
    }

    /// Gives each consumer `common` plus the entries that are for it. Consumers that get the same
    /// entries share one delta, and so one encoding.
    pub(crate) fn publish(
        &mut self,
        common: Delta,
        entries: &[Routed],
        audiences: &Audiences,
        population: usize,
    ) {
        let (touched, touched_by_entry) = distinct_audiences(entries);
        let classes = self.classes(&touched, audiences);
        let mut classes_of = vec![SmallVec::<[usize; 4]>::new(); touched.len()];
        for (class, (heard, _)) in classes.iter().enumerate() {
            heard.iter().for_each(|&audience| classes_of[audience].push(class));
        }
        let mut deltas = vec![common; classes.len()];
        for (routed, audience) in entries.iter().zip(touched_by_entry) {
            for &class in &classes_of[audience] {
                routed.entry.add_to(&mut deltas[class], routed.range);
            }
        }
        for (delta, (_, keys)) in deltas.into_iter().zip(classes) {
            if delta != Delta::default() {
                let shared = SharedDelta::new(delta);
                for key in keys {
                    self.subscribers[key].backlog.push(shared.clone(), population);
                }
            }
        }
    }

    /// Groups the subscribers by which of the `touched` audiences they are in.
    fn classes(
        &self,
        touched: &[AudienceId],
        audiences: &Audiences,
    ) -> Vec<(Vec<usize>, Vec<usize>)> {
        let mut heard = vec![Vec::new(); self.subscribers.capacity()];
        for (index, &audience) in touched.iter().enumerate() {
            match audiences.followers(audience) {
                None => self.subscribers.iter().for_each(|(key, _)| heard[key].push(index)),
                Some(followers) => followers
                    .filter_map(|node| self.by_peer.get(&node))
                    .flatten()
                    .for_each(|&key| heard[key].push(index)),
            }
        }
        let mut classes = HashMap::<_, Vec<_>>::default();
        for (key, subscriber) in &self.subscribers {
            let heard = match subscriber.consumer {
                Consumer::Local => (0..touched.len()).collect(),
                Consumer::Peer(_) => std::mem::take(&mut heard[key]),
            };
            classes.entry(heard).or_default().push(key);
        }
        classes.into_iter().collect()
    }
}

/// The audiences that the entries name, and each entry's position among them.
fn distinct_audiences(entries: &[Routed]) -> (Vec<AudienceId>, Vec<usize>) {
    let (mut distinct, mut positions) = (Vec::new(), HashMap::default());
    let mut by_entry = Vec::with_capacity(entries.len());
    for run in entries.chunk_by(|a, b| a.audience == b.audience) {
        let position = *positions.entry(run[0].audience).or_insert_with(|| {
            distinct.push(run[0].audience);
            distinct.len() - 1
        });
        by_entry.resize(by_entry.len() + run.len(), position);
    }
    (distinct, by_entry)
}
