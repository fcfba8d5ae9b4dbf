//! `closedts status`, `explain` and `check`.

mod time;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use closedts_wire::{
    Timestamp,
    api::{self, verdict::Outcome},
};
use serde::Serialize;

pub use self::time::Time;
use crate::client::Client;
use closedts_transport::{Config, admin::view};

#[derive(clap::Args)]
pub struct Target {
    /// The sidecar's config file
    #[arg(
        long,
        value_name = "FILE",
        required_unless_present = "socket",
        conflicts_with = "socket"
    )]
    config: Option<PathBuf>,
    /// Or its API socket
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Verdict {
    range_id: u64,
    timestamp: u64,
    outcome: String,
    closed: u64,
    lai: u64,
}

pub fn status(target: &Target) -> Result<()> {
    let status = target.ask(async |client| client.status().await)?;
    target.print(&status, || {
        let sections = view::sections(&status)
            .map(|section| format!("\n\n{}\n{}", section.title, section.text()));
        view::facts_text(&view::overview(&status)) + &sections.concat()
    })
}

pub fn explain(target: &Target, range: u64) -> Result<()> {
    let explanation = target.ask(async |client| client.explain(range).await)?;
    let text = || {
        format!(
            "{}\n\n{}",
            view::facts_text(&view::explanation(&explanation)),
            view::printable(&explanation.sentence)
        )
    };
    target.print(&explanation, text)
}

pub fn check(target: &Target, range_id: u64, Time(at): Time) -> Result<ExitCode> {
    let read = api::Read { range_id, timestamp: at.0, ..Default::default() };
    let answer @ api::Verdict { closed, lai, .. } =
        target.ask(async |client| client.check(read).await)?;
    let outcome = answer.outcome().as_str_name().trim_start_matches("OUTCOME_").to_lowercase();
    let meaning = match answer.outcome() {
        Outcome::Serve => "serve".into(),
        Outcome::NotClosed => "refuse: no promise here reaches that time".into(),
        Outcome::Behind => format!("refuse: the replica must first apply LAI {lai}"),
        Outcome::Locked => "refuse: a transaction could still commit at or below that time".into(),
        Outcome::NoReplica => "refuse: this node has no replica of the range".into(),
        Outcome::ClockNotTrusted => "refuse: this node's clock cannot be trusted".into(),
        Outcome::LeaseholderOnly | Outcome::Unspecified => {
            "refuse: only the leaseholder can serve it".into()
        }
    };
    let facts = [
        ("verdict", meaning),
        ("read at", view::time(at)),
        ("closed", view::time(Timestamp(closed))),
    ];
    target.print(&Verdict { range_id, timestamp: at.0, outcome, closed, lai }, || {
        view::facts_text(&facts)
    })?;
    Ok(ExitCode::from(u8::from(answer.outcome() != Outcome::Serve)))
}

impl Target {
    fn ask<T>(&self, question: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        let configured = self.config.as_deref().map(Config::find_socket).transpose()?;
        let socket = configured.or(self.socket.clone()).expect("clap requires one of them");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { question(Client::new(&socket)?).await })
    }

    fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let output = if self.json { serde_json::to_string_pretty(value)? } else { text() };
        match writeln!(io::stdout(), "{output}") {
            // The reader, such as `head`, has what it wanted.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}
