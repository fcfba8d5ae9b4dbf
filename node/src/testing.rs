//! Connected nodes in one process, for a store's own tests.

#[doc(hidden)]
pub mod network;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use closedts_receiver::explain::{Facts, NoReplica};
use closedts_sender::Policies;
pub use closedts_sender::Policy;
use closedts_wire::{Explanation, NodeId, RangeId, Sizes, Timestamp};
use parking_lot::Mutex;

use self::network::{GLOBAL, Mode, Network, REGIONAL};
use crate::Node;

/// 2030-01-01, so that every run has the same timestamps.
const START: Timestamp = Timestamp(1_893_456_000_000_000_000);
const INTERVAL: Duration = Duration::from_millis(50);
const MAX_OFFSET: Duration = Duration::from_millis(500);
const LAG: Duration = Duration::from_secs(3);

/// Nodes with ids from 1, each with an embedded transport, and no file, port, thread or certificate.
///
/// They are the real state machines, with the default settings: a tick every 50 ms, a maximum clock
/// offset of 500 ms, and the policies `regional`, which lags by 3 s, and `global`, which leads. Time
/// stands still and nothing is delivered until the test says so. Clones share everything.
///
/// The test supplies the log, be that the store's own Raft or a loop over the replicas. A method that
/// is given an id of no node panics.
#[derive(Clone)]
pub struct Cluster(Arc<Mutex<World>>);

struct World {
    network: Network,
    policies: BTreeMap<&'static str, Policy>,
    now: Timestamp,
    next_tick: Timestamp,
    /// The side of the partition that each host is on.
    sides: Vec<bool>,
    /// Hosts whose transport is not running.
    stopped: BTreeSet<usize>,
    /// When each host last heard each other.
    heard: BTreeMap<(usize, usize), Timestamp>,
}

impl Cluster {
    /// So many connected nodes, whose clocks have checked each other.
    pub fn new(nodes: usize) -> Self {
        let modes = vec![Mode::Embedded; nodes];
        let mut network =
            Network::mixed(NodeId(1), &modes, Sizes::default(), MAX_OFFSET, Some(START));
        network.interval = INTERVAL;
        let cluster = Self(Arc::new(Mutex::new(World {
            network,
            policies: [(REGIONAL, Policy::Lag(LAG)), (GLOBAL, Policy::AutoLead)].into(),
            now: START,
            next_tick: START + INTERVAL,
            sides: vec![false; nodes],
            stopped: BTreeSet::new(),
            heard: BTreeMap::new(),
        })));
        (0..nodes).for_each(|host| cluster.start(host));
        cluster
    }

    /// The current run of a node.
    pub fn node(&self, id: u64) -> Node {
        let world = self.0.lock();
        world.network.hosts[world.host(id)].node.clone()
    }

    /// Every node, in the order of their ids.
    pub fn nodes(&self) -> Vec<Node> {
        self.0.lock().network.hosts.iter().map(|host| host.node.clone()).collect()
    }

    /// The true time, which each node's clock reads unless it has [drifted](Self::drift_clock).
    pub fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    /// Moves every clock on, with a [`tick`](Self::tick) at each 50 ms on the way.
    pub fn advance(&self, time: Duration) {
        let mut world = self.0.lock();
        let end = world.now + time;
        while world.next_tick <= end {
            let next_tick = world.next_tick;
            world.run_until(next_tick);
            world.next_tick = next_tick + INTERVAL;
            world.tick();
        }
        world.run_until(end);
        world.deliver();
    }

    /// Every node closes what it can now and compares its clock, and all of that is delivered.
    pub fn tick(&self) {
        self.0.lock().tick();
    }

    /// Delivers what the nodes' keepers have said to each other, and requests with their answers, without a tick.
    pub fn deliver(&self) {
        self.0.lock().deliver();
    }

    /// Cuts these nodes off from the rest, in place of any earlier partition. The store's own
    /// messages are the test's to cut, for which it can ask [`is_connected`](Self::is_connected).
    pub fn partition(&self, side: impl IntoIterator<Item = u64>) {
        let mut world = self.0.lock();
        let side: BTreeSet<_> = side.into_iter().map(|id| world.host(id)).collect();
        world.sides = (0..world.sides.len()).map(|host| side.contains(&host)).collect();
        world.rewire();
    }

    /// Ends the partition.
    pub fn heal(&self) {
        self.partition([]);
    }

    /// Whether both nodes are running, and on the same side of any partition.
    pub fn is_connected(&self, one: u64, other: u64) -> bool {
        let world = self.0.lock();
        world.can_reach(world.host(one), world.host(other))
    }

    /// Stops a node's transport without a word, as a crash would. The test stops the store.
    pub fn crash(&self, id: u64) {
        let mut world = self.0.lock();
        let host = world.host(id);
        world.stopped.insert(host);
        world.rewire();
    }

    /// Starts a new run of a node, crashed or not. It has no replicas, so open them again.
    pub fn restart(&self, id: u64) -> Node {
        let mut world = self.0.lock();
        let host = world.host(id);
        world.network.restart_node(host);
        world.stopped.remove(&host);
        drop(world);
        self.start(host);
        self.node(id)
    }

    /// Moves one node's clocks ahead of the others', as a long drift would. Beyond the maximum
    /// offset, the next ticks fence it.
    pub fn drift_clock(&self, id: u64, ahead: Duration) {
        let world = self.0.lock();
        world.network.hosts[world.host(id)].machine.run_for(ahead);
    }

    /// Adds a policy on every node, or changes one, from the next tick on.
    pub fn set_policy(&self, name: &'static str, policy: Policy) {
        self.0.lock().policies.insert(name, policy);
    }

    fn start(&self, host: usize) {
        let (mut world, weak) = (self.0.lock(), Arc::downgrade(&self.0));
        world.rewire();
        let explain = move |range| Some(Weak::upgrade(&weak)?.lock().explain(host, range));
        *world.network.hosts[host].node.0.explainer.lock() = Some(Arc::new(explain));
        world.network.compare_all_clocks();
    }
}

impl World {
    fn host(&self, id: u64) -> usize {
        let nodes = self.sides.len();
        assert!(
            (1..=nodes as u64).contains(&id),
            "the cluster has nodes 1 to {nodes}, and no node {id}"
        );
        id as usize - 1
    }

    fn can_reach(&self, from: usize, to: usize) -> bool {
        self.sides[from] == self.sides[to]
            && !self.stopped.contains(&from)
            && !self.stopped.contains(&to)
    }

    fn rewire(&mut self) {
        for from in 0..self.sides.len() {
            match self.stopped.contains(&from) {
                true => _ = self.network.detach(from),
                false => self.network.attach(from),
            }
            for to in 0..self.sides.len() {
                if self.can_reach(from, to) {
                    self.network.connect(from, to);
                } else if self.network.disconnect(from, to) {
                    self.heard.insert((from, to), self.now);
                }
            }
        }
    }

    fn run_until(&mut self, time: Timestamp) {
        self.network.hosts.iter().for_each(|host| host.machine.run_for(time.since(self.now)));
        self.now = time;
    }

    fn tick(&mut self) {
        let targets = self.next_targets().targets;
        self.network.offsets =
            self.policies.keys().map(|&name| (name, targets[name].offset_nanos)).collect();
        for host in 0..self.sides.len() {
            self.policies
                .keys()
                .for_each(|name| self.network.hosts[host].publisher.add_policy(name));
        }
        (0..self.sides.len()).for_each(|host| self.network.compare_clock(host));
        self.network.tick_all();
        for host in 0..self.sides.len() {
            let broken = self.network.audit(host).recent.front();
            assert!(broken.is_none(), "the auditor found a broken promise: {}", broken.unwrap());
            self.network.hosts[host].driver.emit_metrics();
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        // A second round carries the answers to requests.
        for from in (0..self.sides.len()).cycle().take(2 * self.sides.len()) {
            for message in self.network.take_messages(from) {
                self.network.deliver_message(from, message);
            }
        }
        // A keeper that waits does so in real time, which says nothing of this clock.
        self.network.hosts.iter().for_each(|host| host.node.0.keeper.wake());
    }

    fn next_targets(&self) -> closedts_wire::Tick {
        let by_name = self.policies.iter().map(|(&name, &policy)| (name.into(), policy)).collect();
        let mut policies = Policies::new(by_name, INTERVAL, MAX_OFFSET);
        policies.handle_round_trip(Duration::ZERO);
        policies.tick(self.now)
    }

    fn explain(&self, host: usize, range: RangeId) -> Explanation {
        let ingest = self.network.receivers[host].ingest();
        let (table, peers) = (ingest.table(), 0..self.sides.len());
        let silence = |peer: usize| {
            let heard = self.heard.get(&(peer, host));
            (self.network.hosts[peer].node.id(), heard.map(|&heard| self.now.since(heard)))
        };
        let facts = Facts {
            replica: table
                .replica(range)
                .and_then(|replica| table.state(replica))
                .ok_or(NoReplica::Unreported),
            lock: table.replica(range).and_then(|replica| table.oldest_lock(replica)),
            now: self.now,
            origins: ingest.origins(range),
            silent: peers.filter(|&peer| !self.can_reach(peer, host)).map(silence).collect(),
            tick: self.next_targets(),
            max_clock_offset: MAX_OFFSET,
            is_unheard: false,
            seeks_peers: true,
        };
        facts.explain()
    }
}
