use std::collections::BTreeSet;

use closedts_wire::{LeaseId, RangeId, Timestamp};
use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

/// A policy's position in the publisher's list, which is also its group's id.
pub(crate) type PolicyIndex = u8;

/// A range's seat in the cohort of ranges that share its lease and its policy.
#[derive(Clone, Copy)]
#[repr(Rust, packed)] // Its padding would be a fifth of a range's state.
pub(crate) struct Seat {
    lease: u32,
    position: u32,
    pub(crate) policy: PolicyIndex,
}

/// Which ranges each lease covers, and which leases expire next.
///
/// The ranges of a cohort follow their policy's timestamp or stop together, so expiry is tracked by
/// cohort, and a renewal that comes in time visits no range.
#[derive(Default)]
pub(crate) struct Leases {
    leases: Slab<Lease>,
    slots: HashMap<LeaseId, u32>,
    /// Cohorts whose policy's timestamp is below their expiration, soonest first for each policy.
    covered: BTreeSet<(PolicyIndex, Timestamp, u32)>,
    /// Leases with no range, soonest first.
    unused: BTreeSet<(Timestamp, u32)>,
}

struct Lease {
    id: LeaseId,
    expiration: Timestamp,
    cohorts: SmallVec<[Cohort; 1]>,
}

struct Cohort {
    policy: PolicyIndex,
    ranges: SmallVec<[RangeId; 2]>,
}

/// A cohort that may have started or stopped following its policy.
pub(crate) struct Turned(u32, PolicyIndex);

impl Leases {
    pub(crate) fn len(&self) -> usize {
        self.leases.len()
    }

    pub(crate) fn contains(&self, id: LeaseId) -> bool {
        self.slots.contains_key(&id)
    }

    pub(crate) fn expiration(&self, seat: Seat) -> Timestamp {
        self.leases[seat.lease as usize].expiration
    }

    /// Sets a lease's expiration. `closed` is each policy's timestamp.
    pub(crate) fn report(
        &mut self,
        id: LeaseId,
        expiration: Timestamp,
        closed: &[Timestamp],
        turned: &mut Vec<Turned>,
    ) {
        let slot = self.slot(id);
        let lease = &mut self.leases[slot as usize];
        let old = std::mem::replace(&mut lease.expiration, expiration);
        if self.unused.remove(&(old, slot)) {
            self.unused.insert((expiration, slot));
        }
        for &Cohort { policy, .. } in &lease.cohorts {
            let was_covered = self.covered.remove(&(policy, old, slot));
            let is_covered = closed[usize::from(policy)] < expiration;
            if is_covered {
                self.covered.insert((policy, expiration, slot));
            }
            if is_covered != was_covered {
                turned.push(Turned(slot, policy));
            }
        }
    }

    /// Finds the cohorts that a policy's new timestamp leaves behind.
    pub(crate) fn expire(
        &mut self,
        policy: PolicyIndex,
        closed: Timestamp,
        turned: &mut Vec<Turned>,
    ) {
        let expired = (policy, Timestamp::NONE, 0)..=(policy, closed, u32::MAX);
        let expired = self.covered.extract_if(expired, |_| true);
        turned.extend(expired.map(|(_, _, slot)| Turned(slot, policy)));
    }

    pub(crate) fn ranges(&self, Turned(slot, policy): Turned) -> &[RangeId] {
        let cohort = self.leases[slot as usize].cohorts.iter().find(|c| c.policy == policy);
        cohort.map_or(&[], |cohort| &cohort.ranges)
    }

    /// Seats a range. `closed` is its policy's timestamp.
    pub(crate) fn join(
        &mut self,
        range: RangeId,
        id: LeaseId,
        policy: PolicyIndex,
        closed: Timestamp,
    ) -> Seat {
        let slot = self.slot(id);
        let Lease { expiration, cohorts, .. } = &mut self.leases[slot as usize];
        let cohort = cohorts.iter().position(|c| c.policy == policy).unwrap_or_else(|| {
            self.unused.remove(&(*expiration, slot));
            if closed < *expiration {
                self.covered.insert((policy, *expiration, slot));
            }
            cohorts.push(Cohort { policy, ranges: SmallVec::new() });
            cohorts.len() - 1
        });
        let ranges = &mut cohorts[cohort].ranges;
        ranges.push(range);
        Seat { lease: slot, position: ranges.len() as u32 - 1, policy }
    }

    /// Vacates a seat. Returns the range that moves into it, if one does.
    pub(crate) fn leave(&mut self, seat: Seat) -> Option<RangeId> {
        let Lease { expiration, cohorts, .. } = &mut self.leases[seat.lease as usize];
        let cohort = cohorts.iter().position(|c| c.policy == seat.policy).expect("it is seated");
        let ranges = &mut cohorts[cohort].ranges;
        ranges.swap_remove(seat.position as usize);
        let moved = ranges.get(seat.position as usize).copied();
        if ranges.is_empty() {
            cohorts.swap_remove(cohort);
            self.covered.remove(&(seat.policy, *expiration, seat.lease));
        }
        if cohorts.is_empty() {
            self.unused.insert((*expiration, seat.lease));
        }
        moved
    }

    /// Forgets the leases that cover no range and expired before `passed`.
    pub(crate) fn forget_unused(&mut self, passed: Timestamp) {
        for (_, slot) in self.unused.extract_if(..(passed, 0), |_| true) {
            self.slots.remove(&self.leases.remove(slot as usize).id);
        }
    }

    /// A lease not yet reported counts as expired.
    fn slot(&mut self, id: LeaseId) -> u32 {
        *self.slots.entry(id).or_insert_with(|| {
            let lease = Lease { id, expiration: Timestamp::NONE, cohorts: SmallVec::new() };
            let slot = self.leases.insert(lease) as u32;
            self.unused.insert((Timestamp::NONE, slot));
            slot
        })
    }
}
