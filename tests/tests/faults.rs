//! The reference store, briefly. The long runs are the `faults` binary.

use std::time::{Duration, Instant};

use closedts_node::{NodeId, Timestamp};
use closedts_store::protocol::{ReadTime, Request, Response, Role};
use closedts_tests::{
    cluster::eventually,
    faults::{
        self,
        checker::{Healing, History, Outcome, Version, Write},
        clock_steps,
        deployment::{Deployment, Plan},
        measure::{move_lease, put},
    },
};

#[test]
fn faults_of_every_kind_leave_a_clean_history() {
    let report = faults::run(&Plan { embedded: 1, ..Plan::default() }, Duration::ZERO, 6);
    assert_eq!(report.violations, [""; 0]);
    assert!(
        report.faults.len() == 15 && report.counts.values().all(|&count| count > 0),
        "{report:?}"
    );
}

#[test]
fn faults_leave_a_clean_history_when_the_side_transport_does_it_all() {
    let report = faults::run(
        &Plan { seed: 2, side_transport_only: true, ..Plan::default() },
        Duration::ZERO,
        2,
    );
    assert_eq!(report.violations, [""; 0]);
    assert!(report.counts["reads served by followers"] > 0);
}

#[test]
fn faults_checker_fails_a_store_that_skips_a_step() {
    for (step, complaint) in [
        ("follower-check", "a read was not exact"),
        ("uncertainty-retry", "a present-time read missed"),
    ] {
        let caught = (1..=5).any(|seed| {
            let report = faults::run(
                &Plan { seed, skip: Some(step.into()), ..Plan::default() },
                Duration::ZERO,
                1,
            );
            report.violations.iter().any(|violation| violation.starts_with(complaint))
        });
        assert!(caught, "{step}");
    }
}

#[test]
fn resolved_checks_fail_a_store_that_does_not_tell_of_its_locks() {
    let mut missing = vec!["the total was not kept", "the feed got"];
    let caught = (1..=5).any(|seed| {
        let report = faults::run(
            &Plan { seed, skip: Some("locks".into()), ..Plan::default() },
            Duration::ZERO,
            1,
        );
        missing.retain(|complaint| {
            !report.violations.iter().any(|found| found.starts_with(complaint))
        });
        missing.is_empty()
    });
    assert!(caught, "{missing:?}");
}

#[test]
fn faults_checker_fails_lost_and_invented_writes_and_stalls() {
    let (key, when) = (String::from("k"), Instant::now());
    let history = History {
        writes: vec![Write {
            key: key.clone(),
            value: "lost".into(),
            began: when,
            outcome: Outcome::Acknowledged { timestamp: 1, when },
        }],
        reads: vec![],
        healings: vec![Healing { timestamp: 1, quiet: when..when }],
        stored: vec![vec![Version { key, timestamp: 2, value: "invented".into() }]],
    };
    let [lost, invented, stalled] = &history.check()[..] else { panic!() };
    assert!(
        lost.contains("lost the acknowledged")
            && invented.contains("never written")
            && stalled.contains("did not resume")
    );
}

#[test]
fn faults_of_every_sidecar_stop_no_write_and_a_dead_leaseholder_stops_no_follower_read() {
    let mut deployment = Deployment::start(&Plan::default());
    let mut client = deployment.client();
    move_lease(&deployment, "key", NodeId(1));
    let mut written = None;
    eventually("the key is written", || {
        written = put(&mut client, "key", "kept");
        written.is_some()
    });
    eventually("it closes", || Some(deployment.lowest_closed(NodeId(2))) > written);
    deployment.sidecars.iter_mut().for_each(|sidecar| sidecar.process = None);
    let mut writes = 0;
    eventually("writes go on", || {
        writes += usize::from(put(&mut client, "key", "later").is_some());
        writes == 100
    });
    (deployment.stores[0], deployment.stores[2]) = (None, None);
    let answer = client
        .ask(NodeId(2), &Request::Get { key: "key".into(), at: ReadTime::AsOf(written.unwrap()) });
    let Ok(Response::Rows { rows, served_as, .. }) = answer else { panic!("{answer:?}") };
    assert!(rows[0].value == "kept" && served_as != Role::Leaseholder);
}

#[test]
fn faults_aside_idle_ranges_advance_with_no_raft_traffic() {
    let deployment = Deployment::start(&Plan { side_transport_only: true, ..Plan::default() });
    let messages = || {
        deployment
            .nodes()
            .map(|node| deployment.status(NodeId(node)).map(|s| s.range_messages))
            .sum::<Option<u64>>()
    };
    eventually("a second closes in silence", || {
        let (before, later) = (messages(), Timestamp::wall() + Duration::from_secs(1));
        eventually("it closes", || {
            deployment.nodes().all(|node| deployment.lowest_closed(NodeId(node)) > later)
        });
        before.is_some() && messages() == before
    });
}

#[test]
fn faults_of_wall_clocks_reach_no_lease_floor_or_value() {
    let mut deployment = Deployment::start(&Plan::default());
    clock_steps::on_the_leaseholder(&mut deployment, 3600);
    clock_steps::on_every_node(&mut deployment, -3600);
    clock_steps::on_a_node_that_starts(&mut deployment, 3600);
    clock_steps::on_a_node_that_starts(&mut deployment, -2);
}

/// Ten years put every certificate out of date too.
#[test]
#[ignore = "it needs faketime"]
fn faults_of_the_real_wall_clock_under_stores_and_sidecars() {
    const TEN_YEARS: i64 = 3650 * 86_400;
    let mut deployment = Deployment::start(&Plan { faketime: true, ..Plan::default() });
    clock_steps::on_the_leaseholder(&mut deployment, -TEN_YEARS);
    clock_steps::on_every_node(&mut deployment, TEN_YEARS);
    clock_steps::on_a_node_that_starts(&mut deployment, TEN_YEARS);
    clock_steps::on_a_node_that_starts(&mut deployment, -TEN_YEARS);
}
