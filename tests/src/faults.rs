//! The reference store under faults: real processes, concurrent clients, and a checked history.

mod bank;
pub mod checker;
mod clients;
pub mod clock_steps;
pub mod deployment;
pub mod measure;
mod nemesis;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use closedts_node::{NodeId, Timestamp};
use closedts_store::{
    client::Client,
    protocol::{Request, Response},
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use self::{
    bank::{Bank, Teller, is_account},
    checker::{History, Version},
    clients::Worker,
    deployment::{CLIENT_TIMEOUT, Deployment, Plan},
    nemesis::Nemesis,
};
use crate::cluster::eventually;

const WRITERS: usize = 4;
const READERS: usize = 4;
/// No sound timestamp is further from the true time than the clocks' offsets and the lead allow.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// What the stores log.
const MERGED: &str = "merged range";
const SNAPSHOT: &str = "installed a snapshot";

/// What a run did, and what the checker found wrong with it.
#[derive(Debug)]
pub struct Report {
    pub counts: BTreeMap<&'static str, u64>,
    pub faults: BTreeMap<String, u64>,
    pub violations: Vec<String>,
}

/// Injects faults for `duration`, and for at least `rounds` rounds. Six rounds have every fault,
/// and a run of that many goes on until ranges have also changed in every way.
pub fn run(plan: &Plan, duration: Duration, rounds: usize) -> Report {
    let (began, mut deployment) = (Timestamp::wall(), Deployment::start(plan));
    let (history, stop) = (Mutex::new(History::default()), AtomicBool::new(false));
    let mut rng = SmallRng::seed_from_u64(plan.seed);
    let mut worker = || Worker::new(deployment.client(), plan.nodes, rng.random(), &history);
    let (workers, prober): (Vec<_>, _) =
        ((0..WRITERS + READERS).map(|_| worker()).collect(), worker());
    let addresses = deployment.addresses.clone();
    let new_client = || Client::new(&addresses, CLIENT_TIMEOUT);
    let (faults, bank) = thread::scope(|scope| {
        let stop_even_on_panic = StopOnDrop(&stop);
        let tellers = [0, 1, 2, 3].map(|index| {
            let (rng, stop) = (SmallRng::seed_from_u64(rng.random()), &stop);
            let mut teller = Teller {
                client: new_client(),
                nodes: plan.nodes as u64,
                rng,
                bank: Bank::default(),
            };
            scope.spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    match index {
                        0 => teller.follow_feed(new_client()),
                        1 => teller.read(),
                        _ => teller.transfer(),
                    }
                }
                teller.bank
            })
        });
        for (index, mut worker) in workers.into_iter().enumerate() {
            let stop = &stop;
            scope.spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    if index < WRITERS { worker.write() } else { worker.read() }
                }
            });
        }
        let (mut nemesis, start) = (Nemesis::new(&mut deployment, prober, rng), Instant::now());
        for _ in (0..).take_while(|&round| round < rounds || start.elapsed() < duration) {
            nemesis.round();
        }
        for _ in 0..20 {
            if rounds >= 6 && !nemesis.has_changed_ranges_every_way() {
                nemesis.round();
            }
        }
        drop(stop_even_on_panic);
        let banks = tellers.into_iter().map(|teller| teller.join().unwrap());
        (nemesis.injected, banks.fold(Bank::default(), Bank::merge))
    });
    let mut history = history.into_inner();
    history.stored = final_versions(&deployment, &history);
    let accounts = history
        .stored
        .iter_mut()
        .flat_map(|stored| stored.extract_if(.., |row| is_account(&row.key)));
    let accounts = accounts.collect();
    let (mut counts, mut violations) = (history.counts(), history.check());
    counts.extend(bank.counts());
    violations.extend(bank.check(&accounts));
    let during_the_run = (began - CLOCK_SLACK).0..(Timestamp::wall() + CLOCK_SLACK).0;
    let out_of_time = history
        .stored
        .iter()
        .flatten()
        .filter(|version| !during_the_run.contains(&version.timestamp));
    violations
        .extend(out_of_time.map(|version| format!("{version:?} has a time from a wrong clock")));
    for sidecar in &deployment.sidecars {
        let audited =
            sidecar.metric("closedts_audit_writes_total", &["\"checked\""]).unwrap_or(0.0);
        *counts.entry("writes audited by the last sidecars").or_default() += audited as u64;
    }
    counts.insert("merges finished", BTreeSet::from_iter(deployment.logged(MERGED)).len() as u64);
    counts.insert("snapshots installed", deployment.logged(SNAPSHOT).len() as u64);
    violations
        .extend(["promise was broken", "panicked"].map(|text| deployment.logged(text)).concat());
    deployment.assert_alive();
    Report { counts, faults, violations }
}

/// What each node has, once it has closed a timestamp above every write that a client saw.
fn final_versions(deployment: &Deployment, history: &History) -> Vec<Vec<Version>> {
    let (mut client, end) = (deployment.client(), history.newest_timestamp());
    let dump = |node| {
        eventually("the node catches up", || deployment.lowest_closed(node).0 > end);
        let Ok(Response::Rows { rows, .. }) = client.ask(node, &Request::Dump) else {
            panic!("node {node} gave no dump")
        };
        rows.into_iter().map(clients::version).collect()
    };
    deployment.nodes().map(NodeId).map(dump).collect()
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
