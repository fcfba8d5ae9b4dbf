//! What a Promise means, sentence by sentence, through the real sender, codec and table.

use closedts_receiver::Refusal;
use closedts_sender::BadReply;
use closedts_tests::{
    pipeline::Pair,
    promise::{Draft, GLOBAL, REGIONAL, close, lead, promise},
};
use closedts_wire::{Lai, RangeId, Reason, Timestamp, limits};

/// Range 7 is inactive at LAI 5 and has closed 100, under lease 2, which expires at 200.
fn leased() -> Pair {
    let mut pair = Pair::new([(7, 9)]);
    pair.send(promise().lease(2, 200).range(7, REGIONAL, 2).inactive(7, 5).close(100));
    assert_eq!(pair.closed(7), 100);
    pair
}

#[test]
fn silence_rule_a_range_that_is_not_named_closes_again() {
    let mut pair = leased();
    pair.send(close(150));
    assert_eq!(pair.closed(7), 150);
}

#[test]
fn a_policy_that_is_left_out_keeps_its_timestamp() {
    let mut pair = Pair::new([(1, 0), (2, 0)]);
    pair.send(
        lead([(1, 0)]).range(2, GLOBAL, 1).inactive(2, 0).close(100).close_policy(GLOBAL, 900),
    );
    pair.send(close(200));
    pair.send(close(0));
    assert_eq!((pair.closed(1), pair.closed(2)), (200, 900));
}

#[test]
fn a_declared_range_is_active_until_it_is_named_inactive() {
    let mut pair = leased();
    pair.send(promise().range(7, REGIONAL, 2).close(150));
    assert_eq!(pair.closed(7), 100);
    pair.send(promise().inactive(7, 5));
    assert_eq!(pair.closed(7), 150, "it starts at once with the timestamp that stands");
}

#[test]
fn an_active_range_stops_following_and_may_have_a_promise_of_its_own() {
    let mut pair = leased();
    pair.send(close(150).active(7));
    assert_eq!(pair.closed(7), 100);
    pair.send(close(160).active_at(7, 6, 120));
    assert_eq!(pair.closed(7), 120);
}

#[test]
fn expiration_rule_a_ranges_own_promise_is_lowered_to_below_its_expiration() {
    let mut pair = leased();
    pair.send(promise().active_at(7, 5, 900));
    assert_eq!(pair.closed(7), 199);
}

#[test]
fn expiration_rule_a_range_leaves_in_the_tick_that_its_lease_no_longer_covers() {
    let mut pair = leased();
    pair.send(close(199));
    assert_eq!(pair.send(close(200))[0].active, [(RangeId(7), Reason::LeaseExpired)]);
    assert_eq!(pair.closed(7), 199);
    pair.send(promise().lease(2, 201));
    assert_eq!(pair.closed(7), 200);
}

#[test]
fn a_renewal_in_time_names_no_range() {
    let mut pair = leased();
    assert_eq!(pair.send(close(300).lease(2, 400))[0].entries(), 0);
    assert_eq!(pair.closed(7), 300);
}

#[test]
fn the_expiration_reported_last_counts() {
    let mut pair = leased();
    pair.send(close(150).lease(2, 900).lease(2, 120));
    assert_eq!(pair.closed(7), 100);
}

#[test]
fn a_lease_not_yet_reported_counts_as_expired() {
    let mut pair = Pair::new([(7, 5), (8, 5)]);
    pair.send(
        promise()
            .range(7, REGIONAL, 3)
            .range(8, REGIONAL, 3)
            .inactive(7, 5)
            .active_at(8, 5, 50)
            .close(100),
    );
    assert_eq!((pair.closed(7), pair.closed(8)), (0, 0));
    pair.send(promise().lease(3, 101));
    assert_eq!((pair.closed(7), pair.closed(8)), (100, 0));
}

#[test]
fn one_lease_can_cover_one_policy_and_not_another() {
    let mut pair = leased();
    pair.follower.applied(8, 1);
    pair.send(promise().range(8, GLOBAL, 2).inactive(8, 1).close_policy(GLOBAL, 190));
    pair.send(close(110).close_policy(GLOBAL, 200));
    assert_eq!((pair.closed(7), pair.closed(8)), (110, 190));
}

#[test]
fn an_unused_lease_is_forgotten_once_every_timestamp_has_passed_it() {
    let mut pair = leased();
    pair.send(close(150).close_policy(GLOBAL, 900).dropped(7));
    assert_eq!(pair.publisher.leases(), 1);
    pair.send(close(201));
    assert_eq!(pair.publisher.leases(), 0);
}

#[test]
fn an_expired_lease_is_remembered_while_it_covers_a_range() {
    let mut pair = leased();
    pair.send(close(900));
    pair.send(promise().active_at(7, 5, 900));
    assert_eq!(pair.closed(7), 199);
}

#[test]
fn a_dropped_range_stays_where_it_was_and_unknown_ids_are_ignored() {
    let mut pair = leased();
    pair.send(close(150).dropped(7).dropped(99));
    assert_eq!(pair.closed(7), 100);
}

#[test]
fn fields_apply_in_order_so_a_dropped_range_can_return_at_a_lower_lai() {
    let mut pair = leased();
    pair.send(close(150).dropped(7).range(7, REGIONAL, 2).inactive(7, 1));
    assert_eq!(pair.closed(7), 150);
}

#[test]
fn a_range_that_changes_policy_keeps_what_it_had() {
    let mut pair = Pair::new([(7, 5)]);
    pair.send(
        promise().lease(1, 9000).range(7, GLOBAL, 1).inactive(7, 5).close_policy(GLOBAL, 900),
    );
    pair.send(lead([(7, 5)]).close(100).close_policy(GLOBAL, 2000));
    assert_eq!(pair.closed(7), 900);
    pair.send(close(1000));
    assert_eq!(pair.closed(7), 1000);
}

#[test]
fn changes_may_be_spread_over_several_promises() {
    let mut pair = Pair::new([(1, 1), (2, 1)]);
    pair.send(lead([(1, 1), (2, 1)]).close(100));
    pair.send(promise().inactive(1, 2));
    pair.send(close(200).inactive(2, 2));
    for range in [1, 2] {
        assert_eq!(
            pair.follower.check(range, 200),
            Err(Refusal::Behind { closed: Timestamp(100), lai: Lai(2) })
        );
    }
}

#[test]
fn new_groups_rule_a_new_call_starts_with_nothing_and_earlier_promises_stay_true() {
    let mut pair = leased();
    pair.follower.applied(8, 0);
    drop(pair.publisher.restart());
    assert_eq!(pair.publish(promise().inactive(7, 5)), Err(BadReply::Undeclared(RangeId(7))));
    pair.send(lead([(8, 0)]));
    assert_eq!(pair.closed(8), 0, "a new member met an old timestamp");
    pair.send(promise().range(7, REGIONAL, 2).inactive(7, 1).close(50));
    pair.send(close(150));
    assert_eq!((pair.closed(7), pair.closed(8)), (100, 150));
}

#[test]
fn a_bad_promise_names_its_cause_and_none_of_it_is_published() {
    let too_many: Vec<_> = (0..=limits::FOLLOWERS as u64).collect();
    let cases: [(Draft, &str); 12] = [
        (promise().range(8, "nope", 2), "range 8 names unknown policy \"nope\""),
        (promise().close_policy("nope", 5), "`closed` names unknown policy \"nope\""),
        (promise().active(8), "range 8 is not declared"),
        (promise().inactive(8, 1), "range 8 is not declared"),
        (promise().dropped(7).inactive(7, 6), "range 7 is not declared"),
        (promise().active(7).inactive(7, 6), "range 7 is listed as both active and inactive"),
        (promise().inactive(7, 4), "range 7: LAI 4 is below the last one given, 5"),
        (promise().active_at(7, 4, 120), "range 7: LAI 4 is below the last one given, 5"),
        (promise().inactive(7, 8).inactive(7, 6), "range 7: LAI 6 is below the last one given, 8"),
        (
            promise().range(7, REGIONAL, 2).inactive(7, 4),
            "range 7: LAI 4 is below the last one given, 5",
        ),
        (promise().close_policy(GLOBAL, 49), "policy \"global\": timestamp 49 goes down from 50"),
        (
            promise().range(8, REGIONAL, 2).followers(&too_many),
            "range 8 has more than 1024 followers",
        ),
    ];
    for (draft, cause) in cases {
        let mut pair = leased();
        pair.send(promise().close_policy(GLOBAL, 50));
        assert_eq!(pair.publish(draft.lease(2, 110).close(150)).unwrap_err().to_string(), cause);
        assert_eq!(pair.flush(), []);
        pair.send(close(120));
        assert_eq!(pair.closed(7), 120, "{cause}");
    }
}
