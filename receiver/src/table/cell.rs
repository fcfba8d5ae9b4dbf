use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use closedts_wire::{Timestamp, sync::AtomicU64};

use super::GroupSlot;

const FOLLOWING_BITS: u32 = if cfg!(loom) { 3 } else { 16 };
const VERSION_BITS: u32 = 31 - FOLLOWING_BITS;
const HAD_LOCKS: u64 = 1 << 31;
const SERIAL_SHIFT: u32 = 32;
const FOLLOWING_MASK: u64 = (1 << FOLLOWING_BITS) - 1;
const VERSION_MASK: u64 = ((1 << VERSION_BITS) - 1) << FOLLOWING_BITS;

/// Every value of a [`Following`] is below this.
pub(super) const GROUP_SLOTS: usize = 1 << FOLLOWING_BITS;
/// Those that are groups are below this.
pub(crate) const MAX_GROUPS: usize = Following::ASK_ENTRY.0 as usize;

const _: () = assert!(cfg!(loom) || MAX_GROUPS == closedts_wire::limits::TABLE_GROUPS + 1);

/// What readers see of an entry. It is written only under the entry's lock.
pub(super) struct Cell {
    /// The newest usable timestamp that depends on no group. It only rises while a replica stays.
    settled: AtomicU64,
    /// ```text
    /// 63         32     31      30       16 15          0
    /// |   serial   | had locks |  version  |  following  |
    /// ```
    ///
    /// Only a replica that has had locks has anything in the table's `locks`, so no other looks there.
    ///
    /// The serial counts removed replicas, and never wraps. The version counts changes of the
    /// [`Following`], and may wrap. A reader then finds the same word twice although the range left
    /// its group and came back. That is harmless: the word names a group only while the replica can
    /// serve its timestamp, which has not gone down since the reader loaded it. It would take a
    /// group's slot being freed and reused as well, all within one reader's pause.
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
    fn serial(self) -> u32 {
        (self.0 >> SERIAL_SHIFT) as u32
    }

    #[inline]
    fn following(self) -> Following {
        Following(self.0 & FOLLOWING_MASK)
    }

    #[inline]
    fn group(self) -> Option<GroupSlot> {
        let Following(group) = self.following();
        (group < Following::ASK_ENTRY.0).then_some(GroupSlot(group as u16))
    }
}

impl Default for Cell {
    fn default() -> Self {
        Self { settled: AtomicU64::new(0), word: AtomicU64::new(Following::ABSENT.0) }
    }
}

impl Cell {
    /// The closed timestamp of the replica, if `is_wanted` accepts its serial and the entry need not be
    /// asked. What `is_wanted` reads of the slot is read while that replica has it.
    ///
    /// A member leaves its group before the group's timestamp moves. So if the word is the same
    /// after the timestamp is read, the timestamp was promised at the member's LAI.
    #[inline(always)]
    pub(super) fn read(
        &self,
        is_wanted: impl FnOnce(u32) -> bool,
        group_closed: impl Fn(GroupSlot) -> Timestamp,
        below_locks: impl FnOnce() -> Timestamp,
    ) -> Option<Timestamp> {
        let word = self.word();
        let group = word.group().filter(|_| is_wanted(word.serial()))?;
        let mut servable = group_closed(group).max(self.settled());
        // The locks second: one counts before its LAI does, so what was closed above cannot have passed it.
        if word.0 & HAD_LOCKS != 0 {
            servable = servable.min(below_locks());
        }
        (self.word() == word).then_some(servable)
    }

    #[inline]
    pub(super) fn has_had_locks(&self) -> bool {
        self.word().0 & HAD_LOCKS != 0
    }

    /// Call this after the first lock is stored.
    #[inline]
    pub(super) fn note_locks(&self) {
        self.word.store(self.word.load(Relaxed) | HAD_LOCKS, Release);
    }

    /// The group that this serial's replica follows and its settled timestamp, unless the entry must
    /// be asked. They may be from two moments, so the caller must be told of changes.
    pub(super) fn group_and_settled(&self, serial: u32) -> Option<(GroupSlot, Timestamp)> {
        let word = self.word();
        word.group().filter(|_| word.serial() == serial).map(|group| (group, self.settled()))
    }

    /// To tell whether a change under the entry's lock has changed anything.
    #[inline]
    pub(super) fn contents(&self) -> (u64, u64) {
        (self.word.load(Relaxed), self.settled.load(Relaxed))
    }

    #[inline]
    pub(super) fn settled(&self) -> Timestamp {
        Timestamp(self.settled.load(Acquire))
    }

    #[inline]
    pub(super) fn serial(&self) -> u32 {
        self.word().serial()
    }

    /// The serial of the replica, if there is one.
    #[inline]
    pub(super) fn occupant(&self) -> Option<u32> {
        let word = self.word();
        (word.following() != Following::ABSENT).then(|| word.serial())
    }

    /// A slot is retired long before its serial could wrap and revive an old handle.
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
            let serial = old.serial() + u32::from(following == Following::ABSENT);
            let version = old.0.wrapping_add(1 << FOLLOWING_BITS) & VERSION_MASK;
            let had_locks = if serial == old.serial() { old.0 & HAD_LOCKS } else { 0 };
            let word = u64::from(serial) << SERIAL_SHIFT | had_locks | version | following.0;
            self.word.store(word, Release);
        }
    }

    #[inline]
    fn word(&self) -> Word {
        Word(self.word.load(Acquire))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_worn_out_before_its_serial_could_wrap() {
        let cell = Cell::default();
        cell.word.store(u64::from(u32::MAX / 2) << SERIAL_SHIFT, Relaxed);
        assert!(!cell.is_worn_out());
        cell.follow(Following::ABSENT);
        assert!(cell.is_worn_out());
    }

    #[test]
    fn the_version_wraps_without_touching_the_serial() {
        let cell = Cell::default();
        let groups = [1, 2].map(GroupSlot).into_iter().cycle().take(3 << VERSION_BITS);
        groups.for_each(|group| cell.follow(Following::group(group)));
        assert_eq!(
            cell.read(|serial| serial == 0, |group| Timestamp(group.0.into()), || Timestamp::NONE),
            Some(Timestamp(2))
        );
    }
}
