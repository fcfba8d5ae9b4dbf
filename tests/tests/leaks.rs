//! Memory that must not grow with time. It is one test, since the allocator counts every thread.

use std::{
    alloc::System,
    sync::Arc,
    task::{Context, Waker},
};

use closedts_node::{Read, Route, Settings};
use closedts_tests::{
    cluster::eventually,
    pipeline::Wakes,
    promise::REGIONAL,
    scene::{A, Scene, at, ms},
};
use futures_util::FutureExt;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: u64 = 5000;

#[track_caller]
fn assert_flat(what: &str, mut round: impl FnMut(u64)) {
    (0..ROUNDS).for_each(&mut round);
    let region = Region::new(ALLOCATOR);
    (ROUNDS..2 * ROUNDS).for_each(round);
    let grown = region.change().bytes_allocated.saturating_sub(region.change().bytes_deallocated);
    assert!(grown < 2 * ROUNDS as usize, "{what}: {grown} bytes in {ROUNDS} rounds");
}

#[test]
fn renewals_and_abandoned_waits_leave_nothing_behind() {
    for policy in ["unknown to the sidecar", REGIONAL] {
        let mut scene = Scene::led(REGIONAL, 9000);
        // Nothing falls due within the test.
        scene.network.offsets[0].1 = -1_000_000_000_000;
        scene.range(A, 1).configure(&Settings::policy(policy));
        assert_flat(policy, |round| {
            scene.commit(&scene.propose(A, 1, 100 + round)).unwrap();
            scene.commit(&scene.range(A, 1).renew(ms(9000)).unwrap()).unwrap();
            scene.tick(100 + round);
        });
    }

    let scene = Scene::led(REGIONAL, 9000);
    let (node, range, _stuck) = (scene.node(A), scene.range(A, 1), scene.propose(A, 1, 100));
    assert_flat("watches", |_| drop(node.watch(&[range.id()])));
    let Route::Leaseholder(read) = range.route(&Read::at(at(110))) else { panic!() };
    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(wakes.clone());
    assert!(Box::pin(read.ready()).poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    drop(waker);
    eventually("the waker is let go", || Arc::strong_count(&wakes) == 1);
}
