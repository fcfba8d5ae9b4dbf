//! Two measurements on the reference store.

use std::{
    thread,
    time::{Duration, Instant},
};

use closedts_node::{NodeId, Timestamp};
use closedts_store::{
    client::Client,
    protocol::{Change, ReadTime, Request, Response, Role},
};

use super::deployment::{Deployment, Plan};
use crate::{
    cluster::{PATIENCE, Sidecar, eventually},
    proxy::Conditions,
};

const WRITERS: usize = 4;
const SAMPLES: usize = 200;

pub fn put(client: &mut Client, key: &str, value: &str) -> Option<Timestamp> {
    match client.follow(NodeId(1), &Request::Put { key: key.into(), value: value.into() }) {
        Ok((_, Response::Written(at))) => Some(at),
        _ => None,
    }
}

pub fn move_lease(deployment: &Deployment, key: &str, to: NodeId) {
    let transfer = Request::Change { key: key.into(), change: Change::Transfer(to) };
    eventually("the lease moves", || {
        matches!(deployment.client().follow(to, &transfer), Ok((_, Response::Changed)))
    });
}

/// Writes a second with the sidecars running and with all of them killed, in alternating turns.
pub fn write_rates(plan: &Plan, turns: u32, turn: Duration) -> [f64; 2] {
    let mut deployment = Deployment::start(plan);
    move_lease(&deployment, "key", NodeId(1));
    let mut totals = [0, 0];
    for _ in 0..turns {
        totals[0] += count_writes(&deployment, turn);
        deployment.sidecars.iter_mut().for_each(|sidecar| sidecar.process = None);
        totals[1] += count_writes(&deployment, turn);
        deployment.sidecars.iter_mut().for_each(Sidecar::start);
    }
    totals.map(|writes| writes as f64 / (turn * turns).as_secs_f64())
}

fn count_writes(deployment: &Deployment, length: Duration) -> usize {
    let start = Instant::now();
    let write = |mut client| {
        (0..)
            .take_while(|_| start.elapsed() < length)
            .filter_map(|_| put(&mut client, "key", "v"))
            .count()
    };
    thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS)
            .map(|_| deployment.client())
            .map(|client| scope.spawn(move || write(client)))
            .collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).sum()
    })
}

/// The median and the 99th percentile of each kind of read, for a client in node 2's region while
/// node 1 holds the leases.
pub fn read_latencies(plan: &Plan, round_trip: Duration) -> Vec<(&'static str, [Duration; 2])> {
    let deployment = Deployment::start(plan);
    for key in ["key", "global/key"] {
        move_lease(&deployment, key, NodeId(1));
        eventually("the key is written", || put(&mut deployment.client(), key, "v").is_some());
    }
    for mesh in [&deployment.raft, &deployment.side] {
        mesh.set(|_, _| Conditions { delay: round_trip / 2, ..Conditions::default() });
    }
    let mut client = Client::new(&deployment.routes[1], PATIENCE);
    let mut time = |node, key: &str, at: fn() -> ReadTime| {
        let mut by_follower = 0;
        let mut sample = |_| {
            // Spreads the reads over the ticks.
            thread::sleep(Duration::from_millis(7));
            let start = Instant::now();
            let answer =
                client.follow(NodeId(node), &Request::Get { key: key.into(), at: at() }).unwrap().1;
            let Response::Rows { served_as, .. } = answer else { panic!("{answer:?}") };
            by_follower += usize::from(served_as == Role::Follower);
            start.elapsed()
        };
        let mut times: Vec<_> = (0..SAMPLES).map(&mut sample).collect();
        assert_eq!(by_follower > 0, node == 2);
        times.sort();
        [times[SAMPLES / 2], times[SAMPLES * 99 / 100 - 1]]
    };
    let (present, past) = (
        || ReadTime::Transaction(Timestamp::wall()),
        || ReadTime::AsOf(Timestamp::wall() - Duration::from_millis(300)),
    );
    vec![
        ("present time, from the leaseholder", time(1, "key", present)),
        ("300 ms ago, from the nearest follower", time(2, "key", past)),
        ("present time, from the nearest follower of a lead range", time(2, "global/key", present)),
    ]
}
