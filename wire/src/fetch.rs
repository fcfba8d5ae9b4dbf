//! Work on many ranges waits mostly for memory. This has the processor fetch it in the meantime.

use std::ptr;

use branches::prefetch_read_data;

const CACHE_LINE: usize = 64;
/// Enough items to cover a miss, and few enough that their memory is still near at their turn.
const AHEAD: usize = 16;

/// Starts to bring a value into the cache, and does not wait for it.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    let bytes = ptr::from_ref(value).cast::<u8>();
    let offsets = (0..size_of::<T>()).step_by(CACHE_LINE).chain([size_of::<T>() - 1]);
    offsets.for_each(|offset| prefetch_read_data::<u8, 0>(bytes.wrapping_add(offset)));
}

/// The items in order. Each has been given to `first` well before its turn, and to `second` half as
/// long before, so `second` can [`prefetch`] through a pointer that `first` has fetched.
#[inline(always)]
pub fn fetch_ahead<T>(
    items: &[T],
    first: impl Fn(&T),
    second: impl Fn(&T),
) -> impl Iterator<Item = &T> {
    items.iter().take(2 * AHEAD).for_each(&first);
    items.iter().take(AHEAD).for_each(&second);
    items.iter().enumerate().map(move |(index, item)| {
        items.get(index + 2 * AHEAD).map(&first);
        items.get(index + AHEAD).map(&second);
        item
    })
}
