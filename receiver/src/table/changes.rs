//! How an entry is found and changed, so that its cell, its alarms and its watches keep up.

use closedts_wire::{Lai, Promise, RangeId, fetch_ahead};

use super::{
    Entry, GroupSlot, NextLai, ReplicaId, Table, TableFull,
    cell::{Cell, Following},
    entry::Presence,
    row::Stored,
};
use crate::Woken;

impl Table {
    /// The items in order, with their ranges' rows brought into the cache ahead of their turn.
    #[inline]
    pub(crate) fn fetched<'a, T>(
        &self,
        items: &'a [T],
        range: impl Fn(&T) -> RangeId + Copy,
    ) -> impl Iterator<Item = &'a T> {
        fetch_ahead(
            items,
            move |item| self.index.prefetch_guess(range(item)),
            move |item| self.rows.prefetch(self.index.guess(range(item))),
        )
    }

    /// Gives a member of the group its next LAI, if that changes nothing else. Otherwise it does
    /// nothing, and the caller must [update](Self::update) the entry.
    #[inline(always)]
    pub(crate) fn try_advance(
        &self,
        range: RangeId,
        group: GroupSlot,
        next: NextLai,
    ) -> Option<Lai> {
        let row = self.rows.get(self.likely_slot(range)?);
        match &mut *row.stored.lock() {
            Stored::Packed(packed) if row.range() == range => {
                packed.try_advance((group, self.group_closed(group)), next, self.keeping())
            }
            _ => None,
        }
    }

    /// Keeps a promise, if the range has an entry.
    pub(crate) fn keep(&self, range: RangeId, promise: Promise) {
        self.update(range, |entry| entry.keep(promise, self.keeping()));
    }

    /// Changes the range's entry, if it has one.
    pub(crate) fn update<T>(
        &self,
        range: RangeId,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut change = Some(change);
        let mut update = |slot| {
            let change = |entry: &mut Entry| Some((change.take()?(entry), entry.is_vacant()));
            self.update_slot(slot, |occupant| occupant == range, change).0?
        };
        // A slot that has been freed still shows its last range, which may have another by now.
        let (result, is_vacant) =
            update(self.likely_slot(range)?).or_else(|| update(self.index.find(range)?))?;
        if is_vacant {
            self.free_if_vacant(range);
        }
        Some(result)
    }

    /// Changes the range's entry, which is created if need be. The change must not leave it vacant.
    pub(crate) fn upsert<T>(
        &self,
        range: RangeId,
        change: impl FnOnce(u32, &mut Entry) -> T,
    ) -> Result<T, TableFull> {
        let (mut change, mut slot) = (Some(change), self.index.guess(range));
        // It goes round again if the guess was wrong, or the entry was freed before it was locked.
        loop {
            if self.shows(slot, range) {
                let change = |entry: &mut Entry| Some(change.take()?(slot, entry));
                if let Some(result) =
                    self.update_slot(slot, |occupant| occupant == range, change).0.flatten()
                {
                    return Ok(result);
                }
            }
            let assign = |slot| self.rows.get(slot).assign(range);
            slot = self.index.find_or_add(range, assign, |slot| self.rows.get(slot).range())?;
        }
    }

    #[inline]
    pub(super) fn update_replica<T>(
        &self,
        replica: ReplicaId,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> (Option<T>, Woken) {
        self.update_slot(replica.slot, |_| self.replica_in(replica.slot) == Some(replica), change)
    }

    /// The one way to change an entry, but for the two of [`Packed`](super::row::Packed). `is_wanted`
    /// is given the slot's range, under its lock.
    #[inline]
    pub(super) fn update_slot<T>(
        &self,
        slot: u32,
        is_wanted: impl FnOnce(RangeId) -> bool,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> (Option<T>, Woken) {
        let (row, mut woken) = (self.rows.get(slot), Woken::default());
        let mut stored = row.stored.lock();
        if !is_wanted(row.range()) {
            return (None, woken);
        }
        let result = stored.change(row.range(), |entry| {
            self.disarm(slot, entry);
            let had_replica = entry.has_replica();
            let before = entry.waiters.is_some().then(|| self.cells.get(slot).contents());
            let result = change(entry);
            if had_replica || entry.has_replica() {
                let cell = self.cells.get(slot);
                cell.raise(entry.prune());
                cell.follow(following(entry));
                if before.is_some_and(|before| before != cell.contents()) {
                    entry.tell_watches();
                }
            }
            if entry.waiters.is_some() {
                woken = self.rearm(slot, entry);
            }
            result
        });
        drop(stored);
        (result, woken)
    }

    pub(super) fn free_if_vacant(&self, range: RangeId) {
        let vacate = |slot| {
            // Under one lock, or someone who came by a hint could fill it in between.
            let mut stored = self.rows.get(slot).stored.lock();
            let is_vacant = stored.inspect(range, Entry::is_vacant);
            if is_vacant {
                *stored = Stored::Free;
            }
            is_vacant
        };
        self.index
            .remove_if(range, vacate, |slot| self.cells.peek(slot).is_some_and(Cell::is_worn_out));
    }

    /// A slot that is the range's or lately was. There is none only if the range has none.
    #[inline(always)]
    fn likely_slot(&self, range: RangeId) -> Option<u32> {
        let guess = self.index.guess(range);
        if self.shows(guess, range) { Some(guess) } else { self.index.find(range) }
    }

    #[inline(always)]
    fn shows(&self, slot: u32, range: RangeId) -> bool {
        self.rows.peek(slot).is_some_and(|row| row.range() == range)
    }
}

#[inline]
fn following(entry: &Entry) -> Following {
    let mut groups = entry.usable_groups();
    match (entry.presence, groups.next(), groups.next()) {
        (Presence::Absent, ..) => Following::ABSENT,
        (Presence::Suspended, ..) | (_, _, Some(_)) => Following::ASK_ENTRY,
        (_, group, None) => Following::group(group.unwrap_or(GroupSlot::NONE)),
    }
}
