//! Which slot each range has.

use std::ops::Range;

use closedts_wire::{RangeId, feed::Slots, limits};
use dashmap::DashMap;
use parking_lot::Mutex;

use super::{TableFull, hints::Hints};

/// Growing a shard blocks its readers, so each is kept small.
const SHARDS: usize = if cfg!(loom) { 2 } else { 128 };

/// A slot may pass to another range as soon as it has been looked up, so check it where it is used.
pub(super) struct Index {
    slots: DashMap<Key, u32, foldhash::fast::RandomState>,
    hints: Hints,
    unused: Mutex<Unused>,
    capacity: usize,
}

/// Aligned like the slot beside it, so that the map has no padding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
struct Key(RangeId);

#[derive(Default)]
struct Unused {
    /// No slot at or above this has been handed out.
    from: u32,
    freed: Vec<u32>,
    /// Still in the map, but with nothing in them. It changes only under the slot's lock.
    vacant: Slots,
}

impl Index {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            slots: DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS),
            hints: Hints::default(),
            unused: Mutex::default(),
            capacity: capacity.min(limits::TABLE_RANGES),
        }
    }

    /// How many ranges have a slot that is not vacant.
    pub(super) fn len(&self) -> usize {
        self.slots.len().saturating_sub(self.unused.lock().vacant.len() as usize)
    }

    pub(super) fn set_vacant(&self, slot: u32, is_vacant: bool) {
        let vacant = &mut self.unused.lock().vacant;
        _ = if is_vacant { vacant.insert(slot) } else { vacant.remove(slot) };
    }

    pub(super) fn first_vacant(&self) -> Option<u32> {
        self.unused.lock().vacant.min()
    }

    /// No slot at or above this has been handed out.
    pub(super) fn slots_end(&self) -> u32 {
        self.unused.lock().from
    }

    /// Most likely the range's slot, and otherwise any. It takes no lock.
    #[inline(always)]
    pub(super) fn guess(&self, range: RangeId) -> u32 {
        self.hints.guess(range)
    }

    #[inline(always)]
    pub(super) fn prefetch_guess(&self, range: RangeId) {
        self.hints.prefetch(range);
    }

    pub(super) fn find(&self, range: RangeId) -> Option<u32> {
        let slot = *self.slots.get(&Key(range))?;
        if self.hints.guess(range) != slot {
            self.hints.remember(range, slot);
        }
        Some(slot)
    }

    /// `assign` readies a new slot before anyone can find it. `range_in` tells whose a slot is.
    pub(super) fn find_or_add(
        &self,
        range: RangeId,
        assign: impl FnOnce(u32),
        range_in: impl Fn(u32) -> RangeId,
    ) -> Result<u32, TableFull> {
        let add = || {
            let (slot, unhinted) = self.allocate()?;
            assign(slot);
            unhinted.for_each(|older| self.hints.remember(range_in(older), older));
            Ok(slot)
        };
        let slot = *self.slots.entry(Key(range)).or_try_insert_with(add)?;
        self.hints.remember(range, slot);
        Ok(slot)
    }

    /// Forgets the range if `free` empties its slot, and then says whether that may be used again.
    pub(super) fn remove_if(&self, range: RangeId, free: impl FnOnce(u32) -> Option<bool>) {
        let mut is_reusable = None;
        let removed = self.slots.remove_if(&Key(range), |_, &slot| {
            is_reusable = free(slot);
            is_reusable.is_some()
        });
        if let Some((_, slot)) = removed {
            self.hints.forget(range);
            self.unused.lock().freed.extend(is_reusable.unwrap_or(false).then_some(slot));
        }
    }

    /// Returns the slot, and some older ones whose hints are to be restored.
    fn allocate(&self) -> Result<(u32, Range<u32>), TableFull> {
        let Unused { from, freed, .. } = &mut *self.unused.lock();
        match freed.pop() {
            Some(slot) => Ok((slot, 0..0)),
            None if *from as usize >= self.capacity => Err(TableFull(self.capacity)),
            None => {
                let slot = std::mem::replace(from, *from + 1);
                Ok((slot, self.hints.grow_to(slot)))
            }
        }
    }
}
