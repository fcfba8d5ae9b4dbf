use std::collections::BTreeMap;

use closedts_wire::{
    Delta, NodeId, RangeId, Reason, Sizes, TickReply, Timestamp, Update,
    feed::{Change, Feed, Feeding, Source, Subscription},
};

use crate::{
    BadReply, Demand, HeldRange, groups::GroupState, ranges::Ranges, routing::Routes,
    validate::validate,
};

/// Turns a store's replies to ticks into a feed of deltas for each consumer.
///
/// Call [`restart`](Self::restart) when a store attaches, and [`handle_reply`](Self::handle_reply)
/// for each of its replies. Consumers read the [feed](Feeding) at their own pace.
#[derive(Default)]
pub struct Publisher {
    ranges: Ranges,
    feed: Feed,
    sizes: Sizes,
}

/// The ranges that follow one policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyStatus {
    /// The policy's name.
    pub policy: String,
    /// How many ranges follow the timestamp.
    pub members: usize,
    /// The timestamp, if the store has given one.
    pub closed: Timestamp,
}

impl Publisher {
    /// A publisher with no policies.
    pub fn new(sizes: Sizes) -> Self {
        Self { ranges: Ranges::default(), feed: Feed::new(sizes), sizes }
    }

    /// Creates a policy's group, unless it exists. Policies are only ever added.
    ///
    /// # Panics
    ///
    /// Past [`limits::POLICIES`](closedts_wire::limits::POLICIES).
    pub fn add_policy(&mut self, name: &str) {
        if self.ranges.groups.policy(name).is_none() {
            self.ranges.groups.add_policy(name);
            self.publish_groups(false);
        }
    }

    /// Forgets every lease, range and timestamp, and creates each group anew at every consumer, so
    /// that no new member meets an old timestamp. Returns what it had, which takes a while to free.
    pub fn restart(&mut self) -> impl Send + use<> {
        let restarted = self.ranges.restarted();
        let forgotten = std::mem::replace(&mut self.ranges, restarted);
        self.publish_groups(true);
        forgotten
    }

    /// Publishes all of a reply, or none of it. `now` only dates active ranges.
    pub fn handle_reply(&mut self, reply: TickReply, now: Timestamp) -> Result<(), BadReply> {
        let reply = validate(reply, &self.ranges)?;
        let (common, routes) = self.ranges.apply(reply, self.sizes.own_group, now);
        self.publish(common, routes);
        Ok(())
    }

    /// Whom the ranges are for, if that may have changed since the last call.
    pub fn poll_demand(&mut self) -> Option<Demand> {
        self.ranges.followers.poll_demand()
    }

    /// How many ranges name no followers.
    pub fn ranges_without_followers(&self) -> usize {
        self.ranges.followers.unnamed().len() as usize
    }

    /// Whether the range is led here and names no followers.
    pub fn names_no_followers(&self, range: RangeId) -> bool {
        self.ranges
            .slots
            .find(range)
            .is_some_and(|slot| self.ranges.followers.unnamed().contains(slot))
    }

    /// Each policy, in the order that they were added.
    pub fn policies(&self) -> impl Iterator<Item = PolicyStatus> {
        let groups = &self.ranges.groups;
        groups.policies().map(|(policy, name)| {
            let following = groups.iter().filter(|(_, group)| {
                group.policy == policy && group.state == GroupState::Following
            });
            let members = following.map(|(_, group)| group.members).sum();
            PolicyStatus { policy: name.into(), members, closed: groups.policy_closed(policy) }
        })
    }

    /// How many ranges do not follow their policy, by reason.
    pub fn active_counts(&self) -> BTreeMap<Reason, usize> {
        let mut counts = self.ranges.tally.active.clone();
        for (_, group) in
            self.ranges.groups.iter().filter(|(_, group)| group.state == GroupState::Stopped)
        {
            *counts.entry(Reason::LeaseExpired).or_default() += group.members;
        }
        counts
    }

    /// The ranges that the store holds back, the one held longest first.
    pub fn longest_active(&self) -> impl Iterator<Item = HeldRange> {
        self.ranges.tally.longest_active()
    }

    /// How many leases are remembered.
    pub fn leases(&self) -> usize {
        self.ranges.leases.len()
    }

    fn publish_groups(&mut self, restart: bool) {
        let groups = self.ranges.groups().map(|(_, group)| group).collect();
        self.publish(Delta { restart, groups, ..Delta::default() }, Routes::default());
    }

    fn publish(&mut self, common: Delta, routes: Routes) {
        let deltas: Vec<_> = routes.deltas(common, self.feed.subscriptions()).collect();
        for (delta, subscriptions) in
            deltas.into_iter().filter(|(delta, _)| *delta != Delta::default())
        {
            let change = Change::new(Update { restart_all: false, sender: NodeId(0), delta });
            subscriptions.into_iter().for_each(|to| self.feed.push(to, &change, &self.ranges));
        }
    }
}

impl Feeding for Publisher {
    fn feed(&mut self) -> &mut Feed {
        &mut self.feed
    }

    fn catch_up(&mut self, subscription: Subscription) {
        self.feed.catch_up(subscription, &self.ranges);
    }
}
