mod calendar;
mod closer;
mod reporter;
mod visit;

use std::sync::Arc;

use closedts_receiver::{BadDelta, Ingest};
use closedts_wire::{Update, api};

pub(crate) use self::{closer::Closer, reporter::Reporter};
use crate::{agenda::Agenda, node::Shared};

/// Ranges in one message to the sidecar. More are spread over several.
const BATCH: usize = 1 << 14;

/// The node's side of its conversation with the sidecar, with no I/O.
///
/// Most stores just [`connect`](Self::connect) it. To drive it yourself, call
/// [`attach`](Self::attach) with each new set of `Publish`, `Report` and `Follow` calls. After each
/// [`handle_tick`](Self::handle_tick), send all that [`poll_promise`](Self::poll_promise) and
/// [`poll_report`](Self::poll_report) give, in order.
pub struct Driver {
    pub(crate) node: Arc<Shared>,
    pub(crate) closer: Closer,
    pub(crate) reporter: Reporter,
    pub(crate) ingest: Ingest,
}

impl Driver {
    pub(crate) fn new(node: Arc<Shared>, ingest: Ingest) -> Self {
        Self {
            closer: Closer::new(node.clone()),
            reporter: Reporter::new(node.clone()),
            ingest,
            node,
        }
    }

    /// Starts over with a sidecar that knows nothing of this node.
    pub fn attach(&mut self) {
        self.detach();
        self.node.agenda.lock().attached = true;
        let replicas: Vec<_> = self.node.table.replicas().collect();
        self.reporter.start(replicas.clone());
        self.closer.start(replicas);
    }

    /// Stops collecting work for a sidecar that is gone. What is closed stays closed.
    pub fn detach(&mut self) {
        let _freed_after_unlocking = std::mem::take::<Agenda>(&mut self.node.agenda.lock());
        (self.closer, self.reporter) =
            (Closer::new(self.node.clone()), Reporter::new(self.node.clone()));
        self.ingest.restart_all();
        self.node.status.lock().interval = None;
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
