//! `closedts load` and its preset, `closedts demo`: synthetic stores with real transports.

mod args;
mod cost;
mod display;
mod embedded;
mod report;
mod sidecars;
mod verdict;

use std::{fs::File, io::Write, ops::ControlFlow, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use closedts_bench::{Run, Sample, Summary, Workload};
use closedts_node::Driver;
use closedts_transport::{Config, Policy, admin::view::facts_text};
use closedts_wire::NodeId;
use serde::Serialize;
use tokio::{sync::mpsc, task::spawn_blocking};

pub use self::args::{DemoArgs, LoadArgs};
use self::{
    cost::{Cost, Meter},
    display::Progress,
    sidecars::Sidecars,
};
use crate::{client::Client, daemon::stop_request};

/// Only a cluster whose name starts with this may be given made-up promises.
const DISPOSABLE: &str = "load-";

/// All that a run measured.
#[derive(Serialize)]
struct Outcome {
    nodes: usize,
    /// There is then no sidecar, and its CPU and memory are those of the whole process.
    embedded: bool,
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

pub fn run(args: LoadArgs) -> Result<ExitCode> {
    args.check_size()?;
    // Opened first, so that a bad path does not cost a whole run. It is emptied only at the end.
    let open = |path: &PathBuf| {
        File::options()
            .append(true)
            .create(true)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let report_file = args.report.as_ref().map(open).transpose()?;
    let outcome = match args.embedded {
        true => until_interrupted(with_embedded_transports(&args)),
        false => until_interrupted(with_sidecars(&args)),
    }?;
    let summary = if args.json {
        serde_json::to_string(&outcome)?
    } else {
        facts_text(&display::facts(&outcome))
    };
    writeln!(std::io::stdout(), "{summary}")?;
    if let Some(mut file) = report_file {
        let page = report::page(&outcome)?;
        file.set_len(0)
            .and_then(|()| file.write_all(page.as_bytes()))
            .context("cannot write the report")?;
    }
    let failures = verdict::failures(&outcome.summary);
    failures.iter().for_each(|failure| eprintln!("FAILED: {}", failure.reason));
    Ok(failures.first().map_or(ExitCode::SUCCESS, |gravest| gravest.status))
}

async fn with_sidecars(args: &LoadArgs) -> Result<Outcome> {
    let started = if args.config.is_empty() {
        Some(Sidecars::start(args.nodes, &args.sidecar_settings()).await?)
    } else {
        None
    };
    let sockets = match &started {
        Some(sidecars) => sidecars.sockets(),
        None => disposable_sidecars(&args.config).await?,
    };
    let policies = Client::new(&sockets[0].1)?.status().await?.policies.into_iter();
    let workload =
        args.workload(policies.map(|policy| (policy.name, policy.offset_seconds > 0.0)).collect());
    measure(args, sockets.clone(), workload, |drivers| {
        let links =
            drivers.into_iter().zip(sockets).map(|(driver, (_, socket))| driver.connect(socket));
        Ok(links.collect::<Result<Vec<_>, _>>()?)
    })
    .await
}

async fn with_embedded_transports(args: &LoadArgs) -> Result<Outcome> {
    let plan = embedded::Plan::new(args)?;
    let policies = args.policies().map(|(name, policy)| (name, !matches!(policy, Policy::Lag(_))));
    measure(args, plan.sockets(), args.workload(policies.collect()), plan.starter()).await
}

/// A file may have changed since its sidecar started, so the sidecar itself is asked too.
async fn disposable_sidecars(configs: &[PathBuf]) -> Result<Vec<(NodeId, PathBuf)>> {
    let allow = |cluster: &str| {
        ensure!(
            cluster.starts_with(DISPOSABLE),
            "refusing to load cluster {cluster:?}: the promises are made up and cannot be revoked, so the cluster's name must start with {DISPOSABLE:?}"
        );
        Ok(())
    };
    let mut sockets = Vec::new();
    for path in configs {
        allow(Config::load(path)?.cluster_name())?;
        let socket = Config::find_socket(path)?;
        let status = Client::new(&socket)?.status().await?;
        allow(&status.cluster)?;
        let node = NodeId(status.node_id);
        ensure!(sockets.iter().all(|&(other, _)| other != node), "node {node} is given twice");
        sockets.push((node, socket));
    }
    Ok(sockets)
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

async fn measure<L: Send + 'static>(
    args: &LoadArgs,
    sockets: Vec<(NodeId, PathBuf)>,
    workload: Workload,
    attach: impl FnOnce(Vec<Driver>) -> Result<L> + Send + 'static,
) -> Result<Outcome> {
    let (nodes, &LoadArgs { duration, embedded, .. }) = (sockets.len(), args);
    let mut progress = Progress::start(nodes, workload.ranges, duration);
    let (stores, load) = (Vec::from_iter(sockets.iter().map(|(node, _)| *node)), workload.clone());
    let mut run = spawn_blocking(move || Run::start(&stores, load, attach)).await??;
    let mut meter = Meter::start(&sockets, embedded).await?;
    let (samples, mut sampled) = mpsc::channel(64);
    let offering = spawn_blocking(move || {
        let summary = run.offer(duration, |sample| match samples.try_send(sample) {
            Err(mpsc::error::TrySendError::Closed(_)) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        // Handed back, since embedded transports must answer the meter's last lap.
        (summary, run)
    });
    let mut timeline = Vec::new();
    while let Some(sample) = sampled.recv().await {
        let moment = Moment { sample, cost: meter.lap().await? };
        progress.show(&moment);
        timeline.push(moment);
    }
    let (summary, run) = offering.await?;
    spawn_blocking(move || drop(run)).await?;
    Ok(Outcome { nodes, embedded, workload, summary, cost: meter.total(), timeline })
}
