use closedts_wire::{Lai, LeaseId, RangeId, Timestamp, api, limits};
use foldhash::HashSet;

use crate::{leases::PolicyIndex, ranges::Ranges};

/// Why a Promise was refused. None of it is published.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum BadPromise {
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

/// A Promise that can be applied without failing. Its active and inactive lists are in id order.
pub(crate) struct ValidPromise {
    pub(crate) leases: Vec<api::Lease>,
    pub(crate) dropped: Vec<u64>,
    pub(crate) ranges: Vec<(PolicyIndex, api::Range)>,
    pub(crate) active: Vec<api::ActiveRange>,
    pub(crate) inactive: Vec<api::InactiveRange>,
    /// The timestamps that rise.
    pub(crate) closed: Vec<(PolicyIndex, Timestamp)>,
}

pub(crate) fn validate(
    promise: api::Promise,
    policies: &[String],
    state: &Ranges,
) -> Result<ValidPromise, BadPromise> {
    let api::Promise { leases, dropped, ranges, mut active, mut inactive, closed } = promise;
    active.sort_by_key(|range| range.range_id);
    radsort::sort_by_key(&mut inactive, |range| range.range_id);
    let check = Check {
        policies,
        state,
        dropped: dropped.iter().copied().map(RangeId).collect(),
        declared: ranges.iter().map(|range| RangeId(range.range_id)).collect(),
    };
    check.sizes(&leases, &ranges)?;
    let ranges = ranges.into_iter().map(|range| check.range(range)).collect::<Result<_, _>>()?;
    disjoint(&active, &inactive)?;
    check.lais(active.iter().map(|a| (a.range_id, (a.closed != 0).then_some(a.lai))))?;
    check.lais(inactive.iter().map(|inactive| (inactive.range_id, Some(inactive.lai))))?;
    // A Promise is a net change, so a range that is named twice is published at its last LAI only.
    inactive.dedup_by(|later, kept| {
        let repeated = later.range_id == kept.range_id;
        if repeated {
            *kept = *later;
        }
        repeated
    });
    let closed = closed.iter().filter_map(|(name, &given)| check.closed(name, given).transpose());
    let closed = closed.collect::<Result<_, _>>()?;
    Ok(ValidPromise { leases, dropped, ranges, active, inactive, closed })
}

struct Check<'a> {
    policies: &'a [String],
    state: &'a Ranges,
    dropped: HashSet<RangeId>,
    declared: HashSet<RangeId>,
}

impl Check<'_> {
    fn sizes(&self, leases: &[api::Lease], ranges: &[api::Range]) -> Result<(), BadPromise> {
        let Ranges { by_id, leases: known, .. } = self.state;
        if by_id.len() + self.declared.len() > limits::RANGES_PER_SENDER {
            let added = self
                .declared
                .iter()
                .filter(|id| !by_id.contains_key(id) || self.dropped.contains(id))
                .count();
            let gone = self.dropped.iter().filter(|id| by_id.contains_key(id)).count();
            if by_id.len() + added - gone > limits::RANGES_PER_SENDER {
                return Err(BadPromise::TooManyRanges);
            }
        }
        if known.len() + leases.len() + ranges.len() > limits::LEASES {
            let named = leases.iter().map(|l| l.lease_id).chain(ranges.iter().map(|r| r.lease_id));
            let new: HashSet<_> = named.filter(|&id| !known.contains(LeaseId(id))).collect();
            if known.len() + new.len() > limits::LEASES {
                return Err(BadPromise::TooManyLeases);
            }
        }
        Ok(())
    }

    fn range(&self, range: api::Range) -> Result<(PolicyIndex, api::Range), BadPromise> {
        let id = RangeId(range.range_id);
        if range.followers.len() > limits::FOLLOWERS {
            return Err(BadPromise::TooManyFollowers(id));
        }
        match self.policy(&range.policy) {
            Some(policy) => Ok((policy, range)),
            None => {
                Err(BadPromise::UnknownRangePolicy { range: id, policy: shorten(&range.policy) })
            }
        }
    }

    /// Takes (range, LAI) in id order. A range may repeat.
    fn lais(
        &self,
        named: impl Iterator<Item = (u64, Option<u64>)> + Clone,
    ) -> Result<(), BadPromise> {
        // With nothing else in this loop, the processor overlaps the look-ups' cache misses.
        let known = named.clone().map(|(id, _)| self.state.by_id.get(&RangeId(id)));
        let known: Vec<_> = known.map(|range| range.map(|range| range.lai)).collect();
        let mut previous = None;
        for ((id, given), known) in named.zip(known) {
            let range = RangeId(id);
            let last = match previous {
                Some((repeated, lai)) if repeated == range => lai,
                _ => known
                    .filter(|_| !self.dropped.contains(&range))
                    .or_else(|| self.declared.contains(&range).then(Lai::default))
                    .ok_or(BadPromise::Undeclared(range))?,
            };
            let given = given.map_or(last, Lai);
            if given < last {
                return Err(BadPromise::LaiWentDown { range, last, given });
            }
            previous = Some((range, given));
        }
        Ok(())
    }

    fn closed(
        &self,
        name: &str,
        given: u64,
    ) -> Result<Option<(PolicyIndex, Timestamp)>, BadPromise> {
        let policy =
            self.policy(name).ok_or_else(|| BadPromise::UnknownClosedPolicy(shorten(name)))?;
        let (last, given) = (self.state.closed[usize::from(policy)], Timestamp(given));
        if given != Timestamp::NONE && given < last {
            return Err(BadPromise::TimestampWentDown { policy: name.to_owned(), last, given });
        }
        Ok((given > last).then_some((policy, given)))
    }

    fn policy(&self, name: &str) -> Option<PolicyIndex> {
        self.policies.iter().position(|policy| policy == name).map(|index| index as PolicyIndex)
    }
}

fn disjoint(
    active: &[api::ActiveRange],
    inactive: &[api::InactiveRange],
) -> Result<(), BadPromise> {
    let is_inactive = |id: &u64| inactive.binary_search_by_key(id, |range| range.range_id).is_ok();
    let both = active.iter().map(|range| range.range_id).find(is_inactive);
    both.map_or(Ok(()), |id| Err(BadPromise::InBothLists(RangeId(id))))
}

/// An error travels in an HTTP/2 header, which has a size limit.
fn shorten(name: &str) -> String {
    name.chars().take(limits::NAME_BYTES).collect()
}
