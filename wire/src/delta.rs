use crate::{GroupId, Lai, NodeId, Promise, RangeId, Reason, Timestamp};

/// A change to what one sender says.
///
/// A sender says one thing about a range at a time: it is a member of one group, or it is active,
/// or it is not the sender's. Apply the fields in order, and the groups' timestamps last of all, so
/// that no range meets a timestamp that was not promised for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// The sender's groups, and all that it said about ranges, end here.
    pub restart: bool,
    /// Ranges that are no longer the sender's. Unknown ones are ignored.
    pub removed: Vec<RangeId>,
    /// Ranges that follow no group.
    pub active: Vec<(RangeId, Reason)>,
    /// Groups that are new, gain members or move their timestamp.
    pub groups: Vec<GroupDelta>,
    /// Promises for single ranges.
    pub promises: Vec<(RangeId, Promise)>,
}

/// One item of a feed: a delta, and whose it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// Every sender restarts before the delta applies.
    pub restart_all: bool,
    /// Whose delta it is. A sender's own feed leaves that to its consumers, and says node 0.
    pub sender: NodeId,
    /// What changed. In a table's feed, no group has `advanced` entries.
    pub delta: Delta,
}

/// A change to inactive ranges that share a policy and a timestamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupDelta {
    /// The group.
    pub id: GroupId,
    /// Creates the group under this policy name, unless it exists.
    pub create: Option<String>,
    /// Ranges that are members from now on, at these LAIs.
    pub added: Vec<(RangeId, Lai)>,
    /// Members whose LAI grows by this much.
    pub advanced: Vec<(RangeId, u64)>,
    /// The new timestamp of every member, or [`Timestamp::NONE`] to keep the old one.
    pub closed: Timestamp,
    /// For diagnosis: the members' one lease has started or stopped holding the timestamp back.
    pub lease_expired: Option<bool>,
}

/// The new timestamp of every member of one sender's group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupTimestamp {
    /// Whose group it is.
    pub sender: NodeId,
    /// The group.
    pub group: GroupId,
    /// Its timestamp.
    pub closed: Timestamp,
}

impl GroupDelta {
    /// No change to the group.
    pub fn new(id: GroupId) -> Self {
        Self { id, ..Self::default() }
    }

    /// Whether it moves the timestamp, and does nothing else.
    pub fn only_ticks(&self) -> bool {
        let Self { create, added, advanced, closed, lease_expired, .. } = self;
        let changes_members = create.is_some() || !added.is_empty() || !advanced.is_empty();
        *closed != Timestamp::NONE && !changes_members && lease_expired.is_none()
    }
}

impl Delta {
    /// Ends everything that the sender said, and says nothing new.
    pub fn restart() -> Self {
        Self { restart: true, ..Self::default() }
    }

    /// How many range entries there are. An idle tick has none.
    pub fn entries(&self) -> usize {
        let members: usize = self.groups.iter().map(|g| g.added.len() + g.advanced.len()).sum();
        self.removed.len() + self.active.len() + members + self.promises.len()
    }

    /// The range of each entry.
    pub fn ranges(&self) -> impl Iterator<Item = RangeId> {
        let members = self.groups.iter().flat_map(|g| ids(&g.added).chain(ids(&g.advanced)));
        let removed = self.removed.iter().copied();
        removed.chain(ids(&self.active)).chain(members).chain(ids(&self.promises))
    }

    /// The change to one group, which is added if there is none yet.
    pub fn group_mut(&mut self, id: GroupId) -> &mut GroupDelta {
        let position = self.groups.iter().position(|group| group.id == id).unwrap_or_else(|| {
            self.groups.push(GroupDelta::new(id));
            self.groups.len() - 1
        });
        &mut self.groups[position]
    }

    /// Puts each list in id order. Entries for one range keep their order.
    pub fn sort(&mut self) {
        self.removed.sort_unstable();
        self.active.sort_by_key(|entry| entry.0);
        self.promises.sort_by_key(|entry| entry.0);
        for group in &mut self.groups {
            group.added.sort_by_key(|entry| entry.0);
            group.advanced.sort_by_key(|entry| entry.0);
        }
    }

    /// Cuts the delta into parts of at most `limit` entries that have the same effect in turn.
    /// Timestamps go with the last part, so it is safe to stop after any of them.
    pub fn split(self, limit: usize) -> Vec<Self> {
        if self.entries() <= limit {
            return vec![self];
        }
        let first = Self { restart: self.restart, ..Self::default() };
        let mut parts = Parts { full: Vec::new(), last: first, limit };
        for group in self.groups.iter().filter(|group| group.create.is_some()) {
            parts.last.group_mut(group.id).create.clone_from(&group.create);
        }
        for group in self.groups.iter().filter(|group| group.lease_expired.is_some()) {
            parts.last.group_mut(group.id).lease_expired = group.lease_expired;
        }
        parts.fill(&self.removed, |part| &mut part.removed);
        parts.fill(&self.active, |part| &mut part.active);
        for group in &self.groups {
            parts.fill(&group.added, |part| &mut part.group_mut(group.id).added);
            parts.fill(&group.advanced, |part| &mut part.group_mut(group.id).advanced);
        }
        parts.fill(&self.promises, |part| &mut part.promises);
        for group in self.groups.iter().filter(|group| group.closed != Timestamp::NONE) {
            parts.last.group_mut(group.id).closed = group.closed;
        }
        parts.full.push(parts.last);
        parts.full
    }
}

fn ids<T>(entries: &[(RangeId, T)]) -> impl Iterator<Item = RangeId> {
    entries.iter().map(|entry| entry.0)
}

struct Parts {
    full: Vec<Delta>,
    last: Delta,
    limit: usize,
}

impl Parts {
    fn fill<T: Copy>(&mut self, mut entries: &[T], list: impl Fn(&mut Delta) -> &mut Vec<T>) {
        while !entries.is_empty() {
            if self.last.entries() == self.limit {
                self.full.push(std::mem::take(&mut self.last));
            }
            let room = self.limit - self.last.entries();
            let (now, later) = entries.split_at(room.min(entries.len()));
            list(&mut self.last).extend_from_slice(now);
            entries = later;
        }
    }
}
