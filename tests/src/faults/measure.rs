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

/// The median and the 99th percentile of one kind of read.
pub struct Measured {
    pub read: &'static str,
    pub latency: [Duration; 2],
    /// How long before the read began its timestamp was.
    pub staleness: [Duration; 2],
}

/// For a client in node 2's region, while node 1 holds the leases.
pub fn read_latencies(plan: &Plan, round_trip: Duration) -> Vec<Measured> {
    let deployment = Deployment::start(plan);
    for key in ["key", "global/key"] {
        move_lease(&deployment, key, NodeId(1));
        eventually("the key is written", || put(&mut deployment.client(), key, "v").is_some());
    }
    for mesh in [&deployment.raft, &deployment.side] {
        mesh.set(|_, _| Conditions { delay: round_trip / 2, ..Conditions::default() });
    }
    // The automatic lead follows the distance.
    thread::sleep(Duration::from_secs(5));
    let mut client = Client::new(&deployment.routes[1], PATIENCE);
    let mut measure = |read, node, request: fn() -> Request| {
        let sample = |_| {
            // Spreads the reads over the ticks.
            thread::sleep(Duration::from_millis(7));
            let (start, began) = (Instant::now(), Timestamp::wall());
            let answer = client.follow(NodeId(node), &request()).unwrap().1;
            let Response::Rows { served_as, at, .. } = answer else { panic!("{answer:?}") };
            assert_eq!(served_as == Role::Follower, node == 2, "{read}");
            (start.elapsed(), began.since(at))
        };
        let (latency, staleness) = (0..SAMPLES).map(sample).unzip();
        Measured { read, latency: percentiles(latency), staleness: percentiles(staleness) }
    };
    fn get(key: &str, at: ReadTime) -> Request {
        Request::Get { key: key.into(), at }
    }
    let scan =
        || Request::Scan { start: "key".into(), end: "key0".into(), max_staleness: PATIENCE };
    vec![
        measure("the present, from the leaseholder", 1, || {
            get("key", ReadTime::Transaction(Timestamp::wall()))
        }),
        measure("bounded staleness, from the follower", 2, scan),
        measure("the present, from the follower on request", 2, || {
            get("key", ReadTime::OnRequest(None))
        }),
        measure("the present, from the follower of a lead range", 2, || {
            get("global/key", ReadTime::Transaction(Timestamp::wall()))
        }),
    ]
}

fn percentiles(mut samples: Vec<Duration>) -> [Duration; 2] {
    samples.sort();
    [samples[SAMPLES / 2], samples[SAMPLES * 99 / 100 - 1]]
}
