//! Reads of the present: their uncertainty, and closing on request.

use std::sync::Arc;

use closedts_bindings::Asking;
use closedts_node::{self as node, Lai, NodeId, RangeId, Timestamp};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{
    error::{Result, duration},
    pending::Pending,
    read::Read,
    replicated::RangeState,
};

impl Request {
    pub(crate) fn new(asking: Asking) -> Self {
        Self(Arc::new(Mutex::new(asking)))
    }
}

/// How far above its timestamp a request may find values that were written before it began. Keep it
/// across the request's retries.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Uncertainty(node::Uncertainty);

#[pymethods]
impl Uncertainty {
    /// A transaction's, from its first timestamp.
    #[staticmethod]
    fn of_transaction(first: u64, max_offset: f64) -> Result<Self> {
        Ok(Self(node::Uncertainty::transaction(Timestamp(first), duration(max_offset)?)))
    }

    /// That of any other request that a node stamped with its clock, from the first stamp.
    #[staticmethod]
    fn of_stamp(node: u64, stamp: u64, max_offset: f64) -> Result<Self> {
        Ok(Self(node::Uncertainty::server_stamped(
            NodeId(node),
            Timestamp(stamp),
            duration(max_offset)?,
        )))
    }

    /// With a reading of a node's clock that was taken after the request began.
    fn observed(&self, node: u64, reading: u64) -> Self {
        Self(self.0.observed(NodeId(node), Timestamp(reading)))
    }

    /// The request's read at a timestamp.
    fn read_at(&self, timestamp: u64) -> Read {
        Read(self.0.read_at(Timestamp(timestamp)))
    }

    /// Those on the leaseholder, given its permit, or on a follower, given none.
    fn limits(&self, permit: Option<&Permit>) -> Limits {
        Limits(self.0.limits(permit.map(|permit| permit.0)))
    }
}

/// Proof that the leaseholder may serve a read.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Permit(pub(crate) node::Permit);

/// The uncertainty interval of one read on one replica.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Limits(node::Limits);

#[pymethods]
impl Limits {
    /// No value above this is uncertain.
    #[getter]
    fn global_limit(&self) -> u64 {
        self.0.global.0
    }

    /// If a value is uncertain to a read, the timestamp to retry the read at. `written` is the write's
    /// `local_timestamp`.
    fn retry(&self, read: u64, value: u64, written: u64) -> Option<u64> {
        self.0.retry(Timestamp(read), Timestamp(value), Timestamp(written)).map(|retry| retry.0)
    }
}

/// A read that has been put to the leaseholders of its ranges, so that this node can serve it without
/// waiting for a tick.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Request(Arc<Mutex<Asking>>);

#[pymethods]
impl Request {
    /// This node's being able to serve it, at the timestamp that this gives. Take the storage snapshot
    /// next, and confirm each range in it. After an error or a timeout, send the read to the error's
    /// `leaseholder`.
    fn ready(&self) -> Pending {
        let (asking, late) = (self.0.clone(), self.0.clone());
        Pending::new(move |context| asking.lock().poll(context).map_ok(|timestamp| timestamp.0))
            .or_when_late(move || Err(late.lock().pending()))
    }

    /// Checks that a range's state, as the storage snapshot has it, is of the generation that was asked
    /// about.
    fn confirm(&self, state: &RangeState) -> Result<Limits> {
        Ok(Limits(self.0.lock().grant()?.confirm(&state.0)?))
    }

    /// The same for an `OwnRange`, given the index of its last split or merge.
    fn confirm_own(&self, range: u64, reshaped: u64) -> Result<Limits> {
        Ok(Limits(self.0.lock().grant()?.confirm_own(RangeId(range), Lai(reshaped))?))
    }

    /// Asks again at the timestamp that `Limits.retry` gave. Wait for `ready` again, and once the read is
    /// served, for `Node.reached`.
    fn retry(&self, timestamp: u64) -> Result<()> {
        Ok(self.0.lock().retry(Timestamp(timestamp))?)
    }
}
