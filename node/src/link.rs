//! The thread that talks to the sidecar.

use std::{
    convert::Infallible,
    error::Error,
    future::pending,
    io,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use closedts_receiver::{BadDelta, Ingest};
use closedts_wire::{
    Evictions, MalformedUpdate, api,
    api::{node_client::NodeClient, receiver_client::ReceiverClient, sender_client::SenderClient},
    clock::{COMPARE_EVERY, ClockStatus},
    limits, socket,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Code, Streaming,
    transport::{Channel, Endpoint},
};
use tracing::{info, warn};

use crate::{
    Driver,
    audit::AuditQueue,
    driver::{Closer, Comparer, Reporter, follow},
    node::Shared,
};

const AUDIT_EVERY: Duration = Duration::from_millis(20);
const REDIAL: Duration = Duration::from_millis(50);
/// A link that keeps failing in one way is logged this often.
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
/// A sidecar that answers no ping for this long is given up, and what was kept for it is freed.
const PING: Duration = Duration::from_secs(5);

/// Keeps a node attached to its sidecar, across the sidecar's restarts. Dropping it detaches.
#[must_use = "dropping the link detaches the node from its sidecar"]
pub struct Link {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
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
    BadDelta(#[from] BadDelta),
}

impl Driver {
    /// Starts a thread that talks to the sidecar on this Unix socket, which need not exist yet.
    /// It has the peers check the clock, so call it before asking for any lease.
    pub fn connect(mut self, socket: impl AsRef<Path>) -> io::Result<Link> {
        let path = socket.as_ref().to_owned();
        let endpoint = socket::endpoint(&path)?;
        let endpoint = endpoint.http2_keep_alive_interval(PING).keep_alive_timeout(PING);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let node = self.node.clone();
        node.clock.guard.use_system_steady_clock();
        node.clock.guard.set_connected(true);
        self.check_clock();
        let thread = thread::Builder::new().name("closedts-link".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    () = self.stay_attached(endpoint, &path) => {}
                    () = watch_clock(&node) => {}
                }
            });
            node.clock.guard.set_connected(false);
            self.detach();
        })?;
        Ok(Link { running: Some((stop, thread)) })
    }

    async fn stay_attached(&mut self, endpoint: Endpoint, path: &Path) {
        let (mut evictions, mut complained) = (Evictions::default(), None::<(String, Instant)>);
        loop {
            let Err(failure) = self.converse(&endpoint, path).await;
            self.detach();
            let (error, now) = (failure.to_string(), Instant::now());
            if matches!(&failure, Failure::Call(status) if status.code() == Code::Aborted) {
                evictions.record(now);
            }
            *self.node.evictions.lock() = evictions.clone();
            let was_attached = self.node.status.lock().error.replace(error.clone()).is_none();
            let is_news = |(last, then): &(String, Instant)| {
                if *last == error {
                    was_attached && now - *then >= COMPLAIN_EVERY
                } else {
                    !evictions.is_rivalry(now)
                }
            };
            if complained.as_ref().is_none_or(is_news) {
                warn!(error, "not attached to the sidecar; timestamps do not close meanwhile");
                complained = Some((error, now));
            }
            tokio::time::sleep(REDIAL).await;
        }
    }

    /// Says who this node is. No other call is opened before that is accepted, since one would end
    /// the rightful store's.
    async fn introduce(
        &mut self,
        channel: Channel,
    ) -> Result<(mpsc::Sender<api::AttachRequest>, Streaming<api::PeerClocks>), Failure> {
        let (requests, outgoing) = mpsc::channel(1);
        let mut responses =
            NodeClient::new(channel).attach(ReceiverStream::new(outgoing)).await?.into_inner();
        _ = requests.send(self.attach_request()).await;
        self.handle_peer_clocks(next(&mut responses).await?);
        Ok((requests, responses))
    }

    async fn converse(&mut self, endpoint: &Endpoint, path: &Path) -> Result<Infallible, Failure> {
        let channel =
            endpoint.connect().await.map_err(|error| Failure::Connect(path.into(), error))?;
        let introduced = self.introduce(channel.clone()).await;
        let (requests, peer_clocks) = introduced.map_err(|failure| match failure {
            Failure::Call(status) if status.code() == Code::Unimplemented => {
                Failure::TooOld(path.into())
            }
            Failure::Call(status) if status.code() == Code::FailedPrecondition => {
                Failure::Refused(path.into(), status.message().into())
            }
            other => other,
        })?;
        let mut receiver = receiver_client(channel.clone());
        let (promises, outgoing) = mpsc::channel(1);
        let ticks = SenderClient::new(channel).publish(ReceiverStream::new(outgoing)).await?;
        let (reports, outgoing) = mpsc::channel(1);
        let acks = receiver.report(ReceiverStream::new(outgoing)).await?;
        let updates = receiver.follow(api::FollowRequest {}).await?;
        if !self.node.is_contested() {
            info!("attached to the sidecar");
        }
        self.attach();
        let ticked = Notify::new();
        tokio::select! {
            biased;
            failed = compare_clocks(&mut self.comparer, requests, peer_clocks) => failed,
            failed = answer_ticks(&mut self.closer, ticks.into_inner(), promises, &ticked) => failed,
            failed = copy_table(&mut self.ingest, updates.into_inner()) => failed,
            failed = drain(acks.into_inner()) => failed,
            failed = send_audit(&self.node.audit, receiver) => failed,
            failed = send_reports(&mut self.reporter, reports, &ticked) => failed,
        }
    }
}

/// Notices a step or the end of a fence when no request does. The log is written from here, so that
/// a slow one holds up no request.
async fn watch_clock(node: &Shared) {
    let mut logged = ClockStatus::default();
    loop {
        let status = node.clock.with_timekeeper(|timekeeper| timekeeper.status());
        status.log_changes(&std::mem::replace(&mut logged, status));
        tokio::time::sleep(COMPARE_EVERY).await;
    }
}

async fn compare_clocks(
    comparer: &mut Comparer,
    requests: mpsc::Sender<api::AttachRequest>,
    mut responses: Streaming<api::PeerClocks>,
) -> Result<Infallible, Failure> {
    loop {
        // If the call has ended, the next read says why.
        _ = requests.send(comparer.request()).await;
        comparer.handle_response(next(&mut responses).await?);
        tokio::time::sleep(COMPARE_EVERY).await;
    }
}

/// tonic's own message is only "transport error".
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, root_cause)
}

fn receiver_client(channel: Channel) -> ReceiverClient<Channel> {
    ReceiverClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES)
}

async fn answer_ticks(
    closer: &mut Closer,
    mut ticks: Streaming<api::Tick>,
    promises: mpsc::Sender<api::Promise>,
    ticked: &Notify,
) -> Result<Infallible, Failure> {
    loop {
        closer.handle_tick(&next(&mut ticks).await?);
        while let Some(promise) = closer.poll_promise() {
            // If the call has ended, the next read says why.
            _ = promises.send(promise).await;
        }
        ticked.notify_one();
    }
}

async fn send_reports(
    reporter: &mut Reporter,
    reports: mpsc::Sender<api::ReplicaReport>,
    ticked: &Notify,
) -> Result<Infallible, Failure> {
    loop {
        ticked.notified().await;
        reporter.handle_tick();
        while let Some(report) = reporter.poll_report() {
            reports.send(report).await.map_err(|_| Failure::Ended)?;
        }
    }
}

async fn send_audit(
    queue: &AuditQueue,
    mut receiver: ReceiverClient<Channel>,
) -> Result<Infallible, Failure> {
    if !queue.enabled.load(Ordering::Relaxed) {
        return pending().await;
    }
    let (batches, outgoing) = mpsc::channel(1);
    let feed = async {
        while let Ok(room) = batches.reserve().await {
            tokio::time::sleep(AUDIT_EVERY).await;
            if let Some(batch) = queue.take() {
                room.send(batch);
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
    ingest: &mut Ingest,
    mut updates: Streaming<api::Update>,
) -> Result<Infallible, Failure> {
    loop {
        follow(ingest, next(&mut updates).await?.try_into()?)?;
    }
}

async fn drain(mut acks: Streaming<api::ReportAck>) -> Result<Infallible, Failure> {
    loop {
        next(&mut acks).await?;
    }
}

async fn next<T>(stream: &mut Streaming<T>) -> Result<T, Failure> {
    stream.message().await?.ok_or(Failure::Ended)
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
