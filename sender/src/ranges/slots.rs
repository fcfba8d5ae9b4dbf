//! The declared ranges, each in a slot that it keeps until it is dropped.

use std::{
    hash::BuildHasher,
    ops::{Index, IndexMut},
};

use closedts_wire::{RangeId, prefetch};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::Range;

/// Few enough that they are still in the cache at their turn.
pub(super) const FETCHED_TOGETHER: usize = 128;

#[derive(Default)]
pub(crate) struct RangeSlots {
    ranges: Slab<Range>,
    /// By the id that each slot holds, which a map would store again.
    index: HashTable<u32>,
    hasher: RandomState,
}

impl RangeSlots {
    pub(crate) fn len(&self) -> usize {
        self.ranges.len()
    }

    /// No slot in use is at or above this.
    pub(super) fn end(&self) -> u32 {
        self.ranges.iter().next_back().map_or(0, |(slot, _)| slot as u32 + 1)
    }

    pub(super) fn get(&self, slot: u32) -> Option<&Range> {
        self.ranges.get(slot as usize)
    }

    #[inline]
    pub(crate) fn find(&self, id: RangeId) -> Option<u32> {
        self.index.find(self.hasher.hash_one(id), |&slot| self[slot].id == id).copied()
    }

    /// The items in order, with their ranges brought into the cache ahead of their turn.
    #[inline]
    pub(crate) fn fetched<'a, T>(
        &self,
        items: &'a [T],
        id: impl Fn(&T) -> RangeId,
    ) -> impl Iterator<Item = &'a T> {
        items.chunks(FETCHED_TOGETHER).flat_map(move |batch| {
            self.fetch(batch.iter().map(&id));
            batch
        })
    }

    /// With nothing else in this loop, the processor overlaps the cache misses of many look-ups.
    #[inline]
    pub(super) fn fetch(&self, ids: impl Iterator<Item = RangeId>) {
        for id in ids {
            let likely = self.index.find(self.hasher.hash_one(id), |_| true);
            likely.and_then(|&slot| self.get(slot)).map(prefetch);
        }
    }

    /// Where the next range goes.
    pub(super) fn vacant(&self) -> u32 {
        self.ranges.vacant_key() as u32
    }

    /// The range must not have a slot.
    pub(super) fn insert(&mut self, range: Range) {
        let Self { ranges, index, hasher } = self;
        let (hash, slot) = (hasher.hash_one(range.id), ranges.insert(range) as u32);
        index.insert_unique(hash, slot, |&slot| hasher.hash_one(ranges[slot as usize].id));
    }

    pub(super) fn remove(&mut self, slot: u32) -> Range {
        let range = self.ranges.remove(slot as usize);
        let indexed = self.index.find_entry(self.hasher.hash_one(range.id), |&other| other == slot);
        indexed.expect("it was inserted").remove();
        range
    }
}

impl Index<u32> for RangeSlots {
    type Output = Range;

    #[inline]
    fn index(&self, slot: u32) -> &Range {
        &self.ranges[slot as usize]
    }
}

impl IndexMut<u32> for RangeSlots {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Range {
        &mut self.ranges[slot as usize]
    }
}
