//! Applies one reply of the store's. Validation has made sure that every named range exists.

use std::hint::black_box;

use closedts_wire::{
    ActiveRange, Declaration, Delta, GroupId, Lai, Promise, RangeId, Reason, Timestamp,
};

use super::{Range, RangeStatus, Ranges};
use crate::{
    groups::{Group, GroupIndex, GroupState, PolicyIndex},
    leases::CohortId,
    routing::{Routes, Statement},
    validate::ValidReply,
};

/// Ranges whose memory is fetched together.
const FETCHED_TOGETHER: usize = 128;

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
        reply.dropped.iter().for_each(|&range| step.drop_range(range));
        let declared: Vec<_> =
            reply.declared.into_iter().map(|(policy, range)| step.declare(policy, range)).collect();
        cohorts.extend(declared.iter().filter_map(|&range| step.large_cohort(range, own_group)));
        cohorts.sort_unstable();
        cohorts.dedup();
        let affected: Vec<_> =
            cohorts.into_iter().flat_map(|cohort| step.settle_group(cohort, own_group)).collect();
        step.advance_groups();

        reply.active.into_iter().for_each(|active| step.activate(active));
        reply.inactive.chunks(FETCHED_TOGETHER).for_each(|ranges| step.deactivate_all(ranges));
        affected.into_iter().for_each(|slot| step.review(slot));
        declared.into_iter().for_each(|range| step.review(step.ranges.slots[&range]));

        let Step { common, routes, .. } = step;
        let given = self.groups.policies().map(|(policy, _)| self.groups.policy_closed(policy));
        self.leases.forget_unused(
            given.filter(|&closed| closed != Timestamp::NONE).min().unwrap_or_default(),
        );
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
        reply
            .leases
            .iter()
            .for_each(|&(id, expiration)| leases.report(id, expiration, groups, &mut changed));
        reply
            .closed
            .iter()
            .for_each(|&(policy, closed)| leases.expire(policy, closed, &mut changed));
        changed
    }

    /// The range's cohort, if that has grown large enough for a group of its own and can have one.
    fn large_cohort(&mut self, range: RangeId, own_group: usize) -> Option<CohortId> {
        let id = self.ranges.ranges[self.ranges.slots[&range] as usize].cohort;
        let cohort = self.ranges.leases.cohort(id)?;
        let is_large = cohort.own_group.is_none() && cohort.ranges.len() >= own_group;
        (is_large && self.is_covered(id) && self.ranges.groups.has_room_for(id.policy))
            .then_some(id)
    }

    /// Starts, stops or creates the cohort's own group. Returns the ranges that need a look, which
    /// are all of them only if it had none.
    fn settle_group(&mut self, id: CohortId, own_group: usize) -> Vec<u32> {
        let is_covered = self.is_covered(id);
        let Ranges { leases, groups, .. } = self.ranges;
        let Some(cohort) = leases.cohort(id) else { return Vec::new() };
        let (index, affected) = match cohort.own_group {
            Some(index) if is_covered => {
                (index, std::mem::take(&mut groups[index].waiting).into_iter().collect())
            }
            Some(index) => (index, Vec::new()),
            None => {
                let wants_one = is_covered && cohort.ranges.len() >= own_group;
                cohort.own_group = wants_one.then(|| groups.allocate(id.policy)).flatten();
                match cohort.own_group {
                    Some(index) => (index, cohort.ranges.to_vec()),
                    None => return cohort.ranges.to_vec(),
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
    fn drop_range(&mut self, id: RangeId) {
        if let Some(range) = self.take(id) {
            self.routes.push(id, &range.settings, Statement::Removed);
        }
    }

    fn declare(
        &mut self,
        policy: PolicyIndex,
        Declaration { range: id, lease, settings }: Declaration,
    ) -> RangeId {
        let old = self.take(id);
        if let Some(old) =
            old.as_ref().filter(|old| old.settings.named_followers() != settings.named_followers())
        {
            self.routes.push(id, &old.settings, Statement::Removed);
        }
        let (lai, kept) = old.map(|old| (old.lai, old.kept)).unwrap_or_default();
        let Ranges { slots, ranges, followers, leases, groups, .. } = self.ranges;
        let slot = ranges.vacant_key() as u32;
        let (cohort, position) = leases.join(slot, lease, policy, groups);
        followers.add(slot, &settings);
        slots.insert(id, slot);
        ranges.insert(Range {
            id,
            lai,
            kept,
            settings,
            cohort,
            position,
            status: RangeStatus::Unannounced,
        });
        id
    }

    fn activate(&mut self, ActiveRange { range: id, reason, promise }: ActiveRange) {
        let slot = self.ranges.slots[&id];
        self.set_status(slot, RangeStatus::Active(reason));
        if promise.closed == Timestamp::NONE {
            return;
        }
        let range = &mut self.ranges.ranges[slot as usize];
        let closed = promise.closed.min(self.ranges.leases.expiration(range.cohort).previous());
        (range.lai, range.kept) = (promise.lai, range.kept.max(closed));
        if closed != Timestamp::NONE {
            self.routes.push(
                id,
                &range.settings,
                Statement::Promise(Promise { closed, ..promise }),
            );
        }
    }

    fn deactivate_all(&mut self, named: &[(RangeId, Lai)]) {
        // With nothing else in these two loops, the processor overlaps their cache misses.
        let mut slots = [0; FETCHED_TOGETHER];
        slots.iter_mut().zip(named).for_each(|(slot, (id, _))| *slot = self.ranges.slots[id]);
        let ranges = slots[..named.len()].iter().map(|&slot| &self.ranges.ranges[slot as usize]);
        black_box(ranges.fold(0, |any, range| any ^ range.lai.0 ^ u64::from(range.position)));
        slots.into_iter().zip(named).for_each(|(slot, &(id, lai))| self.deactivate(slot, id, lai));
    }

    fn deactivate(&mut self, slot: u32, id: RangeId, lai: Lai) {
        let status = self.inactive_status(slot);
        let range = &mut self.ranges.ranges[slot as usize];
        let growth = lai.0 - std::mem::replace(&mut range.lai, lai).0;
        match status {
            RangeStatus::Member(group) if status == range.status && growth > 0 => {
                self.routes.push(
                    id,
                    &range.settings,
                    Statement::Advanced(GroupId(group.into()), growth),
                );
            }
            _ => self.set_status(slot, status),
        }
    }

    /// Settles a range that the reply may have left unannounced, or whose cohort has changed.
    fn review(&mut self, slot: u32) {
        let status = match self.ranges.ranges[slot as usize].status {
            RangeStatus::Unannounced => RangeStatus::Active(Reason::Unspecified),
            active @ RangeStatus::Active(_) => active,
            _ => self.inactive_status(slot),
        };
        self.set_status(slot, status);
    }

    /// Where the range belongs if it is inactive. It is noted if it must wait for its group.
    fn inactive_status(&mut self, slot: u32) -> RangeStatus {
        let Range { cohort, status, .. } = self.ranges.ranges[slot as usize];
        let way = usize::from(cohort.policy) % self.covered.len();
        if let Some((_, group)) = self.covered[way].filter(|&(last, _)| last == cohort) {
            return RangeStatus::Member(group);
        }
        let is_covered = self.is_covered(cohort);
        let Ranges { leases, groups, .. } = self.ranges;
        match leases.cohort(cohort).and_then(|cohort| cohort.own_group) {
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
        let Ranges { ranges, groups, tally, .. } = self.ranges;
        let range = &mut ranges[slot as usize];
        let old = std::mem::replace(&mut range.status, status);
        if old == status {
            return;
        }
        if let RangeStatus::Member(group) = old {
            range.kept =
                range.kept.max(self.before.get(usize::from(group)).copied().unwrap_or_default());
            groups[group].members -= 1;
        }
        if let RangeStatus::Member(group) = status {
            groups[group].members += 1;
        }
        tally.moved(range.id, (old, status), self.now);
        if status != RangeStatus::Unannounced {
            self.routes.push(range.id, &range.settings, range.statement());
        }
    }

    fn take(&mut self, id: RangeId) -> Option<Range> {
        let slot = self.ranges.slots.remove(&id)?;
        self.set_status(slot, RangeStatus::Unannounced);
        let Ranges { ranges, followers, leases, groups, .. } = self.ranges;
        let range = ranges.remove(slot as usize);
        followers.remove(slot, &range.settings);
        if let Some(own) = leases.cohort(range.cohort).and_then(|cohort| cohort.own_group) {
            groups[own].waiting.remove(slot);
        }
        let left = leases.leave(range.cohort, range.position);
        left.moved.into_iter().for_each(|moved| ranges[moved as usize].position = range.position);
        left.freed_group.into_iter().for_each(|group| groups[group].state = GroupState::Spare);
        Some(range)
    }
}
