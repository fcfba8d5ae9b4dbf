//! What one store has said since it attached: its ranges, its leases and its policies' timestamps.

mod apply;

use std::sync::Arc;

use closedts_wire::{
    GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Settings, Timestamp,
    feed::{Consumer, Frame, Slots, Source},
};
use foldhash::HashMap;
use slab::Slab;

use crate::{
    followers::{Followers, follows},
    groups::{GroupIndex, GroupState, Groups},
    leases::{CohortId, Leases},
    routing::Statement,
    tally::Tally,
};

#[derive(Default)]
pub(crate) struct Ranges {
    slots: HashMap<RangeId, u32>,
    ranges: Slab<Range>,
    followers: Followers,
    pub(crate) leases: Leases,
    pub(crate) groups: Groups,
    pub(crate) tally: Tally,
}

struct Range {
    id: RangeId,
    /// The last LAI given. It never goes down.
    lai: Lai,
    /// The newest timestamp promised apart from the group's, for consumers that catch up.
    kept: Timestamp,
    settings: Arc<Settings>,
    cohort: CohortId,
    /// Among the cohort's ranges.
    position: u32,
    status: RangeStatus,
}

const _: () = assert!(size_of::<Range>() <= 48, "there is one for each range");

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

    pub(crate) fn len(&self) -> usize {
        self.ranges.len()
    }

    /// The last LAI given for the range, if it is declared.
    #[inline]
    pub(crate) fn lai(&self, range: RangeId) -> Option<Lai> {
        Some(self.ranges[*self.slots.get(&range)? as usize].lai)
    }
}

impl Source for Ranges {
    const ONLY_SENDER: Option<NodeId> = Some(NodeId(0));

    fn slots(&self, consumer: Consumer) -> Slots {
        match consumer {
            Consumer::Peer(node) => self.followers.slots(node),
            Consumer::Local => {
                let (mut all, last) = (Slots::new(), self.ranges.iter().next_back());
                all.insert_range(..last.map_or(0, |(slot, _)| slot as u32 + 1));
                all
            }
        }
    }

    fn slot(&self, range: RangeId) -> Option<u32> {
        self.slots.get(&range).copied()
    }

    fn describe(&self, slot: u32, consumer: Consumer, frame: &mut Frame) {
        let Some(range) = self.ranges.get(slot as usize) else { return };
        if matches!(consumer, Consumer::Peer(node) if !follows(node, &range.settings)) {
            return;
        }
        let delta = frame.of(NodeId(0));
        range.statement().add_to(delta, range.id);
        let by_group = match range.status {
            RangeStatus::Member(group) => self.groups[group].closed,
            _ => Timestamp::NONE,
        };
        if range.kept > by_group {
            Statement::Promise(Promise { lai: range.lai, closed: range.kept })
                .add_to(delta, range.id);
        }
    }

    fn groups(&self) -> impl Iterator<Item = (NodeId, GroupDelta)> {
        let in_use = self.groups.iter().filter(|(_, group)| group.state != GroupState::Spare);
        in_use.map(|(index, _)| (NodeId(0), self.groups.describe(index)))
    }
}
