//! Closing on request, and the router.

use std::time::{Duration, Instant};

use closedts_node::{
    Declined, Grant, Limits, Lock, LockChange, Node, NodeId, Placement, RangeId, Read, ReadKind,
    Redirect, Request, Router, Timestamp, Unavailable, Uncertainty, testing::Cluster,
    transport::Config,
};
use closedts_tests::{
    cluster::{PATIENCE, Sidecar, Signal, cluster, eventually, new_node, planned},
    promise::{GLOBAL, REGIONAL, lead},
    replicated::{LEASE, Replicated},
    scene::{A, B, C, Scene, at, ms},
    store::{Call, RUNTIME, block_on, read},
};
use closedts_wire::{
    api::{self, verdict::Outcome},
    limits,
};

const ONE: RangeId = RangeId(1);
const MAX_OFFSET: Duration = Duration::from_millis(500);

/// Node 1 leads range 1. Node 2 is the one that asks.
fn scene(policy: &str) -> (Cluster, Replicated) {
    let cluster = Cluster::new(3);
    let range = Replicated::with_locks(0, 1, policy, &cluster.nodes());
    cluster.advance(ms(100));
    (cluster, range)
}

fn present(cluster: &Cluster) -> Request {
    cluster.node(2).request_present(&[ONE])
}

/// One round trip, and no tick.
fn answer(cluster: &Cluster, request: &mut Request) -> Result<Grant, Declined> {
    cluster.deliver();
    request.try_ready().map_err(|redirect| redirect.cause)
}

#[track_caller]
fn still_waits(cluster: &Cluster, request: &mut Request) {
    assert_eq!(answer(cluster, request).unwrap_err(), Declined::Deadline);
}

#[test]
fn on_request_the_present_takes_one_round_trip_and_pushes_no_writer_into_the_future() {
    let (cluster, mut range) = scene(REGIONAL);
    cluster.node(1).use_own_timestamp_cache();
    // The follower's clock has no part in it.
    cluster.drift_clock(2, ms(300));
    let (written, command) = range.propose();
    range.commit(&command, &[]);
    let mut request = present(&cluster);
    let late = Redirect { range: ONE, leaseholder: Some(NodeId(1)), cause: Declined::Deadline };
    assert_eq!(request.try_ready().unwrap_err(), late);
    let grant = answer(&cluster, &mut request).unwrap();
    let at = grant.timestamp();
    assert!(at > written && at < cluster.node(1).clock().now());
    assert_eq!(
        grant.confirm(&range.state),
        Ok(Limits { global: at + MAX_OFFSET, local: Some(at) })
    );
    assert!(!range.leaseholder().write(cluster.node(1).clock().now()).unwrap().was_moved());
    assert!(range.leaseholder().write(written).unwrap().timestamp() > at);
    // The answer is a promise, which later reads can use, and the range is still in its group.
    assert_eq!(range.replicas[1].check(&Read::at(at)), Ok(at));
    cluster.advance(ms(5000));
    assert_eq!(range.replicas[1].explain().cause, "none");
}

#[test]
fn on_request_a_timestamp_is_asked_for_only_where_it_is_not_closed() {
    let (cluster, range) = scene(REGIONAL);
    let old = Read::at(range.replicas[1].closed());
    assert_eq!(
        cluster.node(2).request(&[ONE], &old).try_ready().unwrap().timestamp(),
        old.timestamp
    );
    let recent = cluster.now() - ms(10);
    let grant = answer(&cluster, &mut cluster.node(2).request(&[ONE], &Read::at(recent))).unwrap();
    assert_eq!(grant.timestamp(), recent);
    assert_eq!(range.leaseholder().write(recent).unwrap().timestamp(), recent.next());
}

#[test]
fn on_request_waits_for_earlier_writes_and_then_for_the_follower() {
    // A lead has closed the timestamp already, and its writes are in the uncertainty interval.
    for policy in [REGIONAL, "short lead"] {
        let cluster = Cluster::new(3);
        cluster.set_policy("short lead", closedts_node::testing::Policy::Lead(ms(200)));
        let mut range = Replicated::led_by(0, 1, policy, &cluster.nodes());
        cluster.advance(ms(100));
        let (_, command) = range.propose();
        let mut request = present(&cluster);
        still_waits(&cluster, &mut request);
        let (_, _concurrent) = range.propose();
        range.commit_on(..1, &command, &[]);
        still_waits(&cluster, &mut request);
        range.tell(1.., &[]);
        assert!(request.try_ready().is_ok(), "{policy}");
    }
}

#[test]
fn on_request_waits_for_earlier_locks_up_to_its_limit_and_for_no_later_one() {
    for raised_by in [0, 400] {
        let (cluster, mut range) = scene(REGIONAL);
        range.lock(b"a", 1);
        range.resolve(LockChange::Raised {
            transaction: 1,
            timestamp: cluster.now() + ms(raised_by),
        });
        let mut request = present(&cluster);
        still_waits(&cluster, &mut request);
        assert!(
            answer(&cluster, &mut cluster.node(2).ignoring_locks().request_present(&[ONE])).is_ok()
        );
        range.lock(b"b", 2);
        range.resolve(LockChange::Ended(b"a"));
        assert!(answer(&cluster, &mut request).is_ok());
    }
}

#[test]
fn on_request_waits_for_a_lock_that_was_evaluating_and_outlasts_the_leaseholders_patience() {
    let (cluster, mut range) = scene(REGIONAL);
    let write = range.leaseholder().write(cluster.now()).unwrap().into_owned();
    let mut request = present(&cluster);
    still_waits(&cluster, &mut request);
    let lock = Lock { key: b"a", transaction: 1, timestamp: write.timestamp() };
    range.commit(&write.propose().unwrap(), &[LockChange::Taken(lock)]);
    cluster.advance(3 * limits::REQUEST_WAIT);
    still_waits(&cluster, &mut request);
    range.resolve(LockChange::Raised { transaction: 1, timestamp: cluster.now() + LEASE });
    assert!(answer(&cluster, &mut request).is_ok());
}

#[test]
fn on_request_a_follower_waits_for_every_lock_if_its_leaseholder_knows_of_none() {
    let cluster = Cluster::new(2);
    let locks = closedts_node::Locks::new(&cluster.node(2));
    let range = Replicated::led_by(0, 1, REGIONAL, &cluster.nodes());
    let lock = Lock { key: b"a", transaction: 1, timestamp: cluster.now() + ms(400) };
    locks.set(&range.replicas[1], &range.state, &[lock]);
    let mut request = present(&cluster);
    still_waits(&cluster, &mut request);
    locks.set(&range.replicas[1], &range.state, &[]);
    assert!(request.try_ready().is_ok());
}

#[test]
fn on_request_a_set_reads_at_the_earliest_present_and_a_retry_keeps_its_observations() {
    let cluster = Cluster::new(3);
    let mut ranges = [0, 1, 2]
        .map(|leader| Replicated::led_by(leader, leader as u64, REGIONAL, &cluster.nodes()));
    cluster.drift_clock(3, ms(200));
    let (written, command) = ranges[2].propose();
    ranges[2].commit(&command, &[]);
    let grant =
        answer(&cluster, &mut cluster.node(2).request_present(&[0, 1, 2].map(RangeId))).unwrap();
    let first = grant.timestamp();
    assert!(first < cluster.now() + ms(1));
    let retry = grant.confirm(&ranges[2].state).unwrap().retry(first, written, written).unwrap();

    cluster.advance(ms(50));
    let (later, command) = ranges[2].propose();
    ranges[2].commit(&command, &[]);
    let grant = answer(&cluster, &mut grant.retry(retry)).unwrap();
    let limits = grant.confirm(&ranges[2].state).unwrap();
    assert_eq!(
        (grant.timestamp(), limits.global, limits.retry(retry, later, later)),
        (retry, first + MAX_OFFSET, None)
    );
    assert!(
        ranges.iter().all(|range| range.leaseholder().write(first).unwrap().timestamp() > retry)
    );
}

#[test]
fn on_request_a_value_from_before_the_lease_is_uncertain() {
    let (cluster, mut range) = scene(REGIONAL);
    cluster.drift_clock(1, ms(200));
    let (written, command) = range.propose();
    range.commit(&command, &[]);
    range.commit(&range.leaseholder().transfer(cluster.node(3).range_lease(LEASE)).unwrap(), &[]);
    let grant = answer(&cluster, &mut present(&cluster)).unwrap();
    assert!(
        grant.confirm(&range.state).unwrap().retry(grant.timestamp(), written, written).is_some()
    );
}

#[test]
fn on_request_a_grant_holds_for_one_generation() {
    let (cluster, mut left) = scene(REGIONAL);
    let grant = answer(&cluster, &mut present(&cluster)).unwrap();
    let right = left.split(2);
    assert_eq!(
        [&left, &right].map(|side| grant.confirm(&side.state)),
        [Err(Unavailable::RangeChanged); 2]
    );
}

#[test]
fn on_request_each_refusal_comes_at_once_and_names_its_cause() {
    let (cluster, mut range) = scene(REGIONAL);
    let (node, now) = (cluster.node(2), cluster.now());
    let refusal = |mut request| answer(&cluster, &mut request).unwrap_err();
    assert_eq!(refusal(node.request_present(&[])), Declined::NoRanges);
    assert_eq!(refusal(node.request_present(&[ONE, RangeId(9)])), Declined::NoReplica);
    assert_eq!(
        refusal(node.request(&[ONE], &Read { kind: ReadKind::Locking, ..Read::at(now) })),
        Declined::LeaseholderOnly
    );
    assert_eq!(refusal(node.request(&[ONE], &Read::at(now + ms(60_000)))), Declined::TooFarAhead);
    assert!(!range.leaseholder().write(now).unwrap().was_moved());

    cluster.partition([1]);
    assert_eq!(refusal(present(&cluster)), Declined::Unreachable);
    // The leaseholder itself needs no link.
    assert!(cluster.node(1).request_present(&[ONE]).try_ready().is_ok());
    cluster.heal();

    let transfer = range.leaseholder().transfer(cluster.node(3).range_lease(LEASE)).unwrap();
    assert_eq!(refusal(present(&cluster)), Declined::NoLease);
    range.commit_on(..1, &transfer, &[]);
    let mut request = present(&cluster);
    cluster.deliver();
    assert_eq!(request.try_ready().unwrap_err().leaseholder, Some(NodeId(3)));
}

#[test]
fn on_request_a_fenced_node_neither_answers_nor_asks_for_the_present() {
    for (fenced, cause) in [(1, Declined::NoLease), (2, Declined::ClockNotTrusted)] {
        let (cluster, _range) = scene(REGIONAL);
        cluster.drift_clock(fenced, ms(2000));
        cluster.advance(ms(1000));
        let now = cluster.now();
        let transaction = Uncertainty::transaction(now, MAX_OFFSET).read_at(now);
        for mut request in [present(&cluster), cluster.node(2).request(&[ONE], &transaction)] {
            assert_eq!(answer(&cluster, &mut request).unwrap_err(), cause);
        }
    }
}

#[test]
fn on_request_no_read_takes_an_answer_from_before_it_began() {
    let mut scene = Scene::led(REGIONAL, 10_000);
    let _earlier = scene.node(B).request_present(&[ONE]);
    let asked = scene.network.take_messages(B).remove(0);
    scene.network.deliver_message(B, asked);
    let old = scene.network.take_messages(A).remove(0);
    for restarts in [false, true] {
        if restarts {
            scene.restart(B, REGIONAL, 100);
        }
        let mut request = scene.node(B).request_present(&[ONE]);
        assert!(scene.network.deliver_message(A, old.clone()));
        assert_eq!(request.try_ready().unwrap_err().cause, Declined::Deadline);
    }
}

#[test]
fn on_request_a_flood_is_bounded_at_both_ends() {
    const EACH: usize = limits::OPEN_REQUESTS / 4;
    let mut scene = Scene::led(REGIONAL, 10_000);
    (2..=5).for_each(|range| (scene.create(range, REGIONAL), scene.acquire(A, range, 10_000)).1);
    let writes = Vec::from_iter((1..=5).map(|range| scene.propose(A, range, 100)));
    let follower = scene.node(B);
    let mut open: Vec<_> =
        (0..limits::OPEN_REQUESTS).map(|_| follower.request_present(&[ONE])).collect();
    let is_busy = |request: &mut Request| request.try_ready().unwrap_err().cause == Declined::Busy;
    assert!(is_busy(&mut follower.request_present(&[RangeId(2)])));
    let exchange = |scene: &mut Scene| {
        for from in [B, C, A] {
            let messages = scene.network.take_messages(from);
            assert!(messages.len() <= 5);
            messages
                .into_iter()
                .for_each(|message| assert!(scene.network.deliver_message(from, message)));
        }
    };
    // One range takes only its share at the leaseholder.
    exchange(&mut scene);
    open.retain_mut(|request| !is_busy(request));
    assert_eq!(open.len(), EACH);

    // Requests that their asker has given up still count there.
    for range in 2..=4 {
        let _given_up: Vec<_> =
            (0..EACH).map(|_| follower.request_present(&[RangeId(range)])).collect();
        exchange(&mut scene);
    }
    let [mut refused, mut other] =
        [B, C].map(|host| scene.node(host).request_present(&[RangeId(5)]));
    exchange(&mut scene);
    assert!(is_busy(&mut refused) && !is_busy(&mut other));
    writes.iter().for_each(|write| scene.commit(write).unwrap());
    exchange(&mut scene);
    assert!(open.iter_mut().chain([&mut other]).all(|request| request.try_ready().is_ok()));
}

#[test]
fn on_request_is_not_needed_for_a_busy_lead_range_to_be_as_fresh_as_expected() {
    let (cluster, mut range) = scene(GLOBAL);
    let mut in_flight = range.propose().1;
    for _ in 0..100 {
        cluster.advance(ms(2));
        let expected = Read::at(cluster.node(2).expected_closed(GLOBAL).unwrap());
        assert!(range.replicas[1].check(&expected).is_ok());
        range.commit(&in_flight, &[]);
        in_flight = range.propose().1;
    }
}

/// Nodes 1 and 3 have sidecars, and node 2 embeds its transport. Node `n` leads range `n`.
fn real_nodes() -> ([Sidecar; 3], [Node; 3], [Replicated; 3], impl Sized) {
    let mut plans: [Sidecar; 3] = planned();
    // Only the first tick comes in time, so nothing here can be waiting for one.
    plans.iter_mut().for_each(|plan| {
        plan.settings = "interval = \"1h\"\n[policies.regional]\nlag = \"3s\"".into()
    });
    plans[1].write_config(&plans[1].config());
    [0, 2].into_iter().for_each(|node| plans[node].start());
    let [(a, first), (b, second), (c, third)] = [1, 2, 3].map(new_node);
    let links = (
        first.connect(plans[0].socket()).unwrap(),
        second.embed(Config::load(plans[1].config_path()).unwrap()).unwrap(),
        third.connect(plans[2].socket()).unwrap(),
    );
    let nodes = [a, b, c];
    eventually("all are linked", || plans.iter().all(|plan| plan.links_up() == 4));
    let ranges =
        [0, 1, 2].map(|leader| Replicated::led_by(leader, 1 + leader as u64, REGIONAL, &nodes));
    (plans, nodes, ranges, links)
}

fn check(
    sidecar: &Sidecar,
    reads: &[api::Read],
    wait: Duration,
) -> tonic::Result<api::CheckResponse> {
    let wait = Some(wait.try_into().unwrap());
    let request = api::CheckRequest {
        reads: reads.into(),
        wait,
        close_on_request: true,
        ignore_locks: false,
    };
    block_on(sidecar.store().receiver().check(request)).map(tonic::Response::into_inner)
}

#[test]
fn on_request_works_through_the_library_by_sidecar_and_embedded_with_no_tick() {
    let (_plans, nodes, mut ranges, _links) = real_nodes();
    let ids = [1, 2, 3].map(RangeId);
    for node in &nodes {
        let proposed = ranges.each_ref().map(Replicated::propose);
        let mut request = node.request_present(&ids);
        assert_eq!(
            request.ready_blocking(Instant::now() + ms(20)).unwrap_err().cause,
            Declined::Deadline
        );
        ranges
            .iter_mut()
            .zip(&proposed)
            .for_each(|(range, (_, command))| range.commit(command, &[]));
        let grant = block_on(request.ready(Instant::now() + PATIENCE)).unwrap();
        assert!(proposed.iter().all(|&(written, _)| grant.timestamp() > written));
        assert!(ranges.iter().all(|range| grant.confirm(&range.state).is_ok()));
    }
}

#[test]
fn on_request_works_through_check_by_sidecar_and_embedded_with_no_tick() {
    let (mut plans, _nodes, mut ranges, _links) = real_nodes();
    // A transport learns who leads a range from a tick, and a reload brings the next one forward.
    for settings in ["10ms", "1h"] {
        for plan in &mut plans {
            plan.settings = format!("interval = \"{settings}\"\n[policies.regional]\nlag = \"3s\"");
            plan.write_config(&plan.config());
        }
        eventually("every range closes", || {
            ranges
                .iter()
                .flat_map(|range| &range.replicas)
                .all(|replica| replica.closed() > Timestamp::NONE)
        });
    }
    for plan in &plans {
        let written = ranges.each_mut().map(|range| {
            let (written, command) = range.propose();
            range.commit(&command, &[]);
            written
        });
        let recent = Timestamp::wall().0;
        let api::CheckResponse { verdicts, requested } =
            check(plan, &[read(1, 0), read(2, 0), read(3, 0), read(1, recent)], PATIENCE).unwrap();
        assert!(
            verdicts.iter().all(|verdict| verdict.outcome() == Outcome::Serve),
            "{requested:?}"
        );
        let at = requested[0].timestamp;
        assert_eq!(
            Vec::from_iter(requested.iter().map(|read| read.timestamp)),
            [at, at, at, recent]
        );
        for (node, read) in requested[..3].iter().enumerate() {
            assert!(at > written[node].0 && (at..=read.global_limit).contains(&read.local_limit));
            assert_eq!((read.leaseholder, read.generation), (Some(1 + node as u64), Some(0)));
            assert_eq!(verdicts[node].lai, ranges[node].state.applied().lai.0);
        }
    }
    let unasked = check(
        &plans[1],
        &[api::Read { uncertainty_limit: ranges[0].replicas[1].closed().0, ..read(1, 5) }],
        PATIENCE,
    )
    .unwrap()
    .requested[0];
    assert_eq!(
        (unasked.timestamp, unasked.local_limit, unasked.generation),
        (5, unasked.global_limit, None)
    );
    let _stuck = ranges[0].propose();
    let api::CheckResponse { verdicts, requested } =
        check(&plans[2], &[read(1, Timestamp::wall().0), read(9, 0)], ms(50)).unwrap();
    assert_eq!(
        [0, 1].map(|read| verdicts[read].outcome()),
        [Outcome::NotClosed, Outcome::NoReplica]
    );
    assert_eq!(
        (requested[0].declined(), requested[0].leaseholder),
        (api::Declined::Deadline, Some(1))
    );
    assert!(
        check(&plans[2], &[read(1, 0)], Duration::ZERO)
            .unwrap_err()
            .message()
            .contains("needs a wait")
    );
}

#[test]
fn on_request_a_leaseholder_that_does_not_know_the_message_is_found_out_at_once() {
    let [mut leader, follower] = cluster();
    let (publish, _report) = (leader.store().publish(), follower.store().report([(7, 5)]));
    publish.send(lead([(7, 5)]).close(100));
    follower.store().reaches(7, 100);
    let declined =
        || check(&follower, &[read(7, 0)], 2 * PATIENCE).unwrap().requested[0].declined();
    assert_eq!(declined(), api::Declined::Unsupported);
    let _only_for_releases = leader.store().relay();
    assert_eq!(declined(), api::Declined::Unsupported);
    leader.stop(Signal::TERM);
    eventually("the link is down", || follower.links_up() == 0);
    assert!(matches!(declined(), api::Declined::NoLease | api::Declined::Unreachable));
}

#[test]
fn on_request_concurrent_reads_share_about_one_message_a_millisecond() {
    const READS: usize = 20_000;
    let [leader, follower] = cluster();
    let Call { requests: answers, replies: mut messages } = leader.store().relay();
    block_on(answers.send(api::PeerMessage { answers_requests: true, ..Default::default() }))
        .unwrap();
    let (node, driver) = new_node(2);
    let _link = driver.connect(follower.socket()).unwrap();
    let _range = Replicated::led_by(0, 1, REGIONAL, &[new_node(1).0, node.clone()]);
    eventually("it is attached", || {
        node.status().interval.is_some() && node.clock().stamp().is_ok() && follower.links_up() == 2
    });

    let start = Instant::now();
    let leaseholder = RUNTIME.spawn(async move {
        let (mut count, mut answered) = (0, 0);
        while answered < READS {
            let api::PeerMessage { node_id, asker, requests, .. } =
                messages.message().await.unwrap().unwrap();
            (count, answered) = (count + 1, answered + requests.len());
            let answer = |request: &api::CloseRequest| api::CloseAnswer {
                number: request.number,
                closed: 5,
                uncertainty_limit: 5,
                ..Default::default()
            };
            let reply = api::PeerMessage {
                node_id,
                asker,
                answers: requests.iter().map(answer).collect(),
                ..Default::default()
            };
            answers.send(reply).await.unwrap();
        }
        (count, answers, messages)
    });
    let mut open = std::collections::VecDeque::new();
    for read in 0..READS + 500 {
        open.extend((read < READS).then(|| node.request_present(&[ONE])));
        if read >= 500 {
            assert!(open.pop_front().unwrap().ready_blocking(start + PATIENCE).is_ok());
        }
    }
    let (count, ..) = block_on(leaseholder).unwrap();
    assert!(limits::REQUEST_PAUSE * (count - 1) <= start.elapsed(), "{count} messages");
}

#[test]
fn on_request_router_prefers_the_nearest_follower_and_avoids_one_that_keeps_refusing() {
    let (mut router, replicas @ [far, near, middle], now) =
        (Router::default(), [1, 2, 3].map(NodeId), Instant::now());
    [(far, 50), (near, 1), (middle, 20)]
        .into_iter()
        .for_each(|(node, millis)| router.set_round_trip(node, ms(millis)));
    let placement = Placement {
        range: ONE,
        leaseholder: far,
        replicas: &replicas,
        expected_closed: Some(at(100)),
    };
    let route = |router: &Router, range, after| {
        Vec::from_iter(router.route(
            &Placement { range: RangeId(range), ..placement },
            &Read::at(at(100)),
            now + ms(after),
        ))
    };
    assert_eq!(route(&router, 1, 0), [near, far]);
    let stamped = Uncertainty::server_stamped(near, at(50), ms(10)).read_at(at(50));
    assert!(router.route(&placement, &stamped, now).eq([far]));
    assert!(
        router
            .route(&Placement { expected_closed: Some(Timestamp::MAX), ..placement }, &stamped, now)
            .eq([near, far])
    );
    assert!(
        router
            .route(&Placement { leaseholder: near, ..placement }, &Read::at(at(1)), now)
            .eq([near])
    );

    (0..9).for_each(|_| router.refused(near, ONE, now));
    assert_eq!(
        [route(&router, 1, 99), route(&router, 2, 0), route(&router, 1, 100)],
        [[middle, far], [near, far], [near, far]]
    );
    router.refused(near, ONE, now + ms(100));
    assert_eq!([route(&router, 1, 299), route(&router, 1, 300)], [[middle, far], [near, far]]);
    router.served(near, ONE);
    assert_eq!(route(&router, 1, 100), [near, far]);

    (1..=3).for_each(|range| router.refused(near, RangeId(range), now));
    assert_eq!(route(&router, 9, 0), [middle, far]);
}
