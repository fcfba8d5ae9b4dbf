use closedts_wire::{
    ActiveRange, Declaration, Lai, LeaseId, RangeId, TickReply, Timestamp, limits,
};
use foldhash::HashSet;

use crate::{groups::PolicyIndex, ranges::Ranges};

/// Why a reply to a tick was refused. None of it is published.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum BadReply {
    #[error("range {range} names unknown policy {policy:?}")]
    UnknownRangePolicy { range: RangeId, policy: String },
    #[error("`closed` names unknown policy {0:?}")]
    UnknownClosedPolicy(String),
    #[error("range {0} is not declared")]
    Undeclared(RangeId),
    #[error("range {0} is listed as both active and inactive")]
    InBothLists(RangeId),
    #[error("range {range}: LAI {given} is below the last one given, {last}")]
    LaiWentDown { range: RangeId, last: Lai, given: Lai },
    #[error("policy {policy:?}: timestamp {given} goes down from {last}")]
    TimestampWentDown { policy: String, last: Timestamp, given: Timestamp },
    #[error("range {0} has more than {max} followers", max = limits::FOLLOWERS)]
    TooManyFollowers(RangeId),
    #[error("a node may lead at most {} ranges", limits::RANGES_PER_SENDER)]
    TooManyRanges,
    #[error("a node may hold at most {} leases", limits::LEASES)]
    TooManyLeases,
}

/// A reply that can be applied without failing. Its active and inactive lists are in id order.
pub(crate) struct ValidReply {
    pub(crate) leases: Vec<(LeaseId, Timestamp)>,
    pub(crate) dropped: Vec<RangeId>,
    pub(crate) declared: Vec<(PolicyIndex, Declaration)>,
    pub(crate) active: Vec<ActiveRange>,
    pub(crate) inactive: Vec<Inactive>,
    /// The timestamps that rise.
    pub(crate) closed: Vec<(PolicyIndex, Timestamp)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Inactive {
    pub(crate) range: RangeId,
    pub(crate) lai: Lai,
    /// Unless the reply gives it its first.
    pub(crate) slot: Option<u32>,
}

pub(crate) fn validate(reply: TickReply, state: &Ranges) -> Result<ValidReply, BadReply> {
    let TickReply { leases, dropped, declared, mut active, mut inactive, closed } = reply;
    active.sort_by_key(|active| active.range);
    if !inactive.is_sorted_by_key(|(range, _)| range) {
        radsort::sort_by_key(&mut inactive, |(range, _)| range.0);
    }
    let check = Check {
        state,
        dropped: dropped.iter().copied().collect(),
        declared: declared.iter().map(|declared| declared.range).collect(),
    };
    check.sizes(&leases, &declared)?;
    let declared =
        declared.into_iter().map(|range| check.declaration(range)).collect::<Result<_, _>>()?;
    disjoint(&active, &inactive)?;
    check.active(&active)?;
    let inactive = check.inactive(&inactive)?;
    let closed = closed.iter().filter_map(|(name, &given)| check.closed(name, given).transpose());
    let closed = closed.collect::<Result<_, _>>()?;
    Ok(ValidReply { leases, dropped, declared, active, inactive, closed })
}

struct Check<'a> {
    state: &'a Ranges,
    dropped: HashSet<RangeId>,
    declared: HashSet<RangeId>,
}

impl Check<'_> {
    fn sizes(
        &self,
        leases: &[(LeaseId, Timestamp)],
        declared: &[Declaration],
    ) -> Result<(), BadReply> {
        let (ranges, known) = (self.state.slots.len(), &self.state.leases);
        if ranges + self.declared.len() > limits::RANGES_PER_SENDER {
            let exists = |range: &RangeId| self.state.slots.find(*range).is_some();
            let added =
                self.declared.iter().filter(|id| !exists(id) || self.dropped.contains(id)).count();
            let gone = self.dropped.iter().filter(|id| exists(id)).count();
            if ranges + added - gone > limits::RANGES_PER_SENDER {
                return Err(BadReply::TooManyRanges);
            }
        }
        if known.len() + leases.len() + declared.len() > limits::LEASES {
            let named =
                leases.iter().map(|&(id, _)| id).chain(declared.iter().map(|range| range.lease));
            let new: HashSet<_> = named.filter(|&id| !known.contains(id)).collect();
            if known.len() + new.len() > limits::LEASES {
                return Err(BadReply::TooManyLeases);
            }
        }
        Ok(())
    }

    fn declaration(&self, declared: Declaration) -> Result<(PolicyIndex, Declaration), BadReply> {
        let (range, name) = (declared.range, declared.settings.policy_name());
        if declared.settings.named_followers().len() > limits::FOLLOWERS {
            return Err(BadReply::TooManyFollowers(range));
        }
        match self.state.groups.policy(name) {
            Some(policy) => Ok((policy, declared)),
            None => Err(BadReply::UnknownRangePolicy { range, policy: shorten(name) }),
        }
    }

    /// Takes them in id order. A range may repeat.
    fn active(&self, named: &[ActiveRange]) -> Result<(), BadReply> {
        let mut previous = None;
        for &ActiveRange { range, promise, .. } in
            self.state.slots.fetched(named, |named| named.range)
        {
            let last = match previous {
                Some((repeated, lai)) if repeated == range => lai,
                _ => self.find(range)?.lai,
            };
            let given = if promise.closed == Timestamp::NONE { last } else { promise.lai };
            previous = Some((range, rises(range, last, given)?));
        }
        Ok(())
    }

    /// Takes them in id order. A reply is a net change, so a range that is named twice is published
    /// at its last LAI only.
    fn inactive(&self, named: &[(RangeId, Lai)]) -> Result<Vec<Inactive>, BadReply> {
        let mut valid = Vec::<Inactive>::with_capacity(named.len());
        self.state.slots.fetched(named, |named| named.0).try_for_each(|&(range, given)| {
            let last =
                valid.pop_if(|last| last.range == range).map_or_else(|| self.find(range), Ok)?;
            valid.push(Inactive { lai: rises(range, last.lai, given)?, ..last });
            Ok(())
        })?;
        Ok(valid)
    }

    /// The range as it stands once the reply has dropped and declared ranges.
    #[inline]
    fn find(&self, range: RangeId) -> Result<Inactive, BadReply> {
        let slot = self.state.slots.find(range).filter(|_| !self.dropped.contains(&range));
        let lai = slot.map_or(Lai::default(), |slot| self.state.slots[slot].lai);
        let exists = slot.is_some() || self.declared.contains(&range);
        exists.then_some(Inactive { range, lai, slot }).ok_or(BadReply::Undeclared(range))
    }

    fn closed(
        &self,
        name: &str,
        given: Timestamp,
    ) -> Result<Option<(PolicyIndex, Timestamp)>, BadReply> {
        let groups = &self.state.groups;
        let policy =
            groups.policy(name).ok_or_else(|| BadReply::UnknownClosedPolicy(shorten(name)))?;
        let last = groups.policy_closed(policy);
        if given != Timestamp::NONE && given < last {
            return Err(BadReply::TimestampWentDown { policy: name.to_owned(), last, given });
        }
        Ok((given > last).then_some((policy, given)))
    }
}

#[inline]
fn rises(range: RangeId, last: Lai, given: Lai) -> Result<Lai, BadReply> {
    if given < last { Err(BadReply::LaiWentDown { range, last, given }) } else { Ok(given) }
}

fn disjoint(active: &[ActiveRange], inactive: &[(RangeId, Lai)]) -> Result<(), BadReply> {
    let is_inactive = |id: &RangeId| inactive.binary_search_by_key(id, |&(range, _)| range).is_ok();
    let both = active.iter().map(|active| active.range).find(is_inactive);
    both.map_or(Ok(()), |range| Err(BadReply::InBothLists(range)))
}

/// An error travels in an HTTP/2 header, which has a size limit.
fn shorten(name: &str) -> String {
    name.chars().take(limits::NAME_BYTES).collect()
}
