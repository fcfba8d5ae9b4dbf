//! `closedts demo`: synthetic stores beside real sidecars.

mod cost;
mod display;
mod sidecars;

use std::{ops::ControlFlow, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use closedts_bench::{Ids, Leases, Run, Sample, Skew, Summary, Workload};
use closedts_wire::NodeId;
use serde::Serialize;
use tokio::{sync::mpsc, task::spawn_blocking};

use self::{
    cost::{Cost, Meter},
    display::Progress,
    sidecars::Sidecars,
};
use crate::{config::parse_duration, daemon::stop_request};

#[derive(clap::Args)]
pub struct DemoArgs {
    /// How long to offer load
    #[arg(long, default_value = "10s", value_parser = parse_seconds)]
    duration: Duration,
    /// Make the stores ignore their write floors, to see the checker catch stale reads
    #[arg(long)]
    break_promises: bool,
}

/// All that a run measured.
#[derive(Serialize)]
struct Outcome {
    nodes: usize,
    workload: Workload,
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    cost: Cost,
    timeline: Vec<Moment>,
}

#[derive(Serialize)]
struct Moment {
    #[serde(flatten)]
    sample: Sample,
    #[serde(flatten)]
    cost: Cost,
}

pub fn demo(args: DemoArgs) -> Result<ExitCode> {
    let workload = Workload {
        ranges: 100_000,
        ids: Ids::Sparse,
        replicas: 3,
        policies: vec![("regional".into(), 9.0), ("global".into(), 1.0)],
        write_rate: 1000.0,
        skew: Skew::Uniform,
        read_rate: 20_000.0,
        leases: Leases::Shared,
        lease_moves: 0.0,
        follower_delay: Duration::from_millis(20),
        break_promises: args.break_promises,
        seed: 1,
    };
    let outcome = until_interrupted(async {
        let sidecars = Sidecars::start(3, "").await?;
        measure(sidecars.sockets(), workload, args.duration).await
    })?;
    println!("{}", display::summary(&outcome));
    Ok(verdict(&outcome.summary))
}

/// On Ctrl-C the run is dropped, which stops its sidecars and deletes their files.
fn until_interrupted(run: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let stop = stop_request(false)?;
        tokio::select! {
            outcome = run => outcome,
            () = stop => bail!("interrupted"),
        }
    });
    runtime.shutdown_background();
    outcome
}

async fn measure(
    sockets: Vec<(NodeId, PathBuf)>,
    workload: Workload,
    duration: Duration,
) -> Result<Outcome> {
    let nodes = sockets.len();
    let mut progress = Progress::start(nodes, workload.ranges, duration);
    let (stores, load) = (sockets.clone(), workload.clone());
    let run = spawn_blocking(move || Run::start(&stores, load)).await??;
    let mut meter = Meter::start(&sockets).await?;
    let (samples, mut sampled) = mpsc::channel(64);
    let offering = spawn_blocking(move || {
        run.offer(duration, |sample| match samples.try_send(sample) {
            Err(mpsc::error::TrySendError::Closed(_)) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        })
    });
    let mut timeline = Vec::new();
    while let Some(sample) = sampled.recv().await {
        let moment = Moment { sample, cost: meter.lap().await? };
        progress.show(&moment);
        timeline.push(moment);
    }
    Ok(Outcome { nodes, workload, summary: offering.await?, cost: meter.total(), timeline })
}

fn verdict(summary: &Summary) -> ExitCode {
    match &summary.first_violation {
        Some(first) => eprintln!("FAILED: {} stale reads. The first: {first}.", summary.violations),
        None if summary.reads_served == 0 => eprintln!("FAILED: no follower served a read."),
        None => return ExitCode::SUCCESS,
    }
    ExitCode::FAILURE
}

/// A bare number on the command line is seconds.
fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare.map_or_else(|| parse_duration(text), Ok)
}
