use std::sync::OnceLock;

use closedts_wire::limits;

use crate::Replica;

const CHUNK: usize = if cfg!(test) { 4 } else { 1024 };
const CHUNKS_PER_PAGE: usize = 256;
const PAGES: usize = if cfg!(test) { 2 } else { 256 };

const _: () = assert!(cfg!(test) || CHUNK * CHUNKS_PER_PAGE * PAGES == limits::TABLE_RANGES);

type Lazy<T, const N: usize> = OnceLock<Box<[T; N]>>;

/// An array that grows on demand and never moves a value, so it is read without a lock.
pub(crate) struct Arena<T> {
    pages: [Lazy<Lazy<T, CHUNK>, CHUNKS_PER_PAGE>; PAGES],
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { pages: [const { OnceLock::new() }; PAGES] }
    }
}

impl<T: Default> Arena<T> {
    #[inline(always)]
    pub(crate) fn get(&self, slot: u32) -> &T {
        self.peek(slot).unwrap_or_else(|| self.grow_to(slot))
    }

    /// The value, unless its part of the array has never been used.
    #[inline(always)]
    pub(crate) fn peek(&self, slot: u32) -> Option<&T> {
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

/// Hands out an arena's slots, and reuses freed ones first.
#[derive(Default)]
pub(crate) struct Slots {
    next: u32,
    free: Vec<u32>,
}

impl Slots {
    pub(crate) fn allocate(&mut self, limit: usize) -> Option<u32> {
        self.free.pop().or_else(|| {
            let slot = Some(self.next).filter(|&slot| (slot as usize) < limit)?;
            self.next += 1;
            Some(slot)
        })
    }

    pub(crate) fn free(&mut self, slot: u32) {
        self.free.push(slot);
    }

    /// No slot at or above this has been handed out.
    pub(crate) fn end(&self) -> u32 {
        self.next
    }
}

/// A value of the caller's beside each replica of one table, found without a look-up.
///
/// A removed replica's value passes to a later replica as it was left, so the value must record
/// whose it is.
#[derive(Default)]
pub struct PerReplica<T>(Arena<T>);

impl<T: Default> PerReplica<T> {
    /// The value in this replica's place.
    #[inline]
    pub fn get(&self, replica: Replica) -> &T {
        self.0.get(replica.slot)
    }

    /// That value and the one after it. Reading the start of each brings all of a large value into
    /// the processor's cache.
    #[inline]
    pub fn around(&self, replica: Replica) -> impl Iterator<Item = &T> {
        [self.0.peek(replica.slot), self.0.peek(replica.slot + 1)].into_iter().flatten()
    }
}
