//! What travels, and to whom.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use closedts_sender::{Consumer, Policies, Policy};
use closedts_tests::{
    pipeline::{Follower, Pair, Stream},
    promise::{REGIONAL, close, lead},
};
use closedts_wire::{Change, Delta, Lai, NodeId, RangeId, Timestamp};

fn named(deltas: &[Delta]) -> Vec<u64> {
    deltas.iter().flat_map(Delta::ranges).map(|range| range.0).collect()
}

#[test]
fn a_stream_begins_with_every_group_and_member() {
    let mut pair = Pair::new([]);
    pair.send(lead([(9, 5), (3, 4)]).close(100));
    let first = Stream::new(&mut pair.publisher, 1, 3)
        .flush(&mut pair.publisher, &mut Follower::default().feed);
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
    let [small, large] = [1_000, 1_000_000].map(|ranges| {
        let mut pair = Pair::new([(ranges, 5)]);
        pair.send(lead((1..=ranges).map(|range| (range, 5))).close(100));
        let before = pair.stream.wire.bytes;
        let deltas = pair.send(close(200).lease(1, u64::MAX - 1));
        assert_eq!(pair.closed(ranges), 200);
        (named(&deltas), pair.stream.wire.bytes - before)
    });
    assert_eq!(small, large);
    assert_eq!(large, (vec![], 19));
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
    assert_eq!(named(&local.flush(&mut pair.publisher, &mut Follower::default().feed)), [1, 2, 3]);
    let mut late = Stream::new(&mut pair.publisher, 1, 4);
    assert_eq!(named(&late.flush(&mut pair.publisher, &mut Follower::default().feed)), [3]);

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
    let peers = [2, 3, 4].map(|node| publisher.subscribe(Consumer::Peer(NodeId(node))));
    peers.iter().for_each(|peer| _ = publisher.poll_delta(peer));
    publisher
        .handle_promise(lead([(7, 5)]).followers(&[2, 3]).close(100).0, Timestamp::NONE)
        .unwrap();
    let [a, b, other] = peers.each_ref().map(|peer| publisher.poll_delta(peer).unwrap());
    assert!(Arc::ptr_eq(&a, &b) && a.bodies()[0].as_ptr() == b.bodies()[0].as_ptr());
    assert_eq!((a.delta().entries(), other.delta().entries()), (1, 0));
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
fn timestamps_go_only_with_the_last_frame_of_a_large_change() {
    let ranges = 1..=40_000;
    let mut pair = Pair::new([(40_000, 5)]);
    pair.send(lead(ranges.clone().map(|range| (range, 5))).close(100));
    pair.publish(ranges.fold(close(200), |draft, range| draft.inactive(range, 6))).unwrap();
    let mut frames = 0;
    while pair.stream.step(&mut pair.publisher, &mut pair.follower.feed).is_some() {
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
    let (follower, mut copy) = (pair.follower.feed.subscribe(), Follower::default());
    [(1, 5000), (2, 5), (3, 5)].into_iter().for_each(|(range, lai)| copy.applied(range, lai));
    let mut catch_up = |pair: &mut Pair| {
        let updates: Vec<_> =
            std::iter::from_fn(|| pair.follower.feed.poll_update(&follower)).collect();
        updates.iter().for_each(|update| {
            copy.feed.handle_delta(update.sender, update.delta.clone()).unwrap()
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
