use std::sync::OnceLock;

use crate::limits;

const CHUNK: usize = if cfg!(loom) { 4 } else { 1024 };
const CHUNKS_PER_PAGE: usize = 256;
const PAGES: usize = if cfg!(loom) { 2 } else { 256 };

const _: () = assert!(cfg!(loom) || CHUNK * CHUNKS_PER_PAGE * PAGES == limits::TABLE_RANGES);

type Lazy<T, const N: usize> = OnceLock<Box<[T; N]>>;

/// An array that grows on demand and never moves a value, so it is read without a lock.
pub struct Arena<T> {
    pages: [Lazy<Lazy<T, CHUNK>, CHUNKS_PER_PAGE>; PAGES],
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { pages: [const { OnceLock::new() }; PAGES] }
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
        let (page, chunk, offset) = locate(slot);
        Some(&self.pages[page].get()?[chunk].get()?[offset])
    }

    #[cold]
    #[inline(never)]
    fn grow_to(&self, slot: u32) -> &T {
        let (page, chunk, offset) = locate(slot);
        &self.pages[page].get_or_init(defaults)[chunk].get_or_init(defaults)[offset]
    }
}

#[inline(always)]
fn locate(slot: u32) -> (usize, usize, usize) {
    let chunk = slot as usize / CHUNK;
    (chunk / CHUNKS_PER_PAGE % PAGES, chunk % CHUNKS_PER_PAGE, slot as usize % CHUNK)
}

fn defaults<T: Default, const N: usize>() -> Box<[T; N]> {
    let values: Box<[T]> = (0..N).map(|_| T::default()).collect();
    values.try_into().ok().expect("there are N")
}
