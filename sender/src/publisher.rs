use std::{collections::BTreeMap, sync::Arc};

use closedts_wire::{
    Delta, GroupDelta, GroupId, Next, RangeId, Reason, Timestamp, api, codec::SharedDelta, limits,
};

use crate::{
    ActiveRange, BadPromise, Consumer, ConsumerId,
    feed::{Entry, Feed, Routed},
    ranges::{Range, Ranges},
    validate::validate,
};

/// Turns a store's promises into a feed of deltas for each consumer.
///
/// Call [`restart`](Self::restart) when a `Publish` call begins and
/// [`handle_promise`](Self::handle_promise) for each of its messages. Then call
/// [`poll_delta`](Self::poll_delta) for each consumer, whenever that consumer can take more.
#[derive(Default)]
pub struct Publisher {
    /// A policy's position is its group's id. Policies are only ever added.
    policies: Vec<String>,
    ranges: Ranges,
    feed: Feed,
}

/// A policy's inactive ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupStatus {
    /// The policy's name.
    pub policy: String,
    /// How many ranges follow the timestamp.
    pub members: usize,
    /// The timestamp, if the store has given one.
    pub closed: Timestamp,
}

impl Publisher {
    /// Creates a policy's group, unless it exists.
    ///
    /// # Panics
    ///
    /// Past [`limits::POLICIES`].
    pub fn add_policy(&mut self, name: &str) {
        if self.policies.iter().all(|policy| policy != name) {
            assert!(self.policies.len() < limits::POLICIES, "too many policies");
            self.policies.push(name.to_owned());
            self.ranges.closed.push(Timestamp::NONE);
            self.publish(self.all_groups(false), &[]);
        }
    }

    /// Forgets every lease, range and timestamp, and creates each group anew at every consumer.
    pub fn restart(&mut self) {
        let closed = vec![Timestamp::NONE; self.policies.len()];
        self.ranges = Ranges { closed, ..Ranges::default() };
        self.publish(self.all_groups(true), &[]);
    }

    /// Publishes all of a Promise, or none of it. `now` only dates active ranges.
    pub fn handle_promise(
        &mut self,
        promise: api::Promise,
        now: Timestamp,
    ) -> Result<(), BadPromise> {
        let promise = validate(promise, &self.policies, &self.ranges)?;
        let mut timestamps = Delta::default();
        for &(policy, closed) in &promise.closed {
            timestamps.group_mut(GroupId(policy.into())).closed = closed;
        }
        let entries = self.ranges.apply(promise, now);
        self.publish(timestamps, &entries);
        self.ranges.forget_unused();
        Ok(())
    }

    /// Adds a consumer. Its first delta is the whole current state.
    pub fn subscribe(&mut self, consumer: Consumer) -> ConsumerId {
        self.feed.subscribe(consumer)
    }

    /// Removes a consumer, and frees what it had yet to get.
    pub fn unsubscribe(&mut self, id: ConsumerId) {
        self.feed.unsubscribe(id);
    }

    /// The consumer's next delta. If it fell behind, that is the newest state of what it missed.
    pub fn poll_delta(&mut self, id: &ConsumerId) -> Option<Arc<SharedDelta>> {
        let (consumer, next) = self.feed.pop(id)?;
        let by_id = &self.ranges.by_id;
        Some(match next {
            Next::Change(delta) => delta,
            Next::Missed(missed) => {
                self.catch_up(consumer, false, missed.into_iter().map(|id| (id, by_id.get(&id))))
            }
            Next::Everything => {
                self.catch_up(consumer, true, by_id.iter().map(|(&id, range)| (id, Some(range))))
            }
        })
    }

    /// Each policy's group.
    pub fn groups(&self) -> impl Iterator<Item = GroupStatus> {
        (0..).zip(&self.policies).map(|(index, policy)| GroupStatus {
            policy: policy.clone(),
            members: self.ranges.tally.members.get(&index).copied().unwrap_or(0),
            closed: self.ranges.closed[usize::from(index)],
        })
    }

    /// How many ranges follow no group, by reason.
    pub fn active_counts(&self) -> &BTreeMap<Reason, usize> {
        &self.ranges.tally.active
    }

    /// The ranges that the store holds back, the one held longest first.
    pub fn longest_active(&self) -> impl Iterator<Item = ActiveRange> {
        self.ranges.tally.longest_active()
    }

    /// How many leases are remembered.
    pub fn leases(&self) -> usize {
        self.ranges.leases.len()
    }

    fn publish(&mut self, common: Delta, entries: &[Routed]) {
        self.feed.publish(common, entries, &self.ranges.audiences, self.ranges.by_id.len());
    }

    fn all_groups(&self, restart: bool) -> Delta {
        let groups = (0..).zip(&self.policies).zip(&self.ranges.closed);
        let groups = groups.map(|((id, policy), &closed)| GroupDelta {
            create: Some(policy.clone()),
            closed,
            ..GroupDelta::new(GroupId(id))
        });
        Delta { restart, groups: groups.collect(), ..Delta::default() }
    }

    fn catch_up<'a>(
        &self,
        consumer: Consumer,
        restart: bool,
        ranges: impl Iterator<Item = (RangeId, Option<&'a Range>)>,
    ) -> Arc<SharedDelta> {
        let follows = |range: &&Range| match consumer {
            Consumer::Local => true,
            Consumer::Peer(node) => self.ranges.audiences.includes(range.audience, node),
        };
        let mut delta = self.all_groups(restart);
        for (id, range) in ranges {
            match range.filter(follows) {
                Some(range) => {
                    range.state(&self.ranges.closed).for_each(|entry| entry.add_to(&mut delta, id))
                }
                None if restart => {}
                None => Entry::Removed.add_to(&mut delta, id),
            }
        }
        SharedDelta::new(delta)
    }
}
