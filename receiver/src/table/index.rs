//! Which slot each range has.

use std::ops::Range;

use closedts_wire::{RangeId, limits};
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

    pub(super) fn len(&self) -> usize {
        self.slots.len()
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

    /// Forgets the range if `vacate` empties its slot, and reuses that unless `is_worn_out`.
    pub(super) fn remove_if(
        &self,
        range: RangeId,
        vacate: impl FnOnce(u32) -> bool,
        is_worn_out: impl FnOnce(u32) -> bool,
    ) {
        let Some((_, slot)) = self.slots.remove_if(&Key(range), |_, &slot| vacate(slot)) else {
            return;
        };
        self.hints.forget(range);
        if !is_worn_out(slot) {
            self.unused.lock().freed.push(slot);
        }
    }

    /// Returns the slot, and some older ones whose hints are to be restored.
    fn allocate(&self) -> Result<(u32, Range<u32>), TableFull> {
        let Unused { from, freed } = &mut *self.unused.lock();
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
