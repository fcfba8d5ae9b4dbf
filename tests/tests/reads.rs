//! Reads in the store's own process.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread,
    time::Instant,
};

use closedts_node::{RangeId, Read, Refusal, WatchEnded};
use closedts_tests::{
    cluster::{PATIENCE, eventually},
    pipeline::Wakes,
    promise::{GLOBAL, REGIONAL},
    scene::{A, B, Scene, at, millis, ms},
    store::{RUNTIME, block_on},
};
use futures_util::{FutureExt, StreamExt};

/// Range 1 has closed 90, and range 2 has closed 150.
fn two_ranges() -> Scene {
    let mut scene = Scene::led(REGIONAL, 9000);
    scene.create(2, GLOBAL);
    scene.acquire(A, 2, 9000);
    scene.tick(100);
    scene
}

#[test]
fn with_the_sidecar_down_old_timestamps_are_served_and_writes_go_on() {
    let mut scene = two_ranges();
    [A, B].into_iter().for_each(|host| assert!(scene.network.restart_sidecar(host)));
    scene.commit(&scene.propose(A, 1, 120)).unwrap();
    assert_eq!(scene.node(B).check(RangeId(1), &Read::at(at(90))).map(millis), Ok(90));
    scene.network.reconnect_all();
    scene.tick(200);
    assert_eq!(scene.closed(B, 1), 190);
}

#[test]
fn a_wait_ends_at_its_deadline() {
    let scene = two_ranges();
    let (range, read) = (scene.range(B, 1), Read::at(at(150)));
    let refused = range.check(&read);
    assert!(matches!(refused, Err(Refusal::NotClosed { .. })));
    assert_eq!(range.wait_blocking(&read, Instant::now() + ms(1)), refused);
    assert_eq!(block_on(range.wait(&read, Instant::now() + ms(1))), refused);
}

/// The deadline is beyond the test's patience, so only the tick can end these waits.
#[test]
fn a_wait_is_woken_when_its_timestamp_closes() {
    let (_timers, mut scene) = (RUNTIME.enter(), two_ranges());
    let (range, deadline) = (scene.range(B, 1), Instant::now() + 100 * PATIENCE);
    let (read, wakes) = (Read::at(at(150)), Arc::new(Wakes::default()));
    let (waker, mut wait) = (Waker::from(wakes.clone()), pin!(range.wait(&read, deadline)));
    let mut poll = || wait.as_mut().poll(&mut Context::from_waker(&waker)).map_ok(millis);
    assert_eq!((poll(), wakes.count()), (Poll::Pending, 0));
    scene.tick(200);
    assert_eq!((wakes.count(), poll()), (1, Poll::Ready(Ok(190))));

    // A thread cannot be seen to sleep, so it is given many turns to be asleep when the tick comes.
    let (blocked, (asks, asked)) = (range.clone(), std::sync::mpsc::channel());
    let thread = thread::spawn(move || {
        for now in 300..400 {
            asks.send(now).unwrap();
            let closed = blocked.wait_blocking(&Read::at(at(now - 10)), deadline);
            assert_eq!(closed.map(millis), Ok(now - 10));
        }
    });
    for _ in 300..400 {
        scene.tick(asked.recv_timeout(PATIENCE).expect("the last tick woke the thread"));
    }
    eventually("the last tick wakes the thread", || thread.is_finished());
    thread.join().unwrap();
}

#[test]
fn bounded_staleness_takes_the_lowest_closed_timestamp() {
    let node = two_ranges().node(B);
    let negotiate = |ranges: &[u64], oldest| {
        let ranges: Vec<_> = ranges.iter().copied().map(RangeId).collect();
        node.negotiate(&ranges, at(oldest)).map(millis).map_err(|stale| stale.range.0)
    };
    assert_eq!([negotiate(&[1, 2], 0), negotiate(&[2], 150)], [Ok(90), Ok(150)]);
    assert_eq!([negotiate(&[2, 1], 91), negotiate(&[1, 3], 0)], [Err(1), Err(3)]);
}

#[test]
fn a_watch_gives_the_newest_lowest_timestamp_until_a_replica_is_removed() {
    let mut scene = two_ranges();
    let node = scene.node(B);
    let mut watch = pin!(node.watch(&[RangeId(1), RangeId(2)]));
    let mut next = || watch.next().now_or_never().map(|item| item.unwrap().map(millis));
    assert_eq!([next(), next()], [Some(Ok(90)), None]);
    let slow = scene.propose(A, 2, 160);
    scene.tick(300);
    scene.tick(400);
    assert_eq!([next(), next()], [Some(Ok(159)), None]);
    scene.commit(&slow).unwrap();
    scene.tick(500);
    assert_eq!(next(), Some(Ok(490)));
    scene.range(B, 1).remove();
    assert_eq!(next(), Some(Err(WatchEnded(RangeId(1)))));
}

#[test]
fn the_expected_timestamp_allows_for_a_tick_and_its_journey() {
    let mut scene = two_ranges();
    let expected = |scene: &Scene, policy| scene.node(B).expected_closed(policy).map(millis);
    assert_eq!(
        [REGIONAL, GLOBAL, "other"].map(|policy| expected(&scene, policy)),
        [Some(55), Some(115), None]
    );
    scene.network.detach(B);
    assert_eq!(expected(&scene, REGIONAL), None);
}

#[test]
fn a_watch_ends_before_it_speaks_for_keys_that_a_split_took_away() {
    let mut scene = two_ranges();
    let node = scene.node(B);
    let watch = node.watch(&[RangeId(1)]);
    scene.commit(&scene.range(A, 1).split(RangeId(3)).unwrap()).unwrap();
    let _on_the_right = scene.propose(A, 3, 160);
    scene.tick(300);
    let mut watch = pin!(watch);
    assert_eq!(watch.next().now_or_never(), Some(Some(Err(WatchEnded(RangeId(1))))));
    assert_eq!(watch.next().now_or_never(), Some(None));
}
