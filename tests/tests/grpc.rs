//! The calls of the gRPC API, against real sidecars.

use std::{thread, time::Duration};

use closedts_tests::{
    cluster::{PATIENCE, Sidecar, cluster, eventually, planned},
    promise::{close, lead, promise},
    store::{Call, block_on, read},
};
use closedts_wire::{
    Timestamp,
    api::{self, verdict::Outcome},
    limits,
};
use tonic::Code;

const MS: i64 = 1_000_000;

fn until_waiting(sidecar: &Sidecar, calls: f64) {
    eventually("the calls wait", || sidecar.metric("closedts_waiters", &[]) == Some(calls));
}

#[test]
fn the_first_tick_comes_at_once_with_each_policys_target() {
    let [mut a] = planned();
    a.settings =
        "interval = \"1h\"\n[policies.near]\nlag = \"250ms\"\n[policies.ahead]\nlead = \"1s\""
            .into();
    a.start();
    let before = Timestamp::wall();
    let targets = a.store().publish().reply().targets;
    assert_eq!(
        targets.keys().collect::<Vec<_>>(),
        ["ahead", "near"],
        "naming a policy replaces the defaults"
    );
    for (name, offset) in [("near", -250 * MS), ("ahead", 1000 * MS)] {
        assert_eq!(targets[name].offset_nanos, offset);
        assert!(
            (before..=Timestamp::wall())
                .contains(&Timestamp(targets[name].timestamp).offset(-offset))
        );
    }
}

#[test]
fn ticks_are_skipped_until_a_promise_arrives() {
    let [a, b] = cluster();
    let (mut silent, mut answering) = (a.store().publish(), b.store().publish());
    silent.reply();
    for _ in 0..10 {
        answering.reply();
        answering.send(promise());
    }
    let answered = Timestamp::wall();
    silent.send(promise());
    let target = silent.reply().targets["regional"];
    assert!(Timestamp(target.timestamp).offset(-target.offset_nanos) >= answered);
}

#[test]
fn the_automatic_lead_uses_the_measured_round_trip() {
    let [mut a, mut b] = planned();
    a.start();
    let lead = || a.store().publish().reply().targets["global"].offset_nanos;
    assert_eq!(lead(), 770 * MS);
    b.start();
    eventually("the lead shrinks", || (545 * MS..700 * MS).contains(&lead()));
}

#[test]
fn a_new_publish_call_aborts_the_one_before() {
    let [a] = cluster();
    let (store, mut old) = (a.store(), a.store().publish());
    let _report = store.report([(7, 5)]);
    old.send(lead([(7, 5)]).close(100));
    store.reaches(7, 100);
    let mut new = store.publish();
    assert_eq!(old.failure().code(), Code::Aborted);
    new.send(close(200).inactive(7, 5));
    assert_eq!(new.failure().message(), "range 7 is not declared");
    store.reaches(7, 100);
}

#[test]
fn a_bad_promise_ends_that_call_only() {
    let [a] = cluster();
    let store = a.store();
    let (mut publish, mut report) = (store.publish(), store.report([(7, 5)]));
    publish.send(lead([(7, 5)]).close(100));
    publish.send(close(200).inactive(7, 4));
    let status = publish.failure();
    assert_eq!(
        (status.code(), status.message()),
        (Code::InvalidArgument, "range 7: LAI 4 is below the last one given, 5")
    );
    report.applied([(7, 6)]);
    store.reaches(7, 100);
    let publish = store.publish();
    publish.send(lead([(7, 6)]).close(300));
    store.reaches(7, 300);
}

#[test]
fn a_message_may_be_larger_than_grpcs_default_limit() {
    let [a, b] = cluster();
    let ranges = || (1..=400_000).map(|range| (range << 32, 1 << 40));
    let (publish, _report) = (a.store().publish(), b.store().report(ranges()));
    publish.send(lead(ranges()).close(100));
    let reads: Vec<_> = ranges().map(|(range, _)| read(range, 100)).collect();
    let verdicts = b.store().check(&reads, PATIENCE).unwrap();
    assert_eq!(
        verdicts.iter().filter(|verdict| verdict.outcome() == Outcome::Serve).count(),
        400_000
    );
}

#[test]
fn replicas_belong_to_their_report_call() {
    let [a] = cluster();
    let store = a.store();
    let mut old = store.report([(7, 5), (8, 5)]);
    let publish = store.publish();
    publish.send(lead([(7, 5)]).close(100));
    store.reaches(7, 100);
    let new = store.report([(7, 4)]);
    assert_eq!(old.failure().code(), Code::Aborted);
    assert_eq!(
        [7, 8].map(|range| store.verdict(range, 100).outcome()),
        [Outcome::Behind, Outcome::NoReplica]
    );
    drop(new);
    eventually("the replica is forgotten", || {
        store.verdict(7, 100).outcome() == Outcome::NoReplica
    });
}

#[test]
fn each_reported_value_keeps_its_maximum_and_removals_apply_first() {
    let [a] = cluster();
    let store = a.store();
    let mut call = store.report([]);
    let mut report = |removed: &[u64], applied_lai, log_closed| {
        let replicas =
            vec![api::Replica { range_id: 7, applied_lai, log_closed, ..Default::default() }];
        call.request(api::ReplicaReport {
            removed: removed.into(),
            replicas,
            ..Default::default()
        });
        call.reply();
        let verdict = store.verdict(7, 1);
        (verdict.lai, verdict.closed)
    };
    assert_eq!(report(&[], 5, 100), (5, 100));
    assert_eq!(report(&[], 4, 200), (5, 200));
    assert_eq!(report(&[], 6, 150), (6, 200));
    assert_eq!(report(&[7, 99], 2, 50), (2, 50));
}

#[test]
fn a_batch_gets_one_verdict_for_each_read_in_order() {
    let [a, b] = cluster();
    let (publish, store) = (a.store().publish(), b.store());
    let _report = store.report([(1, 5), (2, 4)]);
    publish.send(lead([(1, 5), (2, 4)]).close(50));
    store.reaches(2, 50);
    publish.send(close(100).inactive(2, 5));
    store.reaches(1, 100);
    let reads = [
        (read(1, 100), Outcome::Serve, 100, 5),
        (read(1, 101), Outcome::NotClosed, 100, 0),
        (api::Read { uncertainty_limit: 101, ..read(1, 5) }, Outcome::NotClosed, 100, 0),
        (read(2, 100), Outcome::Behind, 50, 5),
        (read(2, 101), Outcome::NotClosed, 50, 0),
        (read(3, 1), Outcome::NoReplica, 0, 0),
        (read(3, 0), Outcome::LeaseholderOnly, 0, 0),
        (api::Read { kind: 1, ..read(1, 5) }, Outcome::LeaseholderOnly, 0, 0),
        (api::Read { kind: 99, ..read(1, 5) }, Outcome::LeaseholderOnly, 0, 0),
    ];
    let expected = reads.map(|(_, outcome, closed, lai)| api::Verdict {
        outcome: outcome.into(),
        closed,
        lai,
    });
    assert_eq!(store.check(&reads.map(|case| case.0), Duration::ZERO).unwrap(), expected);
    assert_eq!(b.metric("closedts_verdicts_total", &["leaseholder_only"]), Some(3.0));
}

#[test]
fn a_check_waits_for_every_read_that_may_yet_be_served() {
    let [a] = cluster();
    let store = a.store();
    let (publish, mut report) = (store.publish(), store.report([(1, 5), (2, 4), (3, 0)]));
    publish.send(lead([(1, 5), (2, 5)]).close(100));
    let timed_out = store.check(&[read(1, 200)], Duration::from_millis(20)).unwrap();
    assert_eq!(timed_out[0].outcome(), Outcome::NotClosed);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            store.check(&[read(2, 100), read(1, 200), read(3, 1), read(4, 1)], limits::WAIT)
        });
        until_waiting(&a, 1.0);
        publish.send(close(200));
        report.applied([(2, 5)]);
        report.request(api::ReplicaReport { removed: vec![3], ..Default::default() });
        let outcomes: Vec<_> =
            waiting.join().unwrap().unwrap().iter().map(api::Verdict::outcome).collect();
        assert_eq!(
            outcomes,
            [Outcome::Serve, Outcome::Serve, Outcome::NoReplica, Outcome::NoReplica]
        );
    });
}

#[test]
fn a_cancelled_check_stops_waiting() {
    let [a] = cluster();
    let (store, _report) = (a.store(), a.store().report([(7, 5)]));
    let request = api::CheckRequest {
        reads: vec![read(7, 1)],
        wait: Some(limits::WAIT.try_into().unwrap()),
        ..Default::default()
    };
    let call =
        closedts_tests::store::RUNTIME.spawn(async move { store.receiver().check(request).await });
    until_waiting(&a, 1.0);
    call.abort();
    until_waiting(&a, 0.0);
}

#[test]
fn a_check_past_a_limit_is_refused() {
    let [a] = cluster();
    let store = a.store();
    let too_long = store.check(&[], limits::WAIT + Duration::from_nanos(1)).unwrap_err();
    assert_eq!(
        (too_long.code(), too_long.message()),
        (Code::InvalidArgument, "wait must be from 0 to 600 s")
    );
    let mut negative =
        api::CheckRequest { reads: vec![], wait: Some(Default::default()), ..Default::default() };
    negative.wait.as_mut().unwrap().seconds = -1;
    assert_eq!(
        block_on(store.receiver().check(negative)).unwrap_err().code(),
        Code::InvalidArgument
    );
    let too_many =
        store.check(&vec![read(0, 0); limits::READS_PER_BATCH + 1], Duration::ZERO).unwrap_err();
    assert_eq!(too_many.message(), "a batch has at most 1048576 items, not 1048577");
}

#[test]
fn a_replaced_calls_replicas_are_forgotten_even_while_its_last_report_is_applied() {
    let [a] = cluster();
    let store = a.store();
    let (publish, old) = (store.publish(), store.report([(7, 5)]));
    publish.send(lead([(7, 5)]).close(100));
    store.reaches(7, 100);
    let replicas =
        (8..1_000_000).map(|range_id| api::Replica { range_id, ..Default::default() }).collect();
    old.request(api::ReplicaReport { replicas, ..Default::default() });
    eventually("the report is being applied", || {
        store.verdict(8, 1).outcome() == Outcome::NotClosed
    });
    let _unacknowledged =
        block_on(store.receiver().report(futures_util::stream::pending())).unwrap();
    assert_eq!(store.verdict(7, 100).outcome(), Outcome::NoReplica);
}

#[test]
fn a_stream_of_checks_is_answered_in_order() {
    let [a] = cluster();
    let store = a.store();
    let (publish, _report) = (store.publish(), store.report([(7, 5)]));
    publish.send(lead([(7, 5)]).close(100));
    let request = |at, wait: Duration| api::CheckRequest {
        reads: vec![read(7, at)],
        wait: wait.try_into().ok(),
        ..Default::default()
    };
    let requests =
        futures_util::stream::iter([request(100, PATIENCE), request(101, Duration::ZERO)]);
    let mut responses = block_on(store.receiver().check_stream(requests)).unwrap().into_inner();
    let mut next =
        || block_on(responses.message()).unwrap().map(|response| response.verdicts[0].outcome());
    assert_eq!([next(), next(), next()], [Some(Outcome::Serve), Some(Outcome::NotClosed), None]);
}

#[test]
fn negotiate_and_watch_take_the_lowest_closed_timestamp() {
    let [a] = cluster();
    let store = a.store();
    let (publish, report) = (store.publish(), store.report([(1, 5), (2, 5)]));
    publish.send(lead([(1, 5), (2, 5)]).close(100));
    publish.send(close(200).active_at(2, 5, 150));
    store.reaches(1, 200);
    let negotiate = |ranges: &[u64], oldest| {
        block_on(store.receiver().negotiate(api::NegotiateRequest {
            range_ids: ranges.into(),
            oldest,
            ..Default::default()
        }))
        .map(|r| r.into_inner())
    };
    assert_eq!(negotiate(&[1, 2], 150).unwrap().timestamp, 150);
    let stale = negotiate(&[1, 2], 151).unwrap();
    assert_eq!((stale.timestamp, stale.stale_range_id, stale.verdict.unwrap().closed), (0, 2, 150));
    assert_eq!(negotiate(&[], 1).unwrap_err().code(), Code::InvalidArgument);

    let watch = || {
        block_on(
            store
                .receiver()
                .watch(api::WatchRequest { range_ids: vec![1, 2], ..Default::default() }),
        )
        .unwrap()
        .into_inner()
    };
    let (mut watermarks, cancelled) = (watch(), watch());
    until_waiting(&a, 2.0);
    drop(cancelled);
    until_waiting(&a, 1.0);
    let mut next = || {
        block_on(watermarks.message())
            .map(|mark| mark.unwrap().closed)
            .map_err(|status| status.code())
    };
    assert_eq!(next(), Ok(150));
    publish.send(close(300).inactive(2, 5));
    assert_eq!(next(), Ok(300));
    drop(report);
    assert_eq!(next(), Err(Code::NotFound));
}

#[test]
fn follow_gives_the_current_state_and_then_changes_that_name_no_idle_range() {
    let [a, b] = cluster();
    let (publish, _report) = (a.store().publish(), b.store().report([(7, 5)]));
    publish.send(lead([(7, 5), (8, 5)]).close(100));
    b.store().reaches(7, 100);
    let mut updates =
        block_on(b.store().receiver().follow(api::FollowRequest::default())).unwrap().into_inner();
    assert!(block_on(updates.message()).unwrap().unwrap().restart_all);
    let mut from_a = || loop {
        let update = block_on(updates.message()).unwrap().unwrap();
        if update.sender == 1 {
            let group = &update.groups.iter().find(|group| group.closed != 0).unwrap();
            return (group.range_ids.len(), group.lais.clone(), group.closed);
        }
    };
    assert_eq!(from_a(), (2, vec![5, 5], 100));
    publish.send(close(200));
    assert_eq!(from_a(), (0, vec![], 200));
    publish.send(close(300).inactive(8, 9));
    assert_eq!(from_a(), (1, vec![9], 300));
}

#[test]
fn the_socket_serves_health_and_reflection() {
    use tonic_health::pb::{
        HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
    };
    use tonic_reflection::pb::v1::{
        ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
        server_reflection_request::MessageRequest,
    };
    let [a] = cluster();
    let health =
        block_on(HealthClient::new(a.store().0).check(HealthCheckRequest::default())).unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    let list = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut reflection = ServerReflectionClient::new(a.store().0);
    let mut answers =
        block_on(reflection.server_reflection_info(futures_util::stream::iter([list])))
            .unwrap()
            .into_inner();
    let services = format!("{:?}", block_on(answers.message()).unwrap());
    assert!(
        ["closedts.v1.Sender", "closedts.v1.Receiver", "closedts.admin.v1.Admin"]
            .iter()
            .all(|name| services.contains(name))
    );
}

#[test]
fn thousands_of_tiny_messages_may_queue_behind_one_that_waits() {
    const QUEUED: usize = 10_000;
    let [a] = cluster();
    let (store, mut report) = (a.store(), a.store().report([(7, 5)]));
    let (requests, stream) = tokio::sync::mpsc::channel(1);
    let responses = block_on(
        store.receiver().check_stream(tokio_stream::wrappers::ReceiverStream::new(stream)),
    );
    let mut call = Call { requests, replies: responses.unwrap().into_inner() };
    call.request(api::CheckRequest {
        reads: vec![read(7, 1)],
        wait: limits::WAIT.try_into().ok(),
        ..Default::default()
    });
    for _ in 0..QUEUED {
        call.request(api::CheckRequest::default());
        // A round trip on the same connection keeps the messages in frames of their own.
        store.check(&[], Duration::ZERO).unwrap();
    }
    report.request(api::ReplicaReport { removed: vec![7], ..Default::default() });
    report.reply();
    assert_eq!((0..=QUEUED).map(|_| call.reply().verdicts.len()).sum::<usize>(), 1);
}
