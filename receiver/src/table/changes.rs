//! How an entry is found and changed, so that its cell, its alarms and its watches keep up.

use closedts_wire::{Lai, Promise, RangeId, fetch_ahead};

use super::{
    Entry, GroupSlot, NextLai, ReplicaId, Table, TableFull,
    cell::{Cell, Following},
    entry::Presence,
    row::Stored,
};
use crate::{Woken, few::Few};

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
        let row = self.rows.get(self.slot(range)?);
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
        self.update_slot(self.slot(range)?, |occupant| occupant == range, change).0
    }

    /// Changes the range's entry, which is created if need be. The change must not leave it vacant.
    pub(crate) fn upsert<T>(
        &self,
        range: RangeId,
        change: impl FnOnce(u32, &mut Entry) -> T,
    ) -> Result<T, TableFull> {
        let (mut change, mut hinted) = (Some(change), self.hinted_slot(range));
        // It goes round again if the entry is freed before it is locked.
        loop {
            let slot = hinted.take().map_or_else(|| self.find_or_add(range), Ok)?;
            let change = |entry: &mut Entry| Some(change.take()?(slot, entry));
            if let (Some(Some(result)), _) =
                self.update_slot(slot, |occupant| occupant == range, change)
            {
                return Ok(result);
            }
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
            let (had_replica, was_vacant) = (entry.has_replica(), entry.is_vacant());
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
            if entry.is_vacant() {
                entry.kept = Few::None;
            }
            if entry.is_vacant() != was_vacant {
                self.index.set_vacant(slot, !was_vacant);
            }
            result
        });
        drop(stored);
        (result, woken)
    }

    /// A vacant entry stays in the index until its slot is needed. That costs no memory, since slots
    /// are never given back, and a range whose lease moves or whose sender reconnects is soon back.
    fn find_or_add(&self, range: RangeId) -> Result<u32, TableFull> {
        let range_in = |slot| self.rows.get(slot).range();
        if let Some(vacant) = self.index.first_vacant() {
            if let Some(slot) = self.index.find(range) {
                return Ok(slot);
            }
            let free = |slot| {
                let is_free =
                    self.rows.get(slot).free_if_vacant(|| self.index.set_vacant(slot, false));
                is_free.then(|| !self.cells.peek(slot).is_some_and(Cell::is_worn_out))
            };
            self.index.remove_if(range_in(vacant), free);
        }
        match self.index.find_or_add(range, |slot| self.rows.get(slot).assign(range), range_in) {
            // Another thread has taken the slot that was freed.
            Err(_) if self.index.first_vacant().is_some() => self.find_or_add(range),
            added => added,
        }
    }

    /// The range's slot, if it has one. Check it under its lock, since it may be freed meanwhile.
    #[inline(always)]
    pub(crate) fn slot(&self, range: RangeId) -> Option<u32> {
        self.hinted_slot(range).or_else(|| self.index.find(range))
    }

    #[inline(always)]
    fn hinted_slot(&self, range: RangeId) -> Option<u32> {
        let guess = self.index.guess(range);
        self.rows.peek(guess)?.surely_holds(range).then_some(guess)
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
