//! What a store replicates: states, commands and leases.

use closedts_node::{self as node, Lai, NewRange, NodeId, RangeId};
use pyo3::prelude::*;

use crate::error::Result;

/// What the store keeps with each replica's data, and sends in its snapshots. Apply each command to it,
/// commit it with the command's data, and then call `Range.applied`.
#[pyclass(module = "closedts")]
pub(crate) struct RangeState(pub(crate) node::RangeState);

#[pymethods]
impl RangeState {
    #[new]
    #[pyo3(signature = (range, lai = 0))]
    fn new(range: u64, lai: u64) -> Self {
        Self(node::RangeState::at(RangeId(range), Lai(lai)))
    }

    /// Whose it is.
    #[getter]
    fn range(&self) -> u64 {
        self.0.id().0
    }

    /// The applied LAI.
    #[getter]
    fn lai(&self) -> u64 {
        self.0.applied().lai.0
    }

    /// What the applied commands carried.
    #[getter]
    fn closed(&self) -> u64 {
        self.0.applied().closed.0
    }

    /// Rises with each split, freeze and merge.
    #[getter]
    fn generation(&self) -> u64 {
        self.0.generation()
    }

    /// Who has the latest lease, which may have expired.
    #[getter]
    fn leaseholder(&self) -> Option<u64> {
        self.0.lease().map(|lease| lease.holder().0)
    }

    /// The range that it is frozen to merge into.
    #[getter]
    fn frozen_for(&self) -> Option<u64> {
        self.0.frozen_for().map(|range| range.0)
    }

    /// Of two ranges' states that share a key, whether this one has held it more recently.
    fn is_newer_than(&self, other: &RangeState) -> bool {
        self.0.is_newer_than(&other.0)
    }

    /// Applies the next command of the range's log. After `Rejected`, skip the command's data, and commit
    /// the state all the same.
    fn apply(&mut self, command: &Command) -> Result<Applied> {
        let (mut written_at, mut new_range, mut merged) = Default::default();
        match self.0.apply(&command.0)? {
            node::Applied::Write(timestamp) => written_at = Some(timestamp.0),
            node::Applied::Split(new) => new_range = Some(new),
            node::Applied::Merge(merge) => merged = Some(merge.right().0),
            node::Applied::Other => {}
        }
        Ok(Applied { written_at, new_range, merged })
    }

    /// Finishes the merge that was just applied, given this node's state of the right side. Delete that
    /// state in the same commit, and then remove its replica.
    fn absorb(&mut self, merge: &Command, right: &RangeState) -> Result<()> {
        Ok(closedts_bindings::absorb(&mut self.0, &merge.0, &right.0)?)
    }

    fn __copy__(&self) -> Self {
        Self(self.0.clone())
    }

    /// The bytes that every language gives.
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// Reads what this release or an earlier one wrote.
    #[staticmethod]
    fn decode(data: &[u8]) -> Result<Self> {
        Ok(Self(node::RangeState::decode(data)?))
    }
}

/// What the store does with a command that applied. If it says nothing and the command resolves locks,
/// do that.
#[pyclass(module = "closedts")]
pub(crate) struct Applied {
    written_at: Option<u64>,
    pub(crate) new_range: Option<NewRange>,
    merged: Option<u64>,
}

#[pymethods]
impl Applied {
    /// For a write: the timestamp of the command's data.
    #[getter]
    fn written_at(&self) -> Option<u64> {
        self.written_at
    }

    /// For a split: the right side's state. Commit it, and then call `Range.open_right`.
    #[getter]
    fn split_off(&self) -> Option<RangeState> {
        self.new_range.as_ref().map(|new| RangeState(new.state().clone()))
    }

    /// For a merge: the right side. Finish with `RangeState.absorb`.
    #[getter]
    fn merged(&self) -> Option<u64> {
        self.merged
    }
}

/// The library's part of one entry in a range's log.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Command(pub(crate) node::Command);

#[pymethods]
impl Command {
    /// The range whose log it belongs in.
    #[getter]
    fn range(&self) -> u64 {
        self.0.range().0
    }

    /// One that changes or renews the lease has none.
    #[getter]
    fn lai(&self) -> Option<u64> {
        self.0.lai().map(|lai| lai.0)
    }

    /// The bytes that every language gives.
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// Reads what this release or an earlier one wrote.
    #[staticmethod]
    fn decode(data: &[u8]) -> Result<Self> {
        Ok(Self(node::Command::decode(data)?))
    }
}

/// One to acquire, or to transfer a range to.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Lease(pub(crate) node::Lease);

#[pymethods]
impl Lease {
    /// The bytes that every language gives.
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// Reads what this release or an earlier one wrote.
    #[staticmethod]
    fn decode(data: &[u8]) -> Result<Self> {
        Ok(Self(node::Lease::decode(data)?))
    }
}

/// One node's shared lease. The store replicates each node's, by applying requests to it in one order
/// everywhere.
#[pyclass(module = "closedts")]
pub(crate) struct LeaseRecord(pub(crate) node::LeaseRecord);

#[pymethods]
impl LeaseRecord {
    #[new]
    fn new(holder: u64) -> Self {
        Self(node::LeaseRecord::new(NodeId(holder)))
    }

    /// Commit the record next, and then have every node observe it.
    fn apply(&mut self, request: &LeaseRequest) -> Result<()> {
        Ok(self.0.apply(&request.0)?)
    }

    /// The bytes that every language gives.
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// Reads what this release or an earlier one wrote.
    #[staticmethod]
    fn decode(data: &[u8]) -> Result<Self> {
        Ok(Self(node::LeaseRecord::decode(data)?))
    }
}

/// A change to a lease record.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct LeaseRequest(pub(crate) node::LeaseRequest);

#[pymethods]
impl LeaseRequest {
    /// Whose record it changes.
    #[getter]
    fn holder(&self) -> u64 {
        self.0.holder().0
    }

    /// The bytes that every language gives.
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// Reads what this release or an earlier one wrote.
    #[staticmethod]
    fn decode(data: &[u8]) -> Result<Self> {
        Ok(Self(node::LeaseRequest::decode(data)?))
    }
}
