//! Three nodes that a test directs step by step. Times are in milliseconds.

use std::{collections::BTreeMap, time::Duration};

use closedts_node::{
    Applied, Command, Lease, LeaseRecord, LeaseRequest, Node, NodeId, Range, RangeId, RangeState,
    Rejected, Settings, Timestamp,
};
use closedts_wire::TickReply;

use crate::network::Network;

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn at(millis: u64) -> Timestamp {
    Timestamp::NONE + ms(millis)
}

/// Drops the logical part that the clock adds to repeated readings.
pub fn millis(timestamp: Timestamp) -> u64 {
    timestamp.0 / 1_000_000
}

/// The maximum offset is 10. Regional ranges lag by 10, and global ones lead by 50.
pub struct Scene {
    pub network: Network,
    pub records: [LeaseRecord; 3],
    replicas: BTreeMap<(usize, u64), (Range, RangeState)>,
}

impl Scene {
    /// Every node has a replica of range 1, which has no lease.
    pub fn new(policy: &str, now: u64) -> Self {
        let scene = Self::on(Network::new(3, ms(10), [ms(10), ms(50)], None), policy);
        scene.set_time(now);
        scene
    }

    /// The same, on a network of three that the test has made.
    pub fn on(network: Network, policy: &str) -> Self {
        let records = [A, B, C].map(|host| LeaseRecord::new(NodeId(host as u64)));
        let mut scene = Self { network, records, replicas: BTreeMap::new() };
        scene.create(1, policy);
        scene
    }

    /// It is 100, and A has just ticked, with a lease on range 1 until `expiration`.
    pub fn led(policy: &str, expiration: u64) -> Self {
        let mut scene = Self::new(policy, 99);
        scene.acquire(A, 1, expiration);
        scene.tick(100);
        scene
    }

    pub fn create(&mut self, range: u64, policy: &str) {
        [A, B, C]
            .into_iter()
            .for_each(|host| self.open(host, RangeState::new(RangeId(range)), policy));
    }

    pub fn open(&mut self, host: usize, state: RangeState, policy: &str) {
        let range = self.node(host).open(&state, &Settings::policy(policy)).unwrap();
        self.replicas.insert((host, state.id().0), (range, state));
    }

    pub fn node(&self, host: usize) -> Node {
        self.network.hosts[host].node.clone()
    }

    pub fn range(&self, host: usize, range: u64) -> Range {
        self.replicas[&(host, range)].0.clone()
    }

    pub fn state(&self, host: usize, range: u64) -> RangeState {
        self.replicas[&(host, range)].1.clone()
    }

    pub fn closed(&self, host: usize, range: u64) -> u64 {
        millis(self.range(host, range).closed())
    }

    pub fn set_time(&self, now: u64) {
        [A, B, C].into_iter().for_each(|host| self.network.set_wall(host, at(now)));
    }

    /// Returns A's reply.
    pub fn tick(&mut self, now: u64) -> TickReply {
        self.set_time(now);
        self.network.tick_all().remove(0)
    }

    pub fn lease(&self, holder: usize, expiration: u64) -> Lease {
        let node = self.node(holder);
        node.range_lease(at(expiration).since(node.clock().now().next()))
    }

    pub fn acquire(&mut self, host: usize, range: u64, expiration: u64) {
        self.commit(&self.range(host, range).acquire(self.lease(host, expiration)).unwrap())
            .unwrap();
    }

    /// Applies the request to the lease record, and tells every node.
    pub fn commit_lease(&mut self, request: LeaseRequest) -> bool {
        let record = &mut self.records[request.holder().0 as usize];
        let applied = record.apply(&request).is_ok();
        self.network.hosts.iter().for_each(|host| host.node.observe(record));
        applied
    }

    /// Proposes a write that leaves closing to the side transport.
    pub fn propose(&self, host: usize, range: u64, timestamp: u64) -> Command {
        self.range(host, range).write(at(timestamp)).unwrap().propose_without_closing().unwrap()
    }

    /// Where a write of the oldest possible timestamp would land.
    pub fn floor(&self, host: usize, range: u64) -> u64 {
        millis(self.range(host, range).write(Timestamp(1)).unwrap().timestamp())
    }

    pub fn commit(&mut self, command: &Command) -> Result<(), Rejected> {
        [A, B, C].map(|host| self.apply(host, command))[0]
    }

    pub fn apply(&mut self, host: usize, command: &Command) -> Result<(), Rejected> {
        let key = (host, command.range().0);
        let (range, mut state) = self.replicas[&key].clone();
        let result = state.apply(command).map(|applied| match applied {
            Applied::Split(new) => {
                let right = new.state().clone();
                self.replicas.insert((host, right.id().0), (range.open_right(new).unwrap(), right));
            }
            Applied::Merge(merge) => {
                let (right, right_state) = self.replicas.remove(&(host, merge.right().0)).unwrap();
                merge.absorb(&right_state).unwrap();
                right.remove();
            }
            Applied::Write(_) | Applied::Other => {}
        });
        range.applied(&state);
        self.replicas.insert(key, (range, state));
        result
    }

    /// The node comes back with its replica of range 1, and its clock at `now`.
    pub fn restart(&mut self, host: usize, policy: &str, now: u64) {
        self.network.set_wall(host, at(now));
        self.network.restart_node(host);
        self.network.attach(host);
        self.records.iter().for_each(|record| self.node(host).observe(record));
        self.open(host, self.state(host, 1), policy);
    }
}
