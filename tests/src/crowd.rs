//! One real sidecar and its store, among many peers that share this process.
//!
//! Each peer has the real mesh on a UDP socket of its own, and a made-up store. It leads one range,
//! which node 1 follows, and follows one that node 1 leads.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use closedts_node::{Clock, Link, Node, Range, RangeState, Settings};
use closedts_receiver::BadDelta;
use closedts_sender::Demand;
use closedts_transport::{
    Config,
    mesh::{Mesh, Traffic},
    quic::{Endpoint, SharedClock, next_tick_of},
};
use closedts_wire::{
    Delta, GroupDelta, GroupId, Lai, NodeId, RangeId, Sizes, Timestamp, Update, feed::Change,
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    runtime::{Builder, Runtime},
    sync::watch,
    time::{MissedTickBehavior, interval_at},
};

use crate::{
    cluster::{Sidecar, eventually, plan},
    promise::{GLOBAL, REGIONAL},
};

pub const INTERVAL: Duration = Duration::from_millis(50);
/// The scatter of nodes in one region, whose clocks are kept by NTP.
pub const NEARBY: Duration = Duration::from_millis(2);
const LAG: Duration = Duration::from_secs(3);
const MAX_OFFSET: Duration = Duration::from_millis(500);
const CENTRE: NodeId = NodeId(1);
/// Added to a peer's id, for the range that it follows.
const LED_BY_CENTRE: u64 = 1_000_000;

pub struct Crowd {
    /// It has the default settings, and lists every peer.
    pub sidecar: Sidecar,
    pub node: Node,
    /// How late a peer's ticks may arrive, for its clock and its distance.
    scatter: Duration,
    /// Those that are running, each with node 1's replica of its range.
    peers: Vec<(Arc<Heard>, Range)>,
    plans: Vec<Sidecar>,
    runtime: Runtime,
    _link: Link,
}

/// The oldest of the timestamps in the last tick that a peer got.
type Heard = AtomicU64;

struct Ticking {
    node: NodeId,
    heard: Arc<Heard>,
    first_tick: tokio::time::Instant,
}

impl Crowd {
    /// Nothing is running yet but the store. The peers are nodes 2 and up.
    pub fn plan(peers: usize) -> Self {
        let mut plans = plan(peers + 1);
        let mut sidecar = plans.remove(0);
        sidecar.settings.clear();
        let (node, driver) = Node::new(CENTRE, Clock::system(MAX_OFFSET));
        let _link = driver.connect(sidecar.socket()).unwrap();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { sidecar, node, scatter: NEARBY, peers: Vec::new(), plans, runtime, _link }
    }

    /// Node 1 and every peer are running, and share ranges.
    pub fn start(peers: usize, scatter: Duration) -> Self {
        let mut crowd = Self { scatter, ..Self::plan(peers) };
        crowd.sidecar.start();
        crowd.lead_for(2..2 + peers as u64);
        (2..2 + peers as u64).for_each(|peer| crowd.start_peer(peer));
        crowd.until_fresh();
        crowd
    }

    /// Node 1 takes the lease of a range for each of these nodes to follow.
    pub fn lead_for(&self, followers: impl Iterator<Item = u64>) {
        for follower in followers {
            let settings = Settings::policy(REGIONAL).followers([CENTRE, NodeId(follower)]);
            lead(&self.node, LED_BY_CENTRE + follower, &settings);
        }
    }

    pub fn start_peer(&mut self, id: u64) {
        let (node, plan) = (NodeId(id), &self.plans[id as usize - 2]);
        let config = Config::new(node, plan.listen, plan.tls_of(id))
            .peer(CENTRE, self.sidecar.listen.to_string());
        let (_runtime, heard) = (self.runtime.enter(), Arc::<Heard>::default());
        let clock = SharedClock::new(MAX_OFFSET, 1);
        let endpoint = Endpoint::bind(plan.listen, config.membership().unwrap(), clock).unwrap();
        let first_tick = first_tick(node, self.scatter);
        let ticking = Ticking { node, heard: heard.clone(), first_tick };
        let demand = watch::channel(Demand { followers: [CENTRE].into(), everyone: false }).1;
        self.runtime.spawn(Mesh::new(endpoint, ticking, Sizes::default()).run(demand));
        let replica = self.node.open(&RangeState::new(RangeId(id)), &Settings::policy(REGIONAL));
        self.peers.push((heard, replica.unwrap()));
    }

    /// How long from now until node 1 and each running peer have each other's ticks of this moment.
    pub fn until_fresh(&self) -> Duration {
        let (start, target) = (Instant::now(), Timestamp::wall() - LAG);
        for (heard, replica) in &self.peers {
            eventually("it is fresh", || {
                heard.load(Relaxed) >= target.0 && replica.closed() >= target
            });
        }
        start.elapsed()
    }

    /// How far node 1's stalest replica trails its policy now.
    pub fn staleness(&self) -> Duration {
        let stalest = self.peers.iter().map(|(_, replica)| replica.closed()).min().unwrap();
        (Timestamp::wall() - LAG).since(stalest)
    }
}

/// When a real node's next tick would arrive.
pub fn first_tick(node: NodeId, scatter: Duration) -> tokio::time::Instant {
    next_tick_of(node, INTERVAL) + scatter.mul_f64(rand::random())
}

/// Opens a range and takes its lease.
pub fn lead(node: &Node, range: u64, settings: &Settings) -> (Range, RangeState) {
    let mut state = RangeState::new(RangeId(range));
    let range = node.open(&state, settings).unwrap();
    _ = state.apply(&range.acquire(node.range_lease(Duration::from_secs(3600))).unwrap()).unwrap();
    range.applied(&state);
    (range, state)
}

impl Traffic for Ticking {
    fn subscribe(&self, _: NodeId) -> BoxStream<'static, Arc<Change>> {
        let mut first = tick();
        first.restart = true;
        for (group, policy) in first.groups.iter_mut().zip([REGIONAL, GLOBAL]) {
            group.create = Some(policy.into());
        }
        first.groups[0].added.push((RangeId(self.node.0), Lai(0)));
        let mut ticks = interval_at(self.first_tick, INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let later = stream::poll_fn(move |context| ticks.poll_tick(context).map(|_| Some(tick())));
        let change = |delta| Change::new(Update { delta, ..Update::default() });
        stream::iter([first]).chain(later).map(change).boxed()
    }

    fn apply(&self, _: NodeId, delta: Delta) -> Result<(), BadDelta> {
        let given = delta.groups.iter().map(|group| group.closed.0).filter(|&closed| closed != 0);
        // The lead policy's comes with it, and is newer.
        given
            .min()
            .filter(|&closed| closed < Timestamp::wall().0)
            .inspect(|&closed| self.heard.store(closed, Relaxed));
        Ok(())
    }

    fn end(&self, _: NodeId) {}
}

/// As the default policies close.
fn tick() -> Delta {
    let now = Timestamp::wall();
    let group = |(id, closed)| GroupDelta { closed, ..GroupDelta::new(GroupId(id)) };
    Delta {
        groups: [(0, now - LAG), (1, now + MAX_OFFSET + INTERVAL)].map(group).into(),
        ..Delta::default()
    }
}
