//! Reads the senders' current statements back out of the table.

use std::collections::BTreeMap;

use closedts_wire::{
    GroupDelta, GroupId, NodeId, Promise, RangeId, Reason, Timestamp,
    feed::{Consumer, Frame, Slots, Source},
};

use super::Ingest;
use crate::table::{Claim, Entry};

/// One sender's inactive ranges of one policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyStatus {
    /// Whose ranges they are.
    pub sender: NodeId,
    /// The policy's name.
    pub policy: String,
    /// How many ranges follow the timestamp.
    pub members: usize,
    /// The timestamp, if the sender has given one.
    pub closed: Timestamp,
}

/// Somewhere that a range's promises come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// What a connected sender says now.
    Sender(NodeId, Statement),
    /// A promise that no longer moves.
    Kept(Promise),
}

/// What a sender says about a range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    /// It follows this policy, and is promised this much so far.
    Member(String, Promise),
    /// It is in a group whose lease does not cover its policy's timestamp.
    Stopped(Promise),
    /// It is held back.
    Active(Reason),
}

impl Ingest {
    /// The policies of every sender whose stream is live. A policy may have several groups, which
    /// differ only while a lease holds one back.
    pub fn policies(&self) -> impl Iterator<Item = PolicyStatus> {
        let mut policies = BTreeMap::<_, (usize, Timestamp)>::new();
        for (slot, group) in self.groups.live().filter(|(_, group)| !group.lease_expired) {
            let (members, closed) = policies.entry((group.sender, &group.policy)).or_default();
            (*members, *closed) =
                (*members + group.claims, self.table.group_closed(slot).max(*closed));
        }
        policies.into_iter().map(|((sender, policy), (members, closed))| PolicyStatus {
            sender,
            policy: policy.clone(),
            members,
            closed,
        })
    }

    /// Whether any range is in the group.
    pub fn has_members(&self, sender: NodeId, group: GroupId) -> bool {
        self.groups.find(sender, group).is_ok_and(|slot| self.groups.get(slot).claims > 0)
    }

    /// Everything that the side transport has said about a range and that still matters.
    pub fn origins(&self, range: RangeId) -> Vec<Origin> {
        let describe = |entry: &Entry| {
            let live = self.live_claims(entry).map(|claim| {
                let group = self.groups.get(claim.group);
                let statement = match self.table.promise_of(claim) {
                    Some(promise) if group.lease_expired => Statement::Stopped(promise),
                    Some(promise) => Statement::Member(group.policy.clone(), promise),
                    None => Statement::Active(claim.reason.unwrap_or_default()),
                };
                Origin::Sender(group.sender, statement)
            });
            live.chain(self.fixed_promises(entry).map(Origin::Kept)).collect()
        };
        self.table.inspect(range, describe).unwrap_or_default()
    }

    /// The connected node that leads the range, if any says so.
    pub fn leader(&self, range: RangeId) -> Option<NodeId> {
        crate::explain::leader(&self.origins(range)).map(|(sender, _)| sender)
    }

    /// The range's promises that still move with their group.
    pub(crate) fn memberships(&self, range: RangeId) -> Vec<(NodeId, GroupId, Promise)> {
        let memberships = |claim: &Claim| {
            let group = self.groups.get(claim.group);
            Some((group.sender, group.id, self.table.promise_of(claim)?))
        };
        self.table
            .inspect(range, |entry| self.live_claims(entry).filter_map(memberships).collect())
            .unwrap_or_default()
    }

    /// The range's other promises.
    pub(crate) fn kept(&self, range: RangeId) -> Vec<Promise> {
        self.table.inspect(range, |entry| self.fixed_promises(entry).collect()).unwrap_or_default()
    }

    fn live_claims<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Claim> {
        entry.claims.iter().filter(|claim| !self.groups.has_ended(claim.group))
    }

    fn fixed_promises<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = Promise> {
        let ended = entry.claims.iter().filter(|claim| self.groups.has_ended(claim.group));
        entry.kept.iter().copied().chain(ended.filter_map(|claim| self.table.promise_of(claim)))
    }
}

/// What `Follow` is served from.
impl Source for Ingest {
    const ONLY_SENDER: Option<NodeId> = None;

    fn senders(&self) -> usize {
        self.groups.senders()
    }

    fn slots(&self, _: Consumer) -> Slots {
        let mut all = Slots::new();
        all.insert_range(..self.table.slots_end());
        all
    }

    fn slots_of(&self, ranges: &[RangeId]) -> Vec<u32> {
        self.table
            .fetched(ranges, |&range| range)
            .filter_map(|&range| self.table.slot(range))
            .collect()
    }

    fn describe(&self, slot: u32, _: Consumer, frame: &mut Frame) {
        self.table.inspect_slot(slot, |entry| {
            for claim in self.live_claims(entry) {
                let group = self.groups.get(claim.group);
                let delta = frame.of(group.sender);
                match claim.lai() {
                    Some(lai) => delta.group_mut(group.id).added.push((entry.range, lai)),
                    None => delta.active.push((entry.range, claim.reason.unwrap_or_default())),
                }
            }
            for promise in self.fixed_promises(entry) {
                frame.of(NodeId::default()).promises.push((entry.range, promise));
            }
        });
    }

    fn groups(&self) -> impl Iterator<Item = (NodeId, GroupDelta)> {
        self.groups.live().map(|(slot, group)| {
            let (create, closed) = (Some(group.policy.clone()), self.table.group_closed(slot));
            (group.sender, GroupDelta { create, closed, ..GroupDelta::new(group.id) })
        })
    }
}
