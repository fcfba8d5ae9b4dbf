//! What travels, and to whom.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use closedts_sender::{Policies, Policy};
use closedts_tests::{
    pipeline::{Follower, Pair, Stream, next_update},
    promise::{Draft, REGIONAL, close, lead, promise},
};
use closedts_wire::{
    Delta, Lai, NodeId, RangeId, Reason, Sizes, Timestamp,
    feed::{Consumer, Feeding},
    limits,
};

fn named(deltas: &[Delta]) -> Vec<u64> {
    deltas.iter().flat_map(Delta::ranges).map(|range| range.0).collect()
}

#[test]
fn a_stream_begins_with_every_group_and_member() {
    let mut pair = Pair::new([]);
    pair.send(lead([(9, 5), (3, 4)]).close(100));
    let first = Stream::new(&mut pair.publisher, 1, 3)
        .flush(&mut pair.publisher, &mut Follower::default().receiver);
    let [Delta { restart: true, groups, .. }] = &first[..] else { panic!("{first:?}") };
    assert_eq!(
        groups.iter().flat_map(|group| &group.create).collect::<Vec<_>>(),
        ["regional", "global"]
    );
    assert_eq!(groups[0].added, [(RangeId(3), Lai(4)), (RangeId(9), Lai(5))]);
    assert_eq!(groups[0].closed, Timestamp(100));
}

#[test]
fn a_known_members_lai_travels_as_a_difference() {
    let mut pair = Pair::new([(7, 1_000_003)]);
    pair.send(lead([(7, 1_000_000)]));
    assert_eq!(
        pair.send(close(100).inactive(7, 1_000_003))[0].groups[0].advanced,
        [(RangeId(7), 3)]
    );
    assert_eq!(pair.closed(7), 100);
}

#[test]
fn an_idle_tick_is_the_same_with_a_million_ranges_as_with_a_thousand() {
    let [few, small, large] = [10, 1_000, 1_000_000].map(|ranges| {
        let mut pair = Pair::new([(ranges, 5)]);
        pair.send(lead((1..=ranges).map(|range| (range, 5))).close(100));
        let before = pair.stream.wire.bytes;
        let deltas = pair.send(close(200).lease(1, u64::MAX - 1));
        assert_eq!(pair.closed(ranges), 200);
        (named(&deltas), pair.stream.wire.bytes - before)
    });
    assert_eq!(small, large);
    assert_eq!(few, (vec![], 19));
    assert_eq!(large, (vec![], 32), "the lease's own group has a timestamp too");
}

#[test]
fn a_peer_gets_only_the_ranges_that_it_follows_and_the_local_receiver_gets_all() {
    let mut pair = Pair::new([(1, 0), (2, 0)]);
    let mut local = Stream::new(&mut pair.publisher, 1, 1);
    let ranges = lead([(1, 0)])
        .followers(&[2, 3])
        .range(2, REGIONAL, 1)
        .followers(&[3])
        .range(3, REGIONAL, 1);
    assert_eq!(named(&pair.send(ranges.inactive(2, 0).inactive(3, 0).close(100))), [1, 3]);
    assert_eq!(
        named(&local.flush(&mut pair.publisher, &mut Follower::default().receiver)),
        [1, 2, 3]
    );
    let mut late = Stream::new(&mut pair.publisher, 1, 4);
    assert_eq!(named(&late.flush(&mut pair.publisher, &mut Follower::default().receiver)), [3]);

    pair.send(
        lead([(1, 1)])
            .followers(&[3])
            .range(2, REGIONAL, 1)
            .followers(&[2])
            .inactive(2, 0)
            .close(200),
    );
    assert_eq!((pair.closed(1), pair.closed(2)), (100, 200));
}

#[test]
fn a_frame_that_several_peers_get_is_encoded_once() {
    let mut publisher = Pair::new([]).publisher;
    let peers = [2, 3, 4].map(|node| publisher.feed().subscribe(Consumer::Peer(NodeId(node))));
    peers.iter().for_each(|&peer| _ = publisher.poll_change(peer));
    publisher
        .handle_reply(lead([(7, 5)]).followers(&[2, 3]).close(100).into_reply(), Timestamp::NONE)
        .unwrap();
    let [a, b, other] = peers.map(|peer| publisher.poll_change(peer).unwrap());
    let [of_a, of_b] = [&a, &b].map(|change| change.frames(limits::FRAME_ENTRIES)[0].as_ptr());
    assert!(Arc::ptr_eq(&a, &b) && of_a == of_b);
    assert_eq!((a.update().delta.entries(), other.update().delta.entries()), (1, 0));
}

#[test]
fn a_slow_consumer_catches_up_with_the_newest_state_of_what_it_missed() {
    let mut pair = Pair::new([(1, 1000), (2, 5), (3, 5)]);
    pair.send(lead((1..=100).map(|range| (range, 5))).close(1));
    pair.publish(close(2).dropped(2)).unwrap();
    pair.publish(close(3).active(3)).unwrap();
    (6..=1000).for_each(|lai| pair.publish(close(lai).inactive(1, lai)).unwrap());
    let deltas = pair.flush();
    assert_eq!(named(&deltas), [2, 3, 1, 3]);
    assert_eq!(deltas[0].groups[0].added, [(RangeId(1), Lai(1000))]);
    assert_eq!([1, 2, 3].map(|range| pair.closed(range)), [1000, 1, 2]);
}

#[test]
fn timestamps_last_rule_they_go_only_with_the_last_frame_of_a_large_change() {
    let ranges = 1..=40_000;
    let mut pair = Pair::new([(40_000, 5)]);
    pair.send(lead(ranges.clone().map(|range| (range, 5))).close(100));
    pair.publish(ranges.fold(close(200), |draft, range| draft.inactive(range, 6))).unwrap();
    let mut frames = 0;
    while pair.stream.step(&mut pair.publisher, &mut pair.follower.receiver).is_some() {
        assert_eq!(pair.closed(40_000), 100);
        frames += 1;
    }
    assert_eq!(frames, 3);
}

#[test]
fn an_automatic_lead_follows_the_round_trip_without_flapping() {
    let ms = Duration::from_millis;
    let mut policies =
        Policies::new(BTreeMap::from([("g".into(), Policy::AutoLead)]), ms(50), ms(500));
    let lead =
        |policies: &Policies| policies.tick(Timestamp(1)).targets["g"].offset_nanos / 1_000_000;
    assert_eq!(lead(&policies), 500 + 25 + 225 + 20);
    for (round_trip, expected) in
        [(2, 576), (100, 695), (108, 695), (80, 695), (120, 725), (10, 580)]
    {
        policies.handle_round_trip(ms(round_trip));
        assert_eq!(lead(&policies), expected, "after {round_trip} ms");
    }
}

#[test]
fn a_follower_that_stops_reading_catches_up_with_the_newest_state() {
    let mut pair = Pair::new([]);
    pair.send(lead((1..=100).map(|range| (range, 5))).close(1));
    let (call, mut copy) =
        (pair.follower.receiver.feed().subscribe(Consumer::Local), Follower::default());
    [(1, 5000), (2, 5), (3, 5)].into_iter().for_each(|(range, lai)| copy.applied(range, lai));
    let mut catch_up = |pair: &mut Pair| {
        let updates: Vec<_> =
            std::iter::from_fn(|| next_update(&mut pair.follower.receiver, call)).collect();
        updates.iter().for_each(|update| {
            copy.receiver.handle_delta(update.sender, update.delta.clone()).unwrap()
        });
        (
            updates.iter().map(|update| update.delta.entries()).sum::<usize>(),
            [1, 2, 3].map(|range| copy.closed(range)),
        )
    };
    assert_eq!(catch_up(&mut pair), (100, [1, 1, 1]));
    pair.send(close(2).dropped(2));
    (6..=5000).for_each(|lai| _ = pair.send(close(lai).inactive(1, lai)));
    let (entries, closed) = catch_up(&mut pair);
    assert!(entries < 10, "{entries} entries were replayed");
    assert_eq!(closed, [5000, 1, 5000]);
}

#[test]
fn timestamps_last_rule_a_catch_up_is_taken_a_frame_at_a_time_with_ticks_in_between() {
    let sizes = Sizes { catch_up_frame: 2, ..Sizes::default() };
    let mut pair = Pair::with_sizes(sizes, []);
    pair.send(lead((1..=6).map(|range| (range, 5))).close(100));
    let (mut late, mut follower) = (Stream::new(&mut pair.publisher, 1, 3), Follower::default());
    (1..=6).for_each(|range| follower.applied(range, 5));
    let mut step = |pair: &mut Pair| {
        let delta = late.step(&mut pair.publisher, &mut follower.receiver).unwrap();
        (named(&[delta]), [1, 6].map(|range| follower.closed(range)))
    };
    assert_eq!(step(&mut pair), (vec![1, 2], [0, 0]));
    pair.send(close(200).inactive(1, 6));
    assert_eq!(step(&mut pair), (vec![3, 4], [0, 0]));
    assert_eq!(step(&mut pair), (vec![5, 6], [100, 100]), "the timestamp from when it began");
    pair.send(close(300));
    assert_eq!(step(&mut pair), (vec![1], [100, 300]), "range 1 is promised 300 only at LAI 6");
}

#[test]
fn a_snapshot_costs_the_ranges_that_the_peer_follows() {
    let mut pair = Pair::with_sizes(Sizes { catch_up_frame: 2, ..Sizes::default() }, []);
    let ranges = (1..=100).fold(lead([]), |draft, range| {
        draft.range(range, REGIONAL, 1).followers(&[3 + range / 100]).inactive(range, 5)
    });
    pair.send(ranges.close(100));
    let late = pair.publisher.feed().subscribe(Consumer::Peer(NodeId(4)));
    pair.publisher.catch_up(late);
    let only = pair.publisher.feed().pop(late).unwrap().update().delta.clone();
    assert_eq!((named(&[only]), pair.publisher.feed().is_behind(late)), (vec![100], false));
}

/// Ranges 1 to 3 share lease 2, which expires at 200 and has a group of its own. Range 9 is under
/// another lease. All have closed 100. The tests run with each of several sizes.
fn shared_leases() -> impl Iterator<Item = Pair> {
    [1, 2, 4, 1000].into_iter().map(|size| {
        let sizes = Sizes {
            frame: size,
            catch_up_frame: size,
            queued_changes: size,
            own_group: 3,
            ..Sizes::default()
        };
        let mut pair = Pair::with_sizes(sizes, (1..=9).map(|range| (range, 5)));
        pair.send((1..=3).fold(lead([(9, 5)]).lease(2, 200), shares).close(100));
        assert_eq!([1, 2, 3, 9].map(|range| pair.closed(range)), [100; 4]);
        pair
    })
}

fn shares(draft: Draft, range: u64) -> Draft {
    draft.range(range, REGIONAL, 2).inactive(range, 5)
}

#[test]
fn expiration_rule_a_shared_lease_lapses_and_returns_without_naming_a_range() {
    for mut pair in shared_leases() {
        pair.send(close(199));
        for (draft, shared, other) in [
            (close(200), 199, 200),
            (close(300), 199, 300),
            (promise().lease(2, 300), 199, 300),
            (promise().lease(2, 400), 300, 300),
            (close(350).lease(2, 320), 300, 350),
            (close(500).lease(2, 600), 500, 500),
        ] {
            assert_eq!(named(&pair.send(draft)), [0; 0]);
            assert_eq!(
                [1, 2, 3, 9].map(|range| pair.closed(range)),
                [shared, shared, shared, other]
            );
            let expired = pair.publisher.active_counts().get(&Reason::LeaseExpired).copied();
            assert_eq!(expired.unwrap_or(0), if shared < other { 3 } else { 0 });
        }
    }
}

#[test]
fn expiration_rule_ranges_join_and_leave_a_shared_lease_while_it_has_lapsed() {
    for mut pair in shared_leases() {
        pair.send(close(200).lease(2, 50));
        pair.send(shares(close(210), 4).dropped(1).range(2, REGIONAL, 1).inactive(2, 5));
        assert_eq!([1, 2, 3, 4].map(|range| pair.closed(range)), [100, 210, 100, 0]);
        pair.send(shares(promise(), 5).inactive(3, 6));
        pair.send(close(220).active(5));
        assert_eq!(named(&pair.send(close(300).lease(2, 400))), [4]);
        assert_eq!([1, 2, 3, 4, 5].map(|range| pair.closed(range)), [100, 300, 100, 300, 0]);
        pair.follower.applied(3, 6);
        assert_eq!(pair.closed(3), 300);
    }
}

#[test]
fn expiration_rule_a_peer_that_connects_while_a_shared_lease_has_lapsed_gets_where_it_stopped() {
    for mut pair in shared_leases() {
        pair.send(close(200));
        let (mut late, mut follower) =
            (Stream::new(&mut pair.publisher, 1, 3), Follower::default());
        [1, 9].into_iter().for_each(|range| follower.applied(range, 5));
        late.step(&mut pair.publisher, &mut follower.receiver);
        pair.send(close(250));
        late.flush(&mut pair.publisher, &mut follower.receiver);
        assert_eq!([1, 9].map(|range| follower.closed(range)), [100, 250]);
        pair.send(close(300).lease(2, 400));
        assert_eq!(named(&late.flush(&mut pair.publisher, &mut follower.receiver)), [0; 0]);
        assert_eq!([1, 9].map(|range| follower.closed(range)), [300, 300]);
    }
}

#[test]
fn expiration_rule_a_lease_that_takes_over_anothers_group_is_held_to_its_own_expiration() {
    for mut pair in shared_leases() {
        pair.send((1..=3).fold(close(150), Draft::dropped));
        let under_3 = |draft: Draft, range| draft.range(range, REGIONAL, 3).inactive(range, 5);
        pair.send((4..=6).fold(close(160).lease(3, 170), under_3));
        assert_eq!(named(&pair.send(close(180))), [0; 0]);
        assert_eq!([1, 4, 9].map(|range| pair.closed(range)), [100, 160, 180]);
    }
}

#[test]
fn a_peer_that_connects_while_a_group_is_unused_gets_its_timestamp_with_its_next_members() {
    for mut pair in shared_leases() {
        pair.send((1..=3).fold(promise(), Draft::dropped));
        let (mut late, mut follower) =
            (Stream::new(&mut pair.publisher, 1, 3), Follower::default());
        follower.applied(4, 5);
        late.flush(&mut pair.publisher, &mut follower.receiver);
        pair.send((4..=6).fold(promise(), shares));
        late.flush(&mut pair.publisher, &mut follower.receiver);
        assert_eq!(follower.closed(4), 100);
    }
}
