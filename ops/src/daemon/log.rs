//! The log. A thread of its own writes it, so a full pipe on standard error costs lines, not ticks.

use std::{
    io::{self, IsTerminal, Write},
    panic,
    sync::mpsc,
    thread,
    time::Duration,
};

use closedts_wire::limits;
use tracing::error;
pub use tracing_appender::non_blocking::ErrorCounter as DroppedLines;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

/// How long the last lines may take to get out.
const FLUSH: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Log {
    format: LogFormat,
    queue: NonBlocking,
    worker: WorkerGuard,
}

impl Log {
    pub fn start(format: LogFormat) -> Self {
        let builder =
            NonBlockingBuilder::default().lossy(true).buffered_lines_limit(limits::LOG_LINES);
        let (queue, worker) = builder.finish(io::stderr());
        let filter =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,quinn=error".into());
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(queue.clone());
        let logger = logger.log_internal_errors(false);
        match format {
            LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
            LogFormat::Json => logger.json().init(),
        }
        // The default hook writes to standard error itself.
        panic::set_hook(Box::new(|panic| error!("{panic}")));
        Self { format, queue, worker }
    }

    pub fn dropped_lines(&self) -> DroppedLines {
        self.queue.error_counter()
    }

    /// Says why the sidecar cannot run, if it cannot, and gives the log a moment to drain.
    pub fn finish(mut self, fault: Option<anyhow::Error>) {
        match (fault, self.format) {
            (Some(fault), LogFormat::Json) => error!(problem = format!("{fault:#}"), "cannot run"),
            (Some(fault), LogFormat::Text) => {
                _ = self.queue.write_all(format!("error: {fault:#}\n").as_bytes())
            }
            (None, _) => {}
        }
        // Dropping the worker waits for it, and prints a complaint that may block too.
        let (done, flushed) = mpsc::sync_channel::<()>(0);
        thread::spawn(move || drop((self.worker, done)));
        _ = flushed.recv_timeout(FLUSH);
    }
}
