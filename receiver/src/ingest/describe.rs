//! Reads the senders' current statements back out of the table.

use std::collections::BTreeMap;

use closedts_wire::{Delta, GroupId, NodeId, Promise, RangeId, Reason, Timestamp, Update};

use super::Ingest;
use crate::table::{Claim, Entry};

/// One sender's inactive ranges of one policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupStatus {
    /// Whose group it is.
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
pub enum Source {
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
    /// It is held back.
    Active(Reason),
}

impl Ingest {
    /// The groups of every sender whose stream is live.
    pub fn groups(&self) -> impl Iterator<Item = GroupStatus> {
        self.groups.live().map(|(slot, group)| GroupStatus {
            sender: group.sender,
            policy: group.policy.clone(),
            members: group.claims,
            closed: self.table.group_closed(slot),
        })
    }

    /// Everything that the side transport has said about a range and that still matters.
    pub fn sources(&self, range: RangeId) -> Vec<Source> {
        let describe = |entry: &Entry| {
            let live = self.live_claims(entry).map(|claim| {
                let group = self.groups.get(claim.group);
                let statement = match self.table.promise_of(claim) {
                    Some(promise) => Statement::Member(group.policy.clone(), promise),
                    None => Statement::Active(claim.reason.unwrap_or_default()),
                };
                Source::Sender(group.sender, statement)
            });
            live.chain(self.fixed_promises(entry).map(Source::Kept)).collect()
        };
        self.table.inspect(range, describe).unwrap_or_default()
    }

    /// The range's promises that still move with their group.
    pub(crate) fn standing(&self, range: RangeId) -> Vec<(NodeId, GroupId, Promise)> {
        let standing = |claim: &Claim| {
            let group = self.groups.get(claim.group);
            Some((group.sender, group.id, self.table.promise_of(claim)?))
        };
        self.table
            .inspect(range, |entry| self.live_claims(entry).filter_map(standing).collect())
            .unwrap_or_default()
    }

    /// The range's other promises.
    pub(crate) fn kept(&self, range: RangeId) -> Vec<Promise> {
        self.table.inspect(range, |entry| self.fixed_promises(entry).collect()).unwrap_or_default()
    }

    /// Updates that make any copy of the table current.
    pub(crate) fn snapshot(&self) -> Vec<Update> {
        let mut state = State::new(self);
        for slot in 0..self.table.slots_end() {
            self.table.inspect_slot(slot, |entry| {
                self.live_claims(entry).for_each(|claim| state.add_claim(entry.range, claim));
                state.add_promises(entry);
            });
        }
        let restart = Update { restart_all: true, ..Update::default() };
        [restart].into_iter().chain(state.into_updates()).collect()
    }

    /// Updates that make a copy current, if it has missed only these senders' word on these ranges.
    pub(crate) fn catch_up(
        &self,
        missed: impl IntoIterator<Item = (NodeId, RangeId)>,
    ) -> Vec<Update> {
        let mut state = State::new(self);
        for (sender, range) in missed {
            let claim = self.table.inspect(range, |entry| {
                state.add_promises(entry);
                self.live_claims(entry)
                    .find(|claim| self.groups.sender(claim.group) == sender)
                    .copied()
            });
            match claim.flatten() {
                Some(claim) => state.add_claim(range, &claim),
                None => state.deltas.entry(sender).or_default().removed.push(range),
            }
        }
        state.into_updates().collect()
    }

    fn live_claims<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Claim> {
        entry.claims.iter().filter(|claim| !self.groups.is_frozen(claim.group))
    }

    fn fixed_promises<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = Promise> {
        let frozen = entry.claims.iter().filter(|claim| self.groups.is_frozen(claim.group));
        entry.kept.iter().copied().chain(frozen.filter_map(|claim| self.table.promise_of(claim)))
    }
}

/// Collects one delta for each sender, and the promises that belong to none.
struct State<'a> {
    ingest: &'a Ingest,
    deltas: BTreeMap<NodeId, Delta>,
    promises: Vec<(RangeId, Promise)>,
}

impl<'a> State<'a> {
    fn new(ingest: &'a Ingest) -> Self {
        let mut deltas = BTreeMap::<_, Delta>::new();
        for (slot, group) in ingest.groups.live() {
            let delta = deltas.entry(group.sender).or_default().group_mut(group.id);
            delta.create = Some(group.policy.clone());
            delta.closed = ingest.table.group_closed(slot);
        }
        Self { ingest, deltas, promises: Vec::new() }
    }

    fn add_claim(&mut self, range: RangeId, claim: &Claim) {
        let group = self.ingest.groups.get(claim.group);
        let delta = self.deltas.entry(group.sender).or_default();
        match claim.lai() {
            Some(lai) => delta.group_mut(group.id).added.push((range, lai)),
            None => delta.active.push((range, claim.reason.unwrap_or_default())),
        }
    }

    fn add_promises(&mut self, entry: &Entry) {
        self.promises
            .extend(self.ingest.fixed_promises(entry).map(|promise| (entry.range, promise)));
    }

    fn into_updates(self) -> impl Iterator<Item = Update> {
        let promises = Delta { promises: self.promises, ..Delta::default() };
        let deltas = self.deltas.into_iter().chain([(NodeId::default(), promises)]);
        deltas.filter(|(_, delta)| *delta != Delta::default()).map(|(sender, delta)| Update {
            restart_all: false,
            sender,
            delta,
        })
    }
}
