//! The auditor. The simulator and the fault run show that it raises no false alarm.

use closedts_receiver::Findings;
use closedts_tests::{
    pipeline::{Pair, Stream, publisher},
    promise::{Draft, close, lead},
};
use closedts_wire::{AppliedSplit, AppliedWrite, AppliedWrites, Lai, RangeId, Timestamp, limits};

/// Range 7 has closed 100 at LAI 5.
fn audited() -> Pair {
    let mut pair = Pair::new([(7, 5)]);
    pair.follower.receiver.start_audit();
    pair.send(lead([(7, 5)]).close(100));
    pair
}

fn write(pair: &mut Pair, range: u64, lai: u64, at: u64) {
    let write = AppliedWrite { range: RangeId(range), lai: Lai(lai), timestamp: Timestamp(at) };
    pair.follower.receiver.audit(&AppliedWrites { writes: vec![write], ..Default::default() });
}

/// (violations, checked, unchecked, pending)
fn counts(pair: &Pair) -> (u64, u64, u64, usize) {
    let Findings { violations, checked, unchecked, pending, .. } =
        *pair.follower.receiver.findings();
    (violations, checked, unchecked, pending)
}

#[test]
fn a_broken_promise_is_named_once_whichever_arrives_first_and_verdicts_do_not_change() {
    let promises: [&[Draft]; 3] = [
        &[close(150)],
        &[close(150), close(300).inactive(7, 6), close(400).inactive(7, 7)],
        &[close(300).active_at(7, 5, 150)],
    ];
    for (promises, write_first) in
        promises.iter().flat_map(|promises| [(promises, true), (promises, false)])
    {
        let (mut pair, mut unaudited) = (audited(), audited());
        if write_first {
            write(&mut pair, 7, 6, 150);
        }
        for pair in [&mut pair, &mut unaudited] {
            pair.follower.applied(7, 7);
            promises.iter().for_each(|promise| _ = pair.send(promise.clone()));
        }
        if !write_first {
            write(&mut pair, 7, 6, 150);
        }
        let named =
            "range 7: node 1 promised no write at or below 150 after LAI 5, but LAI 6 wrote at 150";
        assert_eq!(pair.follower.receiver.findings().recent[0].to_string(), named);
        assert_eq!((counts(&pair), pair.closed(7)), ((1, 0, 0, 0), unaudited.closed(7)));
    }
}

#[test]
fn a_splits_right_side_is_held_to_each_ancestors_promises_from_before_the_split() {
    for (writer, write_first) in [(8, true), (8, false), (9, true), (9, false)] {
        let mut pair = audited();
        // The last makes a ring, as only a broken store could.
        let splits = [(7, 6, 8), (8, 7, 9), (9, 8, 7)].map(|(parent, lai, right)| AppliedSplit {
            parent: RangeId(parent),
            lai: Lai(lai),
            right: RangeId(right),
        });
        pair.follower
            .receiver
            .audit(&AppliedWrites { splits: splits.into(), ..Default::default() });
        write(&mut pair, writer, 9, 151);
        if write_first {
            write(&mut pair, writer, 10, 150);
        }
        pair.send(close(150));
        pair.send(close(300).inactive(7, 6));
        if !write_first {
            assert_eq!(
                counts(&pair).0,
                0,
                "what the parent closes after the split binds only its own keys"
            );
            write(&mut pair, writer, 10, 150);
        }
        let named =
            "range 7: node 1 promised no write at or below 150 after LAI 5, but LAI 6 wrote at 150";
        assert_eq!(
            Vec::from_iter(
                pair.follower.receiver.findings().recent.iter().map(ToString::to_string)
            ),
            [named]
        );
    }
}

#[test]
fn a_write_above_the_promise_or_within_its_lai_is_no_violation() {
    let mut pair = audited();
    write(&mut pair, 7, 6, 151);
    pair.send(close(150));
    assert_eq!(counts(&pair), (0, 0, 0, 1));
    pair.send(close(200).inactive(7, 7));
    write(&mut pair, 7, 7, 160);
    write(&mut pair, 7, 8, 0);
    assert_eq!(counts(&pair), (0, 2, 0, 0));
}

#[test]
fn it_says_how_much_it_could_not_check_and_stays_bounded() {
    let mut pair = audited();
    write(&mut pair, 7, 5, 50);
    assert_eq!(counts(&pair), (0, 0, 1, 0), "the promises before LAI 5 were never seen");
    (0..limits::AUDITED_RANGES as u64 + 10).for_each(|range| write(&mut pair, 100 + range, 1, 50));
    assert_eq!(counts(&pair), (0, 0, 11, limits::AUDITED_RANGES));
    (0..limits::AUDITED_WRITES as u64).for_each(|lai| write(&mut pair, 1000, 2 + lai, 50));
    assert_eq!(counts(&pair).3, limits::AUDITED_WRITES);
    pair.follower.receiver.end_audit();
    write(&mut pair, 7, 6, 1);
    assert_eq!(
        counts(&pair),
        (0, 0, (11 + limits::AUDITED_RANGES + limits::AUDITED_WRITES) as u64, 0)
    );
}

#[test]
fn an_old_holder_that_has_stalled_fills_nothing_and_is_caught_if_it_closes_on() {
    let (mut old, mut new) = (audited(), publisher());
    let mut stream = Stream::new(&mut new, 3, 2);
    let writes = limits::AUDITED_WRITES as u64 + 1000;
    for lai in 6..6 + writes {
        write(&mut old, 7, lai, 200 + lai);
        if lai % 1000 == 0 || lai == 5 + writes {
            new.handle_reply(lead([(7, lai)]).into_reply(), Timestamp::NONE).unwrap();
            stream.flush(&mut new, &mut old.follower.receiver);
        }
    }
    assert_eq!(counts(&old), (0, writes, 0, 0));
    old.send(close(206));
    assert_eq!((counts(&old).0, old.follower.receiver.findings().recent[0].write.lai), (1, Lai(6)));
}
