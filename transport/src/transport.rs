//! The assembly: binds what the config names, and runs every part on threads of its own.

use std::{
    cell::Cell,
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use closedts_receiver::Ingest;
use closedts_wire::{
    Identity, PeerAddress, RangeId,
    clock::{COMPARE_EVERY, ClockStatus},
};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    runtime::{self, Runtime},
    sync::{Notify, watch},
    task::JoinSet,
    time::timeout,
};
use tracing::{Span, error_span, info, span::EnteredSpan};

use crate::{
    Config, ConfigError, Embedding, admin, bulk,
    clock::SharedClock,
    counters::Counters,
    grpc::{self, ApiSocket, SocketFile, Waiters},
    mesh::Mesh,
    quic::Endpoint,
    receiving::Receiving,
    reload::{self, Files},
    sending::Sending,
    traffic::Deltas,
};

/// How long stopping may wait for the peers to be told, and again for the tasks to end.
const FAREWELL: Duration = Duration::from_millis(300);

/// A running sender and receiver, with their links, their API socket and their HTTP pages.
///
/// It has a runtime of its own, so any thread can start it, inside another runtime or not.
/// Dropping it stops it, and frees its ports and its socket.
#[must_use = "dropping the transport stops it"]
pub struct Transport {
    parts: Arc<Parts>,
    /// Taken only on drop.
    thread: Option<JoinHandle<()>>,
}

/// A part of the transport has stopped by itself, which is a bug. The rest have been stopped too.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a part of the transport failed: {0}")]
pub struct Failed(String);

/// The running parts, for whatever reports on them or changes them.
pub(crate) struct Parts {
    pub(crate) config: watch::Sender<Config>,
    /// What the store has added to the config's peers. It is held while either changes.
    pub(crate) store_peers: Mutex<Vec<PeerAddress>>,
    pub(crate) clock: SharedClock,
    pub(crate) endpoint: Endpoint,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) sending: Arc<Sending>,
    pub(crate) receiving: Arc<Receiving>,
    pub(crate) waiters: Waiters,
    pub(crate) counters: Arc<Counters>,
    pub(crate) socket: Option<SocketFile>,
    pub(crate) runtime: runtime::Handle,
    pub(crate) dropped_log_lines: OnceLock<Box<dyn Fn() -> u64 + Send + Sync>>,
    pub(crate) reload_requested: Notify,
    listen: SocketAddr,
    http: Option<SocketAddr>,
    stop_requested: Notify,
    failure: watch::Sender<Option<Failed>>,
}

impl Transport {
    /// Starts a sidecar, for a store that calls the config's `api_socket`.
    pub fn start(config: Config) -> Result<Self, ConfigError> {
        config.require_socket()?;
        Self::spawn(config, None)
    }

    /// Starts a transport for the store in this process, which then [attaches](Embedding::attach).
    /// `ingest` writes that store's table. The API socket, if the config has one, admits no store.
    pub fn embed(
        config: Config,
        identity: &Identity,
        ingest: Ingest,
    ) -> Result<(Self, Embedding), ConfigError> {
        config.check_store(identity).map_err(|(key, problem)| config.error(key, problem))?;
        let transport = Self::spawn(config, Some(ingest))?;
        let embedding = Embedding(transport.parts.clone());
        Ok((transport, embedding))
    }

    /// Where peers reach it. This tells which port a `listen` with port 0 was given.
    pub fn listen_address(&self) -> SocketAddr {
        self.parts.listen
    }

    /// Where it serves its HTTP pages, if it does.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.parts.http
    }

    /// What `closedts status` shows.
    pub fn status(&self) -> admin::Status {
        self.parts.status()
    }

    /// What `closedts explain` shows. A sidecar may have to wait for its store's answer.
    pub fn explain(&self, range: RangeId) -> admin::Explanation {
        let ((done, asked), receiving) = (mpsc::sync_channel(1), self.parts.receiving.clone());
        self.parts.runtime.spawn(async move { _ = done.send(receiving.ask_store([range]).await) });
        self.parts.explain_once_asked(range, asked.recv().unwrap_or(Ok(())))
    }

    /// What `/metrics` serves, for a store that adds it to a page of its own.
    pub fn metrics(&self) -> String {
        self.parts.metrics()
    }

    /// Changes the peers, the policies, the timings or the certificates, or else nothing at all.
    pub fn reconfigure(&self, config: Config) -> Result<(), ConfigError> {
        self.parts.reconfigure(config)
    }

    /// Has the config's files read again, even if they look unchanged. The outcome is logged.
    pub fn reload(&self) {
        self.parts.reload_requested.notify_one();
    }

    /// Gives the status a count of the lines that the process's log has lost. Only one is taken.
    pub fn count_dropped_log_lines(&self, count: impl Fn() -> u64 + Send + Sync + 'static) {
        _ = self.parts.dropped_log_lines.set(Box::new(count));
    }

    /// Resolves if the transport stops by itself. It needs no runtime.
    pub async fn failed(&self) -> Failed {
        let mut failure = self.parts.failure.subscribe();
        let failure =
            failure.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        failure.expect("the sender is in `self`")
    }

    fn spawn(config: Config, ingest: Option<Ingest>) -> Result<Self, ConfigError> {
        let (started, start) = mpsc::sync_channel(1);
        let cannot_start = |config: &Config, error| config.error("cannot start a thread", error);
        let own = config.clone();
        // Several nodes may be embedded in one process, and share its log.
        let span = if ingest.is_some() {
            error_span!("closedts", node = config.node.0)
        } else {
            Span::none()
        };
        let run = move || match new_runtime(span.clone()) {
            Ok(runtime) => {
                span.in_scope(|| runtime.block_on(run(own, ingest, started)));
                runtime.shutdown_timeout(FAREWELL);
            }
            Err(error) => _ = started.send(Err(cannot_start(&own, error))),
        };
        let thread = thread::Builder::new().name("closedts".into()).spawn(run);
        let thread = thread.map_err(|error| cannot_start(&config, error))?;
        match start.recv() {
            Ok(Ok(parts)) => Ok(Self { parts, thread: Some(thread) }),
            Ok(Err(error)) => Err(error),
            Err(_) => {
                std::panic::resume_unwind(thread.join().expect_err("it answers unless it panics"))
            }
        }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.parts.stop_requested.notify_one();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// One worker, since handing a tick's many small tasks between threads costs more than doing them.
/// Long work moves to [other threads](bulk), which only the multi-threaded scheduler allows.
fn new_runtime(span: Span) -> io::Result<Runtime> {
    thread_local!(static ENTERED: Cell<Option<EnteredSpan>> = const { Cell::new(None) });
    runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("closedts-io")
        .on_thread_start(move || {
            bulk::claim_thread();
            ENTERED.set(Some(span.clone().entered()));
        })
        .on_thread_stop(|| ENTERED.set(None))
        .enable_all()
        .build()
}

async fn run(
    config: Config,
    ingest: Option<Ingest>,
    started: mpsc::SyncSender<Result<Arc<Parts>, ConfigError>>,
) {
    let (parts, mut tasks) = match start_parts(config, ingest).await {
        Ok(running) => running,
        Err(error) => return drop(started.send(Err(error))),
    };
    _ = started.send(Ok(parts.clone()));
    tokio::select! {
        () = parts.stop_requested.notified() => {}
        Some(ended) = tasks.join_next() => {
            let cause = ended.map_or_else(|error| error.to_string(), |()| "it ended".into());
            parts.failure.send_replace(Some(Failed(cause)));
        }
    }
    tasks.abort_all();
    parts.socket.iter().for_each(SocketFile::remove);
    _ = timeout(FAREWELL, parts.endpoint.close()).await;
}

/// Everything is checked before anything binds, and bound before anything runs.
async fn start_parts(
    config: Config,
    ingest: Option<Ingest>,
) -> Result<(Arc<Parts>, JoinSet<()>), ConfigError> {
    config.check_values()?;
    let (files, membership) = (Files::of(&config), config.membership()?);
    config.warn_of_certificate(&membership);

    let api = config.api_socket.as_deref().map(ApiSocket::bind).transpose();
    let api = api.map_err(|error| config.error("api_socket", error))?;
    let cannot_bind = |key, address, error: io::Error| {
        config.error(key, format!("cannot bind {address}: {error}"))
    };
    let clock = SharedClock::new(config.max_clock_offset, membership.possible_witnesses());
    let (listen, endpoint) = Endpoint::bind(config.listen, membership, clock.clone())
        .and_then(|endpoint| Ok((endpoint.address()?, endpoint)))
        .map_err(|error| cannot_bind("listen", config.listen, error))?;
    let (http, pages) = match config.http {
        Some(address) => {
            let bound = TcpListener::bind(address)
                .await
                .and_then(|listener| Ok((listener.local_addr()?, listener)));
            Some(bound.map_err(|error| cannot_bind("http", address, error))?).unzip()
        }
        None => (None, None),
    };
    info!(node = config.node.0, %listen, http = http.map(tracing::field::display), "ready");

    let (node, sizes, counters) = (config.node, config.sizes, Arc::new(Counters::new()));
    let sending = Sending::new(node, config.policies(), sizes, clock.clone(), counters.clone());
    let receiving = Receiving::new(ingest, sizes);
    let deltas = Deltas { sending: sending.clone(), receiving: receiving.clone() };
    let mesh = Mesh::new(endpoint.clone(), deltas, sizes);
    let parts = Arc::new(Parts {
        config: watch::Sender::new(config),
        store_peers: Mutex::default(),
        clock,
        endpoint,
        mesh: mesh.clone(),
        sending: sending.clone(),
        receiving: receiving.clone(),
        waiters: Waiters::default(),
        counters: counters.clone(),
        socket: api.as_ref().map(ApiSocket::file),
        runtime: runtime::Handle::current(),
        dropped_log_lines: OnceLock::new(),
        reload_requested: Notify::new(),
        listen,
        http,
        stop_requested: Notify::new(),
        failure: watch::Sender::new(None),
    });

    let mut tasks = JoinSet::new();
    tasks.spawn(receiving.clone().receive_own(node, sending.publisher.clone()));
    tasks.spawn(receiving.clone().sweep());
    tasks.spawn(counters.upkeep());
    tasks.spawn(mesh.run(sending.demand.subscribe()));
    tasks.spawn(watch_clock(parts.clone()));
    tasks.spawn(reload::watch(parts.clone(), files));
    if let Some(api) = api {
        tasks.spawn(grpc::serve(parts.clone(), api));
    }
    if let Some(pages) = pages {
        tasks.spawn(admin::serve_pages(parts.clone(), pages));
    }
    Ok((parts, tasks))
}

/// Looks at the clock when nothing else does, and logs how it stands.
async fn watch_clock(parts: Arc<Parts>) {
    let mut last = ClockStatus::default();
    loop {
        let status = {
            let mut clock = parts.clock.now();
            clock.judge(parts.sending.has_store() || parts.receiving.replicas().is_some());
            clock.status()
        };
        // An embedded transport's store writes the same lines to the same log.
        if !parts.is_embedded() {
            status.log_changes(&last);
        }
        last = status;
        tokio::time::sleep(COMPARE_EVERY).await;
    }
}

impl Parts {
    pub(crate) fn is_embedded(&self) -> bool {
        self.receiving.reports.is_none()
    }
}
