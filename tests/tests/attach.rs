//! A store says who it is, and what its clock reads.

use std::time::{Duration, Instant};

use closedts_node::{
    Clock, Driver, Link, Node, NodeId, RangeId, RangeState, Settings, Timestamp, Unavailable,
};
use closedts_tests::{
    cluster::{PATIENCE, Sidecar, cluster, eventually},
    promise::{lead, promise},
    scene::ms,
    store::{block_on, read},
};
use closedts_wire::api::{self, verdict::Outcome};

fn attach_with(
    sidecar: &Sidecar,
    id: u64,
    clock: Clock,
    prepare: fn(Driver) -> Driver,
) -> (Node, Link) {
    let (node, driver) = Node::new(NodeId(id), clock);
    (node, prepare(driver).connect(sidecar.socket()).unwrap())
}

fn attach(sidecar: &Sidecar, id: u64) -> (Node, Link) {
    attach_with(sidecar, id, Clock::system(ms(500)), |driver| driver)
}

#[test]
fn a_wrong_node_id_or_cluster_is_refused_by_name_on_both_sides_and_disturbs_no_one() {
    let [a] = cluster();
    let mut rightful = a.store().publish();
    let strangers = [
        (attach(&a, 2), "the store is node 2, but this sidecar is node 1"),
        (
            attach_with(&a, 1, Clock::system(ms(500)), |driver| driver.with_cluster("staging")),
            "the store is in cluster \"staging\", but this sidecar is in cluster \"default\"",
        ),
    ];
    for ((node, _link), problem) in strangers {
        let told = format!("the sidecar on {} refused this store: {problem}", a.socket().display());
        eventually(problem, || node.status().error.as_ref() == Some(&told));
        eventually("it is logged", || a.log().replace('\\', "").contains(problem));
    }
    assert!(a.metric("closedts_stores_refused_total", &[]) >= Some(2.0));
    for _ in 0..2 {
        rightful.reply();
        rightful.send(promise());
    }
    let (node, _link) =
        attach_with(&a, 1, Clock::system(ms(500)), |driver| driver.with_cluster("default"));
    eventually("the right one is served", || node.status().interval.is_some());
}

#[test]
fn the_larger_maximum_offset_sizes_the_lead() {
    let [a] = cluster();
    for (offset, lead) in [(2000, 2.27), (100, 0.77)] {
        let (node, _link) = attach_with(&a, 1, Clock::system(ms(offset)), |driver| driver);
        eventually("it is ticked", || node.status().interval.is_some());
        assert_eq!(a.metric("closedts_policy_offset_seconds", &["global"]), Some(lead));
    }
}

#[test]
fn two_stores_that_keep_evicting_each_other_are_warned() {
    let [a] = cluster();
    let rivals = [attach(&a, 1), attach(&a, 1)];
    eventually("both know", || rivals.iter().all(|(node, _)| node.status().contested));
    eventually("it is logged", || a.log().contains("two stores keep evicting each other"));
    assert_eq!(a.metric("closedts_store_contested", &[]), Some(1.0));
    assert!(a.cli(&["status"]).1.contains("give each its own sidecar"));
}

#[test]
fn a_store_that_starts_2_s_slow_is_fenced_before_its_first_lease_and_check_refuses_the_present() {
    let [a, b, c] = cluster();
    let sound = [attach(&a, 1), attach(&b, 2)];
    eventually("the others have passed", || {
        sound.iter().all(|(node, _)| node.clock().stamp().is_ok())
            && c.metric("closedts_peer_clock_offset_seconds", &[]).is_some()
    });
    let slow = Clock::new(|| Timestamp::wall() - ms(2000), ms(500));
    let (node, _link) = attach_with(&c, 3, slow, |driver| driver);
    assert_eq!(node.range_lease(PATIENCE).expiration(), Some(Timestamp::NONE));
    assert!(node.status().clock.fenced);
    assert_eq!(node.clock().stamp(), Err(Unavailable::ClockNotTrusted));

    let _range = node.open(&RangeState::new(RangeId(7)), &Settings::policy("global")).unwrap();
    let outcome = |uncertainty_limit| {
        c.store().check(&[api::Read { uncertainty_limit, ..read(7, 1) }], Duration::ZERO).unwrap()
            [0]
        .outcome()
    };
    eventually("the sidecar knows", || {
        [outcome(0), outcome(2)] == [Outcome::NotClosed, Outcome::ClockNotTrusted]
    });
    eventually("the peers see the offset", || {
        a.metric("closedts_peer_clock_offset_seconds", &["\"3\""])
            .is_some_and(|offset| (offset + 2.0).abs() < 0.3)
    });
    assert!(sound.iter().all(|(node, _)| !node.status().clock.fenced));
}

#[test]
fn the_sidecars_clock_stands_in_for_a_store_that_states_nothing() {
    let [a, b, c] = cluster();
    let fast = || Clock::new(|| Timestamp::wall() + ms(2000), ms(500));
    // Without a store, the third sidecar is no witness against them.
    let ahead =
        [(&a, 1), (&b, 2)].map(|(sidecar, id)| attach_with(sidecar, id, fast(), |driver| driver));
    eventually("they agree", || ahead.iter().all(|(node, _)| node.clock().stamp().is_ok()));
    let (mut publish, _report) = (c.store().publish(), c.store().report([(7, 5)]));
    publish.send(lead([(7, 5)]).close(100));
    let start = Instant::now();
    while !publish.reply().clock.is_some_and(|clock| clock.fenced) {
        assert!(start.elapsed() < PATIENCE);
        publish.send(promise());
    }
    let reads = [read(7, 50), api::Read { uncertainty_limit: 100, ..read(7, 50) }];
    let verdicts = c.store().check(&reads, PATIENCE).unwrap();
    assert_eq!(
        [verdicts[0].outcome(), verdicts[1].outcome()],
        [Outcome::Serve, Outcome::ClockNotTrusted]
    );
    // Nor does it ask a leaseholder for such a read, or for the present.
    let (reads, wait) = (vec![reads[1], read(7, 0)], Some(PATIENCE.try_into().unwrap()));
    let request = api::CheckRequest { reads, wait, close_on_request: true, ignore_locks: false };
    let verdicts = block_on(c.store().receiver().check(request)).unwrap().into_inner().verdicts;
    assert_eq!([0, 1].map(|read| verdicts[read].outcome()), [Outcome::ClockNotTrusted; 2]);
}
