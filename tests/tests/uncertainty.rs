//! The clock, and uncertainty intervals.

use closedts_node::{Clock, Limits, NodeId, Permit, RangeId, Route, Timestamp, Uncertainty};
use closedts_tests::{
    promise::REGIONAL,
    scene::{A, B, Scene, at, millis, ms},
};

fn permit(
    scene: &Scene,
    host: usize,
    range: u64,
    uncertainty: &Uncertainty,
    read: u64,
) -> Option<Permit> {
    match scene.range(host, range).route(&uncertainty.read_at(at(read))) {
        Route::Leaseholder(read) => Some(read.try_ready().unwrap()),
        _ => None,
    }
}

#[test]
fn the_clock_never_repeats_and_refuses_a_reading_too_far_ahead() {
    let clock = Clock::new(|| at(100), ms(10));
    assert_eq!([clock.now(), clock.now()], [at(100), at(100).next()]);
    assert_eq!(clock.observe(at(110).next()).unwrap_err().max_offset, ms(10));
    assert!(clock.now() < at(101));
    clock.observe(at(110)).unwrap();
    assert_eq!(clock.now(), at(110).next());
    assert!(
        clock.observe(at(111)).is_err(),
        "the bound is from the wall clock, so it cannot creep"
    );
}

#[test]
fn a_future_timestamp_is_waited_out() {
    let clock = Clock::system(ms(10));
    let future = clock.now() + ms(20);
    clock.wait_until_blocking(future);
    assert!(Timestamp::wall() >= future);
    closedts_tests::store::block_on(clock.wait_until(future + ms(20)));
    assert!(Timestamp::wall() >= future + ms(20));
}

#[test]
fn the_local_limit_is_the_observation_or_the_lease_start_within_the_global_limit() {
    let uncertainty = Uncertainty::server_stamped(NodeId(0), at(15), ms(10));
    for (lease_start, local) in
        [(Some(5), Some(15)), (Some(18), Some(18)), (Some(32), Some(25)), (None, None)]
    {
        let mut scene = Scene::new(REGIONAL, lease_start.unwrap_or(0));
        lease_start.inspect(|_| scene.acquire(A, 1, 100));
        let limits = uncertainty.limits(permit(&scene, A, 1, &uncertainty, 15));
        assert_eq!((limits.global, limits.local.map(millis)), (at(25), local));
    }
}

#[test]
fn a_transaction_has_a_local_limit_only_with_an_observation_and_a_clients_timestamp_has_no_interval()
 {
    let scene = Scene::led(REGIONAL, 900);
    let transaction = Uncertainty::transaction(at(100), ms(10));
    let permit = permit(&scene, A, 1, &transaction, 100);
    assert_eq!(transaction.limits(permit), Limits { global: at(110), local: None });
    assert_eq!(
        transaction.observed(NodeId(0), at(104)).observed(NodeId(0), at(107)).limits(permit).local,
        Some(at(104))
    );
    assert_eq!(
        transaction.read_at(at(108)).uncertainty_limit,
        at(110),
        "it is kept across retries"
    );
    assert_eq!(Uncertainty::NONE.limits(permit).retry(at(100), at(101), at(99)), None);
}

#[test]
fn a_value_is_uncertain_above_the_read_up_to_the_global_limit_unless_it_was_written_later() {
    let limits = Limits { global: at(25), local: Some(at(20)) };
    let retry = |value, written| limits.retry(at(15), at(value), at(written));
    assert_eq!([retry(15, 15), retry(26, 15), retry(22, 21)], [None; 3]);
    assert_eq!([retry(16, 16), retry(25, 20)], [Some(at(20)), Some(at(25).next())]);
}

#[test]
fn a_slow_follower_that_stamps_a_read_and_then_gets_the_lease_sees_the_acknowledged_write() {
    let mut scene = Scene::led(REGIONAL, 900);
    let write = scene.range(A, 1).write(scene.node(A).clock().now()).unwrap().into_owned();
    let (value, written) = (write.timestamp(), write.local_timestamp());
    scene.commit(&write.propose().unwrap()).unwrap();
    let uncertainty = Uncertainty::server_stamped(NodeId(1), at(95), ms(10));
    scene.set_time(101);
    scene.commit(&scene.range(A, 1).transfer(scene.lease(B, 900)).unwrap()).unwrap();
    let limits = uncertainty.limits(permit(&scene, B, 1, &uncertainty, 95));
    assert_eq!((millis(value), limits.local), (100, Some(at(101))));
    assert_eq!(limits.retry(at(95), value, written), Some(at(101)));
}

#[test]
fn a_value_that_was_written_earlier_and_moves_above_the_read_is_uncertain() {
    let mut scene = Scene::new(REGIONAL, 90);
    scene.acquire(A, 1, 900);
    scene.set_time(95);
    let written = scene.range(A, 1).write(scene.node(A).clock().now()).unwrap().local_timestamp();
    let uncertainty = Uncertainty::server_stamped(NodeId(0), at(97), ms(10));
    let limits = uncertainty.limits(permit(&scene, A, 1, &uncertainty, 97));
    assert_eq!(limits.retry(at(97), at(100), written), Some(at(100).next()));
}

#[test]
fn a_merges_freeze_time_raises_the_local_limit() {
    let mut scene = Scene::led(REGIONAL, 900);
    scene.commit(&scene.range(A, 1).split(RangeId(2)).unwrap()).unwrap();
    scene.commit(&scene.range(A, 2).transfer(scene.lease(B, 900)).unwrap()).unwrap();
    scene.network.set_wall(B, at(108));
    scene.commit(&scene.range(B, 2).freeze(&scene.state(B, 1)).unwrap()).unwrap();
    scene.commit(&scene.range(A, 1).merge(&scene.state(A, 2)).unwrap()).unwrap();
    let uncertainty = Uncertainty::server_stamped(NodeId(0), at(101), ms(10));
    assert_eq!(uncertainty.limits(permit(&scene, A, 1, &uncertainty, 101)).local, Some(at(108)));
}

#[test]
fn an_observation_of_one_node_says_nothing_about_another() {
    let scene = Scene::led(REGIONAL, 900);
    let redirected = Uncertainty::server_stamped(NodeId(1), at(101), ms(10));
    let permit = permit(&scene, A, 1, &redirected, 101);
    assert_eq!(redirected.limits(permit).local, None);
    assert_eq!(redirected.observed(NodeId(0), at(108)).limits(permit).local, Some(at(108)));
}
