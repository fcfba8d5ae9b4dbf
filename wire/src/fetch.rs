//! Work on many ranges waits mostly for memory. This has the processor wait for many at once.

use std::hint::black_box;

use crate::RangeId;

/// Few enough that they are still in the first-level cache when their turn comes.
const TOGETHER: usize = 64;

/// An item of a list of ranges.
pub trait NamesRange {
    /// Its range.
    fn range(&self) -> RangeId;
}

impl NamesRange for RangeId {
    #[inline]
    fn range(&self) -> RangeId {
        *self
    }
}

impl<T> NamesRange for (RangeId, T) {
    #[inline]
    fn range(&self) -> RangeId {
        self.0
    }
}

/// The items in order. Ahead of each batch, `locate` gives each item's slot and then `touch` reads
/// something of it. Neither may take a lock, which would wait for one item's memory at a time.
#[inline]
pub fn fetch_ahead<T>(
    items: &[T],
    locate: impl Fn(&T) -> u32,
    touch: impl Fn(u32) -> u64,
) -> impl Iterator<Item = &T> {
    items.chunks(TOGETHER).flat_map(move |batch| {
        // Two loops, since each touch would otherwise wait for its own look-up.
        let mut slots = [0; TOGETHER];
        slots.iter_mut().zip(batch).for_each(|(slot, item)| *slot = locate(item));
        black_box(slots[..batch.len()].iter().fold(0, |any, &slot| any ^ touch(slot)));
        batch
    })
}
