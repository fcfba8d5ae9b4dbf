/// Hands out an arena's slots, and reuses freed ones first.
#[derive(Default)]
pub(crate) struct SlotAllocator {
    next: u32,
    free: Vec<u32>,
}

impl SlotAllocator {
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
