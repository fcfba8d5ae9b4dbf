//! `closedts run`: a [`Transport`] as a process, with a log and signals.

mod log;

use std::{
    io::{self, Write},
    path::PathBuf,
    pin::pin,
    process::ExitCode,
};

use anyhow::Result;
use closedts_transport::{Config, Transport};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tracing::info;

use self::log::{DroppedLines, Log, LogFormat};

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

pub fn run(args: &Args) -> ExitCode {
    let log = Log::start(args.log_format);
    let outcome = start(args, log.dropped_lines());
    let code = if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::from(crate::ERROR) };
    log.finish(outcome.err());
    code
}

fn start(args: &Args, dropped_lines: DroppedLines) -> Result<()> {
    let config = Config::load(&args.config)?;
    if args.check {
        config.check()?;
        return Ok(writeln!(io::stdout(), "{} is valid", args.config.display())?);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(serve(config, dropped_lines, args.supervised))
}

async fn serve(config: Config, dropped_lines: DroppedLines, supervised: bool) -> Result<()> {
    // Before the transport says that it is ready, or an early signal would kill the process.
    let (mut stop, mut hangups) = (pin!(stop_request(supervised)?), signal(SignalKind::hangup())?);
    let transport = Transport::start(config)?;
    transport.count_dropped_log_lines(move || dropped_lines.dropped_lines() as u64);
    _ = sd_notify::notify(&[NotifyState::Ready]);
    loop {
        tokio::select! {
            () = &mut stop => break,
            failed = transport.failed() => return Err(failed.into()),
            _ = hangups.recv() => transport.reload(),
        }
    }
    info!("stopping");
    _ = sd_notify::notify(&[NotifyState::Stopping]);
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
