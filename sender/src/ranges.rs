//! What one store has said since it attached: its ranges, its leases and its policies' timestamps.

mod apply;
mod slots;

use closedts_wire::{
    GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Timestamp,
    feed::{Consumer, Frame, Slots, Source},
};
use foldhash::HashMap;

use self::slots::RangeSlots;
use crate::{
    audiences::{AudienceId, Audiences},
    followers::{Followers, follows},
    groups::{GroupIndex, GroupState, Groups},
    leases::{CohortId, LeaseSlot, Leases},
    routing::Statement,
    tally::Tally,
};

#[derive(Default)]
pub(crate) struct Ranges {
    pub(crate) slots: RangeSlots,
    /// By slot, the newest timestamp promised apart from a group's, for consumers that catch up. A
    /// range whose group has passed that needs none.
    kept: HashMap<u32, Timestamp>,
    audiences: Audiences,
    pub(crate) followers: Followers,
    pub(crate) leases: Leases,
    pub(crate) groups: Groups,
    pub(crate) tally: Tally,
}

pub(crate) struct Range {
    id: RangeId,
    /// The last LAI given. It never goes down.
    pub(crate) lai: Lai,
    audience: AudienceId,
    lease: LeaseSlot,
    /// Among the cohort's ranges.
    position: u32,
    status: RangeStatus,
}

const _: () = assert!(size_of::<Range>() <= 32, "there is one for each range");

/// What consumers were last told about a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RangeStatus {
    /// Nothing yet. No range is left like this when a reply has been applied.
    Unannounced,
    /// Inactive, and promised its group's timestamp.
    Member(GroupIndex),
    /// Inactive and in no group, because its lease does not cover its policy's timestamp.
    Lapsed,
    /// Held back by the store.
    Active(Reason),
}

impl RangeStatus {
    pub(crate) fn reason(self) -> Option<Reason> {
        match self {
            Self::Unannounced | Self::Member(_) => None,
            Self::Lapsed => Some(Reason::LeaseExpired),
            Self::Active(reason) => Some(reason),
        }
    }
}

impl Range {
    fn statement(&self) -> Statement {
        match self.status {
            RangeStatus::Member(group) => Statement::Added(GroupId(group.into()), self.lai),
            status => Statement::Active(status.reason().unwrap_or_default()),
        }
    }
}

impl Ranges {
    /// Nothing but the same policies.
    pub(crate) fn restarted(&self) -> Self {
        Self { groups: self.groups.restarted(), ..Self::default() }
    }

    #[inline]
    fn cohort_of(&self, slot: u32) -> CohortId {
        let Range { audience, lease, .. } = self.slots[slot];
        CohortId { lease, policy: self.audiences[audience].policy }
    }
}

impl Source for Ranges {
    const ONLY_SENDER: Option<NodeId> = Some(NodeId(0));

    fn slots(&self, consumer: Consumer) -> Slots {
        match consumer {
            Consumer::Peer(node) => self.followers.slots(node),
            Consumer::Local => {
                let mut all = Slots::new();
                all.insert_range(..self.slots.end());
                all
            }
        }
    }

    fn slots_of(&self, ranges: &[RangeId]) -> Vec<u32> {
        self.slots
            .fetched(ranges, |&range| range)
            .filter_map(|&range| self.slots.find(range))
            .collect()
    }

    fn describe(&self, slot: u32, consumer: Consumer, frame: &mut Frame) {
        let Some(range) = self.slots.get(slot) else { return };
        let settings = &self.audiences[range.audience].settings;
        if matches!(consumer, Consumer::Peer(node) if !follows(node, settings)) {
            return;
        }
        let delta = frame.of(NodeId(0));
        range.statement().add_to(delta, range.id);
        let by_group = match range.status {
            RangeStatus::Member(group) => self.groups[group].closed,
            _ => Timestamp::NONE,
        };
        if let Some(&closed) = self.kept.get(&slot).filter(|&&kept| kept > by_group) {
            Statement::Promise(Promise { lai: range.lai, closed }).add_to(delta, range.id);
        }
    }

    fn groups(&self) -> impl Iterator<Item = (NodeId, GroupDelta)> {
        let in_use = self.groups.iter().filter(|(_, group)| group.state != GroupState::Spare);
        in_use.map(|(index, _)| (NodeId(0), self.groups.describe(index)))
    }
}
