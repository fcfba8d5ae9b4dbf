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
/// How many old hints each new slot restores after the cache has doubled.
const RESTORED_PER_SLOT: u32 = 4;

pub(super) struct Hints {
    buckets: Arena<Bucket>,
    /// All ones, and no less than any slot. A hint has its slot here and its range's hash above.
    slot_mask: AtomicU32,
}

/// The newest hint first.
#[derive(Default)]
#[repr(align(16))]
struct Bucket([AtomicU32; WAYS]);

struct Place {
    bucket: u32,
    tag: u32,
    slot_mask: u32,
}

impl Default for Hints {
    fn default() -> Self {
        Self { buckets: Arena::default(), slot_mask: AtomicU32::new(FEWEST_SLOTS - 1) }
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

    /// Racing calls may lose a hint, which costs one look-up in the index.
    pub(super) fn remember(&self, range: RangeId, slot: u32) {
        let Place { bucket, tag, slot_mask } = self.place(range);
        let mut hint = tag | slot;
        for way in &self.buckets.get(bucket).0 {
            let displaced = way.load(Relaxed);
            way.store(hint, Relaxed);
            if displaced & !slot_mask == tag {
                break;
            }
            hint = displaced;
        }
    }

    /// Makes room for a slot. Doubling voids every hint, so this returns a few older slots to
    /// [remember](Self::remember) again, and no one call pays for them all.
    pub(super) fn grow_to(&self, slot: u32) -> Range<u32> {
        let older = slot.checked_ilog2().map_or(0, |bits| 1 << bits);
        if slot > self.slot_mask.load(Relaxed) {
            self.slot_mask.fetch_max(2 * older - 1, Relaxed);
        }
        let first = (slot - older) * RESTORED_PER_SLOT;
        first..older.min(first + RESTORED_PER_SLOT)
    }

    #[inline(always)]
    fn place(&self, range: RangeId) -> Place {
        // Fibonacci hashing. Ids that defeat it only send their look-ups to the index.
        let hash = range.0.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let slot_mask = self.slot_mask.load(Relaxed);
        let buckets = u64::from(slot_mask / SLOTS_PER_BUCKET + 1);
        Place {
            bucket: (((hash >> 32) * buckets) >> 32) as u32,
            tag: hash as u32 & !slot_mask,
            slot_mask,
        }
    }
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
}
