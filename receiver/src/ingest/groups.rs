use std::collections::BTreeMap;

use closedts_wire::{GroupId, NodeId, Timestamp, limits};
use slab::Slab;

use super::BadDelta;
use crate::{
    Table,
    table::{GroupSlot, MAX_GROUPS},
};

/// Whose each group slot is. A slot is reused only when no entry points at it.
pub(super) struct Groups {
    slots: Slab<Group>,
    /// The groups that are not ended. `None` stands for a sender's active ranges.
    live: BTreeMap<(NodeId, Option<GroupId>), GroupSlot>,
    ended: usize,
    /// How many senders have any of those that are live.
    senders: usize,
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) sender: NodeId,
    pub(super) id: GroupId,
    pub(super) policy: String,
    pub(super) claims: usize,
    /// Its sender's stream has ended, so its timestamp never moves again.
    pub(super) ended: bool,
    pub(super) lease_expired: bool,
}

impl Default for Groups {
    fn default() -> Self {
        let slots = [(GroupSlot::NONE.0 as usize, Group::default())].into_iter().collect();
        Self { slots, live: BTreeMap::new(), ended: 0, senders: 0 }
    }
}

impl Groups {
    pub(super) fn get(&self, slot: GroupSlot) -> &Group {
        &self.slots[slot.0 as usize]
    }

    pub(super) fn sender(&self, slot: GroupSlot) -> NodeId {
        self.get(slot).sender
    }

    pub(super) fn has_ended(&self, slot: GroupSlot) -> bool {
        self.get(slot).ended
    }

    pub(super) fn senders(&self) -> usize {
        self.senders
    }

    pub(super) fn any_ended(&self) -> bool {
        self.ended > 0
    }

    /// The groups that follow a policy and are not ended.
    pub(super) fn live(&self) -> impl Iterator<Item = (GroupSlot, &Group)> {
        self.live
            .iter()
            .filter(|((_, id), _)| id.is_some())
            .map(|(_, &slot)| (slot, self.get(slot)))
    }

    /// How many ranges the sender names.
    pub(super) fn claims(&self, sender: NodeId) -> usize {
        self.live.range(all_of(sender)).map(|(_, &slot)| self.get(slot).claims).sum()
    }

    pub(super) fn find(&self, sender: NodeId, id: GroupId) -> Result<GroupSlot, BadDelta> {
        self.live.get(&(sender, Some(id))).copied().ok_or(BadDelta::UnknownGroup(id))
    }

    pub(super) fn create(
        &mut self,
        sender: NodeId,
        id: GroupId,
        policy: &str,
        table: &Table,
    ) -> Result<GroupSlot, BadDelta> {
        self.find_or_create(sender, Some(id), policy, table)
    }

    pub(super) fn of_active(
        &mut self,
        sender: NodeId,
        table: &Table,
    ) -> Result<GroupSlot, BadDelta> {
        self.find_or_create(sender, None, "", table)
    }

    pub(super) fn set_lease_expired(&mut self, slot: GroupSlot, expired: bool) {
        self.slots[slot.0 as usize].lease_expired = expired;
    }

    pub(super) fn join(&mut self, slot: GroupSlot) {
        self.slots[slot.0 as usize].claims += 1;
    }

    pub(super) fn leave(&mut self, slot: GroupSlot) {
        self.slots[slot.0 as usize].claims -= 1;
        self.free_if_done(slot);
    }

    /// The sender's groups never move again.
    pub(super) fn end(&mut self, sender: NodeId) {
        let ended: Vec<_> = self.live.extract_if(all_of(sender), |_, _| true).collect();
        self.senders -= usize::from(!ended.is_empty());
        for (_, slot) in ended {
            self.slots[slot.0 as usize].ended = true;
            self.ended += 1;
            self.free_if_done(slot);
        }
    }

    pub(super) fn end_all(&mut self) {
        while let Some((&(sender, _), _)) = self.live.first_key_value() {
            self.end(sender);
        }
    }

    fn find_or_create(
        &mut self,
        sender: NodeId,
        id: Option<GroupId>,
        policy: &str,
        table: &Table,
    ) -> Result<GroupSlot, BadDelta> {
        if let Some(&slot) = self.live.get(&(sender, id)) {
            return Ok(slot);
        }
        let groups = self.live.range(all_of(sender)).filter(|((_, id), _)| id.is_some()).count();
        if (id.is_some() && groups >= limits::SENDER_GROUPS)
            || self.slots.vacant_key() >= MAX_GROUPS
        {
            return Err(BadDelta::TooManyGroups);
        }
        let policy = policy.to_owned();
        let group = Group { sender, id: id.unwrap_or_default(), policy, ..Group::default() };
        let slot = GroupSlot(self.slots.insert(group) as u16);
        table.set_group_closed(slot, Timestamp::NONE);
        self.senders += usize::from(self.live.range(all_of(sender)).next().is_none());
        self.live.insert((sender, id), slot);
        Ok(slot)
    }

    fn free_if_done(&mut self, slot: GroupSlot) {
        if let Group { ended: true, claims: 0, .. } = self.get(slot) {
            self.slots.remove(slot.0 as usize);
            self.ended -= 1;
        }
    }
}

fn all_of(sender: NodeId) -> std::ops::RangeInclusive<(NodeId, Option<GroupId>)> {
    (sender, None)..=(sender, Some(GroupId(u32::MAX)))
}
