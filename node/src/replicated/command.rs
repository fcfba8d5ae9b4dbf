use closedts_wire::{Lai, RangeId, Timestamp};

use super::{Lease, Shape};

/// The library's part of one entry in a range's log. The store sends it along with its own part.
///
/// A proposed command holds closing back until it applies or cannot. If it may have been lost, send
/// it again, which is safe any number of times, or [supersede](crate::Range::supersede) it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the range cannot close past this command until it is applied or superseded"]
pub struct Command {
    pub(crate) range: RangeId,
    /// The lease that it was proposed under, or that it replaces.
    pub(crate) lease_sequence: u64,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Ordered(Ordered),
    /// With `takeover`, the old holder had no say, and `floor` does not cover a per-range lease.
    NewLease {
        lease: Lease,
        floor: Timestamp,
        start: Timestamp,
        takeover: bool,
    },
    Renew {
        expiration: Timestamp,
    },
}

/// A command of the leaseholder's, which takes a LAI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ordered {
    pub(crate) lai: Lai,
    pub(crate) generation: u64,
    pub(crate) closed: Timestamp,
    pub(crate) operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Write(Timestamp),
    Supersede,
    Split { right: RangeId, floor: Timestamp },
    Freeze { left: Shape, floor: Timestamp, time: Timestamp },
    Merge { right: Shape, lai: Lai, floor: Timestamp, time: Timestamp },
    AbortMerge,
    Thaw,
}

impl Command {
    /// The range whose log it belongs in.
    pub fn range(&self) -> RangeId {
        self.range
    }

    /// Its LAI. A command that changes or renews the lease has none.
    pub fn lai(&self) -> Option<Lai> {
        match self.action {
            Action::Ordered(ordered) => Some(ordered.lai),
            _ => None,
        }
    }
}
