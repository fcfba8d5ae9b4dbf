//! Counts that are kept as ranges change, so that a status query visits none.

use std::collections::{BTreeMap, BTreeSet};

use closedts_wire::{RangeId, Reason, Timestamp};
use foldhash::HashMap;

use crate::ranges::RangeStatus;

/// A range that its store holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeldRange {
    /// The range.
    pub range: RangeId,
    /// What holds it back now.
    pub reason: Reason,
    /// When it became active, by the sidecar's clock.
    pub since: Timestamp,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) active: BTreeMap<Reason, usize>,
    held: HashMap<RangeId, HeldRange>,
    by_age: BTreeSet<(Timestamp, RangeId)>,
}

impl Tally {
    pub(crate) fn moved(
        &mut self,
        range: RangeId,
        (from, to): (RangeStatus, RangeStatus),
        now: Timestamp,
    ) {
        if let Some(count) = self.count(from) {
            *count -= 1;
        }
        if let Some(count) = self.count(to) {
            *count += 1;
        }
        if let RangeStatus::Active(reason) = to {
            let held = self.held.entry(range).or_insert(HeldRange { range, reason, since: now });
            held.reason = reason;
            self.by_age.insert((held.since, range));
        } else if matches!(from, RangeStatus::Active(_))
            && let Some(held) = self.held.remove(&range)
        {
            self.by_age.remove(&(held.since, range));
        }
    }

    pub(crate) fn longest_active(&self) -> impl Iterator<Item = HeldRange> {
        self.by_age.iter().map(|(_, range)| self.held[range])
    }

    fn count(&mut self, status: RangeStatus) -> Option<&mut usize> {
        Some(self.active.entry(status.reason()?).or_default())
    }
}
