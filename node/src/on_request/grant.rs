use std::fmt;

use closedts_receiver::{Basis, Read, ReadKind};
use closedts_wire::{Closed, Lai, NodeId, RangeId, Timestamp};

use super::Request;
use crate::{Limits, Node, RangeState, Unavailable};

/// The leaseholders' word that this node may serve a read. Take the storage snapshot next, and
/// [confirm](Self::confirm) each range in it.
#[must_use = "confirm each range in the storage snapshot"]
pub struct Grant {
    node: Node,
    read: Read,
    basis: Basis,
    /// By range id.
    ranges: Vec<Granted>,
}

#[derive(Clone, Copy)]
pub(super) struct Granted {
    pub(super) range: RangeId,
    pub(super) closed: Closed,
    /// The leaseholder and its earliest reading since the read began, unless it was not asked.
    pub(super) observed: Option<(NodeId, Timestamp)>,
}

impl Grant {
    pub(super) fn new(
        node: Node,
        read: Option<Read>,
        basis: Basis,
        mut ranges: Vec<Granted>,
    ) -> Self {
        ranges.sort_unstable_by_key(|granted| granted.range);
        // Every leaseholder has closed the earliest of their presents. That is a clock's reading from
        // after the read began, so its interval covers whatever the others' clocks were ahead by.
        let earliest = |of: fn(&Closed) -> Timestamp| {
            ranges.iter().map(|granted| of(&granted.closed)).min().unwrap_or_default()
        };
        let read = read.unwrap_or_else(|| Read {
            timestamp: earliest(|closed| closed.promise.closed),
            uncertainty_limit: earliest(|closed| closed.uncertainty_limit),
            kind: ReadKind::ServerTimestamp,
        });
        Self { node, read, basis, ranges }
    }

    /// The timestamp to read at.
    pub fn timestamp(&self) -> Timestamp {
        self.read.timestamp
    }

    /// Checks a range's state, as the storage snapshot has it, against the generation that the grant is
    /// for. Returns the read's uncertainty limits there. Then check that the keys belong to the range.
    pub fn confirm(&self, state: &RangeState) -> Result<Limits, Unavailable> {
        self.limits_if(state.id(), |closed| closed.generation == state.generation())
    }

    /// [`confirm`](Self::confirm), for a store with [its own log format](crate::own). It gives the index of
    /// the range's last split or merge, as the storage snapshot has it.
    pub fn confirm_own(&self, range: RangeId, reshaped: Lai) -> Result<Limits, Unavailable> {
        self.limits_if(range, |closed| reshaped <= closed.promise.lai)
    }

    /// Asks again at the timestamp that [`Limits::retry`] gave. Values that were written since the first
    /// try are not uncertain to this one. Once it is served, [wait for the clock](crate::Clock::wait_until) to reach it.
    pub fn retry(&self, timestamp: Timestamp) -> Request {
        let ranges = self.ranges.iter().map(|granted| (granted.range, granted.observed));
        Request::start(&self.node, ranges, Some(Read { timestamp, ..self.read }), self.basis)
    }

    fn limits_if(
        &self,
        range: RangeId,
        holds: impl FnOnce(&Closed) -> bool,
    ) -> Result<Limits, Unavailable> {
        let found = self.ranges.binary_search_by_key(&range, |granted| granted.range);
        let Granted { closed, observed, .. } = found
            .ok()
            .map(|at| self.ranges[at])
            .filter(|granted| holds(&granted.closed))
            .ok_or(Unavailable::RangeChanged)?;
        let global = self.read.uncertainty_limit;
        Ok(Limits {
            global,
            local: observed.map(|(_, reading)| closed.local_limit(reading, global)),
        })
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant").field("read", &self.read).finish_non_exhaustive()
    }
}
