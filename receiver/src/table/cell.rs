use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use closedts_wire::Timestamp;

use super::GroupSlot;
use crate::sync::AtomicU64;

const FOLLOWING_BITS: u32 = if cfg!(test) { 3 } else { 16 };
const VERSION_BITS: u32 = 32 - FOLLOWING_BITS;
const GENERATION_SHIFT: u32 = FOLLOWING_BITS + VERSION_BITS;
const FOLLOWING_MASK: u64 = (1 << FOLLOWING_BITS) - 1;
const VERSION_MASK: u64 = ((1 << VERSION_BITS) - 1) << FOLLOWING_BITS;

/// Every value of a [`Following`] is below this.
pub(super) const GROUP_SLOTS: usize = 1 << FOLLOWING_BITS;
/// Those that are groups are below this.
pub(crate) const MAX_GROUPS: usize = Following::ASK_ENTRY.0 as usize;

const _: () = assert!(cfg!(test) || MAX_GROUPS == closedts_wire::limits::TABLE_GROUPS + 1);

/// What readers see of an entry. It is written only under the entry's lock.
pub(super) struct Cell {
    /// The newest usable timestamp that depends on no group. It only rises while a replica stays.
    settled: AtomicU64,
    /// From the top: the generation, which counts removed replicas; a version, which counts
    /// changes; and the [`Following`].
    word: AtomicU64,
}

/// The group whose timestamp the replica can serve, or why there is no single one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Following(u64);

impl Following {
    pub(super) const ABSENT: Self = Self(FOLLOWING_MASK);
    /// The replica is suspended, or two senders' groups are usable while its lease moves.
    pub(super) const ASK_ENTRY: Self = Self(FOLLOWING_MASK - 1);

    #[inline]
    pub(super) fn group(group: GroupSlot) -> Self {
        Self(group.0.into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Word(u64);

impl Word {
    #[inline]
    fn generation(self) -> u32 {
        (self.0 >> GENERATION_SHIFT) as u32
    }

    #[inline]
    fn following(self) -> Following {
        Following(self.0 & FOLLOWING_MASK)
    }
}

impl Default for Cell {
    fn default() -> Self {
        Self { settled: AtomicU64::new(0), word: AtomicU64::new(Following::ABSENT.0) }
    }
}

impl Cell {
    /// The closed timestamp of this generation's replica, or `None` if the entry must be asked.
    ///
    /// A member leaves its group before the group's timestamp moves. So if the word is the same
    /// after the timestamp is read, the timestamp was promised at the member's LAI.
    #[inline(always)]
    pub(super) fn read(
        &self,
        generation: u32,
        group_closed: impl Fn(GroupSlot) -> Timestamp,
    ) -> Option<Timestamp> {
        let mut word = self.word();
        while word.generation() == generation && word.following().0 < Following::ASK_ENTRY.0 {
            let closed = group_closed(GroupSlot(word.following().0 as u32)).max(self.settled());
            if std::mem::replace(&mut word, self.word()) == word {
                return Some(closed);
            }
        }
        None
    }

    #[inline]
    pub(super) fn settled(&self) -> Timestamp {
        Timestamp(self.settled.load(Acquire))
    }

    #[inline]
    pub(super) fn generation(&self) -> u32 {
        self.word().generation()
    }

    /// The generation of the replica, if there is one.
    #[inline]
    pub(super) fn occupant(&self) -> Option<u32> {
        let word = self.word();
        (word.following() != Following::ABSENT).then(|| word.generation())
    }

    /// A slot is retired long before its generation could wrap and revive an old handle.
    pub(super) fn is_worn_out(&self) -> bool {
        self.word().0.leading_zeros() == 0
    }

    #[inline]
    pub(super) fn raise(&self, closed: Timestamp) {
        if closed.0 > self.settled.load(Relaxed) {
            self.settled.store(closed.0, Release);
        }
    }

    /// Like `raise`, but a new replica inherits nothing from the last one.
    pub(super) fn admit(&self, closed: Timestamp) {
        match self.occupant() {
            Some(_) => self.raise(closed),
            None => self.settled.store(closed.0, Release),
        }
    }

    /// Call this after `raise`, so that a reader who finds the old group gone finds its timestamp.
    #[inline]
    pub(super) fn follow(&self, following: Following) {
        let old = Word(self.word.load(Relaxed));
        if old.following() != following {
            let generation = old.generation() + u32::from(following == Following::ABSENT);
            let version = old.0.wrapping_add(1 << FOLLOWING_BITS) & VERSION_MASK;
            self.word
                .store(u64::from(generation) << GENERATION_SHIFT | version | following.0, Release);
        }
    }

    #[inline]
    fn word(&self) -> Word {
        Word(self.word.load(Acquire))
    }
}
