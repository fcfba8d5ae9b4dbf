//! The groups of one sender.
//!
//! Each policy has a common group. A lease with many ranges under a policy gets one of its own, so
//! that when it lapses, that group's timestamp simply stands still and no range is named.

use std::ops::{Index, IndexMut};

use closedts_wire::{GroupDelta, GroupId, Timestamp, feed::Slots, limits};

/// A policy's position in the publisher's list.
pub(crate) type PolicyIndex = u8;
/// A group's position, which is also its id.
pub(crate) type GroupIndex = u16;

#[derive(Default)]
pub(crate) struct Groups {
    groups: Vec<Group>,
    /// Each policy's name and common group.
    policies: Vec<(String, GroupIndex)>,
}

pub(crate) struct Group {
    pub(crate) policy: PolicyIndex,
    /// What its members are promised. It never goes down.
    pub(crate) closed: Timestamp,
    pub(crate) members: usize,
    pub(crate) state: GroupState,
    /// Its lease's ranges that became inactive while it was stopped. They join when it moves again,
    /// since the lease does not cover even its old timestamp if the expiration was lowered.
    pub(crate) waiting: Slots,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GroupState {
    Following,
    /// Its lease does not cover its policy's timestamp.
    Stopped,
    /// Its lease has no range left. Consumers still have it, so only its policy can use it again.
    Spare,
}

impl Groups {
    /// The same policies, with no timestamps and no groups but the common ones.
    pub(crate) fn restarted(&self) -> Self {
        let mut groups = Self::default();
        self.policies.iter().for_each(|(name, _)| groups.add_policy(name));
        groups
    }

    pub(crate) fn add_policy(&mut self, name: &str) {
        assert!(self.policies.len() < limits::POLICIES, "too many policies");
        let common = self.push(self.policies.len() as PolicyIndex);
        self.policies.push((name.to_owned(), common));
    }

    pub(crate) fn policy(&self, name: &str) -> Option<PolicyIndex> {
        self.policies
            .iter()
            .position(|(policy, _)| policy == name)
            .map(|index| index as PolicyIndex)
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = (PolicyIndex, &str)> {
        (0..).zip(self.policies.iter().map(|(name, _)| name.as_str()))
    }

    pub(crate) fn common(&self, policy: PolicyIndex) -> GroupIndex {
        self.policies[usize::from(policy)].1
    }

    /// The timestamp that the store last gave for the policy.
    pub(crate) fn policy_closed(&self, policy: PolicyIndex) -> Timestamp {
        self[self.common(policy)].closed
    }

    /// The rest of [`limits::SENDER_GROUPS`] is kept for policies that may be added later.
    pub(crate) fn has_room_for(&self, policy: PolicyIndex) -> bool {
        self.groups.len() < limits::POLICIES || self.spare(policy).is_some()
    }

    /// A group for a lease that covers its policy's timestamp, unless there are too many.
    pub(crate) fn allocate(&mut self, policy: PolicyIndex) -> Option<GroupIndex> {
        self.has_room_for(policy).then(|| self.spare(policy).unwrap_or_else(|| self.push(policy)))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (GroupIndex, &Group)> {
        (0..).zip(&self.groups)
    }

    /// All that a consumer needs to know of a group, but its members.
    pub(crate) fn describe(&self, index: GroupIndex) -> GroupDelta {
        let Group { policy, closed, state, .. } = self[index];
        GroupDelta {
            create: Some(self.policies[usize::from(policy)].0.clone()),
            closed,
            lease_expired: (index != self.common(policy)).then_some(state == GroupState::Stopped),
            ..GroupDelta::new(GroupId(index.into()))
        }
    }

    fn spare(&self, policy: PolicyIndex) -> Option<GroupIndex> {
        let is_spare = |group: &Group| group.state == GroupState::Spare && group.policy == policy;
        self.iter().find_map(|(index, group)| is_spare(group).then_some(index))
    }

    fn push(&mut self, policy: PolicyIndex) -> GroupIndex {
        self.groups.push(Group {
            policy,
            closed: Timestamp::NONE,
            members: 0,
            state: GroupState::Following,
            waiting: Slots::new(),
        });
        (self.groups.len() - 1) as GroupIndex
    }
}

impl Index<GroupIndex> for Groups {
    type Output = Group;

    fn index(&self, index: GroupIndex) -> &Group {
        &self.groups[usize::from(index)]
    }
}

impl IndexMut<GroupIndex> for Groups {
    fn index_mut(&mut self, index: GroupIndex) -> &mut Group {
        &mut self.groups[usize::from(index)]
    }
}
