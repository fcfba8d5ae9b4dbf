//! Injects faults in rounds, heals them, and waits for follower reads to come back.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use closedts_node::{NodeId, Timestamp};
use closedts_store::protocol::{Change, Request, Response};
use rand::{
    RngExt,
    rngs::SmallRng,
    seq::{IndexedRandom, SliceRandom},
};

use super::{
    MERGED, SNAPSHOT,
    checker::Healing,
    clients::{Worker, any_key},
    deployment::Deployment,
};
use crate::{
    cluster::{PATIENCE, Signal, eventually},
    proxy::Conditions,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// First of a round's faults, because only peers can keep the wrong time out.
    StartOnWrongClock,
    StepClock,
    StepEveryClock,
    PauseMachine,
    KillStore,
    PauseStore,
    KillSidecar,
    PauseSidecar,
    PartitionRaft,
    PartitionRaftOneWay,
    PartitionSideTransport,
    PartitionSideTransportOneWay,
}

use Fault::*;

const FAULTS: [Fault; 12] = [
    StartOnWrongClock,
    StepClock,
    StepEveryClock,
    PauseMachine,
    KillStore,
    PauseStore,
    KillSidecar,
    PauseSidecar,
    PartitionRaft,
    PartitionRaftOneWay,
    PartitionSideTransport,
    PartitionSideTransportOneWay,
];

pub struct Nemesis<'a> {
    deployment: &'a mut Deployment,
    prober: Worker<'a>,
    rng: SmallRng,
    /// Every fault comes up once before any comes up again.
    deck: Vec<Fault>,
    pub injected: BTreeMap<String, u64>,
}

impl<'a> Nemesis<'a> {
    pub fn new(deployment: &'a mut Deployment, prober: Worker<'a>, rng: SmallRng) -> Self {
        Self { deployment, prober, rng, deck: Vec::new(), injected: BTreeMap::new() }
    }

    /// Whether there has been a split, a transfer, a finished merge and a snapshot.
    pub fn has_changed_ranges_every_way(&self) -> bool {
        ["Split", "Transfer"].iter().all(|change| self.injected.contains_key(*change))
            && [MERGED, SNAPSHOT].iter().all(|line| !self.deployment.logged(line).is_empty())
    }

    /// Two faults at once, with ranges changing under them. Some outlast a lease, and some do not.
    pub fn round(&mut self) {
        if self.deck.is_empty() {
            self.deck = FAULTS.to_vec();
            self.deck.shuffle(&mut self.rng);
        }
        let (nodes, with_sidecar) = (self.deployment.stores.len(), self.deployment.with_sidecar());
        let strike = |fault| match fault {
            KillSidecar | PauseSidecar if with_sidecar > 0 => {
                (fault, self.rng.random_range(0..with_sidecar))
            }
            KillSidecar => (KillStore, self.rng.random_range(0..nodes)),
            PauseSidecar => (PauseStore, self.rng.random_range(0..nodes)),
            _ => (fault, self.rng.random_range(0..nodes)),
        };
        let mut faults: Vec<_> = self.deck.drain(..2).map(strike).collect();
        faults.sort();
        eventually("every clock is sound", || self.deployment.clocks_are_sound());
        self.change_ranges(Duration::from_millis(300));
        faults.iter().for_each(|&(fault, node)| self.inject(fault, node));
        let length = Duration::from_millis(self.rng.random_range(200..3000));
        self.change_ranges(length);
        self.heal(&faults);
        self.await_follower_reads();
    }

    fn inject(&mut self, fault: Fault, node: usize) {
        self.deployment.assert_alive();
        let outward: bool = self.rng.random();
        let one_way = matches!(fault, PartitionRaftOneWay | PartitionSideTransportOneWay);
        let partition = |from, to| {
            let cut =
                (from == node && (outward || !one_way)) || (to == node && !(outward && one_way));
            Conditions { cut, ..Conditions::default() }
        };
        let step = *[-3600, -2, 2, 3600].choose(&mut self.rng).unwrap();
        self.deployment.stop_steady_clock_with_store(node, fault == PauseMachine);
        let Deployment { stores, sidecars, raft, side, .. } = self.deployment;
        match fault {
            StartOnWrongClock => self.start_on_wrong_clock(node, step),
            StepClock => self.deployment.step_clock(node, step),
            StepEveryClock => {
                (0..stores.len()).for_each(|node| self.deployment.step_clock(node, step))
            }
            KillStore => stores[node] = None,
            KillSidecar => sidecars[node].process = None,
            PauseStore | PauseMachine => {
                stores[node].iter().for_each(|store| store.signal(Signal::STOP))
            }
            PauseSidecar => {
                sidecars[node].process.iter().for_each(|sidecar| sidecar.signal(Signal::STOP))
            }
            PartitionRaft | PartitionRaftOneWay => raft.set(partition),
            PartitionSideTransport | PartitionSideTransportOneWay => side.set(partition),
        }
        *self.injected.entry(format!("{fault:?}")).or_default() += 1;
    }

    fn start_on_wrong_clock(&mut self, node: usize, step: i64) {
        self.deployment.stores[node] = None;
        self.deployment.step_clock(node, step);
        self.deployment.start_store(node);
        let fenced =
            || self.deployment.sidecars[node].metric("closedts_clock_fenced", &[]) == Some(1.0);
        eventually("the node is fenced", || {
            self.deployment.status(NodeId(node as u64 + 1)).is_some() && fenced()
        });
    }

    fn heal(&mut self, faults: &[(Fault, usize)]) {
        (0..self.deployment.stores.len()).for_each(|node| self.deployment.step_clock(node, 0));
        self.deployment.raft.heal();
        self.deployment.side.heal();
        for &(_, node) in faults {
            match &self.deployment.stores[node] {
                Some(store) => store.signal(Signal::CONT),
                None => self.deployment.start_store(node),
            }
            match &self.deployment.sidecars[node].process {
                Some(sidecar) => sidecar.signal(Signal::CONT),
                None => self.deployment.start_sidecar(node),
            }
        }
    }

    fn change_ranges(&mut self, length: Duration) {
        let start = Instant::now();
        while start.elapsed() < length {
            let (name, change) = match self.rng.random_range(0..3) {
                0 => ("Split", Change::Split),
                1 => ("Freeze", Change::Merge),
                _ => ("Transfer", Change::Transfer(self.prober.any_node())),
            };
            let (node, key) = (self.prober.any_node(), any_key(&mut self.rng));
            if let Ok((_, Response::Changed)) =
                self.prober.client.follow(node, &Request::Change { key, change })
            {
                *self.injected.entry(name.into()).or_default() += 1;
            }
            thread::sleep(Duration::from_millis(self.rng.random_range(0..400)));
        }
    }

    /// It only gives the reads their chance. Whether they came is for the checker to say.
    fn await_follower_reads(&mut self) {
        let (healed, when) = (Timestamp::wall(), Instant::now());
        let everything =
            Request::Scan { start: "".into(), end: "~".into(), max_staleness: PATIENCE };
        for node in self.deployment.nodes().map(NodeId) {
            while self.prober.record(node, everything.clone(), Instant::now()) < Some(healed) {
                self.deployment.assert_alive();
                if when.elapsed() > PATIENCE {
                    eprintln!("node {node} is stale: {:#?}", self.deployment.status(node));
                    break;
                }
                thread::sleep(Duration::from_millis(20));
            }
        }
        let healing = Healing { timestamp: healed.0, quiet: when..Instant::now() };
        self.prober.history.lock().healings.push(healing);
    }
}
