//! The `Attach` call: who the store is, and what its clock reads.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_wire::{
    NodeId,
    api::{self, node_server::NodeServer},
    clock::RoundTrip,
    limits,
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use metrics::counter;
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::{Request, Response, Status, Streaming};
use tracing::warn;

use crate::Sender;

/// A refused store tries again many times a second.
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// Serves `Attach` for one node of one cluster.
#[derive(Clone)]
pub struct Attachments {
    sender: Sender,
    node: NodeId,
    cluster: String,
    /// Counts the calls that were accepted. Only the newest speaks for the store.
    calls: watch::Sender<u64>,
    complained: Arc<Mutex<Option<(String, Instant)>>>,
}

/// One accepted call. Dropping it takes back what the store said, unless a newer call has.
struct Attached {
    attachments: Attachments,
    call: watch::Receiver<u64>,
    number: u64,
    requests: Streaming<api::AttachRequest>,
    round_trip: RoundTrip,
}

impl Sender {
    /// The gRPC service that a store of this node and cluster attaches with.
    pub fn attach_service(&self, node: NodeId, cluster: String) -> NodeServer<Attachments> {
        let (calls, complained) = (watch::Sender::new(0), Arc::default());
        NodeServer::new(Attachments { sender: self.clone(), node, cluster, calls, complained })
    }
}

#[tonic::async_trait]
impl api::node_server::Node for Attachments {
    type AttachStream = BoxStream<'static, Result<api::PeerClocks, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<api::AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        // Some clients send nothing until the call has been answered.
        let begun = stream::once(self.clone().begin(request.into_inner()));
        let answers = begun.flat_map(|begun| match begun {
            Ok((first, attached)) => stream::iter([Ok(first)])
                .chain(stream::try_unfold(attached, Attached::next))
                .boxed(),
            Err(status) => stream::iter([Err(status)]).boxed(),
        });
        Ok(Response::new(answers.boxed()))
    }
}

impl Attachments {
    async fn begin(
        self,
        mut requests: Streaming<api::AttachRequest>,
    ) -> Result<(api::PeerClocks, Attached), Status> {
        let first = requests.message().await?.unwrap_or_default();
        let identity = first.identity.unwrap_or_default();
        // Before the call counts, so that a stranger does not end the rightful store's.
        self.check(&identity).map_err(|problem| self.refuse(problem))?;
        if self.calls.receiver_count() > 0 {
            self.sender.record_eviction();
        }
        let mut number = 0;
        self.calls.send_modify(|calls| {
            *calls += 1;
            number = *calls;
            self.sender.0.clock.now().forget_store();
            self.sender.set_store_offset(Duration::from_nanos(identity.max_clock_offset_nanos));
        });
        let (call, round_trip) = (self.calls.subscribe(), RoundTrip::default());
        let mut attached = Attached { attachments: self, call, number, requests, round_trip };
        Ok((attached.answer(first.clock)?, attached))
    }

    fn check(&self, identity: &api::Identity) -> Result<(), String> {
        let Self { node, cluster, .. } = self;
        match (identity.node_id, &identity.cluster) {
            (Some(theirs), _) if theirs != node.0 => {
                Err(format!("the store is node {theirs}, but this sidecar is node {node}"))
            }
            (_, Some(theirs)) if theirs != cluster => {
                let theirs: String = theirs.chars().take(limits::NAME_BYTES).collect();
                Err(format!(
                    "the store is in cluster {theirs:?}, but this sidecar is in cluster {cluster:?}"
                ))
            }
            _ => Ok(()),
        }
    }

    fn refuse(&self, problem: String) -> Status {
        counter!("closedts_stores_refused_total").increment(1);
        let mut complained = self.complained.lock();
        let quiet =
            |last: &String| if *last == problem { COMPLAIN_EVERY } else { COMPLAIN_EVERY / 60 };
        if complained.as_ref().is_none_or(|(last, then)| then.elapsed() >= quiet(last)) {
            warn!(problem, "refused a store");
            *complained = Some((problem.clone(), Instant::now()));
        }
        Status::failed_precondition(problem)
    }
}

impl Attached {
    async fn next(mut self) -> Result<Option<(api::PeerClocks, Self)>, Status> {
        let request = tokio::select! {
            _ = self.call.changed() => return Err(replaced()),
            request = self.requests.message() => request?,
        };
        request.map(|request| Ok((self.answer(request.clock)?, self))).transpose()
    }

    fn answer(&mut self, clock: Option<api::StoreClock>) -> Result<api::PeerClocks, Status> {
        // The borrow keeps a newer call from beginning in between.
        let newest = self.call.borrow();
        if *newest != self.number {
            return Err(replaced());
        }
        Ok(self.attachments.sender.0.clock.now().handle_store(&mut self.round_trip, clock))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let newest = self.call.borrow();
        if *newest == self.number {
            self.attachments.sender.0.clock.now().forget_store();
            self.attachments.sender.set_store_offset(Duration::ZERO);
        }
    }
}

fn replaced() -> Status {
    Status::aborted("a newer Attach call began")
}
