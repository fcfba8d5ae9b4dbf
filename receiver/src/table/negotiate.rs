//! Bounded-staleness reads.

use std::fmt;

use closedts_wire::{RangeId, Timestamp};

use super::Table;
use crate::{Basis, Read, Refusal};

/// A range that keeps a set from being served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TooStale {
    /// The range. It means nothing with [`Refusal::NoRanges`].
    pub range: RangeId,
    /// Why it cannot serve.
    pub refusal: Refusal,
}

impl Table {
    /// The newest timestamp that every range can serve, which is not older than `oldest`.
    pub fn negotiate(
        &self,
        ranges: &[RangeId],
        oldest: Timestamp,
        basis: Basis,
    ) -> Result<Timestamp, TooStale> {
        // A store that found no range for its keys has nothing to read them from.
        if ranges.is_empty() {
            return Err(TooStale { range: RangeId::default(), refusal: Refusal::NoRanges });
        }
        let read = Read::at(oldest.max(Timestamp::NONE.next()));
        ranges.iter().try_fold(Timestamp::MAX, |lowest, &range| {
            let closed = self
                .check_range(range, &read, basis)
                .map_err(|refusal| TooStale { range, refusal });
            Ok(lowest.min(closed?))
        })
    }
}

impl fmt::Display for TooStale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.refusal {
            Refusal::NoRanges => self.refusal.fmt(f),
            refusal => write!(f, "range {}: {refusal}", self.range),
        }
    }
}
