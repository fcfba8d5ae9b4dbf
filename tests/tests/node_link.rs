//! The node library on real sockets, from plain threads.

use std::time::{Duration, Instant};

use closedts_node::{Clock, Link, Node, NodeId, Range, RangeId, RangeState, Read, Settings};
use closedts_tests::cluster::{PATIENCE, Sidecar, Signal, eventually, planned};
use closedts_wire::api::verdict::Outcome;

struct Store {
    node: Node,
    range: Range,
    _link: Link,
}

/// The first store leads range 7. Neither sidecar is running yet.
fn stores() -> ([Sidecar; 2], [Store; 2], RangeState) {
    let mut sidecars = planned();
    let mut state = RangeState::new(RangeId(7));
    let stores = sidecars.each_mut().map(|sidecar| {
        sidecar.settings += "\n[policies.p]\nlag = \"0s\"";
        let (node, driver) = Node::new(NodeId(sidecar.id), Clock::system(Duration::ZERO));
        let range = node.open(&state, &Settings::policy("p")).unwrap();
        Store { node, range, _link: driver.connect(sidecar.socket()).unwrap() }
    });
    _ = state
        .apply(&stores[0].range.acquire(stores[0].node.range_lease(10 * PATIENCE)).unwrap())
        .unwrap();
    stores.iter().for_each(|store| store.range.applied(&state));
    (sidecars, stores, state)
}

fn write(stores: &[Store; 2], state: &mut RangeState) -> Read {
    let write = stores[0].range.write(stores[0].node.clock().now()).unwrap();
    let read = Read::at(write.timestamp());
    _ = state.apply(&write.propose_without_closing().unwrap()).unwrap();
    stores.iter().for_each(|store| store.range.applied(state));
    read
}

#[test]
fn the_link_attaches_reports_and_reattaches_after_restarts() {
    let (mut sidecars, stores, mut state) = stores();
    eventually("the store is told", || stores[0].node.status().error.is_some());
    let missing = format!(
        "no sidecar answers on {}: No such file or directory (os error 2)",
        sidecars[0].socket().display()
    );
    assert_eq!(stores[0].node.status().error, Some(missing));
    for _ in 0..2 {
        let read = write(&stores, &mut state);
        sidecars.iter_mut().for_each(Sidecar::start);
        stores[1].range.wait_blocking(&read, Instant::now() + PATIENCE).unwrap();
        eventually("Check serves", || {
            sidecars[1].store().verdict(7, read.timestamp.0).outcome() == Outcome::Serve
        });
        assert_eq!(stores[0].node.status().error, None);
        sidecars.iter_mut().for_each(|sidecar| _ = sidecar.stop(Signal::KILL));
        assert!(stores[1].range.check(&read).is_ok());
    }
}

#[test]
fn a_write_never_waits_for_a_sidecar_that_hangs() {
    let (mut sidecars, stores, mut state) = stores();
    sidecars.iter_mut().for_each(Sidecar::start);
    stores[1].range.wait_blocking(&write(&stores, &mut state), Instant::now() + PATIENCE).unwrap();
    sidecars[0].signal(Signal::STOP);
    let last = (0..200_000).map(|_| write(&stores, &mut state)).last().unwrap();
    sidecars[0].signal(Signal::CONT);
    stores[1].range.wait_blocking(&last, Instant::now() + PATIENCE).unwrap();
    stores[1].range.remove();
    eventually("the removal is reported", || {
        sidecars[1].store().verdict(7, 1).outcome() == Outcome::NoReplica
    });
}

#[test]
fn refusals_in_the_stores_process_reach_the_sidecars_metrics() {
    let (mut sidecars, stores, _) = stores();
    let read = Read::at(closedts_node::Timestamp::MAX);
    assert!(
        stores[1].range.check(&read).is_err() && stores[1].node.check(RangeId(8), &read).is_err()
    );
    sidecars[1].start();
    for outcome in ["not_closed", "no_replica"] {
        eventually(outcome, || {
            sidecars[1].metric("closedts_store_refusals_total", &[outcome]) == Some(1.0)
        });
    }
}
