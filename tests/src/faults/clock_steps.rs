//! Wall clocks step under the reference store, one way at a time.

use std::time::{Duration, Instant};

use closedts_node::{NodeId, Timestamp};
use closedts_store::protocol::{ReadTime, Request, Response};

use super::{CLOCK_SLACK, deployment::Deployment, measure::move_lease};
use crate::cluster::eventually;

const KEYS: [&str; 2] = ["key", "global/key"];

/// The leaseholder's clock steps. Returns how long after its return everything works.
pub fn on_the_leaseholder(deployment: &mut Deployment, seconds: i64) -> Duration {
    while_running(deployment, &[0], seconds)
}

/// Every clock steps at once, as with a bad time source.
pub fn on_every_node(deployment: &mut Deployment, seconds: i64) -> Duration {
    while_running(deployment, &[0, 1, 2], seconds)
}

/// The leaseholder's store and sidecar start again on a wrong clock, beside sound peers.
pub fn on_a_node_that_starts(deployment: &mut Deployment, seconds: i64) -> Duration {
    KEYS.iter().for_each(|key| move_lease(deployment, key, NodeId(1)));
    (deployment.stores[0], deployment.sidecars[0].process) = (None, None);
    deployment.step_clock(0, seconds);
    deployment.start_sidecar(0);
    deployment.start_store(0);
    works(deployment, &[1, 2]);
    shows(deployment, 0, "closedts_clock_fenced", 1.0);
    for request in [put("key", "fenced"), Request::Get { key: "key".into(), at: ReadTime::Now }] {
        let answer = deployment.client().ask(NodeId(1), &request).unwrap();
        assert!(matches!(&answer, Response::Refused(why) if why.contains("clock")), "{answer:?}");
    }
    assert!(deployment.sidecars[0].cli(&["status"]).1.contains("fenced"));
    for sound in [1, 2] {
        assert_eq!(deployment.sidecars[sound].metric("closedts_clock_fenced", &[]), Some(0.0));
    }
    comes_back(deployment, &[0])
}

fn while_running(deployment: &mut Deployment, nodes: &[usize], seconds: i64) -> Duration {
    KEYS.iter().for_each(|key| move_lease(deployment, key, NodeId(1)));
    eventually("every clock has been checked", || deployment.clocks_are_sound());
    nodes.iter().for_each(|&node| deployment.step_clock(node, seconds));
    // For longer than a lease, so that each has been renewed meanwhile.
    let later = Timestamp::wall() + Duration::from_secs(2);
    eventually("the stores go on", || works(deployment, &[0, 1, 2]) > later);
    for &node in nodes {
        shows(deployment, node, "closedts_clock_holdover", 1.0);
        assert!(deployment.sidecars[node].cli(&["status"]).1.contains("in holdover"));
        assert!(deployment.sidecars[node].log().contains("the wall clock stepped"));
    }
    let took = comes_back(deployment, nodes);
    assert_eq!(deployment.logged("fenced:"), [""; 0]);
    took
}

/// Also shows that no bad time is in a lease, since a dead node's can be taken.
fn comes_back(deployment: &mut Deployment, nodes: &[usize]) -> Duration {
    let start = Instant::now();
    nodes.iter().for_each(|&node| deployment.step_clock(node, 0));
    KEYS.iter().for_each(|key| move_lease(deployment, key, NodeId(1)));
    works(deployment, &[0, 1, 2]);
    let took = start.elapsed();
    for name in ["closedts_clock_holdover", "closedts_clock_fenced"] {
        nodes.iter().for_each(|&node| shows(deployment, node, name, 0.0));
    }
    deployment.stores[0] = None;
    works(deployment, &[1, 2]);
    deployment.start_store(0);
    took
}

/// Each node takes a write of each key, reads it back at the present, and closes past it, all at
/// sound timestamps. Returns the last write's.
fn works(deployment: &Deployment, nodes: &[usize]) -> Timestamp {
    let mut client = deployment.client();
    let (nodes, mut last) = (nodes.iter().map(|&node| NodeId(node as u64 + 1)), Timestamp::NONE);
    let began = Timestamp::wall();
    let assert_sound = |at: Timestamp| {
        assert!(began - CLOCK_SLACK < at && at < Timestamp::wall() + CLOCK_SLACK, "{at}")
    };
    for (node, key) in nodes.clone().flat_map(|node| KEYS.map(|key| (node, key))) {
        let value = format!("{}", Timestamp::wall());
        eventually("a write is taken", || {
            let Ok((_, Response::Written(at))) = client.follow(node, &put(key, &value)) else {
                return false;
            };
            assert_sound(at);
            last = at;
            true
        });
        eventually("a present-time read is served", || {
            let read =
                Request::Get { key: key.into(), at: ReadTime::Transaction(Timestamp::wall()) };
            let Ok((_, Response::Rows { rows, .. })) = client.follow(node, &read) else {
                return false;
            };
            assert_eq!(rows[0].value, value);
            true
        });
    }
    for node in nodes {
        eventually("it closes", || deployment.lowest_closed(node) >= last);
        assert_sound(deployment.lowest_closed(node));
    }
    last
}

fn put(key: &str, value: &str) -> Request {
    Request::Put { key: key.into(), value: value.into() }
}

fn shows(deployment: &Deployment, node: usize, metric: &str, value: f64) {
    eventually(metric, || deployment.sidecars[node].metric(metric, &[]) == Some(value));
}
