use std::collections::BTreeSet;

use closedts_wire::{LeaseId, Timestamp, prefetch};
use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use crate::groups::{GroupIndex, Groups, PolicyIndex};

/// A lease's position among those that are remembered.
pub(crate) type LeaseSlot = u32;

/// Names a cohort: the ranges that share a lease and a policy, and so follow or stop together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CohortId {
    pub(crate) lease: LeaseSlot,
    pub(crate) policy: PolicyIndex,
}

/// Which ranges each lease covers, and which leases expire next.
///
/// Expiry is tracked by cohort, so a renewal that comes in time visits no range.
#[derive(Default)]
pub(crate) struct Leases {
    leases: Slab<Lease>,
    slots: HashMap<LeaseId, u32>,
    /// Cohorts whose policy's timestamp is below their expiration, soonest first for each policy.
    covered: BTreeSet<(PolicyIndex, Timestamp, u32)>,
    /// Leases with no range, soonest first.
    unused: BTreeSet<(Timestamp, u32)>,
    /// Leases that this reply brought. Most get a range before its end, so `unused` is spared them.
    new: Vec<LeaseSlot>,
}

struct Lease {
    id: LeaseId,
    expiration: Timestamp,
    cohorts: SmallVec<[Cohort; 1]>,
}

pub(crate) struct Cohort {
    policy: PolicyIndex,
    /// Without one, its members are in the policy's common group.
    own_group: Option<GroupIndex>,
    size: u32,
    /// The ranges' slots, until it has its own group. From then on nothing has to visit them.
    ranges: SmallVec<[u32; 4]>,
}

impl Cohort {
    pub(crate) fn own_group(&self) -> Option<GroupIndex> {
        self.own_group
    }

    pub(crate) fn size(&self) -> usize {
        self.size as usize
    }

    /// Gives it a group of its own, if there is one to give. Returns its ranges' slots.
    pub(crate) fn regroup(&mut self, own_group: Option<GroupIndex>) -> Vec<u32> {
        self.own_group = own_group;
        if own_group.is_some() {
            std::mem::take(&mut self.ranges).into_vec()
        } else {
            self.ranges.to_vec()
        }
    }
}

/// What a range's leaving did to its cohort.
pub(crate) struct Left {
    /// The range that now has its position.
    pub(crate) moved: Option<u32>,
    /// The cohort's own group, if this was its last range.
    pub(crate) freed_group: Option<GroupIndex>,
}

impl Leases {
    pub(crate) fn len(&self) -> usize {
        self.leases.len()
    }

    pub(crate) fn contains(&self, id: LeaseId) -> bool {
        self.slots.contains_key(&id)
    }

    /// With nothing else in this loop, the processor overlaps the cache misses of many look-ups.
    pub(crate) fn fetch(&self, ids: impl Iterator<Item = LeaseId>) {
        ids.filter_map(|id| self.slots.get(&id))
            .for_each(|&slot| prefetch(&self.leases[slot as usize]));
    }

    pub(crate) fn expiration(&self, cohort: CohortId) -> Timestamp {
        self.leases[cohort.lease as usize].expiration
    }

    /// The cohort, unless it has no range.
    pub(crate) fn cohort(&mut self, id: CohortId) -> Option<&mut Cohort> {
        self.leases[id.lease as usize].cohorts.iter_mut().find(|cohort| cohort.policy == id.policy)
    }

    /// Sets a lease's expiration, and lists the cohorts that this starts or stops covering.
    pub(crate) fn report(
        &mut self,
        id: LeaseId,
        expiration: Timestamp,
        groups: &Groups,
        changed: &mut Vec<CohortId>,
    ) {
        let slot = self.slot(id, expiration);
        let lease = &mut self.leases[slot as usize];
        let old = std::mem::replace(&mut lease.expiration, expiration);
        if lease.cohorts.is_empty() && self.unused.remove(&(old, slot)) {
            self.unused.insert((expiration, slot));
        }
        for &Cohort { policy, .. } in &lease.cohorts {
            let was_covered = self.covered.remove(&(policy, old, slot));
            let is_covered = groups.policy_closed(policy) < expiration;
            if is_covered {
                self.covered.insert((policy, expiration, slot));
            }
            if is_covered != was_covered {
                changed.push(CohortId { lease: slot, policy });
            }
        }
    }

    /// Lists the cohorts that a policy's new timestamp leaves behind.
    pub(crate) fn expire(
        &mut self,
        policy: PolicyIndex,
        closed: Timestamp,
        changed: &mut Vec<CohortId>,
    ) {
        let expired = (policy, Timestamp::NONE, 0)..=(policy, closed, u32::MAX);
        let expired = self.covered.extract_if(expired, |_| true);
        changed.extend(expired.map(|(_, _, lease)| CohortId { lease, policy }));
    }

    /// Adds a range to its cohort. Returns the lease's slot, and the range's position in the cohort.
    pub(crate) fn join(
        &mut self,
        range: u32,
        id: LeaseId,
        policy: PolicyIndex,
        groups: &Groups,
    ) -> (LeaseSlot, u32) {
        // A lease not yet reported counts as expired.
        let slot = self.slot(id, Timestamp::NONE);
        let Lease { expiration, cohorts, .. } = &mut self.leases[slot as usize];
        let cohort = cohorts.iter().position(|c| c.policy == policy).unwrap_or_else(|| {
            self.unused.remove(&(*expiration, slot));
            if groups.policy_closed(policy) < *expiration {
                self.covered.insert((policy, *expiration, slot));
            }
            cohorts.push(Cohort { policy, own_group: None, size: 0, ranges: SmallVec::new() });
            cohorts.len() - 1
        });
        let Cohort { own_group, size, ranges, .. } = &mut cohorts[cohort];
        if own_group.is_none() {
            ranges.push(range);
        }
        *size += 1;
        (slot, *size - 1)
    }

    pub(crate) fn leave(&mut self, CohortId { lease, policy }: CohortId, position: u32) -> Left {
        let Lease { expiration, cohorts, .. } = &mut self.leases[lease as usize];
        let cohort = cohorts.iter().position(|c| c.policy == policy).expect("the range is in it");
        let Cohort { own_group, size, ranges, .. } = &mut cohorts[cohort];
        if own_group.is_none() {
            ranges.swap_remove(position as usize);
        }
        *size -= 1;
        let mut left = Left { moved: ranges.get(position as usize).copied(), freed_group: None };
        if *size == 0 {
            left.freed_group = cohorts.swap_remove(cohort).own_group;
            self.covered.remove(&(policy, *expiration, lease));
        }
        if cohorts.is_empty() {
            self.unused.insert((*expiration, lease));
        }
        left
    }

    /// Ends a reply. Forgets the leases that cover no range and expired before `passed`.
    pub(crate) fn forget_unused(&mut self, passed: Timestamp) {
        for slot in std::mem::take(&mut self.new) {
            let Lease { expiration, cohorts, .. } = &self.leases[slot as usize];
            self.unused.extend(cohorts.is_empty().then_some((*expiration, slot)));
        }
        for (_, slot) in self.unused.extract_if(..(passed, 0), |_| true) {
            self.slots.remove(&self.leases.remove(slot as usize).id);
        }
    }

    /// `expiration` is for a lease that is new.
    fn slot(&mut self, id: LeaseId, expiration: Timestamp) -> u32 {
        *self.slots.entry(id).or_insert_with(|| {
            let lease = Lease { id, expiration, cohorts: SmallVec::new() };
            let slot = self.leases.insert(lease) as u32;
            self.new.push(slot);
            slot
        })
    }
}
