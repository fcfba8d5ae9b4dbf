//! Counts that are kept as ranges change, so that a status query visits none.

use std::collections::{BTreeMap, BTreeSet};

use closedts_wire::{RangeId, Reason, Timestamp};
use foldhash::HashMap;

use crate::{leases::PolicyIndex, ranges::Standing};

/// A range that its store holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveRange {
    /// The range.
    pub range: RangeId,
    /// What holds it back now.
    pub reason: Reason,
    /// When it became active, by the sidecar's clock.
    pub since: Timestamp,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) members: BTreeMap<PolicyIndex, usize>,
    pub(crate) active: BTreeMap<Reason, usize>,
    held: HashMap<RangeId, ActiveRange>,
    by_age: BTreeSet<(Timestamp, RangeId)>,
}

impl Tally {
    pub(crate) fn moved(
        &mut self,
        range: RangeId,
        policy: PolicyIndex,
        (from, to): (Standing, Standing),
        now: Timestamp,
    ) {
        if let Some(count) = self.count(policy, from) {
            *count -= 1;
        }
        if let Some(count) = self.count(policy, to) {
            *count += 1;
        }
        if let Standing::Active(reason) = to {
            let reason = reason.get();
            let held = self.held.entry(range).or_insert(ActiveRange { range, reason, since: now });
            held.reason = reason;
            self.by_age.insert((held.since, range));
        } else if matches!(from, Standing::Active(_))
            && let Some(held) = self.held.remove(&range)
        {
            self.by_age.remove(&(held.since, range));
        }
    }

    pub(crate) fn longest_active(&self) -> impl Iterator<Item = ActiveRange> {
        self.by_age.iter().map(|(_, range)| self.held[range])
    }

    fn count(&mut self, policy: PolicyIndex, standing: Standing) -> Option<&mut usize> {
        match standing {
            Standing::Member => Some(self.members.entry(policy).or_default()),
            _ => Some(self.active.entry(standing.reason()?).or_default()),
        }
    }
}
