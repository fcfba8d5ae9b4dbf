mod calendar;
mod closer;
mod comparer;
mod reporter;
mod visit;

use std::sync::Arc;

use closedts_receiver::{BadDelta, Ingest};
use closedts_wire::{Update, api, clock::Timekeeper};

pub(crate) use self::{closer::Closer, comparer::Comparer, reporter::Reporter};
use crate::{agenda::Agenda, node::Shared};

/// Ranges in one message to the sidecar. More are spread over several.
const BATCH: usize = 1 << 14;

/// The node's side of its conversation with the sidecar, with no I/O.
///
/// Most stores just [`connect`](Self::connect) it. To drive it yourself, call
/// [`attach`](Self::attach) with each new set of `Publish`, `Report` and `Follow` calls. After each
/// [`handle_tick`](Self::handle_tick), send all that [`poll_promise`](Self::poll_promise) and
/// [`poll_report`](Self::poll_report) give, in order. To have the clock checked as well, call
/// [`check_clock`](Self::check_clock) once, and hold an `Attach` call open: send it an
/// [`attach_request`](Self::attach_request) about ten times a second, and pass each answer to
/// [`handle_peer_clocks`](Self::handle_peer_clocks).
pub struct Driver {
    pub(crate) node: Arc<Shared>,
    pub(crate) comparer: Comparer,
    pub(crate) closer: Closer,
    pub(crate) reporter: Reporter,
    pub(crate) ingest: Ingest,
}

impl Driver {
    pub(crate) fn new(node: Arc<Shared>, ingest: Ingest) -> Self {
        Self {
            comparer: Comparer::new(node.clone()),
            closer: Closer::new(node.clone()),
            reporter: Reporter::new(node.clone()),
            ingest,
            node,
        }
    }

    /// Makes a sidecar of any other cluster refuse this node.
    pub fn with_cluster(mut self, name: impl Into<String>) -> Self {
        self.comparer.cluster = Some(name.into());
        self
    }

    /// Begins the clock's first check. Until peers have given their verdict, or have had 1.5 s to,
    /// the node's lease requests change nothing.
    pub fn check_clock(&mut self) {
        if self.node.clock.guard.has_steady_clock() {
            self.node.clock.with_timekeeper(Timekeeper::begin_check);
        }
    }

    /// The next message of the `Attach` call.
    pub fn attach_request(&mut self) -> api::AttachRequest {
        self.comparer.request()
    }

    /// Takes an answer of the `Attach` call.
    pub fn handle_peer_clocks(&mut self, clocks: api::PeerClocks) {
        self.comparer.handle_response(clocks);
    }

    /// Starts over with a sidecar that knows nothing of this node.
    pub fn attach(&mut self) {
        self.forget_sidecar();
        self.node.agenda.lock().attached = true;
        let replicas: Vec<_> = self.node.table.replicas().collect();
        self.reporter.start(replicas.clone());
        self.closer.start(replicas);
    }

    /// Stops collecting work for a sidecar that is gone. What is closed stays closed.
    pub fn detach(&mut self) {
        self.comparer.end_call();
        self.forget_sidecar();
    }

    /// Raises the policy floors, and finds the ranges that need a look. A tick is skipped if the
    /// last one has not been answered in full.
    pub fn handle_tick(&mut self, tick: &api::Tick) {
        self.closer.handle_tick(tick);
        self.reporter.handle_tick();
    }

    /// The next Promise that answers the last tick.
    pub fn poll_promise(&mut self) -> Option<api::Promise> {
        self.closer.poll_promise()
    }

    /// The next report of what replicas have applied.
    pub fn poll_report(&mut self) -> Option<api::ReplicaReport> {
        self.reporter.poll_report()
    }

    /// Applies an item of the `Follow` stream to the node's copy of the table.
    /// After an error, attach again.
    pub fn handle_update(&mut self, update: Update) -> Result<(), BadDelta> {
        follow(&mut self.ingest, update)
    }

    fn forget_sidecar(&mut self) {
        let _freed_after_unlocking = std::mem::take::<Agenda>(&mut self.node.agenda.lock());
        (self.closer, self.reporter) =
            (Closer::new(self.node.clone()), Reporter::new(self.node.clone()));
        self.ingest.restart_all();
        self.node.status.lock().interval = None;
    }
}

/// Updates arrive every tick, so they also pace the sweep.
pub(crate) fn follow(ingest: &mut Ingest, update: Update) -> Result<(), BadDelta> {
    ingest.handle_update(update)?;
    if ingest.needs_sweep() {
        ingest.sweep();
    }
    Ok(())
}

/// The list's memory goes with its last items.
fn take_last<T>(list: &mut Vec<T>, most: usize) -> Vec<T> {
    if list.len() > most { list.split_off(list.len() - most) } else { std::mem::take(list) }
}
