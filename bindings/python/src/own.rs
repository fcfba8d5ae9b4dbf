//! For a store with leases and a log format of its own.

use closedts_bindings::Failure;
use closedts_node::{self as node, Lai, NodeId, RangeId, Timestamp, Unavailable, own};
use pyo3::prelude::*;

use crate::{
    error::{Raised, Result, used_up},
    range::Snapshot,
    read::Replica,
    write::Write,
};

fn carried(floor: u64) -> own::Floor {
    own::Floor::from_log(Timestamp(floor))
}

impl OwnRange {
    pub(crate) fn new(
        py: Python<'_>,
        node: &node::Node,
        range: own::OwnRange,
    ) -> PyResult<Py<Self>> {
        let reads = node.range(range.id()).ok_or(Unavailable::NoReplica).map_err(Raised::from)?;
        Py::new(
            py,
            PyClassInitializer::from(Replica(reads)).add_subclass(Self(range, node.clone())),
        )
    }
}

impl OwnState {
    pub(crate) fn state(&self) -> own::OwnState {
        own::OwnState {
            applied: Lai(self.applied),
            lease: self.lease,
            floor: carried(self.floor),
            is_frozen: self.frozen,
        }
    }
}

impl Submitted {
    pub(crate) fn new((floor, entry): (own::Floor, own::Submitted)) -> Self {
        Self {
            lease_sequence: entry.lease_sequence(),
            floor: floor.into_timestamp().0,
            entry: Some(entry),
        }
    }
}

/// A replica whose store has leases and a log format of its own. Its log index serves as the LAI, and
/// each report must wait until a storage snapshot would see it. An entry that hands keys on carries
/// their floor, and the range's replicated state keeps the greatest.
#[pyclass(frozen, extends = Replica, module = "closedts")]
pub(crate) struct OwnRange(pub(crate) own::OwnRange, node::Node);

#[pymethods]
impl OwnRange {
    /// Reports entries that changed neither the lease nor the range's keys.
    fn applied(&self, index: u64) {
        self.0.applied(Lai(index));
    }

    /// Passes a write that applied to the transport's auditor. Splits need no such call.
    fn audit(&self, index: u64, timestamp: u64) {
        self.0.audit(Lai(index), Timestamp(timestamp));
    }

    /// Reports a new lease. The floor is the range's, with this entry's, or for a takeover the last lease's
    /// final expiration.
    fn leased(&self, index: u64, lease: &OwnLease, floor: u64) {
        self.0.leased(Lai(index), lease.0, carried(floor));
    }

    /// Reports a later expiration for the latest lease.
    fn renewed(&self, index: u64, expiration: u64) {
        self.0.renewed(Lai(index), Timestamp(expiration));
    }

    /// Reports a split, with the floor that its entry carried, and gives the right side.
    fn split_off(
        &self,
        py: Python<'_>,
        index: u64,
        right: u64,
        right_index: u64,
        floor: u64,
    ) -> PyResult<Py<OwnRange>> {
        let right =
            self.0.split_off(Lai(index), (RangeId(right), Lai(right_index)), carried(floor));
        Self::new(py, &self.1, right.map_err(Raised::from)?)
    }

    /// Reports a freeze, with the floor that its entry carried.
    fn frozen(&self, index: u64, floor: u64) {
        self.0.frozen(Lai(index), carried(floor));
    }

    /// Reports the end of a freeze, once its merge can no longer apply.
    fn thawed(&self, index: u64) {
        self.0.thawed(Lai(index));
    }

    /// Reports a merge, with the right side's floor as of its freeze. It removes that replica.
    fn merged(&self, index: u64, right: &OwnRange, floor: u64) {
        self.0.merged(Lai(index), right.0.clone(), carried(floor));
    }

    /// The last that has been reported. A store with locks reads it before it asks about a read, and serves
    /// that only from a storage snapshot with no later merge.
    #[getter]
    fn index(&self) -> u64 {
        self.0.index().0
    }

    /// As `Range.installing`.
    fn installing(&self, state: &OwnState) -> Snapshot {
        let (snapshot, state) = (self.0.begin_snapshot(), state.state());
        Snapshot(Some(Box::new(move || snapshot.finish(state))))
    }

    /// As `Range.write`. End it with `Write.submit`.
    fn write(&self, timestamp: u64) -> Result<Write> {
        Ok(Write::own(self.0.write(Timestamp(timestamp))?.into_owned()))
    }

    /// Stops closing and serving under this lease for good. The entry that starts the next must carry the
    /// floor that this gives.
    fn transfer(&self) -> Result<u64> {
        Ok(self.0.transfer()?.into_timestamp().0)
    }

    /// Comes before a split's entry, which carries the floor.
    fn split(&self) -> Result<Submitted> {
        Ok(Submitted::new(self.0.split()?))
    }

    /// Comes before the entry that freezes a merge's right side, which carries the floor.
    fn freeze(&self) -> Result<Submitted> {
        Ok(Submitted::new(self.0.freeze()?))
    }

    /// Comes before a merge's entry, on the left side.
    fn merge(&self) -> Result<Submitted> {
        Ok(Submitted::new((own::Floor::of_new_keys(), self.0.merge()?)))
    }

    /// Comes before an entry that commits, aborts or raises locks. That applies only under the lease whose
    /// sequence this gives.
    fn resolve_locks(&self) -> Result<u64> {
        Ok(self.0.resolve_locks()?)
    }
}

/// One of the store's leases. Its sequence rises from 1, its incarnation is that of the run that it is
/// for, and it ends either at an expiration or with an epoch of `Node.renew_epoch`.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct OwnLease(own::OwnLease);

#[pymethods]
impl OwnLease {
    #[new]
    #[pyo3(signature = (sequence, holder, incarnation, *, until = None, epoch = None))]
    fn new(
        sequence: u64,
        holder: u64,
        incarnation: u64,
        until: Option<u64>,
        epoch: Option<u64>,
    ) -> Result<Self> {
        let term = match (until, epoch) {
            (Some(until), None) => own::Term::Until(Timestamp(until)),
            (None, Some(epoch)) => own::Term::Epoch(epoch),
            _ => return Err(Failure::invalid("give one of `until` and `epoch`").into()),
        };
        Ok(Self(own::OwnLease { sequence, holder: NodeId(holder), incarnation, term }))
    }
}

/// A replica as it stands on disk, or in a snapshot. The floor is 0 for keys that have never had a
/// lease.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct OwnState {
    applied: u64,
    lease: Option<own::OwnLease>,
    floor: u64,
    frozen: bool,
}

#[pymethods]
impl OwnState {
    #[new]
    #[pyo3(signature = (applied, lease, floor, *, frozen = false))]
    fn new(applied: u64, lease: Option<&OwnLease>, floor: u64, frozen: bool) -> Self {
        Self { applied, lease: lease.map(|lease| lease.0), floor, frozen }
    }
}

/// An entry on its way into the log. It holds closing back until it is placed, or until the next lease.
#[pyclass(module = "closedts")]
pub(crate) struct Submitted {
    entry: Option<own::Submitted>,
    lease_sequence: u64,
    floor: u64,
}

#[pymethods]
impl Submitted {
    /// The only lease under which the entry may apply.
    #[getter]
    fn lease_sequence(&self) -> u64 {
        self.lease_sequence
    }

    /// For a split or a freeze: what the entry must carry.
    #[getter]
    fn floor(&self) -> u64 {
        self.floor
    }

    /// Places the entry: it applies at this index or not at all.
    fn at_index(&mut self, index: u64) -> Result<()> {
        self.entry.take().map(|entry| entry.at_index(Lai(index))).ok_or_else(|| used_up("entry"))
    }

    /// Places the entry: it never reached the log, and never will. A timeout does not show that.
    fn refused(&mut self) -> Result<()> {
        self.entry.take().map(own::Submitted::refused).ok_or_else(|| used_up("entry"))
    }
}
