use closedts_wire::{Lai, Promise, RangeId, Reason, Timestamp};

use super::wait::Waiters;
use crate::few::Few;

/// Promises kept for one range: the best usable one, the oldest waiting ones, and the newest.
const KEPT_PROMISES: usize = 4;

/// A group's place in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupSlot(pub(crate) u32);

impl GroupSlot {
    /// A group with no members, whose timestamp is always none.
    pub(crate) const NONE: Self = Self(0);
}

/// What one sender says about a range now.
#[derive(Clone, Copy)]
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

/// Whether the node has a replica, and the LAI that it has applied.
#[derive(Clone, Copy, Default)]
pub(super) enum Presence {
    #[default]
    Absent,
    Suspended(Lai),
    Serving(Lai),
}

/// All that is known about one range.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) range: RangeId,
    pub(super) presence: Presence,
    /// At most one from each sender.
    pub(crate) claims: Few<Claim>,
    /// Promises that no longer move. Both LAI and timestamp rise along the list.
    pub(crate) kept: Few<Promise>,
    pub(super) waiters: Option<Box<Waiters>>,
}

const _: () = assert!(size_of::<Entry>() <= 72, "there is one for each range");

impl Entry {
    /// Keeps a promise, unless another makes it worthless.
    pub(crate) fn keep(&mut self, new: Promise) {
        let is_as_good = |old: &Promise| old.lai <= new.lai && old.closed >= new.closed;
        if new.closed == Timestamp::NONE || self.kept.iter().any(is_as_good) {
            return;
        }
        let usable = Some(new.lai) <= self.applied();
        let is_worse = |old: &Promise| old.closed <= new.closed && (usable || old.lai >= new.lai);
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
        self.presence = Presence::Serving(self.applied().unwrap_or_default().max(lai));
    }

    pub(super) fn suspend(&mut self) {
        if let Presence::Serving(applied) = self.presence {
            self.presence = Presence::Suspended(applied);
        }
    }

    #[inline]
    fn applied(&self) -> Option<Lai> {
        match self.presence {
            Presence::Absent => None,
            Presence::Suspended(applied) | Presence::Serving(applied) => Some(applied),
        }
    }

    /// The applied LAI, if there is a replica that can serve.
    #[inline]
    pub(super) fn serving(&self) -> Option<Lai> {
        match self.presence {
            Presence::Serving(applied) => Some(applied),
            _ => None,
        }
    }

    /// The groups whose timestamp the replica can serve.
    #[inline]
    pub(super) fn usable_groups(&self) -> impl Iterator<Item = GroupSlot> {
        let usable = |claim: &&Claim| claim.lai().is_some_and(|lai| Some(lai) <= self.serving());
        self.claims.iter().filter(usable).map(|claim| claim.group)
    }

    pub(super) fn is_vacant(&self) -> bool {
        matches!(self.presence, Presence::Absent) && self.claims.is_empty()
    }

    pub(super) fn reuse_for(&mut self, range: RangeId) {
        *self = Self { range, ..Self::default() };
    }
}
