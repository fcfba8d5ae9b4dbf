use once_cell::race::OnceBox;

use crate::{limits, prefetch};

const CHUNK: usize = if cfg!(loom) { 4 } else { 4096 };
const CHUNKS: usize = if cfg!(loom) { 2 } else { limits::TABLE_RANGES / CHUNK };

/// An array that grows on demand and never moves a value, so it is read without a lock.
pub struct Arena<T> {
    chunks: Box<[OnceBox<[T; CHUNK]>; CHUNKS]>,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { chunks: defaults() }
    }
}

impl<T: Default> Arena<T> {
    /// The value in a slot below [`limits::TABLE_RANGES`], which starts as the default.
    #[inline(always)]
    pub fn get(&self, slot: u32) -> &T {
        self.peek(slot).unwrap_or_else(|| self.grow_to(slot))
    }

    /// The value, unless its part of the array has never been used.
    #[inline(always)]
    pub fn peek(&self, slot: u32) -> Option<&T> {
        Some(&self.chunk(slot).get()?[slot as usize % CHUNK])
    }

    /// Starts to bring the value into the cache.
    #[inline(always)]
    pub fn prefetch(&self, slot: u32) {
        self.peek(slot).map(prefetch);
    }

    #[cold]
    #[inline(never)]
    fn grow_to(&self, slot: u32) -> &T {
        &self.chunk(slot).get_or_init(defaults)[slot as usize % CHUNK]
    }

    #[inline(always)]
    fn chunk(&self, slot: u32) -> &OnceBox<[T; CHUNK]> {
        &self.chunks[slot as usize / CHUNK % CHUNKS]
    }
}

fn defaults<T: Default, const N: usize>() -> Box<[T; N]> {
    let values: Box<[T]> = (0..N).map(|_| T::default()).collect();
    values.try_into().ok().expect("there are N")
}
