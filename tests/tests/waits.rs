//! Every wait ends when its reason does, and no waker runs under a lock.

use std::{
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    task::{Context, Wake, Waker},
    thread,
    time::{Duration, Instant},
};

use closedts_node::{
    Clock, LeaseholderRead, Node, NodeId, Range, RangeId, RangeState, Read, Refusal, Route,
    Settings, Timestamp, Unavailable, WatchEnded,
};
use closedts_tests::{
    cluster::{PATIENCE, eventually},
    pipeline::Wakes,
    promise::REGIONAL,
    scene::{A, B, Scene, at, millis, ms},
    store::{RUNTIME, block_on},
};
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use parking_lot::Mutex;

/// A watch of ranges 1 and 2 on B, which has given 90 and now waits for range 1.
fn waiting_watch() -> (Scene, BoxStream<'static, Result<Timestamp, WatchEnded>>, Arc<Wakes>) {
    let mut scene = Scene::led(REGIONAL, 9000);
    scene.create(2, REGIONAL);
    scene.acquire(A, 2, 9000);
    scene.tick(100);
    let mut watch = scene.node(B).watch(&[RangeId(1), RangeId(2)]).boxed();
    assert_eq!(watch.next().now_or_never().flatten().unwrap().map(millis), Ok(90));
    let wakes = Arc::new(Wakes::default());
    assert!(
        watch.poll_next_unpin(&mut Context::from_waker(&Waker::from(wakes.clone()))).is_pending()
    );
    (scene, watch, wakes)
}

/// It waits for a write that is never applied.
fn blocked_read(scene: &Scene) -> LeaseholderRead {
    let _lost = scene.propose(A, 1, 100);
    let Route::Leaseholder(read) = scene.range(A, 1).route(&Read::at(at(110))) else { panic!() };
    assert_eq!(read.try_ready(), Err(Unavailable::WritesInFlight));
    read
}

#[test]
fn a_watch_ends_at_once_when_any_of_its_ranges_goes_splits_or_takes_a_snapshot() {
    let events: [fn(&mut Scene); 3] = [
        |scene| scene.range(B, 2).remove(),
        |scene| scene.commit(&scene.range(A, 2).split(RangeId(3)).unwrap()).unwrap(),
        |scene| {
            scene.apply(A, &scene.propose(A, 2, 120)).unwrap();
            scene.range(B, 2).begin_snapshot().finish(&scene.state(A, 2));
        },
    ];
    for event in events {
        let (mut scene, mut watch, wakes) = waiting_watch();
        event(&mut scene);
        assert!(wakes.count() > 0, "it was left waiting for range 1");
        scene.tick(200);
        assert_eq!(watch.next().now_or_never(), Some(Some(Err(WatchEnded(RangeId(2))))));
    }
}

#[test]
fn a_watch_that_starts_during_a_snapshot_ends_and_one_that_is_dropped_leaves_others_alone() {
    let (mut scene, mut kept, _) = waiting_watch();
    drop(scene.node(B).watch(&[RangeId(1), RangeId(1)]));
    scene.tick(200);
    assert_eq!(kept.next().now_or_never().flatten().unwrap().map(millis), Ok(190));
    let snapshot = scene.range(B, 1).begin_snapshot();
    let mut late = scene.node(B).watch(&[RangeId(1)]).boxed();
    snapshot.finish(&scene.state(B, 1));
    let mut anew = scene.node(B).watch(&[RangeId(1)]).boxed();
    drop(kept);
    assert_eq!(late.next().now_or_never(), Some(Some(Err(WatchEnded(RangeId(1))))));
    scene.range(B, 1).begin_snapshot().finish(&scene.state(B, 1));
    assert_eq!(anew.next().now_or_never(), Some(Some(Err(WatchEnded(RangeId(1))))));
}

#[test]
fn negotiating_over_no_ranges_is_an_error() {
    let stale = Scene::led(REGIONAL, 9000).node(B).negotiate(&[], at(1)).unwrap_err();
    assert_eq!((stale.refusal, &*stale.to_string()), (Refusal::NoRanges, "no range was named"));
}

#[test]
fn a_commit_wait_ends_when_the_clock_is_put_right() {
    let (wall, readings) = (Arc::new(AtomicU64::new(100)), Arc::new(AtomicU64::new(0)));
    let (reading, counted) = (wall.clone(), readings.clone());
    let wall_clock = move || {
        let now = at(reading.load(Relaxed));
        counted.fetch_add(1, Relaxed);
        now
    };
    let clock = Arc::new(Clock::new(wall_clock, ms(10)));
    let (for_thread, future) = (clock.clone(), at(3_600_000));
    let blocking = thread::spawn(move || for_thread.wait_until_blocking(future));
    let waiting = RUNTIME.spawn(async move { clock.wait_until(future).await });
    eventually("both wait", || readings.load(Relaxed) >= 2);
    wall.store(3_600_000, Relaxed);
    eventually("both end", || blocking.is_finished() && waiting.is_finished());
}

#[test]
fn a_leaseholder_read_stops_waiting_when_the_lease_runs_out() {
    let scene = Scene::led(REGIONAL, 200);
    let read = blocked_read(&scene);
    let mut ready = read.ready().boxed();
    let wakes = Arc::new(Wakes::default());
    assert!(ready.poll_unpin(&mut Context::from_waker(&Waker::from(wakes.clone()))).is_pending());
    scene.set_time(200);
    eventually("it is woken, with no tick and no command", || wakes.count() > 0);
    assert_eq!(block_on(ready), Err(Unavailable::NoLease));
}

/// A task that its waker drops, as an executor does that is shutting down.
struct DroppedOnWake(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);

impl Wake for DroppedOnWake {
    fn wake(self: Arc<Self>) {
        let task = self.0.try_lock().and_then(|mut task| task.take());
        drop(task);
    }
}

#[test]
fn a_waker_may_drop_its_task() {
    type Waits = fn(&Scene) -> Pin<Box<dyn Future<Output = ()> + Send>>;
    let waits: [Waits; 3] = [
        |scene| {
            let range = scene.range(A, 1);
            async move { _ = range.wait(&Read::at(at(95)), Instant::now() + 10 * PATIENCE).await }
                .boxed()
        },
        |scene| {
            let node = scene.node(A);
            async move { node.watch(&[RangeId(1)]).skip(1).boxed().next().map(drop).await }.boxed()
        },
        |scene| {
            let read = blocked_read(scene);
            async move { _ = read.ready().await }.boxed()
        },
    ];
    let events: [fn(&mut Scene); 3] = [
        |scene| {
            scene.set_time(120);
            scene
                .commit(
                    &scene
                        .range(A, 1)
                        .write(scene.node(A).clock().now())
                        .unwrap()
                        .propose()
                        .unwrap(),
                )
                .unwrap();
        },
        |scene| {
            scene.commit(&scene.range(A, 1).supersede().unwrap()).unwrap();
            scene.tick(200);
        },
        |scene| scene.range(A, 1).remove(),
    ];
    for (wait, event) in waits.into_iter().flat_map(|wait| events.map(|event| (wait, event))) {
        let (done, finished) = mpsc::channel();
        thread::spawn(move || {
            let (_timers, mut scene) = (RUNTIME.enter(), Scene::led(REGIONAL, 9000));
            let task = Arc::new(DroppedOnWake(Mutex::new(Some(wait(&scene)))));
            let waker = Waker::from(task.clone());
            let polled =
                task.0.lock().as_mut().unwrap().poll_unpin(&mut Context::from_waker(&waker));
            assert!(polled.is_pending());
            event(&mut scene);
            done.send(task.0.lock().is_none()).unwrap();
        });
        assert_eq!(finished.recv_timeout(PATIENCE), Ok(true));
    }
}

#[test]
fn a_wall_clock_may_ask_the_library() {
    let range = Arc::new(OnceLock::<Range>::new());
    let (asked, (done, finished)) = (range.clone(), mpsc::channel());
    let wall = move || {
        asked.get().inspect(|range| range.configure(&Settings::policy(REGIONAL)));
        at(100)
    };
    let (node, _driver) = Node::new(NodeId(1), Clock::new(wall, Duration::ZERO));
    let state = RangeState::new(RangeId(1));
    range.set(node.open(&state, &Settings::policy(REGIONAL)).unwrap()).unwrap();
    thread::spawn(move || {
        let range = range.get().unwrap();
        done.send((range.lease_status(), range.acquire(node.range_lease(ms(100))).is_ok()))
    });
    assert_eq!(finished.recv_timeout(PATIENCE), Ok((Err(Unavailable::NoLease), true)));
}
