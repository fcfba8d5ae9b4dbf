//! Every interleaving of the store's threads with a tick.

use std::time::Duration;

use closedts_wire::api;
use loom::thread;

use crate::{
    Clock, Driver, Node, NodeId, Range, RangeId, RangeState, Settings, Timestamp,
    replicated::Action,
};

const NOW: Timestamp = Timestamp(1000);

/// A node does not fit on loom's default stack.
fn model(test: fn()) {
    loom::model(move || {
        thread::Builder::new().stack_size(1 << 16).spawn(test).unwrap().join().unwrap()
    });
}

fn answer(driver: &mut Driver, closing: u64) -> Vec<api::Promise> {
    let target = api::Target { timestamp: 0, offset_nanos: closing as i64 - NOW.0 as i64 };
    driver.handle_tick(&api::Tick {
        targets: [("p".into(), target)].into(),
        interval_nanos: 1,
        clock: None,
    });
    std::iter::from_fn(|| driver.poll_promise()).collect()
}

/// A range that is led here, and has been published as inactive at about 100.
fn idle_range() -> (Node, Range, Driver) {
    let (node, mut driver) = Node::new(NodeId(1), Clock::new(|| NOW, Duration::ZERO));
    let mut state = RangeState::new(RangeId(7));
    let range = node.open(&state, &Settings::policy("p")).unwrap();
    _ = state.apply(&range.acquire(node.range_lease(Duration::from_secs(1))).unwrap()).unwrap();
    range.applied(&state);
    driver.attach();
    assert_eq!(answer(&mut driver, 100)[0].inactive.len(), 1);
    (node, range, driver)
}

/// What followers may serve after these promises.
fn closed(promises: &[api::Promise]) -> Timestamp {
    let own =
        promises.iter().flat_map(|promise| &promise.active).map(|active| active.closed).next();
    let dropped = promises.iter().any(|promise| !promise.dropped.is_empty());
    Timestamp(own.unwrap_or(if dropped { 0 } else { promises.last().unwrap().closed["p"] }))
}

#[test]
fn a_write_is_moved_above_a_tick_or_holds_it_back() {
    model(|| {
        let (_node, range, mut driver) = idle_range();
        let writer = thread::spawn(move || range.write(Timestamp(150)).unwrap().into_owned());
        let closed = closed(&answer(&mut driver, 200));
        assert!(writer.join().unwrap().timestamp() > closed);
    });
}

#[test]
fn so_is_a_write_older_than_the_one_that_made_the_range_due() {
    model(|| {
        let (_node, range, mut driver) = idle_range();
        let _later = range.write(Timestamp(900)).unwrap().into_owned();
        let writer = thread::spawn(move || {
            [170, 150].map(|at| range.write(Timestamp(at)).unwrap().into_owned())
        });
        let closed = closed(&answer(&mut driver, 200));
        assert!(writer.join().unwrap().iter().all(|write| write.timestamp() > closed));
    });
}

#[test]
fn a_write_never_slips_between_the_tracker_and_the_log() {
    model(|| {
        let (_node, range, mut driver) = idle_range();
        let write = range.write(Timestamp(150)).unwrap().into_owned();
        let writer = thread::spawn(move || write.propose_without_closing().unwrap());
        assert_eq!(closed(&answer(&mut driver, 200)), Timestamp(149));
        _ = writer.join().unwrap();
    });
}

#[test]
fn a_transfer_carries_all_that_a_tick_closes() {
    model(|| {
        let (node, range, mut driver) = idle_range();
        let lease = node.range_lease(Duration::from_secs(1));
        let store = thread::spawn(move || range.transfer(lease).unwrap());
        let closed = closed(&answer(&mut driver, 200));
        let action = store.join().unwrap().action;
        assert!(matches!(action, Action::NewLease { floor, .. } if floor >= closed));
    });
}

#[test]
fn a_replica_removed_during_a_tick_does_not_close_past_its_write() {
    model(|| {
        let (_node, range, mut driver) = idle_range();
        let _may_still_apply =
            range.write(Timestamp(150)).unwrap().propose_without_closing().unwrap();
        let store = thread::spawn(move || range.remove());
        assert!(closed(&answer(&mut driver, 200)) < Timestamp(150));
        store.join().unwrap();
    });
}
