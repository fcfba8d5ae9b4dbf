//! The frames between sidecars.

use bytes::Bytes;
use closedts_wire::{
    Delta, GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Timestamp,
    clock::{Check, Heartbeat, Probe, Report},
    codec::{Decoder, Encoder, FrameError, Message},
    limits,
};
use proptest::{collection::vec, prelude::*};

fn heartbeat(n: u64) -> Message {
    let [held, spread, age] = [2, 3, 4].map(|more| std::time::Duration::from_nanos(n + more));
    Message::Heartbeat(Heartbeat {
        probe: Probe { sent: Timestamp(n + 5), echo: Timestamp(n + 6), held },
        clock: Report { earliest: Timestamp(n), spread, age, check: Some(Check::Passed) },
        has_store: true,
    })
}

/// Each frame without its length.
fn frames(encoder: &mut Encoder, message: Message) -> Vec<Bytes> {
    let frame = |body: Bytes| {
        let frame = [encoder.header(&body), body].concat();
        assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
        assert!(frame.len() <= limits::FRAME_BYTES);
        Bytes::from(frame).slice(4..)
    };
    message.encode().into_iter().map(frame).collect()
}

fn round_trip(delta: Delta) -> Vec<Delta> {
    let mut decoder = Decoder::default();
    let decode = |frame| match decoder.decode(frame) {
        Ok(Some(Message::Delta(delta))) => delta,
        other => panic!("{other:?}"),
    };
    frames(&mut Encoder::default(), Message::Delta(delta)).into_iter().map(decode).collect()
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..100u64, any::<u64>(), u64::MAX - 2..=u64::MAX]
}

fn rows<T: std::fmt::Debug>(
    value: impl Strategy<Value = T>,
) -> impl Strategy<Value = Vec<(RangeId, T)>> {
    vec((number().prop_map(RangeId), value), 0..300)
}

prop_compose! {
    fn group()(
        id: u32, create in proptest::option::of(".{0,8}"), closed in number(),
        added in rows(number().prop_map(Lai)), advanced in rows(number()), lease_expired: Option<bool>,
    ) -> GroupDelta {
        GroupDelta { id: GroupId(id), create, added, advanced, closed: Timestamp(closed), lease_expired }
    }
}

prop_compose! {
    fn delta()(
        restart: bool, removed in vec(number().prop_map(RangeId), 0..300), groups in vec(group(), 0..3),
        active in rows(proptest::sample::select(&Reason::ALL[..])),
        promises in rows((number(), number()).prop_map(|(lai, at)| Promise { lai: Lai(lai), closed: Timestamp(at) })),
    ) -> Delta {
        Delta { restart, removed, active, groups, promises }
    }
}

proptest! {
    #[test]
    fn a_delta_survives_the_round_trip(mut delta in delta()) {
        let decoded = round_trip(delta.clone());
        delta.sort();
        prop_assert_eq!(decoded, [delta]);
    }

    #[test]
    fn parts_keep_every_entry_and_timestamps_for_last(delta in delta(), limit in 1..500usize) {
        let parts = delta.clone().split(limit);
        let (last, earlier) = parts.split_last().unwrap();
        prop_assert!(parts.iter().all(|part| part.entries() <= limit));
        let sorted = |mut ranges: Vec<_>| { ranges.sort(); ranges };
        prop_assert_eq!(sorted(parts.iter().flat_map(Delta::ranges).collect()), sorted(delta.ranges().collect()));
        prop_assert!(earlier.iter().flat_map(|part| &part.groups).all(|group| group.closed == Timestamp::NONE));
        for group in delta.groups.iter().filter(|group| group.closed != Timestamp::NONE) {
            prop_assert!(last.groups.iter().any(|g| (g.id, g.closed) == (group.id, group.closed)));
        }
        prop_assert_eq!(parts.iter().rposition(|part| part.restart), delta.restart.then_some(0));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_bounded(delta in delta(), damage in vec(any::<(usize, u8)>(), 1..4)) {
        let mut frame = frames(&mut Encoder::default(), Message::Delta(delta))[0].to_vec();
        let length = frame.len();
        damage.into_iter().for_each(|(at, byte)| frame[at % length] = byte);
        if let Ok(Some(Message::Delta(delta))) = Decoder::default().decode(frame.into()) {
            prop_assert!(delta.entries() <= limits::FRAME_ENTRIES);
        }
    }
}

#[test]
fn the_largest_entries_span_bounded_frames() {
    let scatter =
        |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31).wrapping_mul(n | 1);
    let promise =
        |n| Promise { lai: Lai(scatter(n + 1) | 1 << 63), closed: Timestamp(scatter(n + 2)) };
    let promises = (0..50_000).map(|n| (RangeId(scatter(3 * n)), promise(3 * n))).collect();
    let mut delta = Delta { promises, ..Delta::default() };
    let parts = round_trip(delta.clone());
    delta.sort();
    assert_eq!(parts.len(), 4);
    assert!(parts.into_iter().flat_map(|part| part.promises).eq(delta.promises));
}

#[test]
fn a_missing_or_repeated_frame_is_a_gap() {
    let mut encoder = Encoder::default();
    let [first, _, third] = [1, 2, 3].map(|at| frames(&mut encoder, heartbeat(at)).remove(0));
    let mut decoder = Decoder::default();
    assert_eq!(decoder.decode(first.clone()).unwrap(), Some(heartbeat(1)));
    assert!(matches!(decoder.decode(third), Err(FrameError::Gap { expected: 1, got: 2 })));
    assert!(matches!(decoder.decode(first), Err(FrameError::Gap { expected: 1, got: 0 })));
}

#[test]
fn a_hello_survives_the_round_trip() {
    let hello = Message::Hello { cluster: "east".into(), node: NodeId(u64::MAX) };
    let frame = frames(&mut Encoder::default(), hello.clone()).remove(0);
    assert_eq!(Decoder::default().decode(frame).unwrap(), Some(hello));
}

/// A frame whose delta has this `removed` table.
fn removing(rows: &[u8]) -> Result<Option<Message>, FrameError> {
    let nest = |tag: u8, inner: &[u8]| [&[tag, inner.len() as u8], inner].concat();
    Decoder::default().decode(nest(0x22, &nest(0x12, rows)).into())
}

#[test]
fn a_count_is_checked_before_it_sizes_anything() {
    assert!(matches!(
        removing(&[0x08, 0xff, 0xff, 0xff, 0xff, 0x0f]),
        Err(FrameError::TooManyEntries)
    ));
    assert!(matches!(removing(&[0x08, 2, 0x12, 3, 0x0a, 1, 7]), Err(FrameError::ColumnLength)));
    assert!(matches!(removing(&[0x08, 1, 0x12, 4, 0x0a, 2, 7, 7]), Err(FrameError::ColumnLength)));
}

#[test]
fn a_column_may_not_decompress_beyond_its_rows() {
    // A zstd frame of one run-length block, which is 100,000 zeros.
    let bomb = [0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0xa0, 0x86, 0x01, 0x00, 0x03, 0x35, 0x0c, 0x00];
    let rows = [&[0x08, 1, 0x12, 15, 0x12, 13], &bomb[..]].concat();
    let Err(FrameError::Decompress(error)) = removing(&rows) else { panic!("it was accepted") };
    assert!(error.to_string().contains("too small"), "{error}");
}
