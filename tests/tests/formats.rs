//! Version 1 of each format, byte for byte. A change here breaks a rolling upgrade or stored data.

use closedts_node::{Command, DecodeError, Lease, LeaseRecord, LeaseRequest, RangeState};
use closedts_tests::{
    promise::{REGIONAL, promise},
    scene::{A, B, Scene, at, ms},
};
use closedts_wire::{
    Delta, GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Timestamp, api,
    codec::{Decoder, Encoder, Message},
};

/// Field 99, a varint, which no version 1 message has.
const UNKNOWN_FIELD: [u8; 3] = [0x98, 0x06, 0x01];

/// Returns the pinned bytes, with a field from the future added.
#[track_caller]
fn pinned(name: &str, bytes: &[u8]) -> Vec<u8> {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let golden = include_str!("formats/version-1.txt")
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    assert_eq!(Some(&*hex), golden, "{name}");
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
        ("frame/heartbeat", Message::Heartbeat(Timestamp(1000))),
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
        },
    );
    let refusals =
        Some(api::Refusals { not_closed: 5, behind: 6, no_replica: 7, leaseholder_only: 8 });
    let replicas = vec![api::Replica { range_id: 2, applied_lai: 3, log_closed: 4 }];
    check("ReplicaReport", api::ReplicaReport { removed: vec![1], replicas, refusals });
    let reads = vec![api::Read {
        range_id: 1,
        timestamp: 2,
        uncertainty_limit: 3,
        kind: api::read::Kind::NonMvcc.into(),
    }];
    check("CheckRequest", api::CheckRequest { reads, wait: ms(1500).try_into().ok() });
    let verdict = api::Verdict { outcome: api::verdict::Outcome::Behind.into(), closed: 1, lai: 2 };
    check("CheckResponse", api::CheckResponse { verdicts: vec![verdict] });
    let update = api::Update {
        restart_all: true,
        sender: 1,
        restart: true,
        removed: vec![2],
        active: vec![api::HeldRange { range_id: 3, reason: Reason::LeaseExpired.into() }],
        groups: vec![api::GroupUpdate {
            group: 4,
            policy: Some(REGIONAL.into()),
            range_ids: vec![5],
            lais: vec![6],
            closed: 7,
        }],
        promises: vec![api::RangePromise { range_id: 8, lai: 9, closed: 10 }],
    };
    check("Update", update);
    check("NegotiateRequest", api::NegotiateRequest { range_ids: vec![1], oldest: 2 });
    check(
        "NegotiateResponse",
        api::NegotiateResponse { timestamp: 1, stale_range_id: 2, verdict: Some(verdict) },
    );
    check("WatchRequest", api::WatchRequest { range_ids: vec![1] });
    check("Watermark", api::Watermark { closed: 1 });
    check(
        "AppliedWrites",
        api::AppliedWrites {
            writes: vec![api::AppliedWrite { range_id: 1, lai: 2, timestamp: 3 }],
            skipped: 4,
        },
    );
}

#[test]
fn replicated_state() {
    macro_rules! check {
        ($type:ident, $name:expr, $value:expr) => {{
            let value = $value;
            assert_eq!(
                $type::decode(&pinned(&format!("replicated/{}", $name), &value.encode())).unwrap(),
                value
            );
            value
        }};
    }
    let mut scene = Scene::led(REGIONAL, 200);
    scene.restart(B, REGIONAL, 100);
    let commit = |scene: &mut Scene, name, command: Command| {
        scene.commit(&check!(Command, name, command)).unwrap()
    };
    let range = scene.range(A, 1);
    commit(&mut scene, "write", range.write(at(100)).unwrap().propose().unwrap());
    commit(&mut scene, "renew", range.renew(ms(200)).unwrap());
    commit(&mut scene, "supersede", range.supersede().unwrap());
    commit(&mut scene, "split", range.split(RangeId(2)).unwrap());
    let freeze = scene.range(A, 2).freeze(&scene.state(A, 1)).unwrap();
    commit(&mut scene, "freeze", freeze);
    let frozen = check!(RangeState, "frozen-state", scene.state(A, 2));
    let [abort, merge] = [range.abort_merge().unwrap(), range.merge(&frozen).unwrap()];
    commit(&mut scene, "abort-merge", abort);
    _ = check!(Command, "merge", merge);
    _ = check!(Command, "thaw", scene.range(A, 2).thaw(&frozen, &scene.state(A, 1)).unwrap());

    scene.commit_lease(check!(LeaseRequest, "acquire-shared", scene.node(B).heartbeat(ms(100))));
    _ = check!(LeaseRequest, "renew-shared", scene.node(B).heartbeat(ms(100)));
    scene.commit_lease(scene.node(B).replace_shared_lease(ms(150)));
    let lease = check!(Lease, "shared-lease", scene.node(B).shared_lease(NodeId(1)).unwrap());
    commit(&mut scene, "transfer", range.transfer(lease).unwrap());
    scene.set_time(900);
    let Err(closedts_node::AcquireError::RevokeFirst(revoke)) = range.acquire(scene.lease(A, 999))
    else {
        panic!()
    };
    scene.commit_lease(check!(LeaseRequest, "revoke", revoke));
    check!(LeaseRecord, "record", scene.records[B]);
    let takeover = range.acquire(scene.lease(A, 999)).unwrap();
    commit(&mut scene, "takeover", takeover);
    let state = check!(RangeState, "state", scene.state(A, 1));

    assert_eq!(
        RangeState::decode(&[&state.encode()[..], &[0x08, 2]].concat()),
        Err(DecodeError::Version(2))
    );
    assert_eq!(Command::decode(&[0x08, 1]), Err(DecodeError::Missing("action")));
}
