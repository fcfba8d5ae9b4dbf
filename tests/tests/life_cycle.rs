//! Leases, restarts, splits, merges and snapshots.

use closedts_node::{
    AcquireError, Applied, Lai, LeaseRecord, MergeError, NodeId, OpenError, RangeId, RangeState,
    Read, Refusal, Rejected, RightSideBehind, Route, Settings, Unavailable,
};
use closedts_tests::{
    promise::{GLOBAL, REGIONAL},
    scene::{A, B, C, Scene, at, ms},
};

/// A leads range 1 under its shared lease, which expires at 200.
fn shared() -> Scene {
    let mut scene = Scene::new(REGIONAL, 100);
    scene.commit_lease(scene.node(A).heartbeat(ms(100)));
    let lease = scene.node(A).shared_lease(NodeId(0)).unwrap();
    scene.commit(&scene.range(A, 1).acquire(lease).unwrap()).unwrap();
    scene
}

/// A leads range 1, and B leads its right neighbour, range 2, which has closed 150.
fn neighbours() -> Scene {
    let mut scene = Scene::led(REGIONAL, 9000);
    scene.commit(&scene.range(A, 1).split(RangeId(2)).unwrap()).unwrap();
    scene.commit(&scene.range(A, 2).transfer(scene.lease(B, 9000)).unwrap()).unwrap();
    scene.range(B, 2).configure(&Settings::policy(GLOBAL));
    scene.tick(100);
    scene
}

#[test]
fn expiration_rule_nothing_closes_at_or_above_the_expiration_and_a_renewal_costs_one_entry() {
    let mut scene = Scene::led(REGIONAL, 200);
    scene.create(2, REGIONAL);
    scene.acquire(A, 2, 9000);
    scene.tick(300);
    assert_eq!((scene.closed(B, 1), scene.closed(B, 2)), (90, 290));
    scene.commit(&scene.range(A, 1).renew(ms(500)).unwrap()).unwrap();
    let reply = scene.tick(310);
    assert_eq!((reply.leases.len(), reply.declared.len(), reply.inactive.len()), (1, 0, 0));
    assert_eq!(scene.closed(B, 1), 300);
}

#[test]
fn expiration_rule_a_leases_start_is_not_closed() {
    let mut scene = Scene::new(REGIONAL, 100);
    scene.acquire(A, 1, 200);
    assert_eq!((scene.closed(B, 1), scene.floor(A, 1)), (0, 0));
}

#[test]
fn transfer_rule_a_transferring_range_stops_at_once_and_takes_a_new_lease_if_the_command_is_lost() {
    let mut scene = Scene::led(REGIONAL, 9000);
    let lost = scene.range(A, 1).transfer(scene.lease(B, 9000)).unwrap();
    scene.tick(200);
    assert_eq!(
        (scene.closed(C, 1), scene.range(A, 1).write(at(200)).unwrap_err()),
        (90, Unavailable::LeaseChanging)
    );
    scene.acquire(A, 1, 9000);
    scene.tick(300);
    assert_eq!((scene.closed(C, 1), scene.commit(&lost)), (290, Err(Rejected::LeaseChanged)));
}

#[test]
fn transfer_rule_a_closes_9_and_transfers_to_b_whose_lease_expires_at_8_then_c_takes_over_and_writes_above_9()
 {
    let mut scene = Scene::new(GLOBAL, 1);
    scene.network.offsets[1].1 = 4_000_000;
    scene.acquire(A, 1, 20);
    scene.tick(5);
    let closed = scene.range(C, 1).closed();
    assert_eq!(closed, at(9));
    scene.commit(&scene.range(A, 1).transfer(scene.lease(B, 8)).unwrap()).unwrap();
    scene.set_time(8);
    scene.acquire(C, 1, 20);
    assert_eq!(scene.range(C, 1).write(at(8)).unwrap().timestamp(), closed.next());
}

#[test]
fn takeover_rule_a_takeover_reads_a_per_range_expiration_when_it_applies() {
    let mut scene = Scene::led(REGIONAL, 200);
    assert_eq!(
        scene.range(C, 1).acquire(scene.lease(C, 900)),
        Err(AcquireError::StillValid(NodeId(0)))
    );
    let renewal = scene.range(A, 1).renew(ms(400)).unwrap();
    scene.set_time(200);
    let takeover = scene.range(C, 1).acquire(scene.lease(C, 900)).unwrap();
    scene.commit(&renewal).unwrap();
    scene.commit(&takeover).unwrap();
    assert_eq!(scene.floor(C, 1), 500);
}

#[test]
fn takeover_rule_a_shared_lease_is_revoked_before_a_takeover_and_never_renewed_after() {
    let mut scene = shared();
    scene.tick(150);
    scene.set_time(250);
    let acquire = |scene: &Scene| scene.range(C, 1).acquire(scene.lease(C, 900));
    let Err(AcquireError::RevokeFirst(revocation)) = acquire(&scene) else { panic!() };
    let late_renewal = scene.node(A).heartbeat(ms(900));
    assert!(scene.commit_lease(revocation) && !scene.commit_lease(late_renewal));
    let takeover = acquire(&scene).unwrap();
    [B, C].into_iter().for_each(|host| scene.apply(host, &takeover).unwrap());
    assert_eq!(scene.floor(C, 1), 200);

    // A has not heard of the takeover, and its next shared lease does not cover the range.
    assert!(scene.commit_lease(scene.node(A).heartbeat(ms(900))));
    let _unapplied = scene.propose(C, 1, 260);
    scene.tick(400);
    assert_eq!(
        (scene.closed(B, 1), scene.range(A, 1).lease_status()),
        (259, Err(Unavailable::NoLease))
    );
}

#[test]
fn takeover_rule_a_renewal_that_overtakes_a_revocation_defeats_it() {
    let mut scene = shared();
    scene.set_time(250);
    let Err(AcquireError::RevokeFirst(revocation)) = scene.range(C, 1).acquire(scene.lease(C, 900))
    else {
        panic!()
    };
    assert!(
        scene.commit_lease(scene.node(A).heartbeat(ms(100))) && !scene.commit_lease(revocation)
    );
}

#[test]
fn restart_rule_a_restart_with_the_clock_set_back_resumes_no_lease_and_writes_above_all_that_was_closed()
 {
    let mut scene = Scene::led(REGIONAL, 200);
    scene.tick(190);
    scene.restart(A, REGIONAL, 50);
    assert_eq!(scene.range(A, 1).write(at(50)).unwrap_err(), Unavailable::NoLease);
    assert_eq!(
        scene.range(A, 1).acquire(scene.lease(A, 900)),
        Err(AcquireError::StillValid(NodeId(0)))
    );
    scene.set_time(200);
    scene.acquire(A, 1, 900);
    assert!(scene.range(A, 1).write(at(50)).unwrap().timestamp() >= at(199));
}

#[test]
fn restart_rule_a_lease_that_replaying_the_log_hands_to_a_restarted_node_is_not_resumed() {
    let mut scene = Scene::led(REGIONAL, 900);
    let transfer = scene.range(A, 1).transfer(scene.lease(B, 900)).unwrap();
    scene.restart(B, REGIONAL, 100);
    scene.commit(&transfer).unwrap();
    assert_eq!(scene.range(B, 1).lease_status(), Err(Unavailable::NoLease));
}

#[test]
fn restart_rule_a_replica_that_is_removed_refuses_and_one_that_returns_resumes_no_lease() {
    let mut scene = Scene::led(REGIONAL, 900);
    let (old, state) = (scene.range(A, 1), scene.state(A, 1));
    assert_eq!(
        scene.node(A).open(&state, &Settings::policy(REGIONAL)).unwrap_err(),
        OpenError::AlreadyOpen(RangeId(1))
    );
    let _may_still_apply = scene.propose(A, 1, 120);
    old.remove();
    scene.open(A, state, REGIONAL);
    assert_eq!(old.check(&Read::at(at(1))), Err(Refusal::NoReplica));
    assert_eq!(old.write(at(100)).unwrap_err(), Unavailable::NoReplica);
    scene.tick(200);
    assert_eq!(
        (scene.closed(B, 1), scene.range(A, 1).lease_status()),
        (90, Err(Unavailable::NoLease))
    );
    scene.acquire(A, 1, 2000);
    assert_eq!(scene.floor(A, 1), 900);
}

#[test]
fn split_rule_a_splits_right_side_does_not_inherit_a_timestamp_from_after_the_split() {
    let mut scene = Scene::led(REGIONAL, 900);
    let split = scene.range(A, 1).split(RangeId(2)).unwrap();
    scene.tick(150);
    assert_eq!(scene.closed(B, 1), 90, "the split holds closing back");
    scene.apply(A, &split).unwrap();
    let _on_the_right = scene.propose(A, 2, 160);
    scene.tick(300);
    assert_eq!(scene.closed(B, 1), 90, "B still has the right side's keys in range 1");
    scene.apply(B, &split).unwrap();
    assert_eq!((scene.closed(B, 1), scene.closed(B, 2)), (290, 159));
}

#[test]
fn split_rule_a_splits_right_side_starts_from_the_left_sides_floor() {
    let mut scene = Scene::led(GLOBAL, 900);
    scene.commit(&scene.range(A, 1).write(at(100)).unwrap().propose().unwrap()).unwrap();
    scene.tick(120);
    scene.range(A, 1).configure(&Settings::policy(REGIONAL));
    scene.commit(&scene.range(A, 1).split(RangeId(2)).unwrap()).unwrap();
    assert_eq!((scene.closed(B, 2), scene.floor(A, 2)), (170, 170));
}

#[test]
fn merge_rule_a_frozen_right_side_does_not_close_under_any_holder() {
    let mut scene = neighbours();
    let freeze = scene.range(B, 2).freeze(&scene.state(B, 1)).unwrap();
    scene.tick(200);
    scene.commit(&freeze).unwrap();
    scene.commit(&scene.range(B, 2).transfer(scene.lease(C, 9000)).unwrap()).unwrap();
    scene.tick(300);
    assert_eq!(
        (scene.closed(A, 2), scene.range(C, 2).write(at(300)).unwrap_err()),
        (150, Unavailable::Frozen)
    );
    assert!(matches!(scene.range(C, 2).route(&Read::at(at(300))), Route::Redirect { .. }));
}

#[test]
fn merge_rule_a_merged_range_keeps_the_left_sides_timestamp_and_writes_above_the_right_sides_floor()
{
    let mut scene = neighbours();
    assert_eq!(scene.range(A, 1).merge(&scene.state(A, 2)), Err(MergeError::NotFrozen));
    scene.commit(&scene.range(B, 2).freeze(&scene.state(B, 1)).unwrap()).unwrap();
    scene.commit(&scene.range(A, 1).merge(&scene.state(A, 2)).unwrap()).unwrap();
    assert_eq!((scene.closed(C, 1), scene.floor(A, 1)), (90, 150));
    scene.commit(&scene.range(A, 1).transfer(scene.lease(C, 9000)).unwrap()).unwrap();
    assert_eq!(scene.floor(C, 1), 150);
}

#[test]
fn merge_rule_a_replica_catches_up_on_the_right_side_before_it_applies_a_merge() {
    let mut scene = neighbours();
    scene.apply(A, &scene.range(B, 2).freeze(&scene.state(B, 1)).unwrap()).unwrap();
    let merge = scene.range(A, 1).merge(&scene.state(A, 2)).unwrap();
    let mut left = scene.state(C, 1);
    let Ok(Applied::Merge(pending)) = left.apply(&merge) else { panic!() };
    assert_eq!(pending.absorb(&scene.state(C, 2)), Err(RightSideBehind(RangeId(2))));
    assert_eq!(left.encode(), scene.state(C, 1).encode());
    let next = scene.propose(A, 1, 160);
    assert!(
        std::panic::catch_unwind(move || _ = left.apply(&next)).is_err(),
        "it went on regardless"
    );
}

#[test]
fn merge_rule_a_freeze_ends_only_once_the_merge_cannot_apply() {
    let mut scene = neighbours();
    scene.commit(&scene.range(B, 2).freeze(&scene.state(B, 1)).unwrap()).unwrap();
    let thaw = |scene: &Scene| scene.range(B, 2).thaw(&scene.state(B, 2), &scene.state(B, 1));
    let (abort, merge) = (
        scene.range(A, 1).abort_merge().unwrap(),
        scene.range(A, 1).merge(&scene.state(A, 2)).unwrap(),
    );
    assert_eq!(thaw(&scene), Err(MergeError::MayStillApply));
    scene.commit(&abort).unwrap();
    assert_eq!(scene.commit(&merge), Err(Rejected::RangeChanged));
    scene.commit(&thaw(&scene).unwrap()).unwrap();
    scene.tick(300);
    assert_eq!((scene.closed(C, 1), scene.closed(C, 2)), (290, 350));
}

#[test]
fn merge_rule_a_range_that_was_merged_away_never_thaws_even_if_the_left_side_splits_again() {
    let mut scene = neighbours();
    scene.commit(&scene.range(B, 2).freeze(&scene.state(B, 1)).unwrap()).unwrap();
    scene.apply(A, &scene.range(A, 1).merge(&scene.state(A, 2)).unwrap()).unwrap();
    scene.apply(A, &scene.range(A, 1).split(RangeId(3)).unwrap()).unwrap();
    for by_snapshot in [scene.state(A, 1), scene.state(A, 3)] {
        assert_eq!(
            scene.range(B, 2).thaw(&scene.state(B, 2), &by_snapshot),
            Err(MergeError::MayStillApply)
        );
    }
}

#[test]
fn snapshot_rule_a_half_installed_snapshot_serves_nothing_and_a_whole_one_counts_as_its_commands() {
    let mut scene = Scene::led(REGIONAL, 900);
    scene.apply(B, &scene.propose(A, 1, 120)).unwrap();
    let (range, read) = (scene.range(A, 1), Read::at(at(50)));
    let snapshot = range.begin_snapshot();
    assert!(matches!(
        range.route(&read),
        Route::Redirect { follower: Refusal::NoReplica, leaseholder: Unavailable::NoReplica }
    ));
    snapshot.finish(&scene.state(B, 1));
    assert_eq!(
        scene.tick(200).inactive,
        [(RangeId(1), Lai(1))],
        "the holder's own skipped write made it due"
    );
    assert_eq!([A, B, C].map(|host| scene.closed(host, 1)), [190, 190, 90]);
}

#[test]
fn snapshot_rule_a_blank_replica_serves_nothing_of_a_split_range_and_resumes_no_lease_from_its_snapshot()
 {
    let mut scene = Scene::led(REGIONAL, 900);
    scene.apply(A, &scene.range(A, 1).split(RangeId(2)).unwrap()).unwrap();
    let whole = scene.state(A, 2);
    scene.open(B, RangeState::new(RangeId(2)), REGIONAL);
    scene.tick(200);
    assert_eq!((scene.closed(A, 2), scene.closed(B, 2)), (190, 0));
    scene.range(A, 2).remove();
    scene.open(A, RangeState::new(RangeId(2)), REGIONAL);
    scene.range(A, 2).begin_snapshot().finish(&whole);
    assert_eq!(scene.range(A, 2).lease_status(), Err(Unavailable::NoLease));
}

#[test]
fn a_range_whose_holder_has_no_replica_is_freed_by_a_new_shared_lease() {
    let mut scene = shared();
    scene.range(A, 1).remove();
    scene.commit_lease(scene.node(A).replace_shared_lease(ms(900)));
    scene.set_time(250);
    scene.apply(C, &scene.range(C, 1).acquire(scene.lease(C, 900)).unwrap()).unwrap();
    assert_eq!(scene.floor(C, 1), 200);
}

#[test]
fn a_node_that_has_not_observed_the_holders_record_says_so() {
    let mut scene = shared();
    scene.records[A] = LeaseRecord::new(NodeId(0));
    scene.restart(C, REGIONAL, 900);
    assert_eq!(
        scene.range(C, 1).acquire(scene.lease(C, 1000)),
        Err(AcquireError::UnknownRecord(NodeId(0)))
    );
}

#[test]
fn a_range_frozen_for_one_that_is_not_its_neighbour_cannot_merge_and_can_thaw() {
    let mut scene = neighbours();
    scene.commit(&scene.range(B, 2).split(RangeId(3)).unwrap()).unwrap();
    scene.commit(&scene.range(B, 3).freeze(&scene.state(B, 1)).unwrap()).unwrap();
    assert_eq!(scene.range(A, 1).merge(&scene.state(A, 3)), Err(MergeError::NotFrozen));
    scene.commit(&scene.range(B, 3).thaw(&scene.state(B, 3), &scene.state(B, 2)).unwrap()).unwrap();
    assert!(scene.range(B, 3).lease_status().is_ok());
}

#[test]
fn a_shared_lease_ends_on_time_although_its_node_keeps_restarting() {
    for period in [55, 5] {
        let mut scene = shared();
        let mut now = 100;
        while now < 200 {
            now += period;
            scene.restart(A, REGIONAL, now);
            assert!(scene.commit_lease(scene.node(A).heartbeat(ms(100))));
        }
        scene.restart(C, REGIONAL, now);
        scene.acquire(C, 1, 900);
        assert_eq!(scene.floor(C, 1), 200);
    }
}

#[test]
fn so_does_one_that_was_taken_in_the_midst_of_the_restarts() {
    let mut scene = Scene::new(REGIONAL, 100);
    for now in (100..=1200).step_by(5) {
        scene.restart(A, REGIONAL, now);
        scene.commit_lease(scene.node(A).heartbeat(ms(100)));
        if now == 1000 {
            let lease = scene.node(A).shared_lease(NodeId(0)).unwrap();
            scene.commit(&scene.range(A, 1).acquire(lease).unwrap()).unwrap();
        }
    }
    scene.set_time(1200);
    scene.acquire(C, 1, 2000);
    assert!((1100..=1200).contains(&scene.floor(C, 1)));
}

#[test]
fn after_an_idle_hour_a_splits_right_side_starts_with_what_its_keys_had_closed() {
    const HOUR: u64 = 3_600_000;
    let mut scene = Scene::led(REGIONAL, 2 * HOUR);
    scene.tick(HOUR);
    let evaluating = scene.range(A, 1).write(at(HOUR)).unwrap().into_owned();
    scene.commit(&scene.range(A, 1).split(RangeId(2)).unwrap()).unwrap();
    assert_eq!(scene.closed(B, 2), HOUR - 10);
    assert_eq!(evaluating.propose(), Err(Unavailable::RangeChanged));
}

#[test]
fn snapshot_rule_a_replica_serves_nothing_until_the_last_of_two_snapshots_is_finished() {
    for newest_first in [false, true] {
        let scene = Scene::led(REGIONAL, 900);
        let (range, state, read) = (scene.range(B, 1), scene.state(B, 1), Read::at(at(50)));
        let mut snapshots = vec![range.begin_snapshot(), range.begin_snapshot()];
        snapshots.remove(newest_first.into()).finish(&state);
        assert_eq!(range.check(&read), Err(Refusal::NoReplica));
        snapshots.remove(0).finish(&state);
        assert!(range.check(&read).is_ok());

        drop(range.begin_snapshot());
        assert_eq!(range.check(&read), Err(Refusal::NoReplica));
        range.begin_snapshot().finish(&state);
        assert!(range.check(&read).is_ok(), "one that was given up is not waited for");

        let superseded = range.begin_snapshot();
        range.begin_snapshot().finish(&state);
        drop(superseded);
        assert!(range.check(&read).is_ok());
    }
}

#[test]
fn a_splits_right_side_does_not_resume_a_lease_that_its_left_side_may_not() {
    let mut scene = Scene::led(REGIONAL, 900);
    let split = scene.range(A, 1).split(RangeId(2)).unwrap();
    scene.range(A, 1).remove();
    scene.open(A, scene.state(A, 1), REGIONAL);
    scene.commit(&split).unwrap();
    assert_eq!(scene.range(A, 2).lease_status(), Err(Unavailable::NoLease));
}
