//! How an [`Entry`] is stored. Nearly all have one sender, one kept promise and no waiter, and those
//! are packed into 32 bytes.

use std::sync::atomic::Ordering::{Acquire, Release};

use closedts_wire::{
    Lai, Promise, RangeId, Reason, Timestamp,
    sync::{AtomicU64, Mutex},
};

use super::{
    Claim, Entry, GroupSlot,
    entry::{Keeping, Presence},
};
use crate::few::Few;

/// One slot of the table.
#[derive(Default)]
pub(super) struct Row {
    /// Changes only under the lock, and only while there is no replica. It is 0 while free.
    range: AtomicU64,
    pub(super) stored: Mutex<Stored>,
}

#[derive(Default)]
pub(super) enum Stored {
    /// No range has the slot.
    #[default]
    Free,
    Packed(Packed),
    Boxed(Box<Entry>),
}

const _: () = assert!(size_of::<Stored>() == 32, "there is one for each range");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Packed {
    presence: Presence,
    applied: Lai,
    /// That of the one claim, or [`GroupSlot::NONE`].
    group: GroupSlot,
    reason: Option<Reason>,
    /// The member's LAI, or else the kept promise's.
    lai: Lai,
    /// The kept promise, unless this is none. Its LAI is `kept_behind` below `lai`.
    kept_closed: Timestamp,
    kept_behind: u32,
}

/// A member's next LAI.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NextLai {
    Absolute(Lai),
    Growth(u64),
}

impl NextLai {
    #[inline]
    pub(crate) fn after(self, old: Lai) -> Option<Lai> {
        match self {
            Self::Absolute(lai) => Some(lai),
            Self::Growth(growth) => old.0.checked_add(growth).map(Lai),
        }
    }
}

impl Row {
    #[inline(always)]
    pub(super) fn range(&self) -> RangeId {
        RangeId(self.range.load(Acquire))
    }

    /// Gives a free slot to a range.
    pub(super) fn assign(&self, range: RangeId) {
        let mut stored = self.stored.lock();
        self.range.store(range.0, Release);
        *stored = Stored::new(Entry::new(range));
    }

    /// Range 0 cannot be told from a free slot without the lock.
    #[inline(always)]
    pub(super) fn surely_holds(&self, range: RangeId) -> bool {
        self.range() == range && range != RangeId(0)
    }

    /// Under one lock, or someone who came by a hint could fill it in between.
    pub(super) fn free_if_vacant(&self, on_free: impl FnOnce()) -> bool {
        let mut stored = self.stored.lock();
        let is_vacant = stored.inspect(self.range(), Entry::is_vacant);
        if is_vacant {
            *stored = Stored::Free;
            self.range.store(0, Release);
            on_free();
        }
        is_vacant
    }
}

impl Stored {
    #[inline]
    fn new(entry: Entry) -> Self {
        Packed::of(&entry).map_or_else(|| Self::Boxed(Box::new(entry)), Self::Packed)
    }

    /// A free slot looks like an entry with nothing in it.
    #[inline]
    pub(super) fn inspect<T>(&self, range: RangeId, look: impl FnOnce(&Entry) -> T) -> T {
        match self {
            Self::Free => look(&Entry::new(range)),
            Self::Packed(packed) => look(&packed.entry(range)),
            Self::Boxed(entry) => look(entry),
        }
    }

    /// Does nothing to a free slot.
    #[inline]
    pub(super) fn change<T>(
        &mut self,
        range: RangeId,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut unpacked = None;
        let entry = match self {
            Self::Free => return None,
            Self::Packed(packed) => unpacked.insert(packed.entry(range)),
            Self::Boxed(entry) => &mut **entry,
        };
        let result = change(entry);
        match (Packed::of(entry), unpacked) {
            (Some(packed), _) => *self = Self::Packed(packed),
            (None, Some(entry)) => *self = Self::Boxed(Box::new(entry)),
            (None, None) => {}
        }
        Some(result)
    }
}

/// The two changes that every write causes, for when they leave the cell as it is. Each does what
/// [`Entry`] would, or else nothing.
impl Packed {
    /// Takes an applied LAI, if that makes no promise usable that was not.
    #[inline]
    pub(super) fn try_apply(&mut self, lai: Lai) -> bool {
        let is_caught_up = self.presence == Presence::Serving && self.lai <= self.applied;
        if is_caught_up {
            self.applied = self.applied.max(lai);
        }
        is_caught_up
    }

    /// Gives a member of the group its next LAI, if the replica has applied that or none matters.
    /// `closed` is the group's timestamp, which the cell goes on following.
    #[inline]
    pub(super) fn try_advance(
        &mut self,
        (group, closed): (GroupSlot, Timestamp),
        next: NextLai,
        keeping: Keeping,
    ) -> Option<Lai> {
        let lai = next.after(self.lai)?;
        let needs_only_the_newest = match self.presence {
            Presence::Serving => lai <= self.applied,
            Presence::Suspended => false,
            Presence::Absent => keeping == Keeping::Newest,
        };
        if self.group != group || self.reason.is_some() || !needs_only_the_newest {
            return None;
        }
        let kept = if closed > self.kept_closed {
            Promise { lai: self.lai, closed }
        } else {
            self.kept()?
        };
        let kept_behind =
            lai.0.checked_sub(kept.lai.0).filter(|_| lai >= self.lai)?.try_into().ok()?;
        (self.lai, self.kept_closed, self.kept_behind) = (lai, kept.closed, kept_behind);
        Some(lai)
    }
}

impl Packed {
    #[inline]
    fn of(entry: &Entry) -> Option<Self> {
        if entry.claims.len() > 1 || entry.kept.len() > 1 || entry.waiters.is_some() {
            return None;
        }
        let (claim, kept) = (entry.claims.first(), entry.kept.first());
        let lai = claim.and_then(Claim::lai).or(kept.map(|kept| kept.lai)).unwrap_or_default();
        let kept_behind = kept.map_or(Some(0), |kept| lai.0.checked_sub(kept.lai.0))?;
        Some(Self {
            presence: entry.presence,
            applied: entry.applied,
            group: claim.map_or(GroupSlot::NONE, |claim| claim.group),
            reason: claim.and_then(|claim| claim.reason),
            lai,
            kept_closed: kept.map_or(Timestamp::NONE, |kept| kept.closed),
            kept_behind: kept_behind.try_into().ok()?,
        })
    }

    #[inline]
    fn entry(&self, range: RangeId) -> Entry {
        let claims = match (self.group, self.reason) {
            (GroupSlot::NONE, _) => Few::None,
            (group, None) => Few::One(Claim::member(group, self.lai)),
            (group, Some(reason)) => Few::One(Claim::active(group, reason)),
        };
        let kept = self.kept().map_or(Few::None, Few::One);
        Entry { range, presence: self.presence, applied: self.applied, claims, kept, waiters: None }
    }

    #[inline]
    fn kept(&self) -> Option<Promise> {
        let lai = Lai(self.lai.0 - u64::from(self.kept_behind));
        (self.kept_closed != Timestamp::NONE).then_some(Promise { lai, closed: self.kept_closed })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    const GROUP: GroupSlot = GroupSlot(1);

    fn any_lai() -> impl Strategy<Value = Lai> {
        select(vec![0, 1, 2, 3, 1 << 32, (1 << 32) + 2, u64::MAX]).prop_map(Lai)
    }

    prop_compose! {
        fn any_entry()(
            presence in select(vec![Presence::Absent, Presence::Suspended, Presence::Serving]),
            (applied, member, kept) in (any_lai(), any_lai(), any_lai()),
            (claim, closed) in (0..4, 0..4u64),
        ) -> Packed {
            let mut entry = Entry { presence, ..Entry::new(RangeId(7)) };
            entry.applied = if presence == Presence::Absent { Lai(0) } else { applied };
            entry.claims = match claim {
                0 => Few::None,
                1 => Few::One(Claim::active(GroupSlot(3), Reason::Frozen)),
                group => Few::One(Claim::member(GroupSlot(group as u16 - 1), member)),
            };
            entry.keep(Promise { lai: kept, closed: Timestamp(closed) }, Keeping::Several);
            let packed = Packed::of(&entry);
            if let Some(again) = packed.map(|packed| packed.entry(entry.range)) {
                assert_eq!((&*again.claims, &*again.kept), (&*entry.claims, &*entry.kept));
            }
            packed.unwrap_or(Packed::of(&Entry::new(entry.range)).unwrap())
        }
    }

    /// What decides the cell.
    fn usable(entry: &mut Entry) -> (Vec<GroupSlot>, Timestamp) {
        (entry.usable_groups().collect(), entry.prune())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        #[test]
        fn a_quick_apply_does_what_the_entry_would(mut packed in any_entry(), lai in any_lai()) {
            let mut entry = packed.entry(RangeId(7));
            let before = usable(&mut entry);
            if packed.try_apply(lai) {
                entry.apply(lai);
                prop_assert_eq!(usable(&mut entry), before);
            }
            prop_assert_eq!(Packed::of(&entry), Some(packed));
        }

        #[test]
        fn a_quick_advance_does_what_the_entry_would(
            mut packed in any_entry(),
            (lai, closed) in (any_lai(), 0..4u64),
            keeping in select(vec![Keeping::Newest, Keeping::Several]),
        ) {
            let (mut entry, closed) = (packed.entry(RangeId(7)), Timestamp(closed));
            let (groups, settled) = usable(&mut entry);
            if packed.try_advance((GROUP, closed), NextLai::Absolute(lai), keeping).is_some() {
                let old = entry.claims.remove(0);
                prop_assert_eq!(old.group, GROUP);
                entry.keep(Promise { lai: old.lai().unwrap(), closed }, keeping);
                entry.claims.insert(0, Claim::member(GROUP, lai));
                let after = usable(&mut entry);
                prop_assert!(after.0 == groups && after.1 <= settled.max(closed));
            }
            prop_assert_eq!(Packed::of(&entry), Some(packed));
        }
    }
}
