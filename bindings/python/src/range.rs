//! A replica's life: commands, snapshots, splits and merges.

use closedts_node::{self as node, RangeId, Timestamp};
use pyo3::prelude::*;

use crate::{
    error::{Raised, Result, duration, used_up},
    read::Replica,
    replicated::{Applied, Command, Lease, RangeState},
    write::Write,
};

impl Range {
    pub(crate) fn new(py: Python<'_>, range: node::Range) -> PyResult<Py<Self>> {
        Py::new(py, PyClassInitializer::from(Replica(range.clone())).add_subclass(Self(range)))
    }
}

/// A replica whose store keeps a `RangeState`.
#[pyclass(frozen, extends = Replica, module = "closedts")]
pub(crate) struct Range(pub(crate) node::Range);

#[pymethods]
impl Range {
    /// Starts a write at the timestamp, or just above the range's floor. Then check that its keys belong to
    /// the range. A retry after a rejection is a new write.
    fn write(&self, timestamp: u64) -> Result<Write> {
        Ok(Write::new(self.0.write(Timestamp(timestamp))?.into_owned()))
    }

    /// Reports the replica's state after one or more commands, once a storage snapshot would see their
    /// effects.
    fn applied(&self, state: &RangeState) {
        self.0.applied(&state.0);
    }

    /// Makes a command, for the store to propose. With a keeper, use `Keeper.propose_step`.
    fn command(&self, step: &Step) -> Result<Command> {
        Ok(Command(step.0.command(&self.0)?))
    }

    /// Whether a command may still apply, as far as this replica has applied.
    fn is_pending(&self, command: &Command) -> bool {
        self.0.is_pending(&command.0)
    }

    /// A store with locks reads this before it asks about a read, and serves that only from a storage
    /// snapshot whose state has the same.
    #[getter]
    fn generation(&self) -> u64 {
        self.0.generation()
    }

    /// Opens the right side of a split, with this range's settings and lease.
    fn open_right(&self, py: Python<'_>, split: &mut Applied) -> PyResult<Py<Range>> {
        let new = split.new_range.take().ok_or_else(|| used_up("split"))?;
        Self::new(py, self.0.open_right(new).map_err(Raised::from)?)
    }

    /// Replace the replica's data in a `with` block on this. It serves nothing meanwhile, and after an
    /// exception until another is installed.
    fn installing(&self, state: &RangeState) -> Snapshot {
        let (snapshot, state) = (self.0.begin_snapshot(), state.0.clone());
        Snapshot(Some(Box::new(move || snapshot.finish(&state))))
    }
}

/// One that is being installed.
#[pyclass(module = "closedts")]
pub(crate) struct Snapshot(pub(crate) Option<Box<dyn FnOnce() + Send + Sync>>);

#[pymethods]
impl Snapshot {
    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &mut self,
        kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _trace: &Bound<'_, PyAny>,
    ) {
        if let Some(finish) = self.0.take().filter(|_| kind.is_none()) {
            finish();
        }
    }
}

/// A command that is not a write, yet to be made.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Step(pub(crate) closedts_bindings::Step);

#[pymethods]
impl Step {
    /// Splits a new range off the right end. Its id must never have been used.
    #[staticmethod]
    fn split(right: u64) -> Self {
        Self(closedts_bindings::Step::Split(RangeId(right)))
    }

    /// The first step of a merge, on the right side.
    #[staticmethod]
    fn freeze(left: &RangeState) -> Self {
        Self(closedts_bindings::Step::Freeze(left.0.clone()))
    }

    /// The second, on the left side, once the right is frozen.
    #[staticmethod]
    fn merge(right: &RangeState) -> Self {
        Self(closedts_bindings::Step::Merge(right.0.clone()))
    }

    /// On the left side: no merge that has been started can apply after it.
    #[staticmethod]
    fn abort_merge() -> Self {
        Self(closedts_bindings::Step::AbortMerge)
    }

    /// Ends a range's freeze, once its merge cannot apply.
    #[staticmethod]
    fn thaw(own: &RangeState, left: &RangeState) -> Self {
        Self(closedts_bindings::Step::Thaw(own.0.clone(), left.0.clone()))
    }

    /// Commits, aborts or raises locks. Closing neither moves nor rejects it.
    #[staticmethod]
    fn resolve_locks() -> Self {
        Self(closedts_bindings::Step::ResolveLocks)
    }

    /// Hands the range over, under this lease.
    #[staticmethod]
    fn transfer(to: &Lease) -> Self {
        Self(closedts_bindings::Step::Transfer(to.0))
    }

    /// Gives this node the lease, in a store with no keeper.
    #[staticmethod]
    fn acquire(lease: &Lease) -> Self {
        Self(closedts_bindings::Step::Acquire(lease.0))
    }

    /// Extends a per-range lease, in a store with no keeper.
    #[staticmethod]
    fn renew(seconds: f64) -> Result<Self> {
        Ok(Self(closedts_bindings::Step::Renew(duration(seconds)?)))
    }

    /// Keeps any earlier proposal from applying after it, in a store with no keeper.
    #[staticmethod]
    fn supersede() -> Self {
        Self(closedts_bindings::Step::Supersede)
    }
}
