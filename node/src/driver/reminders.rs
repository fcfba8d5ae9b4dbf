use std::collections::BTreeMap;

use closedts_wire::Timestamp;

use crate::queue::Visit;

/// A page holds about a millisecond.
const PAGE_BITS: u32 = 20;

/// Reminders to visit a range when one policy's floor reaches a timestamp. They are sorted only
/// into pages, which is much cheaper than a heap.
#[derive(Default)]
pub(super) struct Reminders {
    pages: BTreeMap<u64, Vec<(Timestamp, Visit)>>,
}

impl Reminders {
    pub(super) fn add(&mut self, at: Timestamp, visit: Visit) {
        self.pages.entry(at.0 >> PAGE_BITS).or_default().push((at, visit));
    }

    /// Moves the reminders at or below `floor` to `due`.
    pub(super) fn take(&mut self, floor: Timestamp, due: &mut Vec<Visit>) {
        let emptied = self.pages.extract_if(..=floor.0 >> PAGE_BITS, |_, page| {
            due.extend(page.extract_if(.., |(at, _)| *at <= floor).map(|(_, visit)| visit));
            page.is_empty()
        });
        emptied.for_each(drop);
    }
}
