//! Sidecars behind proxies, each with a store that uses the node library.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use closedts_node::{
    Clock, Link, Node, NodeId, Range, RangeId, RangeState, Read, Settings, Timestamp,
};

use crate::{
    cluster::{PATIENCE, Sidecar, plan},
    proxy::Mesh,
};

const LEASE: Duration = Duration::from_secs(100_000);

pub struct Rig {
    pub sidecars: Vec<Sidecar>,
    pub mesh: Mesh,
    pub stores: Arc<Stores>,
    _links: Vec<Link>,
}

pub struct Stores {
    pub nodes: Vec<Node>,
    /// An idle range that each node leads.
    idle: Vec<Vec<Range>>,
}

/// A range with a replica on every node.
pub struct Replicated {
    pub replicas: Vec<Range>,
    state: RangeState,
}

impl Rig {
    pub fn start(size: usize) -> Self {
        let mut rig = Self::plan(size);
        rig.sidecars.iter_mut().for_each(Sidecar::start);
        rig.recovery();
        rig
    }

    /// No sidecar is running yet.
    pub fn plan(size: usize) -> Self {
        let mut sidecars = plan(size);
        let mesh = Mesh::between(&mut sidecars);
        let start = |sidecar: &mut Sidecar| {
            sidecar.settings += "\n[policies.now]\nlag = \"0s\"";
            let clock = Clock::system(Duration::from_millis(500));
            let (node, driver) = Node::new(NodeId(sidecar.id), clock);
            (node, driver.connect(sidecar.socket()).unwrap())
        };
        let (nodes, _links) = sidecars.iter_mut().map(start).unzip();
        let mut stores = Stores { nodes, idle: Vec::new() };
        stores.idle =
            (0..size).map(|leader| stores.create(leader as u64, leader).replicas).collect();
        Self { sidecars, mesh, stores: Arc::new(stores), _links }
    }

    /// How long from now until every node can serve every node's range at this moment.
    pub fn recovery(&self) -> Duration {
        let (start, now) = (Instant::now(), Read::at(Timestamp::wall()));
        for replica in self.stores.idle.iter().flatten() {
            replica.wait_blocking(&now, start + PATIENCE).expect("followers recover");
        }
        start.elapsed()
    }

    /// Panics unless every follower is fresh within a second from now.
    #[track_caller]
    pub fn recovers(&self, after: &str) {
        let took = self.recovery();
        println!("fresh {took:.0?} after {after}");
        assert!(took < Duration::from_secs(1), "{after}");
    }

    /// The 99th percentile and the maximum of how far `follower` trails the first node.
    pub fn staleness(&self, follower: usize, length: Duration) -> [Duration; 2] {
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < length {
            thread::sleep(Duration::from_millis(3));
            samples.push(Timestamp::wall().since(self.stores.idle[0][follower].closed()));
        }
        samples.sort();
        [samples[samples.len() * 99 / 100], samples[samples.len() - 1]]
    }

    /// Runs `test` while the first node writes to its `ranges` ranges in turn.
    pub fn under_churn<T>(
        &mut self,
        ranges: u64,
        per_second: u64,
        test: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let (stores, done) = (self.stores.clone(), Arc::new(AtomicBool::new(false)));
        let mut busy: Vec<_> = (0..ranges).map(|id| stores.create(100 + id, 0)).collect();
        let stop = done.clone();
        let writer = thread::spawn(move || {
            let (start, mut written) = (Instant::now(), 0);
            while !stop.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(5));
                while written < start.elapsed().as_millis() as u64 * per_second / 1000 {
                    busy[(written % ranges) as usize].write(&stores, 0);
                    written += 1;
                }
            }
        });
        let result = test(self);
        done.store(true, Ordering::Relaxed);
        writer.join().expect("every write is taken, and lands above what followers have closed");
        result
    }
}

impl Stores {
    pub fn create(&self, id: u64, leader: usize) -> Replicated {
        let state = RangeState::new(RangeId(id));
        let replicas = self
            .nodes
            .iter()
            .map(|node| node.open(&state, &Settings::policy("now")).unwrap())
            .collect();
        let mut range = Replicated { replicas, state };
        range.commit(
            &range.replicas[leader].acquire(self.nodes[leader].range_lease(LEASE)).unwrap(),
        );
        range
    }
}

impl Replicated {
    pub fn write(&mut self, stores: &Stores, leader: usize) {
        let write = self.replicas[leader].write(stores.nodes[leader].clock().now()).unwrap();
        assert!(
            self.replicas.iter().all(|replica| replica.closed() < write.timestamp()),
            "a stale read was possible"
        );
        self.commit(&write.propose_without_closing().unwrap());
    }

    pub fn commit(&mut self, command: &closedts_node::Command) {
        _ = self.state.apply(command).unwrap();
        self.replicas.iter().for_each(|replica| replica.applied(&self.state));
    }
}

pub fn resident_mib(sidecar: &Sidecar) -> f64 {
    sidecar.metric("process_resident_memory_bytes", &[]).unwrap() / f64::from(1 << 20)
}

pub fn cpu_seconds(sidecar: &Sidecar) -> f64 {
    sidecar.metric("process_cpu_seconds_total", &[]).unwrap()
}

pub fn reconnects(sidecars: &[Sidecar]) -> f64 {
    sidecars
        .iter()
        .map(|sidecar| sidecar.metric("closedts_peer_reconnects_total", &[]).unwrap())
        .sum()
}
