//! The keeper, which keeps each range's lease with its Raft leader.

use std::sync::Arc;

use closedts_bindings::poll_duty;
use closedts_node::{self as node, Duties, Leases, NodeId};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{
    error::{Result, duration},
    node::Node,
    pending::Pending,
    range::{Range, Step},
    replicated::{Command, LeaseRequest},
    write::Write,
};

/// Keeps the lease of each range with its Raft leader. With `shared`, one lease covers all the node's
/// ranges. Leaving a `with` block shuts it down.
#[pyclass(frozen, generic, module = "closedts")]
pub(crate) struct Keeper {
    keeper: node::Keeper<Py<PyAny>>,
    duties: Arc<Mutex<Duties<Py<PyAny>>>>,
}

#[pymethods]
impl Keeper {
    #[new]
    #[pyo3(signature = (node, *, shared = false, lease_seconds = None))]
    fn new(node: &Node, shared: bool, lease_seconds: Option<f64>) -> Result<Self> {
        let leases = if shared { Leases::shared() } else { Leases::per_range() };
        let leases = lease_seconds
            .map(duration)
            .transpose()?
            .map_or(leases, |length| leases.lasting(length));
        let (keeper, duties) = node::Keeper::with_leases(&node.0.node, leases);
        Ok(Self { keeper, duties: Arc::new(Mutex::new(duties)) })
    }

    /// Says who leads the range's Raft group. Call it on every node, after opening and after each change.
    fn set_leader(&self, range: &Range, leader: Option<u64>) {
        self.keeper.set_leader(&range.0, leader.map(NodeId));
    }

    /// Proposes a write, which then comes out of `duties` with the data, in the right order.
    #[pyo3(signature = (write, data, *, closes = true))]
    fn propose(&self, write: &mut Write, data: Py<PyAny>, closes: bool) -> Result<()> {
        let (keeper, write) = (&self.keeper, write.take()?);
        Ok(if closes {
            keeper.propose(write, data)
        } else {
            keeper.propose_without_closing(write, data)
        }?)
    }

    /// The same, for any other command.
    fn propose_step(&self, range: &Range, step: &Step, data: Py<PyAny>) -> Result<()> {
        Ok(self.keeper.propose_with(&range.0, data, |range| step.0.command(range))?)
    }

    /// Iterate it in one thread or task, until the keeper has shut down. No lease is renewed while nobody
    /// does.
    fn duties(&self) -> Pending {
        let duties = self.duties.clone();
        Pending::new(move |context| poll_duty(&mut duties.lock(), context).map_ok(Duty))
    }

    /// The next duty that is due, for a test that moves a `Cluster`'s time.
    fn try_next(&self) -> Option<Duty> {
        self.duties.lock().try_next().map(Duty)
    }

    /// Gives up every lease, so that nobody need wait for it. Keep doing the duties until they end.
    fn shut_down(&self) {
        self.keeper.shut_down();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _trace: &Bound<'_, PyAny>,
    ) {
        self.shut_down();
    }
}

/// Something for the store to do, which one of its properties gives. Do them in order. One that fails
/// needs no retry and no report.
#[pyclass(frozen, generic, module = "closedts")]
pub(crate) struct Duty(node::Duty<Py<PyAny>>);

#[pymethods]
impl Duty {
    /// Propose this to its range's log. Wait only until Raft has queued it.
    #[getter]
    fn command(&self) -> Option<Command> {
        let node::Duty::Propose(command, _) = &self.0 else { return None };
        Some(Command(command.clone()))
    }

    /// The store's part of that command, unless it is the keeper's own.
    #[getter]
    fn data(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let node::Duty::Propose(_, data) = &self.0 else { return None };
        data.as_ref().map(|data| data.clone_ref(py))
    }

    /// Have Raft pick another leader for this range.
    #[getter]
    fn step_down(&self) -> Option<u64> {
        if let node::Duty::StepDown(range) = self.0 { Some(range.0) } else { None }
    }

    /// Replicate this. It comes only where some node uses shared leases.
    #[getter]
    fn request(&self) -> Option<LeaseRequest> {
        if let node::Duty::Record(request) = self.0 { Some(LeaseRequest(request)) } else { None }
    }
}
