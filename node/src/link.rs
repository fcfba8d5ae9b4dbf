//! The thread that talks to the sidecar.

use std::{
    convert::Infallible,
    future::pending,
    io,
    path::Path,
    sync::atomic::Ordering,
    thread::{self, JoinHandle},
    time::Duration,
};

use closedts_receiver::{BadDelta, Ingest};
use closedts_wire::{
    MalformedUpdate, api,
    api::{receiver_client::ReceiverClient, sender_client::SenderClient},
    limits, socket,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Streaming,
    transport::{Channel, Endpoint},
};
use tracing::{info, warn};

use crate::{
    Driver,
    audit::AuditQueue,
    driver::{Closer, Reporter, follow},
};

const AUDIT_EVERY: Duration = Duration::from_millis(20);
const REDIAL: Duration = Duration::from_millis(50);
/// A sidecar that answers no ping for this long is given up, and what was kept for it is freed.
const PING: Duration = Duration::from_secs(5);

/// Keeps a node attached to its sidecar, across the sidecar's restarts. Dropping it detaches.
#[must_use = "dropping the link detaches the node from its sidecar"]
pub struct Link {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("no sidecar answers")]
    Connect(#[from] tonic::transport::Error),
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
    pub fn connect(mut self, socket: impl AsRef<Path>) -> io::Result<Link> {
        let endpoint = socket::endpoint(socket.as_ref())?;
        let endpoint = endpoint.http2_keep_alive_interval(PING).keep_alive_timeout(PING);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("closedts-link".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    () = self.stay_attached(endpoint) => {}
                }
            });
            self.detach();
        })?;
        Ok(Link { running: Some((stop, thread)) })
    }

    async fn stay_attached(&mut self, endpoint: Endpoint) {
        loop {
            let Err(failure) = self.converse(&endpoint).await;
            self.detach();
            let error = failure.to_string();
            if self.node.status.lock().error.replace(error.clone()).is_none() {
                warn!(error, "lost the sidecar; timestamps do not close until it is back");
            }
            tokio::time::sleep(REDIAL).await;
        }
    }

    async fn converse(&mut self, endpoint: &Endpoint) -> Result<Infallible, Failure> {
        let channel = endpoint.connect().await?;
        let mut receiver = receiver_client(channel.clone());
        let (promises, outgoing) = mpsc::channel(1);
        let ticks = SenderClient::new(channel).publish(ReceiverStream::new(outgoing)).await?;
        let (reports, outgoing) = mpsc::channel(1);
        let acks = receiver.report(ReceiverStream::new(outgoing)).await?;
        let updates = receiver.follow(api::FollowRequest {}).await?;
        info!("attached to the sidecar");
        self.attach();
        let ticked = Notify::new();
        tokio::select! {
            biased;
            failed = answer_ticks(&mut self.closer, ticks.into_inner(), promises, &ticked) => failed,
            failed = copy_table(&mut self.ingest, updates.into_inner()) => failed,
            failed = drain(acks.into_inner()) => failed,
            failed = send_audit(&self.node.audit, receiver) => failed,
            failed = send_reports(&mut self.reporter, reports, &ticked) => failed,
        }
    }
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
