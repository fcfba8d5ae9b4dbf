//! A consumer that takes its frames slowly.

use closedts_receiver::{Ingest, Receiver};
use closedts_sender::Publisher;
use closedts_tests::promise::{REGIONAL, close, lead};
use closedts_wire::{
    Delta, GroupDelta, Lai, NodeId, Promise, RangeId, Sizes, Timestamp,
    feed::{Consumer, Feeding},
};

#[test]
fn a_consumer_that_never_catches_up_still_advances_and_never_too_far() {
    const RANGES: u64 = 8;
    let mut publisher = Publisher::new(Sizes { catch_up_frame: 1, ..Sizes::default() });
    publisher.add_policy(REGIONAL);
    publisher
        .handle_reply(lead((0..RANGES).map(|range| (range, 0))).into_reply(), Timestamp::NONE)
        .unwrap();
    let (peer, mut ingest) =
        (publisher.feed().subscribe(Consumer::Peer(NodeId(2))), Ingest::default());
    let table = ingest.table().clone();
    let applied = |range, lai| {
        table.report(RangeId(range), Promise { lai: Lai(lai), closed: Timestamp::NONE }).unwrap()
    };
    let (current, trailing) = (applied(RANGES - 1, u64::MAX), applied(RANGES - 2, 20));

    // Tick N closes N at LAI N, in every range. The peer takes one range a tick.
    for tick in 1..=100 {
        let reply = (0..RANGES).fold(close(tick), |draft, range| draft.inactive(range, tick));
        publisher.handle_reply(reply.into_reply(), Timestamp::NONE).unwrap();
        publisher.catch_up(peer);
        while let Some(change) = publisher.feed().pop(peer) {
            ingest.handle_delta(NodeId(1), change.update().delta.clone()).unwrap();
        }
        assert!(publisher.feed().is_behind(peer));
        assert!(
            table.closed(current) >= Some(Timestamp(tick.saturating_sub(2 * RANGES))),
            "tick {tick}"
        );
        assert!(table.closed(trailing) <= Some(Timestamp(20)), "tick {tick}");
    }
    assert!(table.closed(trailing) > Some(Timestamp::NONE));
}

#[test]
fn a_copy_that_is_behind_when_a_sender_ends_gets_its_last_promises() {
    let sizes = Sizes { catch_up_frame: 1, ..Sizes::default() };
    let (mut receiver, mut copy) = (Receiver::new(Ingest::default(), sizes), Ingest::default());
    let added = (0..4).map(|range| (RangeId(range), Lai(0))).collect();
    let group = GroupDelta {
        create: Some(REGIONAL.into()),
        added,
        closed: Timestamp(9),
        ..GroupDelta::default()
    };
    receiver.handle_delta(NodeId(1), Delta { groups: vec![group], ..Delta::restart() }).unwrap();
    let replicas = [0, 1, 2, 3].map(|range| {
        receiver.ingest().table().report(RangeId(range), Promise::default()).unwrap();
        copy.table().report(RangeId(range), Promise::default()).unwrap()
    });

    let follow = receiver.feed().subscribe(Consumer::Local);
    receiver.catch_up(follow);
    receiver.restart(NodeId(1));
    while let Some(change) = receiver.poll_change(follow) {
        copy.handle_update(change.update().clone()).unwrap();
    }
    assert_eq!(replicas.map(|replica| copy.table().closed(replica)), [Some(Timestamp(9)); 4]);
}
