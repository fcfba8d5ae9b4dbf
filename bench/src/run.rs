use std::{
    error::Error,
    ops::ControlFlow,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use closedts_node::{Clock, Driver, Node, NodeId, OpenError, Read, Timestamp};
use parking_lot::Mutex;
use rand::{SeedableRng, distr::weighted, rngs::SmallRng};
use rustix::time::{ClockId, clock_gettime};

use crate::{
    Sample, Summary, Workload,
    cluster::{Cluster, Replica},
    measure::{Latencies, Tally},
    propagation::Probe,
    traffic::{Step, Traffic},
};

const MAX_CLOCK_OFFSET: Duration = Duration::from_millis(500);
const WARM_UP: Duration = Duration::from_secs(50);
const STEP: Duration = Duration::from_millis(1);
/// The last step's slice is longer, so that a stall just before the end is not taken for a
/// shortfall. It is still too short to hide a real one.
const LAST_SLICE: Duration = Duration::from_millis(10);
const SAMPLE_EVERY: Duration = Duration::from_millis(250);
const PROBES: usize = 3;

/// Synthetic stores that are attached to their transports, with every range closing.
pub struct Run {
    traffic: Traffic,
    probes: Vec<Probe>,
    _links: Box<dyn Send>,
}

/// Why a run could not start.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// There is nothing to load.
    #[error("a run needs at least one node and one range")]
    Empty,
    /// The policies' weights are unusable.
    #[error("bad policy mix: {0}")]
    PolicyMix(#[from] weighted::Error),
    /// A replica could not be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// The stores could not be attached.
    #[error("cannot attach to a transport: {0}")]
    Attach(Box<dyn Error + Send + Sync>),
    /// Creating the ranges outlasted their first lease.
    #[error("creating the ranges took longer than a lease lasts")]
    TooSlow,
    /// The transports are not passing promises on.
    #[error("no closed timestamp reached node {node} within {WARM_UP:?}: {reason}")]
    NotClosing {
        /// The node that is still waiting.
        node: NodeId,
        /// What its link knows.
        reason: String,
    },
}

impl Run {
    /// Starts a store for each node, and waits until every replica can serve. `attach` connects or
    /// embeds their drivers, and what it returns is kept for as long as the run.
    pub fn start<L: Send + 'static, E: Into<Box<dyn Error + Send + Sync>>>(
        nodes: &[NodeId],
        workload: Workload,
        attach: impl FnOnce(Vec<Driver>) -> Result<L, E>,
    ) -> Result<Self, LoadError> {
        if nodes.is_empty() || workload.ranges == 0 {
            return Err(LoadError::Empty);
        }
        let mut rng = SmallRng::seed_from_u64(workload.seed);
        let (nodes, drivers) =
            nodes.iter().map(|&id| Node::new(id, Clock::system(MAX_CLOCK_OFFSET))).unzip();
        let cluster = Cluster::new(nodes, &workload, &mut rng)?;
        let _links = Box::new(attach(drivers).map_err(|error| LoadError::Attach(error.into()))?);
        warm_up(&cluster)?;
        let reserved = PROBES.min(workload.ranges - 1);
        let probes = (0..reserved.max(1)).map(|range| probe(&cluster, &workload, range)).collect();
        Ok(Self { traffic: Traffic::new(cluster, workload, rng, reserved), probes, _links })
    }

    /// Offers load for `duration`, or until `progress` says to stop. `progress` must not block.
    pub fn offer(
        &mut self,
        duration: Duration,
        progress: impl FnMut(Sample) -> ControlFlow<()>,
    ) -> Summary {
        let (propagation, stop) = (Mutex::<Latencies>::default(), AtomicBool::new(false));
        let offered = thread::scope(|scope| {
            // The scope waits for the probes, so they must be stopped even by a panic.
            let _stop = SetOnDrop(&stop);
            for probe in &self.probes {
                scope.spawn(|| probe.run(&propagation, &stop));
            }
            drive(&mut self.traffic, duration, progress)
        });
        self.summarise(offered, &propagation.into_inner())
    }

    fn summarise(&self, offered: Offered, propagation: &Latencies) -> Summary {
        let Offered { tally, up_to, seconds, cpu } = offered;
        let rates = self.traffic.rates(&tally, up_to, seconds);
        let checker = &self.traffic.cluster.checker;
        let quantiles = (0..100).map(|n| f64::from(n) / 100.0).chain([0.995, 0.999, 1.0]);
        Summary {
            seconds,
            rates,
            fell_short: rates.shortfalls().next().is_some(),
            writes: tally.writes,
            writes_refused: tally.writes_refused,
            lease_moves: tally.lease_moves,
            lease_moves_refused: tally.lease_moves_refused,
            reads_served: tally.reads_served,
            reads_refused: tally.reads_refused,
            violations: checker.violations,
            first_violation: checker.first_violation.clone(),
            propagation_p50_ms: propagation.millis_at(0.5),
            propagation_p99_ms: propagation.millis_at(0.99),
            staleness_ms: tally.staleness.percentiles(),
            staleness_quantiles: quantiles.map(|q| (q, tally.staleness.millis_at(q))).collect(),
            write_latency_ms: tally.write_latency.percentiles(),
            read_latency_ms: tally.read_latency.percentiles(),
            generator_cpu_percent: 100.0 * cpu.as_secs_f64() / seconds,
        }
    }
}

struct Offered {
    tally: Tally,
    /// How much of the schedule fell due.
    up_to: Duration,
    seconds: f64,
    cpu: Duration,
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn drive(
    traffic: &mut Traffic,
    duration: Duration,
    mut progress: impl FnMut(Sample) -> ControlFlow<()>,
) -> Offered {
    let (mut tally, start, cpu_before) = (Tally::default(), Instant::now(), thread_cpu());
    let mut next_sample = SAMPLE_EVERY;
    loop {
        let up_to = start.elapsed().min(duration);
        let is_last = up_to == duration;
        let slice = if is_last { LAST_SLICE } else { STEP };
        traffic.step(Step { start, up_to, slice }, &mut tally);
        let elapsed = start.elapsed();
        if is_last || (next_sample..duration).contains(&elapsed) {
            next_sample += SAMPLE_EVERY;
            if progress(tally.sample(elapsed)).is_break() || is_last {
                traffic.abandon_backlog(up_to, elapsed, &mut tally);
                let (seconds, cpu) = (elapsed.as_secs_f64(), thread_cpu() - cpu_before);
                return Offered { tally, up_to, seconds, cpu };
            }
        }
        if !traffic.is_behind(up_to) {
            thread::sleep((up_to + STEP).saturating_sub(elapsed));
        }
    }
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Waits for a first closed timestamp everywhere, then for one from after the start-up backlog.
fn warm_up(cluster: &Cluster) -> Result<(), LoadError> {
    let deadline = Instant::now() + WARM_UP;
    let pass = |replica: &Replica, closed: Timestamp| {
        let passed = replica.range.wait_blocking(&Read::at(closed.next()), deadline);
        passed.map(drop).map_err(|_| not_closing(&cluster.nodes[replica.node]))
    };
    let replicas = || (0..cluster.ranges()).flat_map(|range| cluster.replicas(range));
    replicas().try_for_each(|replica| pass(replica, Timestamp::NONE))?;
    replicas()
        .take(PROBES * cluster.copies)
        .try_for_each(|replica| pass(replica, replica.range.closed()))
}

fn not_closing(node: &Node) -> LoadError {
    let status = node.status();
    let unknown =
        status.withheld.into_values().next().map(|policy| format!("unknown policy {policy:?}"));
    let reason = status.error.or(unknown).unwrap_or("its peers are silent".into());
    LoadError::NotClosing { node: node.id(), reason }
}

fn probe(cluster: &Cluster, workload: &Workload, range: usize) -> Probe {
    let replicas = cluster.replicas(range);
    Probe {
        leaseholder: cluster.nodes[replicas[0].node].clone(),
        policy: workload.policies[usize::from(cluster.policies[range])].0.clone(),
        follower: replicas[replicas.len() - 1].range.clone(),
    }
}
