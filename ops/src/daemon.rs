//! `closedts run`: the sender and the receiver in one process.

mod api;
mod clock;
mod explain;
mod http;
mod listener;
mod log;
mod metrics;
mod page;
mod reload;
mod socket;
mod status;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use closedts_receiver::Receiver;
use closedts_sender::{Consumer, Sender};
use closedts_wire::{
    clock::SidecarClock,
    quic::{Endpoint, Membership},
};
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::{oneshot, watch},
    task::JoinSet,
    time::timeout,
};
use tracing::{info, warn};

use self::{
    log::{DroppedLines, Log, LogFormat},
    metrics::Metrics,
    reload::Files,
    socket::{ApiSocket, SocketFile},
};
use crate::config::Config;

/// The sidecar shares its machine with a store, and has little to do in parallel.
const MAX_THREADS: usize = 4;
const FAREWELL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  closedts run --config node-1.toml
  closedts run --config node-1.toml --check
  CLOSEDTS_NODE_ID=2 RUST_LOG=debug closedts run --config fleet.toml --log-format json")]
pub struct Args {
    /// The config file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Only validate the config and its certificates
    #[arg(long)]
    check: bool,
    /// How to write the log, which goes to standard error
    #[arg(long, default_value = "text")]
    log_format: LogFormat,
    /// Stop when standard input closes, so that no sidecar outlives the process that started it
    #[arg(long, hide = true)]
    supervised: bool,
}

/// The running parts, for whatever reports on them or changes them.
struct Sidecar {
    config: watch::Sender<Config>,
    clock: SidecarClock,
    socket: SocketFile,
    dropped_lines: DroppedLines,
    endpoint: Endpoint,
    sender: Sender,
    receiver: Receiver,
    metrics: Metrics,
}

pub fn run(args: &Args) -> ExitCode {
    let log = Log::start(args.log_format);
    let outcome = start(args, log.dropped_lines());
    let code = if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::from(crate::ERROR) };
    log.finish(outcome.err());
    code
}

fn start(args: &Args, dropped_lines: DroppedLines) -> Result<()> {
    let config = Config::load(&args.config)?;
    config.check_socket_folder()?;
    let (files, membership) = (Files::of(&config), config.membership()?);
    match config.doubt(&membership.credentials) {
        Some(doubt) if args.check => bail!(doubt),
        Some(doubt) => warn!(problem = doubt.to_string(), "doubtful certificate"),
        None if args.check => {
            return Ok(writeln!(io::stdout(), "{} is valid", args.config.display())?);
        }
        None => {}
    }
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(serve(config, files, membership, dropped_lines, args.supervised));
    // Nothing is kept on disk, so no task is worth waiting for.
    runtime.shutdown_background();
    result
}

async fn serve(
    config: Config,
    files: Files,
    membership: Membership,
    dropped_lines: DroppedLines,
    supervised: bool,
) -> Result<()> {
    let (stop, hangups) = (stop_request(supervised)?, signal(SignalKind::hangup())?);
    let api = ApiSocket::bind(&config.api_socket).map_err(|e| config.error("api_socket", e))?;
    let cannot_bind =
        |key, address, error| config.error(key, format!("cannot bind {address}: {error}"));
    let clock = SidecarClock::new(config.max_clock_offset, config.peers.len());
    let endpoint = Endpoint::bind(config.listen, membership, clock.clone())
        .map_err(|e| cannot_bind("listen", config.listen, e))?;
    let http =
        TcpListener::bind(config.http).await.map_err(|e| cannot_bind("http", config.http, e))?;
    info!(node = config.node.0, listen = %endpoint.address()?, http = %http.local_addr()?, "ready");

    let metrics = Metrics::install()?;
    let (sender, receiver) =
        (Sender::new(config.policies(), clock.clone()), Receiver::new(clock.clone()));
    let mut tasks = JoinSet::new();
    let own = sender.clone();
    tasks
        .spawn(receiver.clone().receive_local(config.node, move || own.subscribe(Consumer::Local)));
    tasks.spawn(receiver.clone().receive_from_peers(endpoint.clone()));
    tasks.spawn(receiver.clone().sweep());
    tasks.spawn(sender.clone().send_to_peers(endpoint.clone()));
    tasks.spawn(metrics.upkeep());
    let sidecar = Arc::new(Sidecar {
        config: watch::Sender::new(config),
        clock,
        socket: api.file(),
        dropped_lines,
        endpoint,
        sender,
        receiver,
        metrics,
    });
    tasks.spawn(api::serve(sidecar.clone(), api));
    tasks.spawn(clock::watch(sidecar.clone()));
    tasks.spawn(http::serve(sidecar.clone(), http));
    tasks.spawn(reload::watch(sidecar.clone(), files, hangups));
    _ = sd_notify::notify(&[NotifyState::Ready]);

    tokio::select! {
        () = stop => info!("stopping"),
        Some(ended) = tasks.join_next() => {
            ended.context("a part of the sidecar failed")?;
            bail!("a part of the sidecar stopped");
        }
    }
    _ = sd_notify::notify(&[NotifyState::Stopping]);
    tasks.abort_all();
    sidecar.socket.remove();
    _ = timeout(FAREWELL, sidecar.endpoint.close()).await;
    Ok(())
}

/// Resolves on SIGTERM or Ctrl-C. The handlers are in place when this returns.
pub fn stop_request(supervised: bool) -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (input_ended, orphaned) = oneshot::channel();
    if supervised {
        std::thread::spawn(move || input_ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Ok(_) = orphaned => {}
        }
    })
}
