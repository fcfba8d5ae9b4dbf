//! Applies one reply of the store's. Validation has made sure that every named range exists.

use closedts_wire::{
    ActiveRange, Declaration, Delta, GroupId, Lai, Promise, RangeId, Reason, Timestamp,
};

use super::{Range, RangeStatus, Ranges, slots::FETCHED_TOGETHER};
use crate::{
    groups::{Group, GroupIndex, GroupState, PolicyIndex},
    leases::CohortId,
    routing::{Routes, Statement},
    validate::{Inactive, ValidReply},
};

/// Room that is not given back after many ranges have been active at once.
const KEPT_ROOM: usize = 1 << 12;

struct Step<'a> {
    ranges: &'a mut Ranges,
    /// Each group's timestamp before this reply: what a member that leaves was promised.
    before: Vec<Timestamp>,
    now: Timestamp,
    /// Covered cohorts that were lately looked up, with their groups, placed by policy. It is filled
    /// only once the leases and groups are settled.
    covered: [Option<(CohortId, GroupIndex)>; 16],
    /// What every consumer is told.
    common: Delta,
    routes: Routes,
}

impl Ranges {
    /// Returns what every consumer is told, and the statements about ranges. A lease with
    /// `own_group` ranges under one policy gets a group to itself.
    pub(crate) fn apply(
        &mut self,
        reply: ValidReply,
        own_group: usize,
        now: Timestamp,
    ) -> (Delta, Routes) {
        let before = self.groups.iter().map(|(_, group)| group.closed).collect();
        let routes = Routes::with_capacity(reply.inactive.len() + reply.active.len());
        let mut step = Step {
            ranges: self,
            before,
            now,
            covered: [None; _],
            common: Delta::default(),
            routes,
        };

        // Leases, timestamps and groups go first, so each range moves straight to its final status.
        let mut cohorts = step.apply_leases(&reply);
        step.drop_ranges(&reply.dropped);
        let declared = step.declare_ranges(&reply.declared);
        cohorts.extend(declared.iter().filter_map(|&slot| step.large_cohort(slot, own_group)));
        cohorts.sort_unstable();
        cohorts.dedup();
        let affected: Vec<_> =
            cohorts.into_iter().flat_map(|cohort| step.settle_group(cohort, own_group)).collect();
        step.advance_groups();

        reply.active.into_iter().for_each(|active| step.activate(active));
        step.deactivate_ranges(&reply.inactive);
        affected.into_iter().chain(declared).for_each(|slot| step.review(slot));

        let Step { common, routes, .. } = step;
        let given = self.groups.policies().map(|(policy, _)| self.groups.policy_closed(policy));
        self.leases.forget_unused(
            given.filter(|&closed| closed != Timestamp::NONE).min().unwrap_or_default(),
        );
        if self.kept.len() < self.kept.capacity() / 8 {
            self.kept.shrink_to(self.kept.len().max(KEPT_ROOM));
        }
        (common, routes)
    }
}

/// Leases and groups.
impl Step<'_> {
    /// Returns the cohorts that have started or stopped being covered.
    fn apply_leases(&mut self, reply: &ValidReply) -> Vec<CohortId> {
        let (Ranges { leases, groups, .. }, mut changed) = (&mut *self.ranges, Vec::new());
        for &(policy, closed) in &reply.closed {
            let common = groups.common(policy);
            groups[common].closed = closed;
            self.common.group_mut(GroupId(common.into())).closed = closed;
        }
        for reported in reply.leases.chunks(FETCHED_TOGETHER) {
            leases.fetch(reported.iter().map(|&(id, _)| id));
            reported.iter().for_each(|&(id, until)| leases.report(id, until, groups, &mut changed));
        }
        reply
            .closed
            .iter()
            .for_each(|&(policy, closed)| leases.expire(policy, closed, &mut changed));
        changed
    }

    /// The range's cohort, if that has grown large enough for a group of its own and can have one.
    fn large_cohort(&mut self, slot: u32, own_group: usize) -> Option<CohortId> {
        let id = self.ranges.cohort_of(slot);
        let cohort = self.ranges.leases.cohort(id)?;
        let is_large = cohort.own_group().is_none() && cohort.size() >= own_group;
        (is_large && self.is_covered(id) && self.ranges.groups.has_room_for(id.policy))
            .then_some(id)
    }

    /// Starts, stops or creates the cohort's own group. Returns the ranges that need a look, which
    /// are all of them only if it had none.
    fn settle_group(&mut self, id: CohortId, own_group: usize) -> Vec<u32> {
        let is_covered = self.is_covered(id);
        let Ranges { leases, groups, .. } = self.ranges;
        let Some(cohort) = leases.cohort(id) else { return Vec::new() };
        let (index, affected) = match cohort.own_group() {
            Some(index) if is_covered => {
                (index, std::mem::take(&mut groups[index].waiting).into_iter().collect())
            }
            Some(index) => (index, Vec::new()),
            None => {
                let wants_one = is_covered && cohort.size() >= own_group;
                let allocated = wants_one.then(|| groups.allocate(id.policy)).flatten();
                match (allocated, cohort.regroup(allocated)) {
                    (Some(index), ranges) => (index, ranges),
                    (None, ranges) => return ranges,
                }
            }
        };
        groups[index].state = if is_covered { GroupState::Following } else { GroupState::Stopped };
        let described = groups.describe(index);
        // With its timestamp, even if that stays: a consumer that came while it was spare has none.
        let id = described.id;
        *self.common.group_mut(id) = described;
        affected
    }

    /// Each group that follows its policy takes the policy's timestamp.
    fn advance_groups(&mut self) {
        let groups = &mut self.ranges.groups;
        let is_behind = |(index, group): (GroupIndex, &Group)| {
            let closed = groups.policy_closed(group.policy);
            (group.state == GroupState::Following && group.closed < closed)
                .then_some((index, closed))
        };
        for (index, closed) in groups.iter().filter_map(is_behind).collect::<Vec<_>>() {
            groups[index].closed = closed;
            self.common.group_mut(GroupId(index.into())).closed = closed;
        }
    }

    fn is_covered(&self, cohort: CohortId) -> bool {
        self.ranges.groups.policy_closed(cohort.policy) < self.ranges.leases.expiration(cohort)
    }
}

/// Ranges.
impl Step<'_> {
    fn drop_ranges(&mut self, ranges: &[RangeId]) {
        for ranges in ranges.chunks(FETCHED_TOGETHER) {
            self.ranges.slots.fetch(ranges.iter().copied());
            for &id in ranges {
                if let Some(slot) = self.ranges.slots.find(id) {
                    self.announce(slot, Statement::Removed);
                    self.take(slot);
                }
            }
        }
    }

    /// Returns their slots.
    fn declare_ranges(&mut self, ranges: &[(PolicyIndex, Declaration)]) -> Vec<u32> {
        let mut slots = Vec::with_capacity(ranges.len());
        for ranges in ranges.chunks(FETCHED_TOGETHER) {
            self.ranges.leases.fetch(ranges.iter().map(|(_, range)| range.lease));
            self.ranges.slots.fetch(ranges.iter().map(|(_, range)| range.range));
            slots.extend(ranges.iter().map(|(policy, range)| self.declare(*policy, range)));
        }
        slots
    }

    fn deactivate_ranges(&mut self, ranges: &[Inactive]) {
        for ranges in ranges.chunks(FETCHED_TOGETHER) {
            let new = ranges.iter().filter(|range| range.slot.is_none());
            self.ranges.slots.fetch(new.map(|new| new.range));
            ranges.iter().for_each(|&range| self.deactivate(range));
        }
    }

    /// Returns the range's slot. One that it has just left is the next to be used, so it keeps that.
    fn declare(
        &mut self,
        policy: PolicyIndex,
        &Declaration { range: id, lease, ref settings }: &Declaration,
    ) -> u32 {
        let old_slot = self.ranges.slots.find(id);
        let old = old_slot.map(|slot| {
            let old = &self.ranges.audiences[self.ranges.slots[slot].audience].settings;
            if old.named_followers() != settings.named_followers() {
                self.announce(slot, Statement::Removed);
            }
            self.take(slot)
        });
        let (lai, kept) = old.unwrap_or_default();
        let Ranges { slots, audiences, followers, leases, groups, .. } = self.ranges;
        let slot = slots.vacant();
        assert!(old_slot.is_none_or(|old| old == slot), "validation has noted the old slot");
        let (lease, position) = leases.join(slot, lease, policy, groups);
        followers.add(slot, settings);
        let (audience, status) = (audiences.join(settings, policy), RangeStatus::Unannounced);
        slots.insert(Range { id, lai, audience, lease, position, status });
        self.keep(slot, kept);
        slot
    }

    fn activate(&mut self, ActiveRange { range: id, reason, promise }: ActiveRange) {
        let slot = self.slot_of(id);
        self.set_status(slot, RangeStatus::Active(reason));
        if promise.closed == Timestamp::NONE {
            return;
        }
        self.ranges.slots[slot].lai = promise.lai;
        let expiration = self.ranges.leases.expiration(self.ranges.cohort_of(slot));
        let closed = promise.closed.min(expiration.previous());
        if closed != Timestamp::NONE {
            self.keep(slot, closed);
            self.announce(slot, Statement::Promise(Promise { closed, ..promise }));
        }
    }

    #[inline]
    fn deactivate(&mut self, Inactive { range: id, lai, slot }: Inactive) {
        let slot = slot.unwrap_or_else(|| self.slot_of(id));
        let status = self.inactive_status(slot);
        let range = &mut self.ranges.slots[slot];
        let growth = lai.0 - std::mem::replace(&mut range.lai, lai).0;
        match status {
            RangeStatus::Member(group) if status == range.status && growth > 0 => {
                self.announce(slot, Statement::Advanced(GroupId(group.into()), growth));
            }
            _ => self.set_status(slot, status),
        }
    }

    /// Settles a range that the reply may have left unannounced, or whose cohort has changed.
    fn review(&mut self, slot: u32) {
        let status = match self.ranges.slots[slot].status {
            RangeStatus::Unannounced => RangeStatus::Active(Reason::Unspecified),
            active @ RangeStatus::Active(_) => active,
            _ => self.inactive_status(slot),
        };
        self.set_status(slot, status);
    }

    /// Where the range belongs if it is inactive. It is noted if it must wait for its group.
    #[inline]
    fn inactive_status(&mut self, slot: u32) -> RangeStatus {
        let (cohort, status) = (self.ranges.cohort_of(slot), self.ranges.slots[slot].status);
        let way = usize::from(cohort.policy) % self.covered.len();
        if let Some((_, group)) = self.covered[way].filter(|&(last, _)| last == cohort) {
            return RangeStatus::Member(group);
        }
        let is_covered = self.is_covered(cohort);
        let Ranges { leases, groups, .. } = self.ranges;
        match leases.cohort(cohort).and_then(|cohort| cohort.own_group()) {
            own if is_covered => {
                let group = own.unwrap_or(groups.common(cohort.policy));
                self.covered[way] = Some((cohort, group));
                RangeStatus::Member(group)
            }
            // A member of a stopped group stays where it was by staying in it.
            Some(own) if status == RangeStatus::Member(own) => status,
            Some(own) => {
                groups[own].waiting.insert(slot);
                RangeStatus::Lapsed
            }
            None => RangeStatus::Lapsed,
        }
    }

    /// Moves a range to a status, and announces that if it is news.
    fn set_status(&mut self, slot: u32, status: RangeStatus) {
        if self.ranges.slots[slot].status == status {
            return;
        }
        let promised = self.leave_status(slot, status);
        self.keep(slot, promised);
        if let RangeStatus::Member(group) = status {
            let Ranges { groups, kept, .. } = self.ranges;
            groups[group].members += 1;
            if kept.get(&slot).is_some_and(|&kept| kept <= groups[group].closed) {
                kept.remove(&slot);
            }
        }
        self.announce(slot, self.ranges.slots[slot].statement());
    }

    /// Returns what the range was promised as a member, if it was one.
    fn leave_status(&mut self, slot: u32, next: RangeStatus) -> Timestamp {
        let Ranges { slots, groups, tally, .. } = self.ranges;
        let old = std::mem::replace(&mut slots[slot].status, next);
        tally.moved(slots[slot].id, (old, next), self.now);
        let RangeStatus::Member(group) = old else { return Timestamp::NONE };
        groups[group].members -= 1;
        self.before.get(usize::from(group)).copied().unwrap_or_default()
    }

    fn keep(&mut self, slot: u32, closed: Timestamp) {
        if closed != Timestamp::NONE {
            let kept = self.ranges.kept.entry(slot).or_default();
            *kept = closed.max(*kept);
        }
    }

    /// Frees the slot. Returns the range's LAI, and the newest timestamp that it was promised.
    fn take(&mut self, slot: u32) -> (Lai, Timestamp) {
        let promised = self.leave_status(slot, RangeStatus::Unannounced);
        let cohort = self.ranges.cohort_of(slot);
        let Ranges { slots, kept, audiences, followers, leases, groups, .. } = self.ranges;
        let range = slots.remove(slot);
        followers.remove(slot, &audiences[range.audience].settings);
        audiences.leave(range.audience);
        if let Some(own) = leases.cohort(cohort).and_then(|cohort| cohort.own_group()) {
            groups[own].waiting.remove(slot);
        }
        let left = leases.leave(cohort, range.position);
        left.moved.into_iter().for_each(|moved| slots[moved].position = range.position);
        left.freed_group.into_iter().for_each(|group| groups[group].state = GroupState::Spare);
        (range.lai, kept.remove(&slot).unwrap_or_default().max(promised))
    }

    #[inline]
    fn announce(&mut self, slot: u32, statement: Statement) {
        let Range { id, audience, .. } = self.ranges.slots[slot];
        self.routes.push(id, &self.ranges.audiences[audience].settings, statement);
    }

    fn slot_of(&self, id: RangeId) -> u32 {
        self.ranges.slots.find(id).expect("validation has found it")
    }
}
