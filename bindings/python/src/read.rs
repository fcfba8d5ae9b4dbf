//! Follower reads, and the leaseholder's.

use std::task::Poll;

use closedts_bindings::{Reading, Timestamps};
use closedts_node::{self as node, ReadKind, Refusal, Route, Timestamp};
use pyo3::prelude::*;

use crate::{error::Result, node::settings, pending::Pending, present::Permit};

/// A `Read`, or the timestamp of a plain one.
pub(crate) struct ReadArg(pub(crate) node::Read);

impl FromPyObject<'_, '_> for ReadArg {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match object.is_exact_instance_of::<Read>() {
            true => object.cast::<Read>()?.get().0,
            false => node::Read::at(Timestamp(object.extract()?)),
        }))
    }
}

impl Replica {
    fn check_by(
        range: &node::Range,
        read: &node::Read,
        ignore_locks: bool,
    ) -> std::result::Result<u64, Refusal> {
        if ignore_locks { range.ignoring_locks().check(read) } else { range.check(read) }
            .map(|newest| newest.0)
    }
}

/// This node's copy of a range, as far as reads need it. It refuses everything once it is removed.
#[pyclass(frozen, subclass, module = "closedts")]
pub(crate) struct Replica(pub(crate) node::Range);

#[pymethods]
impl Replica {
    /// The range's.
    #[getter]
    fn id(&self) -> u64 {
        self.0.id().0
    }

    /// Raises unless this replica may serve the read as a follower. Take the storage snapshot next, and
    /// check in it that the keys belong to the range. It gives the newest timestamp that the replica can
    /// serve.
    #[pyo3(signature = (read, *, ignore_locks = false))]
    fn check(&self, read: ReadArg, ignore_locks: bool) -> Result<u64> {
        Ok(Self::check_by(&self.0, &read.0, ignore_locks)?)
    }

    /// The replica's becoming able to serve the read. A wait that times out gives what `check` then does.
    #[pyo3(signature = (read, *, ignore_locks = false))]
    fn ready(&self, read: ReadArg, ignore_locks: bool) -> Pending {
        let (range, mut ready) =
            (self.0.clone(), Timestamps::of_read(self.0.clone(), read.0, ignore_locks));
        Pending::new(move |context| ready.poll(context).map_ok(|newest| newest.0))
            .or_when_late(move || Ok(Self::check_by(&range, &read.0, ignore_locks)?))
    }

    /// This node's being able to serve the read: as a follower, with no permit, or as leaseholder, once the
    /// earlier writes have applied. Otherwise it raises as a write would.
    #[pyo3(signature = (read, *, ignore_locks = false))]
    fn route(&self, read: ReadArg, ignore_locks: bool) -> Result<Pending> {
        match if ignore_locks {
            self.0.ignoring_locks().route(&read.0)
        } else {
            self.0.route(&read.0)
        } {
            Route::Follower => Ok(Pending::new(|_| Poll::Ready(Ok(None::<Permit>)))),
            Route::Leaseholder(read) => {
                let mut reading = Reading::new(read);
                Ok(Pending::new(move |context| reading.poll(context).map_ok(Permit)))
            }
            Route::Redirect { leaseholder, .. } => Err(leaseholder.into()),
        }
    }

    /// The closed timestamp, or 0 if the replica can serve nothing.
    #[getter]
    fn closed(&self) -> u64 {
        self.0.closed().0
    }

    /// That, or just below the oldest of the store's locks if that is lower.
    #[getter]
    fn resolved(&self) -> u64 {
        self.0.resolved().0
    }

    /// The answer of `closedts explain`. It asks the transport, and blocks for up to 3 s if a sidecar
    /// hangs.
    fn explain(&self, py: Python<'_>) -> Explanation {
        let node::Explanation { closed, cause, sentence, .. } = py.detach(|| self.0.explain());
        Explanation { newest: closed.0, cause, sentence }
    }

    /// The lease's, if this node could start a write now.
    fn lease_expiration(&self) -> Result<u64> {
        Ok(self.0.lease_status()?.0)
    }

    /// Changes the range's policy or followers.
    #[pyo3(signature = (policy, followers = Vec::new()))]
    fn configure(&self, policy: &str, followers: Vec<u64>) {
        self.0.configure(&settings(policy, followers));
    }

    /// Forgets the replica. Call it before its data is deleted, or after a merge took that over.
    fn remove(&self) {
        self.0.remove();
    }
}

/// Why a replica can serve what it can.
#[pyclass(frozen, get_all, module = "closedts")]
pub(crate) struct Explanation {
    /// The newest timestamp that it can serve.
    pub(crate) newest: u64,
    /// What holds it back, as a word for programs, or "none".
    pub(crate) cause: String,
    /// The same, for a person.
    pub(crate) sentence: String,
}

/// One that is not just a timestamp. `Uncertainty.read_at` makes one of the present. A read that locks,
/// writes or has no defined result in the past is `leaseholder_only`.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Read(pub(crate) node::Read);

#[pymethods]
impl Read {
    #[new]
    #[pyo3(signature = (timestamp, *, uncertainty_limit = 0, leaseholder_only = false))]
    fn new(timestamp: u64, uncertainty_limit: u64, leaseholder_only: bool) -> Self {
        let kind = if leaseholder_only { ReadKind::Locking } else { ReadKind::Plain };
        Self(node::Read {
            timestamp: Timestamp(timestamp),
            uncertainty_limit: Timestamp(uncertainty_limit),
            kind,
        })
    }

    /// The timestamp to read at.
    #[getter]
    fn timestamp(&self) -> u64 {
        self.0.timestamp.0
    }
}
