mod closer;
mod comparer;
mod peer_list;
mod reminders;
mod reporter;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use closedts_receiver::{BadDelta, Ingest};
use closedts_wire::{
    AppliedWrites, Body, GroupTimestamp, Identity, NodeId, PeerAddress, PeerMessage, ReplicaReport,
    ReportRequest, Sizes, Tick, TickReply, Update,
    clock::{COMPARE_EVERY, PeerClocks, StoreClock, Timekeeper},
};
use tracing::{debug, warn};

use self::{closer::Closer, comparer::Comparer, peer_list::PeerList, reporter::Reporter};
use crate::{
    Node, node::NodeState, on_request::Answering, queue::Visit, releases::Release, stalls,
    telemetry,
};

const COMPARE_WHILE_CHECKING: Duration = Duration::from_millis(4);

/// The node's side of its conversation with the transport, with no I/O.
///
/// Most stores just [`connect`](Self::connect) it. To drive it yourself:
///
/// 1. Call [`check_clock`](Self::check_clock) once, to have peers check the clock.
/// 2. Give each new transport the [`identity`](Self::identity). From then on, send it a
///    [`store_clock`](Self::store_clock) about ten times a second, and pass each answer to
///    [`handle_peer_clocks`](Self::handle_peer_clocks).
/// 3. Call [`attach`](Self::attach) with each new set of `Publish`, `Report` and `Follow` calls.
/// 4. After each [`handle_tick`](Self::handle_tick), send all that [`poll_reply`](Self::poll_reply)
///    and [`poll_report`](Self::poll_report) give, each in its order.
/// 5. Unless the table is [shared](Self::share_table), pass each item of `Follow` to
///    [`handle_update`](Self::handle_update). Open `Report` with `on_request` set, pass each of its
///    requests to [`handle_report_request`](Self::handle_report_request), and send the reports.
/// 6. For a [`Keeper`](crate::Keeper) and for [requests](Node::request), relay [`poll_messages`](Self::poll_messages) to the peers, and
///    theirs to [`handle_message`](Self::handle_message).
/// 7. Call [`detach`](Self::detach) when any call fails, and go back to 2.
pub struct Driver {
    node: Arc<NodeState>,
    cluster: Option<String>,
    /// Ranges in one message. More are spread over several.
    batch: usize,
    comparer: Comparer,
    closer: Closer,
    reporter: Reporter,
    answering: Answering,
    peers: PeerList,
    /// The table's one writer, unless a transport in this process has it.
    ingest: Option<Ingest>,
}

impl Driver {
    pub(crate) fn new(node: Arc<NodeState>, ingest: Ingest) -> Self {
        Self {
            cluster: None,
            batch: Sizes::default().batch,
            comparer: Comparer::new(node.clone()),
            closer: Closer::new(node.clone()),
            reporter: Reporter::new(node.clone()),
            answering: Answering::new(Node(node.clone())),
            peers: PeerList::default(),
            ingest: Some(ingest),
            node,
        }
    }

    /// Makes a transport of any other cluster refuse this node.
    pub fn with_cluster(mut self, name: impl Into<String>) -> Self {
        self.cluster = Some(name.into());
        self
    }

    /// Turns the transport's auditor on for the writes passed to [`Node::audit`](crate::Node::audit).
    pub fn with_audit(self) -> Self {
        self.node.audit.enable();
        self
    }

    /// Cuts replies and reports into batches of [`Sizes::batch`] ranges.
    pub fn with_sizes(mut self, sizes: Sizes) -> Self {
        self.batch = sizes.batch.max(1);
        self
    }

    /// Hands the table's one writer to a transport in this process.
    ///
    /// That transport sees in the table what the replicas have applied. So it requests no reports,
    /// and from now on attaching or detaching leaves the table alone.
    ///
    /// # Panics
    ///
    /// If the table is already shared.
    pub fn share_table(&mut self) -> Ingest {
        self.ingest.take().expect("the table is already shared")
    }

    /// Begins the clock's first check. Until peers have given their verdict, or have had 1.5 s to,
    /// the node's lease requests change nothing.
    pub fn check_clock(&mut self) {
        if self.node.clock.guard.has_steady_clock() {
            self.node.clock.with_timekeeper(Timekeeper::begin_check);
        }
    }

    /// Who this node is, for a transport to accept or refuse before anything else is sent.
    pub fn identity(&self) -> Identity {
        Identity {
            node: Some(self.node.id),
            cluster: self.cluster.clone(),
            max_clock_offset: self.node.clock.max_offset(),
        }
    }

    /// The next reading for the transport to pass to the peers. A clock that is moved by hand has none.
    pub fn store_clock(&mut self) -> Option<StoreClock> {
        self.comparer.store_clock()
    }

    /// How long until the next [`store_clock`](Self::store_clock). It is short while the node's first
    /// lease waits for the peers' word.
    pub fn compare_in(&self) -> Duration {
        match self.node.clock.with_timekeeper(|timekeeper| timekeeper.is_checking()) {
            true => COMPARE_WHILE_CHECKING,
            false => COMPARE_EVERY,
        }
    }

    /// Takes the transport's answer to a [`store_clock`](Self::store_clock).
    pub fn handle_peer_clocks(&mut self, clocks: PeerClocks) {
        self.comparer.handle_peer_clocks(clocks);
    }

    /// The store's list of peers, if this transport does not have it. Send it with the next clock.
    pub fn poll_peers(&mut self) -> Option<Vec<PeerAddress>> {
        self.peers.poll(&self.node.peers.lock())
    }

    /// Takes the transport's answer to that list: why it refused it, if it did.
    pub fn handle_peers_answer(&mut self, refusal: Option<String>) {
        refusal.as_ref().inspect(|problem| {
            warn!(node = self.node.id.0, problem, "the transport refused a list of peers")
        });
        if self.peers.handle_answer(refusal.is_none()) {
            self.node.status.lock().peers_refused = refusal;
        }
    }

    /// The next messages for other nodes. Call it about once a millisecond while there
    /// [are any](Self::has_messages), so that concurrent requests share them.
    pub fn poll_messages(&mut self) -> Vec<PeerMessage> {
        [self.node.requests.take(), self.answering.take(), self.node.releases.take()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Whether the last [`poll_messages`](Self::poll_messages) left some for the next.
    pub fn has_messages(&self) -> bool {
        self.node.requests.has_unsent()
            || self.answering.has_unsent()
            || self.node.releases.has_unsent()
    }

    /// Takes another node's message. One that makes no sense is as good as lost. Send the reply at once.
    #[must_use]
    pub fn handle_message(
        &mut self,
        PeerMessage { peer, body }: PeerMessage,
    ) -> Option<PeerMessage> {
        match body {
            Body::Requests(asker, requests) => {
                return self.answering.handle_requests((peer, asker), &requests);
            }
            Body::Answers(asker, answers) => {
                self.node.requests.handle_answers(peer, asker, &answers)
            }
            Body::Bytes(bytes) => self.handle_releases(peer, &bytes),
        }
        None
    }

    /// Passes the library's metrics to the process's `metrics` recorder. Call it about once a second.
    pub fn emit_metrics(&self) {
        telemetry::emit(&self.node());
    }

    /// Starts over with a transport that knows nothing of this node.
    pub fn attach(&mut self) {
        self.forget_transport();
        // Before the replicas are listed, so that one that opens meanwhile is in the list or queues itself.
        self.node.queue.reset(true);
        self.node.requests.set_connected(true);
        let table = &self.node.table;
        let visit = |replica| Visit { range: table.range_of(replica), replica };
        self.closer.start(table.replicas().map(visit).collect());
    }

    /// Stops collecting work for a transport that is gone. What is closed stays closed.
    pub fn detach(&mut self) {
        self.comparer.end_call();
        self.peers.forget_transport();
        self.node.explainer.lock().take();
        self.forget_transport();
    }

    /// Raises the policy floors, and finds the ranges that need a visit. A tick is skipped if the
    /// last one has not been answered in full.
    pub fn handle_tick(&mut self, tick: &Tick) {
        self.closer.handle_tick(tick);
        self.reporter.handle_tick();
        self.answering.handle_tick();
    }

    /// The next part of the answer to the last tick. Only the last part closes timestamps.
    pub fn poll_reply(&mut self) -> Option<TickReply> {
        self.closer.poll_reply(self.batch)
    }

    /// Starts or ends the reports on some replicas. The answer need not wait for a tick.
    pub fn handle_report_request(&mut self, request: &ReportRequest) {
        self.reporter.handle_request(request);
    }

    /// The next report of what the requested replicas have applied, and of the reads that were refused.
    pub fn poll_report(&mut self) -> Option<ReplicaReport> {
        self.reporter.poll_report(self.batch)
    }

    /// Applies an item of the `Follow` stream to the node's copy of the table.
    /// After an error, attach again.
    ///
    /// # Panics
    ///
    /// If the table is [shared](Self::share_table).
    pub fn handle_update(&mut self, update: Update) -> Result<(), BadDelta> {
        let ingest = self.own_ingest();
        ingest.handle_update(update)?;
        // Updates arrive every tick, so they also pace the sweep.
        if ingest.needs_sweep() {
            ingest.sweep();
        }
        Ok(())
    }

    /// Applies one of an item's merged timestamps. They go before the rest of the item, and fail and
    /// panic as that does.
    pub fn handle_timestamp(&mut self, timestamp: GroupTimestamp) -> Result<(), BadDelta> {
        self.node.has_merged_ticks.store(true, Ordering::Relaxed);
        self.own_ingest().handle_timestamp(timestamp)
    }

    /// The writes that have been passed to [`Node::audit`](crate::Node::audit) since the last call.
    pub fn poll_audit(&mut self) -> Option<AppliedWrites> {
        self.node.audit.take()
    }

    /// Checks every replica's state, for a simulator to call between steps.
    ///
    /// # Panics
    ///
    /// If any is inconsistent. The message names the range and the invariant.
    pub fn check_invariants(&self) {
        for id in self.node.table.replicas() {
            let slot = self.node.replicas.get(id.index()).lock();
            let Some(replica) = slot.as_ref().filter(|replica| replica.is(id)) else { continue };
            let range = self.node.table.range_of(id);
            let is_listed = self.node.withheld.lock().contains_key(&range);
            let broken = replica
                .broken_invariant(self.node.locks.get().is_some())
                .or((is_listed != replica.is_withheld())
                    .then_some("the node lists a range as withheld exactly while it is"));
            drop(slot);
            if let Some(invariant) = broken {
                panic!("range {range} breaks an invariant: {invariant}");
            }
        }
    }

    /// The node that this drives.
    pub(crate) fn node(&self) -> Node {
        Node(self.node.clone())
    }

    fn handle_releases(&self, peer: NodeId, body: &[u8]) {
        match Release::decode_all(body) {
            Ok(releases) => {
                let known =
                    releases.filter(|release| self.node.table.replica(release.range).is_some());
                let known: Vec<_> = known.map(|release| (release.key(), (peer, release))).collect();
                self.node.keeper.push(|news| news.releases.extend(known));
            }
            Err(error) => debug!(node = self.node.id.0, peer = peer.0, %error, "ignored a message"),
        }
    }

    fn own_ingest(&mut self) -> &mut Ingest {
        self.ingest.as_mut().expect("a shared table is written by its transport")
    }

    fn forget_transport(&mut self) {
        self.node.queue.reset(false);
        self.node.requests.set_connected(false);
        self.answering = Answering::new(self.node());
        (self.closer, self.reporter) =
            (Closer::new(self.node.clone()), Reporter::new(self.node.clone()));
        if let Some(ingest) = &mut self.ingest {
            ingest.restart_all();
        }
        self.node.status.lock().interval = None;
        self.node.stalls.clear(stalls::Reporter::Ticks);
    }
}

/// The list's memory goes with its last items.
fn take_last<T>(list: &mut Vec<T>, most: usize) -> Vec<T> {
    if list.len() > most { list.split_off(list.len() - most) } else { std::mem::take(list) }
}
