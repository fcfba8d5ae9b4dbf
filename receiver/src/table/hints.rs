//! A cache in front of the table's index. It takes no lock, so the processor can overlap many
//! look-ups. Any hint may be wrong, and whoever takes one checks it against the slot.

use std::{
    ops::Range,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use closedts_wire::{Arena, RangeId};

const WAYS: usize = 4;
/// Two hints for each slot leave about one range in thirty without one.
const SLOTS_PER_BUCKET: u32 = 2;
const FEWEST_SLOTS: u32 = 4;
const ERA_SHIFT: u32 = 30;
const ERA_MASK: u32 = !0 << ERA_SHIFT;
/// How many old hints each new slot restores after the cache has doubled.
const RESTORED_PER_SLOT: u32 = 4;

pub(super) struct Hints {
    buckets: Arena<Bucket>,
    /// The bits of a hint that hold the slot, which grow with the table, and the current era.
    layout: AtomicU32,
}

/// ```text
/// 31   30 29                 0
/// | era |  hash  |    slot    |
/// ```
///
/// The era goes round 1, 2, 3 as the cache doubles. A way of another era is free.
#[derive(Default)]
#[repr(align(16))]
struct Bucket([AtomicU32; WAYS]);

struct Place {
    bucket: u32,
    /// The era and the hash.
    tag: u32,
    slot_mask: u32,
}

impl Default for Hints {
    fn default() -> Self {
        Self { buckets: Arena::default(), layout: AtomicU32::new(layout(FEWEST_SLOTS)) }
    }
}

impl Hints {
    /// Most likely the range's slot, and otherwise any.
    #[inline(always)]
    pub(super) fn guess(&self, range: RangeId) -> u32 {
        let Place { bucket, tag, slot_mask } = self.place(range);
        let Some(Bucket(ways)) = self.buckets.peek(bucket) else { return 0 };
        // The hint with this tag comes out greatest, with no branch to mispredict.
        let matched = |way: &AtomicU32| way.load(Relaxed) ^ !(tag | slot_mask);
        ways.iter().map(matched).fold(0, u32::max) & slot_mask
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, range: RangeId) {
        self.buckets.prefetch(self.place(range).bucket);
    }

    /// It displaces no other range's hint, so look-ups that miss again write nothing. Racing calls
    /// may lose a hint, which the next look-up then restores.
    pub(super) fn remember(&self, range: RangeId, slot: u32) {
        let place = self.place(range);
        let Bucket(ways) = self.buckets.get(place.bucket);
        let is_free = |way: &&AtomicU32| (way.load(Relaxed) ^ place.tag) & ERA_MASK != 0;
        if let Some(way) = place.own_way(ways).or_else(|| ways.iter().find(is_free)) {
            way.store(place.tag | slot, Relaxed);
        }
    }

    pub(super) fn forget(&self, range: RangeId) {
        let place = self.place(range);
        place.own_way(&self.buckets.get(place.bucket).0).inspect(|way| way.store(0, Relaxed));
    }

    /// Makes room for the next slot. Doubling voids every hint, so this returns a few older slots to
    /// [remember](Self::remember) again, and no one call pays for them all.
    pub(super) fn grow_to(&self, slot: u32) -> Range<u32> {
        let older = slot.checked_ilog2().map_or(0, |bits| 1 << bits);
        if slot == older && slot >= FEWEST_SLOTS {
            self.layout.store(layout(2 * slot), Relaxed);
        }
        let first = (slot - older) * RESTORED_PER_SLOT;
        first..older.min(first + RESTORED_PER_SLOT)
    }

    #[inline(always)]
    fn place(&self, range: RangeId) -> Place {
        // Fibonacci hashing. Ids that defeat it only send their look-ups to the index.
        let hash = range.0.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let layout = self.layout.load(Relaxed);
        let (era, slot_mask) = (layout & ERA_MASK, layout & !ERA_MASK);
        let buckets = u64::from(slot_mask / SLOTS_PER_BUCKET + 1);
        Place {
            bucket: (((hash >> 32) * buckets) >> 32) as u32,
            tag: hash as u32 & !(ERA_MASK | slot_mask) | era,
            slot_mask,
        }
    }
}

impl Place {
    fn own_way<'a>(&self, ways: &'a [AtomicU32]) -> Option<&'a AtomicU32> {
        ways.iter().find(|way| way.load(Relaxed) & !self.slot_mask == self.tag)
    }
}

fn layout(slots: u32) -> u32 {
    (slots.ilog2() % 3 + 1) << ERA_SHIFT | (slots - 1)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn most_hints_survive_growth_whatever_the_stride_of_the_ids() {
        for stride in [1, 7, 1000, 1 << 10, 1 << 22, 0x2545_F491_4F6C_DD1D] {
            let (hints, range) =
                (Hints::default(), |slot| RangeId(u64::wrapping_mul(stride, slot)));
            for slot in 0..100_000 {
                let again = hints.grow_to(slot);
                again.chain([slot]).for_each(|slot| hints.remember(range(slot.into()), slot));
            }
            let hits = (0..100_000).filter(|&slot| hints.guess(range(slot.into())) == slot).count();
            assert!(hits > 90_000, "{hits} hits at a stride of {stride}");
        }
    }

    #[test]
    fn ranges_that_come_and_go_leave_room_for_more() {
        let hints = Hints::default();
        for range in (0..1000).map(RangeId) {
            hints.remember(range, 3);
            assert_eq!(hints.guess(range), 3);
            hints.forget(range);
        }
    }
}
