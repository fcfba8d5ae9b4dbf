//! The rules of the replica-state table. They are named in docs/safety.md.
//!
//! The double-read rule is checked with loom, in the receiver's own tests.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Waker},
};

use closedts_receiver::{BadDelta, Basis, Origin, Read, ReadKind, Refusal};
use closedts_tests::{
    pipeline::{Follower, Pair, Stream, Wakes, publisher},
    promise::{Draft, close, lead},
};
use closedts_wire::{Delta, GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Timestamp};

fn behind(closed: u64, lai: u64) -> Result<Timestamp, Refusal> {
    Err(Refusal::Behind { closed: Timestamp(closed), lai: Lai(lai) })
}

/// Range 7 has closed 100 at LAI 5, which the follower has applied.
fn member() -> Pair {
    let mut pair = Pair::new([(7, 5)]);
    pair.send(lead([(7, 5)]).close(100));
    pair
}

#[test]
fn old_pair_rule_a_range_that_leaves_or_takes_a_new_lai_keeps_its_old_pair() {
    for change in [close(200).inactive(7, 6), close(200).active(7), close(200).dropped(7)] {
        let mut pair = member();
        pair.send(change);
        assert_eq!(pair.closed(7), 100);
    }
}

#[test]
fn old_pair_rule_an_ended_stream_ends_its_groups_and_is_swept_in_batches() {
    let mut pair = Pair::new([(7, 5)]);
    pair.send(lead((1..=10_000).map(|range| (range, 5))).close(100));
    pair.follower.receiver.restart(NodeId(1));
    assert_eq!((pair.closed(7), pair.follower.receiver.ingest().policies().count()), (100, 0));
    pair.follower.receiver.sweep();
    assert!((2..10_000).contains(&pair.follower.table().ranges()));
    pair.follower.sweep();
    assert_eq!((pair.closed(7), pair.follower.table().ranges()), (100, 1));
}

#[test]
fn trailing_rule_a_waiting_promise_never_displaces_a_usable_one() {
    let mut pair = member();
    for lai in 6..100 {
        pair.send(close(lai * 100).inactive(7, lai));
        assert_eq!(pair.follower.check(7, 101), behind(100, 6));
    }
    assert!(pair.follower.receiver.ingest().origins(RangeId(7)).len() <= 5);
}

#[test]
fn trailing_rule_a_follower_that_always_trails_still_advances() {
    const TRAIL: u64 = 20;
    let mut pair = member();
    for lai in 6..500 {
        pair.send(close(lai * 100).inactive(7, lai));
        pair.follower.applied(7, lai.saturating_sub(TRAIL));
        assert!(
            pair.closed(7) / 100 + 2 * TRAIL >= lai,
            "stuck at {} by LAI {lai}",
            pair.closed(7)
        );
    }
}

#[test]
fn own_claim_rule_neither_sender_undoes_the_other_during_a_lease_move() {
    for (new_first, new_lai) in [(false, 5), (true, 5), (false, 6), (true, 6)] {
        let mut old = member();
        let mut new = publisher();
        let mut stream = Stream::new(&mut new, 3, 2);
        let mut new_says = |follower: &mut Follower, draft: Draft| {
            new.handle_reply(draft.into_reply(), Timestamp::NONE).unwrap();
            stream.flush(&mut new, &mut follower.receiver);
        };
        old.follower.applied(7, new_lai);
        if new_first {
            new_says(&mut old.follower, lead([(7, new_lai)]).close(90));
            old.send(close(110));
            assert_eq!(old.closed(7), 110);
            new_says(&mut old.follower, close(120));
            assert_eq!(old.closed(7), 120);
        }
        old.send(close(900).dropped(7));
        new_says(&mut old.follower, lead([(7, new_lai)]).close(130));
        drop(old.publisher.restart());
        old.flush();
        old.follower.sweep();
        new_says(&mut old.follower, close(140));
        assert_eq!(old.closed(7), 140);
    }
}

#[test]
fn kept_lai_rule_a_kept_promise_keeps_its_lai() {
    let mut pair = member();
    pair.send(close(200).active(7));
    pair.follower.remove(7);
    pair.follower.applied(7, 4);
    assert_eq!(pair.follower.check(7, 100), behind(0, 5));
    pair.follower.applied(7, 5);
    assert_eq!(pair.closed(7), 100);
}

#[test]
fn removal_rule_an_entry_with_neither_a_replica_nor_a_sender_is_freed() {
    let mut pair = Pair::new([(1, 5), (2, 5)]);
    pair.send(lead([(1, 5), (2, 5)]).close(100));
    pair.follower.remove(1);
    pair.send(close(200).dropped(2));
    assert_eq!(pair.follower.table().ranges(), 2);
    pair.follower.remove(2);
    pair.send(close(300).dropped(1));
    assert_eq!(pair.follower.table().ranges(), 0);
}

#[test]
fn removal_rule_a_handle_to_a_removed_replica_refuses() {
    let pair = member();
    let table = pair.follower.table();
    let handle = table.replica(RangeId(7)).unwrap();
    table.remove(handle);
    pair.follower.applied(7, 5);
    table.apply(handle, Promise { lai: Lai(9), closed: Timestamp(900) });
    table.remove(handle);
    assert_eq!(
        table.check(handle, &Read::at(Timestamp(1)), Basis::Resolved),
        Err(Refusal::NoReplica)
    );
    assert_eq!(pair.closed(7), 100);
}

#[test]
fn only_a_plain_read_with_its_whole_interval_closed_is_served() {
    let pair = member();
    let check =
        |range, read| pair.follower.table().check_range(RangeId(range), &read, Basis::Resolved);
    let plain = Read::at(Timestamp(50));
    assert_eq!(check(7, Read { uncertainty_limit: Timestamp(100), ..plain }), Ok(Timestamp(100)));
    let not_closed = Err(Refusal::NotClosed { closed: Timestamp(100) });
    assert_eq!(check(7, Read { uncertainty_limit: Timestamp(101), ..plain }), not_closed);
    assert_eq!(check(7, Read::at(Timestamp(101))), not_closed);
    assert_eq!(check(8, plain), Err(Refusal::NoReplica));
    for range in [7, 8] {
        assert_eq!(check(range, Read::at(Timestamp::NONE)), Err(Refusal::LeaseholderOnly));
        for kind in
            [ReadKind::Locking, ReadKind::Write, ReadKind::NonMvcc, ReadKind::ServerTimestamp]
        {
            assert_eq!(check(range, Read { kind, ..plain }), Err(Refusal::LeaseholderOnly));
        }
    }
}

#[test]
fn a_waiter_is_woken_once_by_whichever_event_serves_it() {
    let events: [fn(&mut Pair); 5] = [
        |pair| _ = pair.send(close(200)),
        |pair| _ = pair.send(close(300).active_at(7, 5, 200)),
        |pair| {
            _ = pair
                .follower
                .table()
                .report(RangeId(7), Promise { lai: Lai(5), closed: Timestamp(200) })
        },
        |pair| pair.follower.remove(7),
        |pair| {
            pair.send(close(160).inactive(7, 6));
            pair.follower.applied(7, 6);
            pair.send(close(200));
        },
    ];
    for event in events {
        let (mut pair, wakes) = (member(), Arc::new(Wakes::default()));
        let (table, waker) = (pair.follower.table().clone(), Waker::from(wakes.clone()));
        let replica = table.replica(RangeId(7)).unwrap();
        let mut context = Context::from_waker(&waker);
        let mut wait = pin!(table.wait(replica, Timestamp(200), Basis::Resolved));
        assert!(wait.as_mut().poll(&mut context).is_pending());
        assert!(
            pin!(table.wait(replica, Timestamp(150), Basis::Resolved))
                .poll(&mut context)
                .is_pending()
        );
        pair.send(close(150));
        assert_eq!(wakes.count(), 0, "a cancelled or unserved waiter was woken");
        event(&mut pair);
        assert_eq!(wakes.count(), 1);
        assert!(wait.poll(&mut context).is_ready());
    }
}

#[test]
fn a_bad_delta_ends_its_sender_and_harms_nothing() {
    let group = |id, advanced, closed| Delta {
        groups: vec![GroupDelta {
            advanced,
            closed: Timestamp(closed),
            ..GroupDelta::new(GroupId(id))
        }],
        ..Delta::default()
    };
    for (delta, error) in [
        (group(9, vec![], 900), BadDelta::UnknownGroup(GroupId(9))),
        (group(0, vec![], 99), BadDelta::TimestampWentDown(GroupId(0))),
        (
            group(1, vec![(RangeId(7), 1)], 900),
            BadDelta::NotAMember { range: RangeId(7), group: GroupId(1) },
        ),
        (group(0, vec![(RangeId(7), u64::MAX)], 900), BadDelta::LaiOverflow(RangeId(7))),
    ] {
        let mut pair = member();
        assert_eq!(pair.follower.receiver.handle_delta(NodeId(1), delta), Err(error));
        let kept = Origin::Kept(Promise { lai: Lai(5), closed: Timestamp(100) });
        assert_eq!(pair.follower.receiver.ingest().origins(RangeId(7)), [kept]);
        assert_eq!(pair.closed(7), 100);
    }
}
