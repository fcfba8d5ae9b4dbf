//! Version 1 of each format, byte for byte. A change here breaks a rolling upgrade or stored data.

use closedts_node::{Command, DecodeError, Lease, LeaseRecord, LeaseRequest, RangeState, Rejected};
use closedts_tests::{
    promise::{REGIONAL, promise},
    scene::{A, B, Scene, ms},
};
use closedts_wire::{
    Delta, GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Timestamp, api,
    clock::{Heartbeat, Report},
    codec::{Decoder, Encoder, Message},
};

/// Field 99, a varint, which no version 1 message has.
const UNKNOWN_FIELD: [u8; 3] = [0x98, 0x06, 0x01];

fn golden(name: &str) -> Vec<u8> {
    let mut lines = include_str!("formats/version-1.txt").lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).expect(name);
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// Returns the pinned bytes, with a field from the future added.
#[track_caller]
fn pinned(name: &str, bytes: &[u8]) -> Vec<u8> {
    assert_eq!(bytes, golden(name), "{name}");
    [bytes, &UNKNOWN_FIELD].concat()
}

#[test]
fn peer_frames() {
    let group = GroupDelta {
        id: GroupId(1),
        create: Some(REGIONAL.into()),
        added: vec![(RangeId(7), Lai(300)), (RangeId(9), Lai(5))],
        advanced: vec![(RangeId(11), 2)],
        closed: Timestamp(1000),
        lease_expired: None,
    };
    let promise =
        |range, closed| (RangeId(range), Promise { lai: Lai(4), closed: Timestamp(closed) });
    let delta = Delta {
        restart: true,
        removed: vec![RangeId(3), RangeId(u64::MAX)],
        active: vec![(RangeId(5), Reason::Frozen)],
        groups: vec![group],
        promises: vec![promise(5, 900), promise(6, 800)],
    };
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    for (name, message) in [
        ("frame/hello", Message::Hello { cluster: "default".into(), node: NodeId(2) }),
        (
            "frame/heartbeat",
            Message::Heartbeat(Heartbeat {
                clock: Report { earliest: Timestamp(1000), ..Report::default() },
                ..Heartbeat::default()
            }),
        ),
        ("frame/delta", Message::Delta(delta)),
    ] {
        let body = message.clone().encode().remove(0);
        let frame = pinned(name, &[encoder.header(&body), body].concat());
        assert_eq!(decoder.decode(frame[4..].to_vec().into()).unwrap(), Some(message));
    }
    let unknown_body = [&[0x08, 3][..], &UNKNOWN_FIELD].concat();
    assert_eq!(decoder.decode(unknown_body.into()).unwrap(), None);
}

/// Another zstd may compress differently, so only the reading of this is pinned.
#[test]
fn a_compressed_column() {
    let run_of_1000_ones = [0x28, 0xb5, 0x2f, 0xfd, 0x60, 0xe8, 0x02, 0x43, 0x1f, 0x00, 0x01];
    let frame =
        [&[0x22, 20, 0x12, 18, 0x08, 0xe8, 0x07, 0x12, 13, 0x12, 11][..], &run_of_1000_ones]
            .concat();
    let removed = (1..=1000).map(RangeId).collect();
    assert_eq!(
        Decoder::default().decode(frame.into()).unwrap(),
        Some(Message::Delta(Delta { removed, ..Delta::default() }))
    );
}

#[test]
fn grpc_messages() {
    fn check<M: prost::Message + Default + PartialEq + std::fmt::Debug>(name: &str, message: M) {
        assert_eq!(
            M::decode(&*pinned(&format!("grpc/{name}"), &message.encode_to_vec())).unwrap(),
            message
        );
    }
    let draft =
        promise().lease(1, 2).dropped(3).range(4, REGIONAL, 1).followers(&[5]).active_at(4, 6, 7);
    check("Promise", draft.inactive(8, 9).close(10).0);
    check(
        "Tick",
        api::Tick {
            targets: [(REGIONAL.into(), api::Target { timestamp: 1, offset_nanos: -2 })].into(),
            interval_nanos: 3,
            clock: None,
        },
    );
    let refusals = Some(api::Refusals {
        not_closed: 5,
        behind: 6,
        no_replica: 7,
        leaseholder_only: 8,
        clock_not_trusted: 0,
        locked: 0,
    });
    let replicas =
        vec![api::Replica { range_id: 2, applied_lai: 3, log_closed: 4, ..Default::default() }];
    check(
        "ReplicaReport",
        api::ReplicaReport { removed: vec![1], replicas, refusals, ..Default::default() },
    );
    let reads = vec![api::Read {
        range_id: 1,
        timestamp: 2,
        uncertainty_limit: 3,
        kind: api::read::Kind::NonMvcc.into(),
    }];
    check(
        "CheckRequest",
        api::CheckRequest { reads, wait: ms(1500).try_into().ok(), ..Default::default() },
    );
    let verdict = api::Verdict { outcome: api::verdict::Outcome::Behind.into(), closed: 1, lai: 2 };
    check("CheckResponse", api::CheckResponse { requested: vec![], verdicts: vec![verdict] });
    let update = api::Update {
        restart_all: true,
        sender: 1,
        restart: true,
        removed: vec![2],
        active: vec![api::HeldRange { range_id: 3, reason: Reason::LeaseExpired as i32 }],
        groups: vec![api::GroupUpdate {
            group: 4,
            policy: Some(REGIONAL.into()),
            range_ids: vec![5],
            lais: vec![6],
            closed: 7,
        }],
        promises: vec![api::RangePromise { range_id: 8, lai: 9, closed: 10 }],
        timestamps: vec![],
    };
    check("Update", update);
    check(
        "NegotiateRequest",
        api::NegotiateRequest { range_ids: vec![1], oldest: 2, ..Default::default() },
    );
    check(
        "NegotiateResponse",
        api::NegotiateResponse { timestamp: 1, stale_range_id: 2, verdict: Some(verdict) },
    );
    check("WatchRequest", api::WatchRequest { range_ids: vec![1], ..Default::default() });
    check("Watermark", api::Watermark { closed: 1 });
    check(
        "AppliedWrites",
        api::AppliedWrites {
            writes: vec![api::AppliedWrite { range_id: 1, lai: 2, timestamp: 3 }],
            skipped: 4,
            splits: Vec::new(),
        },
    );
    let splits = vec![api::AppliedSplit { range_id: 1, lai: 2, right_range_id: 3 }];
    assert_eq!(
        prost::Message::encode_to_vec(&api::AppliedWrites { splits, ..Default::default() }),
        [0x1a, 6, 8, 1, 0x10, 2, 0x18, 3]
    );
}

/// The bytes are what the first release wrote, for one history of two ranges and one shared lease.
#[test]
fn replicated_state() {
    macro_rules! open {
        ($type:ident, $name:expr) => {{
            let name = format!("replicated/{}", $name);
            let value = $type::decode(&golden(&name)).unwrap();
            assert_eq!($type::decode(&pinned(&name, &value.encode())).unwrap(), value);
            value
        }};
    }
    let mut scene = Scene::led(REGIONAL, 200);
    for name in ["write", "renew", "supersede", "split", "freeze"] {
        scene.commit(&open!(Command, name)).unwrap();
    }
    assert_eq!(scene.state(B, 2), open!(RangeState, "frozen-state"));
    scene.commit(&open!(Command, "abort-merge")).unwrap();
    assert_eq!(scene.commit(&open!(Command, "merge")), Err(Rejected::RangeChanged));
    for name in ["thaw", "transfer", "takeover"] {
        scene.commit(&open!(Command, name)).unwrap();
    }
    let state = open!(RangeState, "state");
    assert_eq!(scene.state(B, 1), state);

    let mut first = LeaseRecord::new(NodeId(1));
    let [acquire, renew, revoke] =
        ["acquire-shared", "renew-shared", "revoke"].map(|name| open!(LeaseRequest, name));
    let outcomes =
        [renew, acquire, renew, acquire, revoke].map(|request| first.apply(&request).is_ok());
    assert_eq!(outcomes, [false, true, true, false, false]);
    assert!(open!(LeaseRecord, "record").apply(&revoke).is_err(), "it is revoked already");
    assert_eq!(open!(Lease, "shared-lease").holder(), NodeId(1));

    assert_eq!(
        RangeState::decode(&[&state.encode()[..], &[0x08, 2]].concat()),
        Err(DecodeError::Version(2))
    );
    assert_eq!(Command::decode(&[0x08, 1]), Err(DecodeError::Missing("action")));
}

/// A replica of the first release skips field 8 of both messages, and so never stores it.
#[test]
fn a_lease_record_takes_the_same_requests_with_and_without_its_past_epochs() {
    #[derive(prost::Message)]
    struct FirstRecord {
        #[prost(uint32, tag = "1")]
        version: u32,
        #[prost(uint64, tag = "2")]
        holder: u64,
        #[prost(fixed64, tag = "3")]
        incarnation: u64,
        #[prost(uint64, tag = "4")]
        epoch: u64,
        #[prost(fixed64, tag = "5")]
        expiration: u64,
        #[prost(bool, tag = "6")]
        revoked: bool,
        #[prost(fixed64, tag = "7")]
        earlier_expiration: u64,
    }
    let as_first_release = |record: &LeaseRecord| {
        let first: FirstRecord = prost::Message::decode(&*record.encode()).unwrap();
        LeaseRecord::decode(&prost::Message::encode_to_vec(&first)).unwrap()
    };
    let mut scene = Scene::new(REGIONAL, 100);
    let (mut old, mut requests) = (scene.records[A], Vec::new());
    for round in 0..30 {
        scene.set_time(100 + 20 * round);
        requests
            .extend([scene.node(A).heartbeat(ms(90)), scene.node(A).replace_shared_lease(ms(90))]);
        for &request in requests.iter().rev().take(5) {
            assert_eq!(old.apply(&request).is_ok(), scene.commit_lease(request));
            old = as_first_release(&old);
            assert_eq!(as_first_release(&scene.records[A]), old);
        }
    }
    assert_ne!(scene.records[A], old, "the record has past epochs");
    assert_eq!(LeaseRecord::decode(&scene.records[A].encode()), Ok(scene.records[A]));
}
