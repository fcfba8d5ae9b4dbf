//! The rules of closing, one story each. They are named in docs/safety.md.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use closedts_node::{
    Applied, Command, Lai, Promise, RangeId, RangeState, Read, ReadKind, Rejected, Route, Settings,
    Timestamp, Unavailable,
};
use closedts_tests::{
    pipeline::Wakes,
    promise::{GLOBAL, REGIONAL},
    scene::{A, B, C, Scene, at, millis, ms},
};

fn named(reply: &closedts_wire::TickReply) -> usize {
    reply.declared.len() + reply.active.len() + reply.inactive.len() + reply.dropped.len()
}

#[test]
fn floor_rule_a_write_is_moved_above_the_floor_and_its_caller_is_told() {
    let scene = Scene::led(REGIONAL, 1000);
    let range = scene.range(A, 1);
    let (old, new) = (range.write(at(50)).unwrap(), range.write(at(95)).unwrap());
    assert_eq!((old.timestamp(), old.was_moved()), (scene.range(B, 1).closed().next(), true));
    assert_eq!((new.timestamp(), new.was_moved()), (at(95), false));
}

#[test]
fn hold_back_rule_a_slow_write_holds_back_its_own_range_only() {
    let mut scene = Scene::led(REGIONAL, 1000);
    scene.create(2, REGIONAL);
    scene.acquire(A, 2, 1000);
    let _slow = scene.range(A, 1).write(at(120)).unwrap().into_owned();
    scene.tick(200);
    assert_eq!((scene.range(B, 1).closed(), scene.closed(B, 2)), (at(120).previous(), 190));
    assert_eq!(named(&scene.tick(300)), 0, "nothing changed, so nothing is said");
}

#[test]
fn hold_back_rule_a_lead_range_that_is_written_without_pause_still_advances() {
    let mut scene = Scene::led(GLOBAL, 9000);
    let mut in_flight = scene.propose(A, 1, 100);
    for now in (110..500).step_by(10) {
        assert_eq!(scene.tick(now).inactive, [], "the range is never inactive");
        assert_eq!(scene.closed(B, 1), now + 40);
        let next = scene.propose(A, 1, now);
        scene.commit(&std::mem::replace(&mut in_flight, next)).unwrap();
    }
}

#[test]
fn silence_rule_a_busy_range_is_republished_once_for_each_lag() {
    let mut scene = Scene::led(REGIONAL, 9000);
    let mut entries = 0;
    for now in 101..=200 {
        for timestamp in [now, now - 1] {
            scene.commit(&scene.propose(A, 1, timestamp)).unwrap();
        }
        entries += named(&scene.tick(now));
        assert_eq!(scene.closed(B, 1), now - 10);
    }
    assert_eq!(entries, 10);
}

#[test]
fn applied_rule_only_applied_lais_are_published() {
    let mut scene = Scene::led(REGIONAL, 1000);
    scene.commit(&scene.propose(A, 1, 100)).unwrap();
    let _unapplied = scene.propose(A, 1, 160);
    assert_eq!(scene.tick(150).inactive, [(RangeId(1), Lai(1))]);
}

#[test]
fn carry_rule_a_command_carries_what_evaluating_writes_and_the_lease_allow() {
    let mut scene = Scene::led(GLOBAL, 400);
    let range = scene.range(A, 1);
    let carried = |scene: &mut Scene, now| {
        scene.set_time(now);
        let write = range.write(scene.node(A).clock().now()).unwrap();
        let written = write.timestamp();
        scene.commit(&write.propose().unwrap()).unwrap();
        assert_eq!(scene.range(B, 1).closed(), scene.state(B, 1).applied().closed, "with no tick");
        (millis(written), scene.range(B, 1).closed())
    };
    assert_eq!(carried(&mut scene, 110), (150, at(160)), "it may be above the command's own write");
    let evaluating = range.write(at(165)).unwrap();
    assert_eq!(carried(&mut scene, 170), (170, at(165).previous()));
    assert_eq!(scene.floor(A, 1), 165, "it raised the floor");
    drop(evaluating);
    scene.network.offsets[1].1 = -50_000_000;
    scene.tick(171);
    assert_eq!(carried(&mut scene, 172).1, at(165).previous(), "it never goes down");
    scene.network.offsets[1].1 = 900_000_000;
    scene.tick(173);
    assert_eq!(
        carried(&mut scene, 174).1,
        scene.state(A, 1).lease().unwrap().expiration().unwrap().previous()
    );
}

#[test]
fn outcome_rule_dropping_a_write_releases_it() {
    let mut scene = Scene::led(REGIONAL, 1000);
    let write = scene.range(A, 1).write(at(120)).unwrap().into_owned();
    scene.tick(200);
    drop(write);
    scene.tick(210);
    assert_eq!(scene.closed(B, 1), 200);
}

#[test]
fn outcome_rule_a_caller_times_out_and_its_write_applies_later() {
    let mut scene = Scene::led(REGIONAL, 1000);
    let in_the_network = scene.propose(A, 1, 120).encode();
    scene.tick(500);
    assert_eq!(scene.closed(B, 1), 119);
    let command = Command::decode(&in_the_network).unwrap();
    scene.apply(A, &command).unwrap();
    scene.tick(510);
    assert_eq!(scene.closed(B, 1), 119, "the follower has yet to apply it");
    scene.apply(B, &command).unwrap();
    assert_eq!(scene.closed(B, 1), 500);
}

#[test]
fn outcome_rule_a_retried_proposal_under_a_new_lai_is_checked_again() {
    let mut scene = Scene::led(REGIONAL, 1000);
    let (range, lost) = (scene.range(A, 1), scene.propose(A, 1, 120));
    assert!(range.is_pending(&lost));
    scene.commit(&range.supersede().unwrap()).unwrap();
    assert!(!range.is_pending(&lost));
    scene.tick(200);
    assert_eq!(scene.closed(B, 1), 190, "the range closes again with no further write");
    assert_eq!(scene.commit(&lost), Err(Rejected::LaiPassed));
    let retry = range.write(at(120)).unwrap();
    assert!(retry.was_moved() && retry.timestamp() > scene.range(B, 1).closed());
    assert_eq!(retry.propose().unwrap().lai(), Some(Lai(3)));
}

#[test]
fn outcome_rule_a_write_is_refused_if_the_range_split_after_it_started() {
    let mut scene = Scene::led(REGIONAL, 1000);
    let evaluating = scene.range(A, 1).write(at(120)).unwrap().into_owned();
    let (split, proposed) =
        (scene.range(A, 1).split(RangeId(2)).unwrap(), scene.propose(A, 1, 120));
    scene.commit(&split).unwrap();
    assert_eq!(evaluating.propose(), Err(Unavailable::RangeChanged));
    assert_eq!(scene.commit(&proposed), Err(Rejected::RangeChanged));
    scene.tick(200);
    assert_eq!(scene.closed(B, 1), 190);
}

#[test]
fn floor_rule_floors_never_go_down() {
    let setbacks: [fn(&mut Scene); 3] = [
        |scene| scene.set_time(20),
        |scene| scene.network.offsets[1].1 = 0,
        |scene| scene.range(A, 1).configure(&Settings::policy(REGIONAL)),
    ];
    for setback in setbacks {
        let mut scene = Scene::led(GLOBAL, 1000);
        setback(&mut scene);
        scene.network.tick_all();
        assert_eq!((scene.closed(B, 1), scene.floor(A, 1)), (150, 150));
    }
}

#[test]
fn distrust_rule_a_sidecar_cannot_push_floors_past_the_lease_or_the_longest_lead() {
    for (expiration, floor) in [(300, 299), (1_000_000, 30_200)] {
        let mut scene = Scene::led(GLOBAL, expiration);
        scene.network.offsets[1].1 = i64::MAX;
        let reply = scene.tick(200);
        assert_eq!(millis(reply.closed[GLOBAL]), floor);
    }
}

#[test]
fn distrust_rule_a_range_whose_policy_the_sidecar_does_not_know_is_withheld_and_reported() {
    let mut scene = Scene::led(REGIONAL, 1000);
    scene.range(A, 1).configure(&Settings::policy("archive"));
    scene.tick(200);
    assert_eq!(scene.node(A).status().withheld, [(RangeId(1), "archive".into())].into());
    scene.commit(&scene.propose(A, 1, 200)).unwrap();
    assert_eq!(scene.closed(B, 1), 90);

    scene.network.hosts.iter_mut().for_each(|host| host.publisher.add_policy("archive"));
    scene.network.offsets.push(("archive", 0));
    scene.tick(300);
    assert_eq!((scene.closed(B, 1), scene.node(A).status().withheld.len()), (300, 0));
}

#[test]
fn expiration_rule_the_leaseholder_serves_only_below_its_expiration() {
    let scene = Scene::led(REGIONAL, 200);
    scene.set_time(150);
    let route = |host, limit| {
        scene.range(host, 1).route(&Read { uncertainty_limit: at(limit), ..Read::at(at(100)) })
    };
    assert!(matches!(route(A, 199), Route::Leaseholder(_)));
    assert!(matches!(route(A, 200), Route::Redirect { leaseholder: Unavailable::NoLease, .. }));
    assert!(
        matches!(route(B, 199), Route::Redirect { leaseholder: Unavailable::LeaseholderIs(holder), .. } if holder.0 == 0)
    );
    assert!(matches!(scene.range(B, 1).route(&Read::at(at(90))), Route::Follower));
    let locking = Read { kind: ReadKind::Locking, ..Read::at(at(50)) };
    assert!(matches!(scene.range(A, 1).route(&locking), Route::Leaseholder(_)));
    scene.set_time(200);
    assert!(matches!(route(B, 199), Route::Redirect { leaseholder: Unavailable::NoLease, .. }));
    assert_eq!(scene.range(A, 1).write(at(200)).unwrap_err(), Unavailable::NoLease);
}

#[test]
fn read_rule_a_leaseholder_read_waits_for_earlier_writes_and_moves_later_ones() {
    let mut scene = Scene::led(REGIONAL, 1000);
    let range = scene.range(A, 1);
    let (evaluating, uncertain) = (range.write(at(100)).unwrap(), scene.propose(A, 1, 115));
    let Route::Leaseholder(read) =
        range.route(&Read { uncertainty_limit: at(120), ..Read::at(at(110)) })
    else {
        panic!()
    };
    assert_eq!(scene.floor(A, 1), 110);
    scene.commit(&uncertain).unwrap();
    assert_eq!(read.try_ready(), Err(Unavailable::WritesInFlight));
    let earlier = evaluating.propose().unwrap();
    assert_eq!(
        read.ready_blocking(std::time::Instant::now() + ms(1)),
        Err(Unavailable::WritesInFlight)
    );
    let _concurrent = scene.propose(A, 1, 115);
    let wakes = Arc::new(Wakes::default());
    let (waker, mut ready) = (Waker::from(wakes.clone()), pin!(read.ready()));
    assert!(ready.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    scene.commit(&earlier).unwrap();
    assert_eq!(wakes.count(), 1);
    assert!(matches!(ready.poll(&mut Context::from_waker(&waker)), Poll::Ready(Ok(_))));
    let Route::Leaseholder(read) =
        range.route(&Read { uncertainty_limit: at(120), ..Read::at(at(110)) })
    else {
        panic!()
    };
    assert_eq!(read.try_ready(), Err(Unavailable::WritesInFlight), "it could see the write at 115");
}

#[test]
fn a_write_at_or_below_the_closed_timestamp_names_the_broken_promise() {
    // Two stores that believe they hold one lease.
    let (mut honest, rogue) = (Scene::led(GLOBAL, 1000), Scene::led(REGIONAL, 1000));
    honest.commit(&honest.range(A, 1).write(at(100)).unwrap().propose().unwrap()).unwrap();
    let [_, below] = [95, 95].map(|timestamp| rogue.propose(A, 1, timestamp));
    let mut state: RangeState = honest.state(B, 1);
    let promise = Promise { lai: Lai(1), closed: state.applied().closed };
    let error = state.apply(&below).map(|_: Applied| ()).unwrap_err();
    assert_eq!(error, Rejected::BrokenPromise { range: RangeId(1), promise, write: at(95) });
    assert!(error.to_string().starts_with("range 1 promised no write at or below 150"));
    assert_eq!(state.applied().lai, Lai(2));
}

#[test]
fn a_tick_that_spans_several_promises_misses_nothing_that_happens_between_them() {
    const LAST: u64 = 40_000;
    let mut scene = Scene::led(REGIONAL, 9000);
    for range in 2..=LAST {
        scene.create(range, REGIONAL);
        scene.acquire(A, range, 9000);
    }
    scene.tick(100);
    (1..LAST).for_each(|range| scene.commit(&scene.propose(A, range, 120)).unwrap());
    let _may_still_apply = scene.propose(A, LAST, 120);
    scene.set_time(200);
    scene.network.begin_tick(A);
    assert!(scene.network.answer(A).unwrap().closed.is_empty());
    scene.range(A, LAST).remove();
    assert_eq!([scene.floor(A, 1), scene.floor(A, LAST - 1)], [190; 2]);
    scene.network.tick_all();
    assert_eq!([1, LAST - 1, LAST].map(|range| scene.closed(B, range)), [190, 190, 90]);
}

#[test]
fn distrust_rule_a_policy_that_is_given_during_a_tick_is_withheld_and_then_closes() {
    let mut scene = Scene::new(REGIONAL, 100);
    scene.tick(100);
    scene.acquire(A, 1, 1000);
    scene.network.begin_tick(A);
    scene.range(A, 1).configure(&Settings::policy("archive"));
    scene.tick(110);
    scene.tick(120);
    assert_eq!(scene.node(A).status().withheld, [(RangeId(1), "archive".into())].into());
    scene.network.hosts.iter_mut().for_each(|host| host.publisher.add_policy("archive"));
    scene.network.offsets.push(("archive", 0));
    scene.tick(300);
    assert_eq!(scene.closed(B, 1), 300);
}

#[test]
fn horizon_rule_a_request_from_the_far_future_is_refused_by_name_and_moves_no_floor() {
    let scene = Scene::led(REGIONAL, 9000);
    let range = scene.range(A, 1);
    let refusal = |read: Read| match range.route(&read) {
        Route::Redirect { leaseholder, .. } => Some(leaseholder),
        _ => None,
    };
    for future in [at(171), at(5000), at(3_600_000), Timestamp::MAX] {
        let uncertain = Read { uncertainty_limit: future, ..Read::at(at(100)) };
        for refusal in [refusal(Read::at(future)), refusal(uncertain), range.write(future).err()] {
            assert!(
                matches!(refusal, Some(Unavailable::TooFarAhead(limit)) if millis(limit) == 170),
                "{refusal:?}"
            );
        }
    }
    assert_eq!(scene.floor(A, 1), 90);
    assert_eq!(refusal(Read::at(at(170))), None, "two offsets and the longest lead");
}

#[test]
fn horizon_rule_nothing_that_the_range_has_given_out_is_too_far_ahead() {
    let mut scene = Scene::led(GLOBAL, 9000);
    scene.create(2, REGIONAL);
    scene.acquire(A, 2, 9000);
    scene.network.offsets[1].1 = 2_000_000_000;
    scene.tick(100);
    let ranges = [scene.range(A, 1), scene.range(A, 2)];
    let given =
        [(0, 100), (1, 2110)].map(|(n, asked)| ranges[n].write(at(asked)).unwrap().timestamp());
    scene.network.offsets[1].1 = 0;
    scene.tick(101);
    for (range, given) in ranges.iter().zip(given) {
        assert!(matches!(range.route(&Read::at(given)), Route::Leaseholder(_)));
    }
    scene.commit(&ranges[0].transfer(scene.lease(B, 9000)).unwrap()).unwrap();
    scene.restart(C, GLOBAL, 101);
    scene.commit(&scene.range(B, 1).transfer(scene.lease(C, 9000)).unwrap()).unwrap();
    assert!(matches!(scene.range(C, 1).route(&Read::at(given[0])), Route::Leaseholder(_)));
}

#[test]
fn moved_write_rule_moved_writes_get_rising_timestamps_that_the_next_holder_does_not_use_again() {
    let mut scene = Scene::led(GLOBAL, 9000);
    let range = scene.range(A, 1);
    let writes: Vec<_> = (0..32).map(|_| range.write(at(100)).unwrap()).collect();
    let mut timestamps: Vec<_> = writes.iter().map(|write| write.timestamp()).collect();
    writes.into_iter().rev().for_each(|write| scene.commit(&write.propose().unwrap()).unwrap());
    scene.commit(&range.transfer(scene.lease(B, 9000)).unwrap()).unwrap();
    timestamps.push(scene.range(B, 1).write(at(100)).unwrap().timestamp());
    assert!(timestamps.is_sorted_by(|earlier, later| earlier < later), "{timestamps:?}");
}

#[test]
fn moved_write_rule_a_moved_write_does_not_land_on_one_in_flight() {
    let scene = Scene::led(REGIONAL, 9000);
    let (range, floor) = (scene.range(A, 1), scene.range(B, 1).closed());
    let _evaluating = range.write(floor.offset(1)).unwrap();
    let _proposed = range.write(floor.offset(2)).unwrap().propose_without_closing().unwrap();
    assert_eq!(range.write(at(1)).unwrap().timestamp(), floor.offset(3));
}

#[test]
fn moved_write_rule_writers_that_move_above_one_version_do_not_share_a_timestamp() {
    let mut scene = Scene::led(REGIONAL, 9000);
    let range = scene.range(A, 1);
    let [mut first, mut second, mut above] =
        [95, 95, 130].map(|asked| range.write(at(asked)).unwrap());
    [&mut first, &mut second, &mut above]
        .map(|write| write.move_above(at(120)))
        .into_iter()
        .for_each(Result::unwrap);
    assert!(
        at(120) < first.timestamp() && first.timestamp() < second.timestamp() && first.was_moved()
    );
    assert_eq!((above.timestamp(), above.was_moved()), (at(130), false));
    assert!(matches!(above.move_above(at(5000)), Err(Unavailable::TooFarAhead(_))));
    let (moved, mut state) = (first.timestamp(), scene.state(B, 1));
    scene.tick(200);
    assert!(
        matches!(state.apply(&first.propose().unwrap()), Ok(Applied::Write(at)) if at == moved)
    );
    assert!(scene.range(B, 1).closed() < moved);
}
