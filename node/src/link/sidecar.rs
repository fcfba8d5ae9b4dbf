//! The gRPC conversation with a sidecar. The node's messages become protobuf here and nowhere else.

use std::{
    cell::RefCell,
    convert::Infallible,
    error::Error,
    future::pending,
    io,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use closedts_receiver::BadDelta;
use closedts_wire::{
    Identity, RangeId,
    api::{
        self, MalformedMessage, MalformedUpdate, node_client::NodeClient,
        receiver_client::ReceiverClient, sender_client::SenderClient,
    },
    grpc, limits,
};
use tokio::{
    sync::{Notify, mpsc},
    task::yield_now,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    Code, Streaming,
    transport::{Channel, Endpoint},
};
use tracing::info;

use super::{AUDIT_EVERY, Conversation, Link, outgoing_messages};
use crate::{Driver, Node, node::Explainer};

/// A sidecar that answers no ping for this long is given up, and what was kept for it is freed.
const PING: Duration = Duration::from_secs(5);
const EXPLAIN_WAIT: Duration = Duration::from_secs(3);

impl Driver {
    /// Starts a thread that talks to the sidecar on this Unix socket, which need not exist yet.
    /// It has the peers check the clock, so call it before asking for any lease.
    pub fn connect(self, socket: impl AsRef<Path>) -> io::Result<Link> {
        let path = socket.as_ref().to_owned();
        let endpoint = grpc::endpoint(&path)?;
        let endpoint = endpoint.http2_keep_alive_interval(PING).keep_alive_timeout(PING);
        Link::start(self, Sidecar { endpoint, path })
    }
}

struct Sidecar {
    endpoint: Endpoint,
    path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("no sidecar answers on {}: {}", .0.display(), root_cause(.1))]
    Connect(PathBuf, tonic::transport::Error),
    #[error("the sidecar on {} refused this store: {}", .0.display(), .1)]
    Refused(PathBuf, String),
    #[error("the sidecar on {} is older than this library; upgrade it", .0.display())]
    TooOld(PathBuf),
    #[error("{}", .0.message())]
    Call(#[from] tonic::Status),
    #[error("the sidecar ended a call")]
    Ended,
    #[error(transparent)]
    Malformed(#[from] MalformedUpdate),
    #[error(transparent)]
    MalformedMessage(#[from] MalformedMessage),
    #[error(transparent)]
    BadDelta(#[from] BadDelta),
}

impl Conversation for Sidecar {
    type Failure = Failure;

    const COMPLAINT: &str = "not attached to the sidecar; timestamps do not close meanwhile";

    async fn converse(
        &mut self,
        node: &Node,
        driver: &RefCell<Driver>,
    ) -> Result<Infallible, Failure> {
        let connected = self.endpoint.connect().await;
        let channel = connected.map_err(|error| Failure::Connect(self.path.clone(), error))?;
        // No other call is opened before this is accepted, since one would end the rightful store's.
        let introduced = AttachCall::open(driver, channel.clone()).await;
        let attach_call = introduced.map_err(|failure| self.explain_refusal(failure))?;

        let mut receiver =
            ReceiverClient::new(channel.clone()).max_decoding_message_size(limits::MESSAGE_BYTES);
        let mut client = NodeClient::new(channel.clone());
        let (relayed, outgoing) = mpsc::channel(1);
        let answers_requests = api::PeerMessage { answers_requests: true, ..Default::default() };
        let outgoing = tokio_stream::once(answers_requests).chain(ReceiverStream::new(outgoing));
        let messages = client.relay(outgoing).await?;
        let (replies, outgoing) = mpsc::channel(1);
        let ticks = SenderClient::new(channel).publish(ReceiverStream::new(outgoing)).await?;
        let (reports, outgoing) = mpsc::channel(1);
        let on_request = api::ReplicaReport { on_request: true, ..Default::default() };
        let outgoing = tokio_stream::once(on_request).chain(ReceiverStream::new(outgoing));
        let acks = receiver.report(outgoing).await?;
        let updates = receiver.follow(api::FollowRequest { merge_ticks: true }).await?;
        if !node.0.is_contested() {
            info!("attached to the sidecar");
        }
        driver.borrow_mut().attach();
        *node.0.explainer.lock() = Some(explainer(client));

        // Each channel holds one message, so a long answer or report yields after every batch, and
        // what is listed above it goes first.
        let may_report = Notify::new();
        tokio::select! {
            biased;
            failed = attach_call.compare_clocks(driver) => failed,
            failed = take_messages(driver, messages.into_inner(), &relayed) => failed,
            failed = send_messages(node, driver, &relayed) => failed,
            failed = answer_ticks(driver, ticks.into_inner(), replies, &may_report) => failed,
            failed = copy_table(driver, updates.into_inner()) => failed,
            failed = take_requests(driver, acks.into_inner(), &may_report) => failed,
            failed = send_audit(node, driver, receiver) => failed,
            failed = send_reports(driver, reports, &may_report) => failed,
        }
    }

    fn is_eviction(failure: &Failure) -> bool {
        matches!(failure, Failure::Call(status) if status.code() == Code::Aborted)
    }
}

impl Sidecar {
    fn explain_refusal(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Call(status) if status.code() == Code::Unimplemented => {
                Failure::TooOld(self.path.clone())
            }
            Failure::Call(status) if status.code() == Code::FailedPrecondition => {
                Failure::Refused(self.path.clone(), status.message().into())
            }
            other => other,
        }
    }
}

/// The call that says who the node is, and then carries clocks both ways.
struct AttachCall {
    requests: mpsc::Sender<api::AttachRequest>,
    responses: Streaming<api::PeerClocks>,
}

impl AttachCall {
    async fn open(driver: &RefCell<Driver>, channel: Channel) -> Result<Self, Failure> {
        let (requests, outgoing) = mpsc::channel(1);
        let responses = NodeClient::new(channel).attach(ReceiverStream::new(outgoing)).await?;
        let mut call = Self { requests, responses: responses.into_inner() };
        let identity = driver.borrow().identity();
        call.exchange(driver, Some(identity)).await?;
        Ok(call)
    }

    async fn compare_clocks(mut self, driver: &RefCell<Driver>) -> Result<Infallible, Failure> {
        loop {
            self.exchange(driver, None).await?;
            let pause = driver.borrow().compare_in();
            tokio::time::sleep(pause).await;
        }
    }

    async fn exchange(
        &mut self,
        driver: &RefCell<Driver>,
        identity: Option<Identity>,
    ) -> Result<(), Failure> {
        let clock = driver.borrow_mut().store_clock().map(Into::into);
        let peers = driver.borrow_mut().poll_peers().map(Into::into);
        let has_peers = peers.is_some();
        // If the call has ended, the next read says why.
        _ = self
            .requests
            .send(api::AttachRequest { identity: identity.map(Into::into), clock, peers })
            .await;
        let mut clocks = next(&mut self.responses).await?;
        if has_peers {
            driver.borrow_mut().handle_peers_answer(clocks.peers_refused.take());
        }
        driver.borrow_mut().handle_peer_clocks(clocks.into());
        Ok(())
    }
}

async fn answer_ticks(
    driver: &RefCell<Driver>,
    mut ticks: Streaming<api::Tick>,
    replies: mpsc::Sender<api::Promise>,
    may_report: &Notify,
) -> Result<Infallible, Failure> {
    let poll_reply = || driver.borrow_mut().poll_reply();
    loop {
        let tick = next(&mut ticks).await?.into();
        driver.borrow_mut().handle_tick(&tick);
        while let Some(reply) = poll_reply() {
            // If the call has ended, the next read says why.
            _ = replies.send(reply.into()).await;
        }
        may_report.notify_one();
    }
}

async fn send_reports(
    driver: &RefCell<Driver>,
    reports: mpsc::Sender<api::ReplicaReport>,
    may_report: &Notify,
) -> Result<Infallible, Failure> {
    let poll_report = || driver.borrow_mut().poll_report();
    loop {
        may_report.notified().await;
        while let Some(report) = poll_report() {
            reports.send(report.into()).await.map_err(|_| Failure::Ended)?;
        }
    }
}

async fn send_audit(
    node: &Node,
    driver: &RefCell<Driver>,
    mut receiver: ReceiverClient<Channel>,
) -> Result<Infallible, Failure> {
    // The open call is what turns the sidecar's auditor on.
    if !node.is_audited() {
        return pending().await;
    }
    let (batches, outgoing) = mpsc::channel(1);
    let feed = async {
        while let Ok(room) = batches.reserve().await {
            tokio::time::sleep(AUDIT_EVERY).await;
            if let Some(batch) = driver.borrow_mut().poll_audit() {
                room.send(api::AppliedWrites::from(batch));
            }
        }
    };
    tokio::select! {
        ended = receiver.audit(ReceiverStream::new(outgoing)) => drop(ended?),
        () = feed => {}
    }
    Err(Failure::Ended)
}

async fn copy_table(
    driver: &RefCell<Driver>,
    mut updates: Streaming<api::Update>,
) -> Result<Infallible, Failure> {
    loop {
        let (update, mut driver) = (next(&mut updates).await?, driver.borrow_mut());
        update
            .timestamps
            .iter()
            .try_for_each(|&timestamp| driver.handle_timestamp(timestamp.into()))?;
        driver.handle_update(update.try_into()?)?;
    }
}

async fn take_requests(
    driver: &RefCell<Driver>,
    mut acks: Streaming<api::ReportAck>,
    may_report: &Notify,
) -> Result<Infallible, Failure> {
    loop {
        if let Some(request) = next(&mut acks).await?.request {
            driver.borrow_mut().handle_report_request(&request.into());
            may_report.notify_one();
        }
    }
}

async fn send_messages(
    node: &Node,
    driver: &RefCell<Driver>,
    relayed: &mpsc::Sender<api::PeerMessage>,
) -> Result<Infallible, Failure> {
    let mut messages = pin!(outgoing_messages(node, driver));
    loop {
        let message = messages.next().await.ok_or(Failure::Ended)?;
        // If the call has ended, the next read says why.
        _ = relayed.send(message.into()).await;
    }
}

async fn take_messages(
    driver: &RefCell<Driver>,
    mut messages: Streaming<api::PeerMessage>,
    relayed: &mpsc::Sender<api::PeerMessage>,
) -> Result<Infallible, Failure> {
    loop {
        let message = next(&mut messages).await?.try_into()?;
        let reply = driver.borrow_mut().handle_message(message);
        if let Some(reply) = reply {
            _ = relayed.send(reply.into()).await;
        }
        // Or a flood of requests would keep the ticks from their turn.
        yield_now().await;
    }
}

/// Makes the call on this thread, for a caller on any other.
fn explainer(client: NodeClient<Channel>) -> Explainer {
    let runtime = tokio::runtime::Handle::current();
    Arc::new(move |RangeId(range_id)| {
        let mut client = client.clone();
        let (answer, answered) = std::sync::mpsc::sync_channel(1);
        let call = runtime.spawn(async move {
            _ = answer.send(client.explain(api::ExplainRequest { range_id }).await)
        });
        let answer = answered.recv_timeout(EXPLAIN_WAIT);
        call.abort();
        Some(answer.ok()?.ok()?.into_inner().into())
    })
}

async fn next<T>(stream: &mut Streaming<T>) -> Result<T, Failure> {
    stream.message().await?.ok_or(Failure::Ended)
}

/// tonic's own message is only "transport error".
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, root_cause)
}
