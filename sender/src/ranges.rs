use closedts_wire::{GroupId, Lai, LeaseId, Promise, RangeId, Reason, Timestamp, api};
use foldhash::HashMap;

use crate::{
    audience::{AudienceId, Audiences},
    feed::{Entry, Routed},
    leases::{Leases, PolicyIndex, Seat},
    tally::Tally,
    validate::ValidPromise,
};

const PREFETCH: usize = 128;

/// What one `Publish` call has said: its ranges, its leases and its policies' timestamps.
#[derive(Default)]
pub(crate) struct Ranges {
    pub(crate) by_id: HashMap<RangeId, Range>,
    pub(crate) leases: Leases,
    pub(crate) audiences: Audiences,
    pub(crate) tally: Tally,
    /// By policy. None goes down.
    pub(crate) closed: Vec<Timestamp>,
}

pub(crate) struct Range {
    /// The last LAI given. It never goes down.
    pub(crate) lai: Lai,
    /// The newest timestamp promised apart from the group's, for consumers that catch up.
    kept: Timestamp,
    pub(crate) audience: AudienceId,
    seat: Seat,
    standing: Standing,
}

/// What consumers were last told about a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Nothing yet. No range is left like this when a Promise has been applied.
    Unannounced,
    /// Inactive, and following its policy.
    Member,
    /// Inactive, but its lease does not cover its policy's timestamp.
    Lapsed,
    /// Held back by the store.
    Active(ShortReason),
}

const _: () = assert!(size_of::<Range>() <= 32, "there is one for each range");

/// A [`Reason`] in one byte, where the generated type takes four.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShortReason(u8);

impl ShortReason {
    pub(crate) fn get(self) -> Reason {
        i32::from(self.0).try_into().unwrap_or_default()
    }
}

impl Standing {
    fn active(reason: Reason) -> Self {
        Self::Active(ShortReason(reason as u8))
    }

    pub(crate) fn reason(self) -> Option<Reason> {
        match self {
            Self::Unannounced | Self::Member => None,
            Self::Lapsed => Some(Reason::LeaseExpired),
            Self::Active(reason) => Some(reason.get()),
        }
    }
}

impl Range {
    /// What a consumer that knows nothing of the range needs.
    pub(crate) fn state(&self, closed: &[Timestamp]) -> impl Iterator<Item = Entry> {
        let kept = Promise { lai: self.lai, closed: self.kept };
        let is_member = self.standing == Standing::Member;
        let has_promise = self.kept
            > if is_member { closed[usize::from(self.seat.policy)] } else { Timestamp::NONE };
        [self.announcement()].into_iter().chain(has_promise.then_some(Entry::Promise(kept)))
    }

    fn announcement(&self) -> Entry {
        self.standing.reason().map_or(Entry::Added(self.group(), self.lai), Entry::Active)
    }

    fn group(&self) -> GroupId {
        GroupId(self.seat.policy.into())
    }
}

impl Ranges {
    /// Applies a Promise, and returns its entries in the order that they must keep for each range.
    pub(crate) fn apply(&mut self, promise: ValidPromise, now: Timestamp) -> Vec<Routed> {
        // Leases and timestamps go first, so each range moves straight to its final standing.
        let before = self.closed.clone();
        let mut turned = Vec::new();
        for &(policy, closed) in &promise.closed {
            self.closed[usize::from(policy)] = closed;
        }
        for lease in &promise.leases {
            let (id, expiration) = (LeaseId(lease.lease_id), Timestamp(lease.expiration));
            self.leases.report(id, expiration, &self.closed, &mut turned);
        }
        for &(policy, closed) in &promise.closed {
            self.leases.expire(policy, closed, &mut turned);
        }

        let entries = Vec::with_capacity(promise.inactive.len() + promise.active.len());
        let mut step = Step { ranges: self, before, now, entries };
        let declared: Vec<_> = promise.ranges.iter().map(|(_, r)| RangeId(r.range_id)).collect();
        promise.dropped.into_iter().for_each(|id| step.drop_range(RangeId(id)));
        promise.ranges.into_iter().for_each(|(policy, range)| step.declare(policy, range));
        promise.active.iter().for_each(|active| step.activate(active));
        for inactive in promise.inactive.chunks(PREFETCH) {
            step.prefetch(inactive);
            inactive.iter().for_each(|inactive| step.deactivate(inactive));
        }
        for cohort in turned {
            step.ranges.leases.ranges(cohort).to_vec().into_iter().for_each(|id| step.review(id));
        }
        declared.into_iter().for_each(|id| step.review(id));
        step.entries
    }

    /// Frees what the last Promise left unused, once its entries have been routed.
    pub(crate) fn forget_unused(&mut self) {
        self.audiences.forget_unused();
        let given = self.closed.iter().copied().filter(|&closed| closed != Timestamp::NONE);
        self.leases.forget_unused(given.min().unwrap_or_default());
    }
}

/// The application of one Promise. Validation has made sure that every named range exists.
struct Step<'a> {
    ranges: &'a mut Ranges,
    /// Each policy's timestamp before this Promise: what a member that leaves was promised.
    before: Vec<Timestamp>,
    now: Timestamp,
    entries: Vec<Routed>,
}

impl Step<'_> {
    fn drop_range(&mut self, id: RangeId) {
        if let Some(range) = self.take(id) {
            self.entries.push(Routed {
                range: id,
                audience: range.audience,
                entry: Entry::Removed,
            });
        }
    }

    fn declare(&mut self, policy: PolicyIndex, declared: api::Range) {
        let id = RangeId(declared.range_id);
        let old = self.take(id);
        let Ranges { by_id, leases, audiences, closed, .. } = self.ranges;
        let audience = audiences.acquire(declared.followers);
        let seat = leases.join(id, LeaseId(declared.lease_id), policy, closed[usize::from(policy)]);
        if let Some(old) = old.as_ref().filter(|old| old.audience != audience) {
            self.entries.push(Routed { range: id, audience: old.audience, entry: Entry::Removed });
        }
        let (lai, kept) = old.map(|old| (old.lai, old.kept)).unwrap_or_default();
        by_id.insert(id, Range { lai, kept, audience, seat, standing: Standing::Unannounced });
    }

    fn activate(&mut self, active: &api::ActiveRange) {
        let id = RangeId(active.range_id);
        self.stand(id, Standing::active(active.reason()));
        if active.closed == 0 {
            return;
        }
        let range = self.ranges.by_id.get_mut(&id).expect("validated");
        let expiration = self.ranges.leases.expiration(range.seat);
        let closed = Timestamp(active.closed).min(expiration.previous());
        (range.lai, range.kept) = (Lai(active.lai), range.kept.max(closed));
        if closed != Timestamp::NONE {
            let entry = Entry::Promise(Promise { lai: range.lai, closed });
            self.entries.push(Routed { range: id, audience: range.audience, entry });
        }
    }

    /// With nothing else in the loop, the processor overlaps the look-ups' cache misses.
    fn prefetch(&self, named: &[api::InactiveRange]) {
        let ranges =
            named.iter().filter_map(|named| self.ranges.by_id.get(&RangeId(named.range_id)));
        std::hint::black_box(ranges.fold(0, |sum, range| sum ^ range.lai.0));
    }

    fn deactivate(&mut self, inactive: &api::InactiveRange) {
        let id = RangeId(inactive.range_id);
        let Ranges { by_id, leases, closed, .. } = self.ranges;
        let range = by_id.get_mut(&id).expect("validated");
        let growth = inactive.lai - range.lai.0;
        range.lai = Lai(inactive.lai);
        match (range.standing, inactive_standing(range.seat, leases, closed)) {
            (Standing::Member, Standing::Member) if growth > 0 => {
                let entry = Entry::Advanced(range.group(), growth);
                self.entries.push(Routed { range: id, audience: range.audience, entry });
            }
            (_, standing) => self.stand(id, standing),
        }
    }

    /// Settles a range that the Promise may have left unannounced, or whose lease turned.
    fn review(&mut self, id: RangeId) {
        let Ranges { by_id, leases, closed, .. } = &*self.ranges;
        let range = &by_id[&id];
        match range.standing {
            Standing::Unannounced => self.stand(id, Standing::active(Reason::Unspecified)),
            Standing::Active(_) => {}
            _ => self.stand(id, inactive_standing(range.seat, leases, closed)),
        }
    }

    /// Moves a range to a standing, and announces that if it is news.
    fn stand(&mut self, id: RangeId, standing: Standing) {
        let range = self.ranges.by_id.get_mut(&id).expect("validated");
        let old = std::mem::replace(&mut range.standing, standing);
        if old == standing {
            return;
        }
        if old == Standing::Member {
            range.kept = range.kept.max(self.before[usize::from(range.seat.policy)]);
        }
        self.ranges.tally.moved(id, range.seat.policy, (old, standing), self.now);
        if standing != Standing::Unannounced {
            let entry = range.announcement();
            self.entries.push(Routed { range: id, audience: range.audience, entry });
        }
    }

    fn take(&mut self, id: RangeId) -> Option<Range> {
        self.ranges.by_id.get(&id)?;
        self.stand(id, Standing::Unannounced);
        let Ranges { by_id, leases, audiences, .. } = self.ranges;
        let range = by_id.remove(&id)?;
        audiences.release(range.audience);
        if let Some(moved) = leases.leave(range.seat) {
            by_id.get_mut(&moved).expect("it is seated").seat = range.seat;
        }
        Some(range)
    }
}

fn inactive_standing(seat: Seat, leases: &Leases, closed: &[Timestamp]) -> Standing {
    let covered = closed[usize::from(seat.policy)] < leases.expiration(seat);
    if covered { Standing::Member } else { Standing::Lapsed }
}
