use closedts_wire::{Lai, Promise, RangeId, Reason, Timestamp};

use super::wait::Waiters;
use crate::few::Few;

/// Promises kept for one range: the best usable one, the oldest waiting ones, and the newest.
const KEPT_PROMISES: usize = 4;

/// A group's place in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupSlot(pub(crate) u16);

impl GroupSlot {
    /// A group with no members, whose timestamp is always none.
    pub(crate) const NONE: Self = Self(0);
}

/// What one sender says about a range now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claim {
    /// For an active range, a group of the sender's that has no timestamp.
    pub(crate) group: GroupSlot,
    lai: Lai,
    pub(crate) reason: Option<Reason>,
}

impl Claim {
    pub(crate) fn member(group: GroupSlot, lai: Lai) -> Self {
        Self { group, lai, reason: None }
    }

    pub(crate) fn active(group: GroupSlot, reason: Reason) -> Self {
        Self { group, lai: Lai::default(), reason: Some(reason) }
    }

    /// The LAI, if the range is a member.
    #[inline]
    pub(crate) fn lai(&self) -> Option<Lai> {
        self.reason.is_none().then_some(self.lai)
    }
}

/// Whether the node has a replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Presence {
    #[default]
    Absent,
    Suspended,
    Serving,
}

/// Which promises are kept for a range that has no replica in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keeping {
    /// As many as for a replica that trails, since one may be reported at any LAI.
    #[default]
    Several,
    /// The newest. It is for a store whose own copy of the table keeps the ones that it needs.
    Newest,
}

/// All that is known about one range.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) range: RangeId,
    pub(super) presence: Presence,
    /// 0 while there is no replica.
    pub(super) applied: Lai,
    /// At most one from each sender.
    pub(crate) claims: Few<Claim>,
    /// Promises that no longer move. Both LAI and timestamp rise along the list.
    pub(crate) kept: Few<Promise>,
    pub(super) waiters: Option<Box<Waiters>>,
}

impl Entry {
    #[inline]
    pub(super) fn new(range: RangeId) -> Self {
        Self { range, ..Self::default() }
    }

    /// Keeps a promise, unless another makes it worthless.
    #[inline]
    pub(crate) fn keep(&mut self, new: Promise, keeping: Keeping) {
        let is_as_good = |old: &Promise| old.lai <= new.lai && old.closed >= new.closed;
        if new.closed == Timestamp::NONE || self.kept.iter().any(is_as_good) {
            return;
        }
        let displaces_older =
            self.applied().map_or(keeping == Keeping::Newest, |applied| new.lai <= applied);
        let is_worse =
            |old: &Promise| old.closed <= new.closed && (displaces_older || old.lai >= new.lai);
        while let Some(worse) = self.kept.iter().position(is_worse) {
            self.kept.remove(worse);
        }
        self.kept.insert(self.kept.partition_point(|old| old.closed < new.closed), new);
        // Dropping the oldest instead would starve a replica that always trails.
        if self.kept.len() > KEPT_PROMISES {
            self.kept.remove(KEPT_PROMISES - 1);
        }
    }

    /// Drops the usable promises but the best, and returns its timestamp.
    #[inline]
    pub(super) fn prune(&mut self) -> Timestamp {
        let Some(applied) = self.applied() else { return Timestamp::NONE };
        while self.kept.get(1).is_some_and(|next| next.lai <= applied) {
            self.kept.remove(0);
        }
        self.kept
            .first()
            .filter(|best| best.lai <= applied)
            .map_or(Timestamp::NONE, |best| best.closed)
    }

    #[inline]
    pub(super) fn apply(&mut self, lai: Lai) {
        (self.presence, self.applied) = (Presence::Serving, self.applied.max(lai));
    }

    pub(super) fn suspend(&mut self) {
        self.presence = Presence::Suspended;
    }

    pub(super) fn remove_replica(&mut self) {
        (self.presence, self.applied) = Default::default();
    }

    #[inline]
    pub(super) fn has_replica(&self) -> bool {
        self.presence != Presence::Absent
    }

    #[inline]
    fn applied(&self) -> Option<Lai> {
        self.has_replica().then_some(self.applied)
    }

    /// The applied LAI, if there is a replica that can serve.
    #[inline]
    pub(super) fn serving(&self) -> Option<Lai> {
        (self.presence == Presence::Serving).then_some(self.applied)
    }

    /// The groups whose timestamp the replica can serve.
    #[inline]
    pub(super) fn usable_groups(&self) -> impl Iterator<Item = GroupSlot> {
        let usable = |claim: &&Claim| claim.lai().is_some_and(|lai| Some(lai) <= self.serving());
        self.claims.iter().filter(usable).map(|claim| claim.group)
    }

    pub(super) fn is_vacant(&self) -> bool {
        !self.has_replica() && self.claims.is_empty()
    }
}
