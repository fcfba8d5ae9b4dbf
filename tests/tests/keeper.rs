//! The keeper, on the test cluster's clock. Each test runs with both kinds of lease unless it says which.

use std::{thread, time::Duration};

use closedts_node::{
    Applied, Duty, Keeper, Leases, NodeId, RangeId, RangeState, Read, Route, Settings, StallCause,
    Timestamp, Unavailable, Uncertainty,
    testing::{Cluster, Policy},
};
use closedts_tests::{
    cluster::{self, eventually, new_node},
    promise::{GLOBAL, REGIONAL},
    scene::ms,
    store::block_on,
    toy::Toy,
};
use closedts_wire::{api, limits};
use futures_util::{StreamExt, stream};

const LEASE: Duration = Duration::from_millis(1500);
const PROMPTLY: Duration = Duration::from_millis(100);
const LAG: Duration = Duration::from_secs(3);

fn both(policy: &str) -> [Toy; 2] {
    [Leases::per_range(), Leases::shared()].map(|leases| Toy::new(leases, policy, 2))
}

fn stall(toy: &Toy, node: u64) -> Option<StallCause> {
    toy.node(node).status().stalled.get(&RangeId(1)).map(|stall| stall.cause)
}

#[test]
fn keeper_keeps_an_idle_range_readable_on_followers() {
    for (policy, behind) in [(REGIONAL, LAG + PROMPTLY), (GLOBAL, Duration::ZERO)] {
        for mut toy in both(policy) {
            for _ in 0..200 {
                toy.run(ms(70));
                assert!(toy.range(3).check(&Read::at(toy.cluster.now() - behind)).is_ok());
            }
            assert_eq!(toy.range(3).explain().cause, "none");
            assert_eq!(toy.node(1).status().stalled, [].into());
        }
    }
}

#[test]
fn keeper_makes_a_lease_long_enough_for_a_long_lead() {
    for mut toy in both(GLOBAL) {
        toy.cluster.set_policy(GLOBAL, Policy::Lead(ms(10_000)));
        toy.run(LEASE);
        for _ in 0..50 {
            toy.run(ms(70));
            assert!(toy.range(3).closed() > toy.cluster.now() + ms(9_900));
        }
    }
}

#[test]
fn keeper_makes_a_lease_long_enough_for_a_lead_that_has_just_shrunk() {
    let mut toy = Toy::new(Leases::per_range(), GLOBAL, 2);
    toy.elect_for(2, Some(2));
    toy.cluster.set_policy(GLOBAL, Policy::Lead(ms(10_000)));
    toy.run(LEASE);
    toy.cluster.set_policy(GLOBAL, Policy::Lead(ms(100)));
    toy.run(PROMPTLY);
    toy.elect(Some(2));
    toy.until_writable(2);
    assert!(toy.write(2).unwrap() < toy.range(2).lease_status().unwrap());
}

#[test]
fn keeper_hands_the_lease_to_a_new_leader_above_all_that_was_closed_or_served() {
    for mut toy in both(GLOBAL) {
        for leader in [2, 3, 1, 3] {
            let old = toy.state(1).lease().unwrap().holder().0;
            let served = toy.cluster.now() + ms(900);
            assert!(matches!(toy.range(old).route(&Read::at(served)), Route::Leaseholder(_)));
            toy.elect(Some(leader));
            assert!(toy.until_writable(leader) <= PROMPTLY);
            assert!(toy.write(leader).unwrap() > served);
            assert_eq!(toy.write(old), Err(Unavailable::LeaseholderIs(NodeId(leader))));
            toy.run(LEASE);
        }
    }
}

#[test]
fn keeper_hands_on_the_holders_clock_so_that_its_last_writes_stay_uncertain() {
    for mut toy in both(REGIONAL) {
        toy.cluster.drift_clock(1, ms(300));
        let written = toy.write(1).unwrap();
        toy.run(ms(20));
        toy.elect(Some(2));
        toy.until_writable(2);
        let stamp = toy.node(2).clock().now();
        let uncertainty = Uncertainty::server_stamped(NodeId(2), stamp, ms(500));
        toy.run(ms(20));
        let Route::Leaseholder(read) = toy.range(2).route(&uncertainty.read_at(stamp)) else {
            panic!("node 2 holds the lease");
        };
        assert!(
            uncertainty
                .limits(Some(read.try_ready().unwrap()))
                .retry(stamp, written, written)
                .is_some()
        );
    }
}

#[test]
fn keeper_uses_a_release_that_comes_before_the_news_of_the_election() {
    for mut toy in both(REGIONAL) {
        toy.keeper(1).set_leader(toy.range(1), Some(NodeId(2)));
        toy.run(ms(30));
        toy.cluster.partition([1]);
        toy.elect(Some(2));
        assert!(toy.until_writable(2) <= PROMPTLY);
    }
}

#[test]
fn keeper_repeats_a_lost_release() {
    for mut toy in both(REGIONAL) {
        toy.cluster.partition([1]);
        toy.elect(Some(2));
        toy.run(ms(50));
        assert!(toy.write(2).is_err());
        toy.cluster.heal();
        assert!(toy.until_writable(2) <= PROMPTLY);
    }
}

#[test]
fn keeper_frees_a_range_whose_release_never_arrives_and_keeps_its_other_ranges() {
    for leader in [Some(2), None] {
        for mut toy in both(REGIONAL) {
            toy.cluster.partition([1]);
            toy.elect(Some(2));
            toy.keeper(1).set_leader(toy.range(1), leader.map(NodeId));
            assert!(toy.until_writable(2) <= 2 * LEASE + PROMPTLY);
            assert!(toy.node(1).range(RangeId(2)).unwrap().lease_status().is_ok());
        }
    }
}

#[test]
fn keeper_keeps_the_lease_through_an_election_that_it_wins_again() {
    for mut toy in both(REGIONAL) {
        toy.elect(None);
        toy.run(ms(600));
        toy.elect(Some(1));
        assert_eq!(toy.until_writable(1), Duration::ZERO);
    }
}

#[test]
fn keeper_leaves_nothing_to_wait_for_after_a_clean_stop() {
    for next_leader in [1, 2] {
        for mut toy in both(GLOBAL) {
            let closed = toy.range(3).closed();
            assert!(toy.stop(1) <= PROMPTLY);
            toy.restart(1);
            toy.elect(Some(next_leader));
            assert!(toy.until_writable(next_leader) <= PROMPTLY);
            assert!(toy.write(next_leader).unwrap() > closed);
        }
    }
}

#[test]
fn keeper_ends_a_shutdown_that_nothing_answers() {
    for mut toy in both(REGIONAL) {
        toy.drops_proposals = true;
        assert!(toy.stop(1) <= LEASE + PROMPTLY);
    }
}

#[test]
fn keeper_takes_over_within_two_seconds_of_a_crash() {
    for (next_leader, phase) in
        [1, 2].into_iter().flat_map(|leader| (0..8).map(move |phase| (leader, phase)))
    {
        for mut toy in both(REGIONAL) {
            toy.run(ms(50 * phase));
            let expiration = toy.range(1).lease_status().unwrap();
            toy.crash(1);
            if next_leader == 1 {
                toy.restart(1);
            }
            toy.elect(Some(next_leader));
            assert!(toy.until_writable(next_leader) <= LEASE + PROMPTLY);
            assert!(toy.range(next_leader).write(Timestamp(1)).unwrap().timestamp() > expiration);
        }
    }
}

#[test]
fn keeper_recovers_a_transfer_to_a_replica_that_never_applies_it() {
    let mut toy = Toy::new(Leases::shared(), REGIONAL, 1);
    toy.stuck.insert(3);
    let transfer = toy.range(1).transfer(toy.node(1).shared_lease(NodeId(3)).unwrap()).unwrap();
    toy.commit(transfer);
    toy.run(ms(10));
    assert_eq!(toy.state(1).lease().unwrap().holder(), NodeId(3));
    assert!(toy.until_writable(1) <= LEASE + ms(20));
}

#[test]
fn keeper_gives_way_when_it_leads_and_never_applies_its_own_lease() {
    for mut toy in both(REGIONAL) {
        toy.stuck.insert(2);
        toy.elect(Some(2));
        let took = toy.until("the lease is node 2's", |toy| {
            toy.state(1).lease().unwrap().holder() == NodeId(2)
        });
        assert!(toy.until_writable(3) <= LEASE + ms(20), "after {took:?}");
        assert_eq!(toy.stepped_down, [2]);
    }
}

/// Node 2 has released a lease that it has yet to apply, and nobody has taken that up.
fn with_a_lease_given_up_unseen() -> Toy {
    let mut toy = Toy::new(Leases::shared(), REGIONAL, 1);
    toy.stuck.insert(2);
    toy.elect(Some(2));
    toy.until("it steps down", |toy| !toy.stepped_down.is_empty());
    toy.drops_proposals = true;
    toy.run(ms(30));
    toy
}

#[test]
fn keeper_never_uses_a_lease_that_it_gave_up_unseen() {
    let mut toy = with_a_lease_given_up_unseen();
    toy.stuck.clear();
    toy.until("it applies its lease", |toy| toy.state(2).lease().unwrap().holder() == NodeId(2));
    toy.keeper(2).set_leader(toy.range(2), None);
    assert_eq!(toy.write(2), Err(Unavailable::LeaseChanging));
}

#[test]
fn keeper_never_uses_such_a_lease_on_a_later_replica_either() {
    let toy = with_a_lease_given_up_unseen();
    let (before, granted) = (toy.state(2).clone(), toy.state(1));
    assert_eq!(granted.lease().unwrap().holder(), NodeId(2));
    toy.range(2).remove();
    let range = toy.node(2).open(&before, &Settings::policy(REGIONAL)).unwrap();
    range.applied(granted);
    assert_eq!(range.lease_status(), Err(Unavailable::LeaseChanging));
}

#[test]
fn keeper_renews_on_time_after_a_long_outage() {
    let mut toy = Toy::new(Leases::per_range(), REGIONAL, 1);
    toy.drops_proposals = true;
    toy.run(4 * LEASE);
    toy.drops_proposals = false;
    toy.until_writable(1);
    for _ in 0..300 {
        toy.run(ms(10));
        assert!(toy.range(1).lease_status().unwrap() > toy.cluster.now() + LEASE / 2);
    }
}

#[test]
fn keeper_renews_and_acquires_while_the_store_works_through_a_backlog() {
    let cluster = Cluster::new(1);
    let (node, mut states) = (cluster.node(1), [0, 1].map(|id| RangeState::new(RangeId(id))));
    let (keeper, mut duties) = Keeper::new(&node);
    let ranges =
        states.each_ref().map(|state| node.open(state, &Settings::policy(REGIONAL)).unwrap());
    keeper.set_leader(&ranges[0], Some(node.id()));
    let mut do_one = || {
        let Some(Duty::Propose(command, _)) = duties.try_next() else {
            panic!("there is a backlog")
        };
        let index = command.range().0 as usize;
        assert!(states[index].apply(&command).is_ok());
        ranges[index].applied(&states[index]);
        cluster.advance(ms(5));
        assert!(ranges[0].lease_status().is_ok());
    };
    do_one();
    (0..1000).for_each(|_| keeper.propose(ranges[0].write(cluster.now()).unwrap(), ()).unwrap());
    do_one();
    keeper.set_leader(&ranges[1], Some(node.id()));
    (0..10).for_each(|_| do_one());
    assert!(ranges[1].lease_status().is_ok());
    (0..990).for_each(|_| do_one());
}

#[test]
fn keeper_supersedes_a_lost_command_that_holds_no_timestamp_back() {
    for mut toy in both(REGIONAL) {
        let lost = toy.range(1).abort_merge().unwrap();
        assert!(toy.until("it cannot apply", |toy| !toy.range(1).is_pending(&lost)) <= LEASE);
    }
}

#[test]
fn keeper_has_a_fenced_leader_step_down() {
    for mut toy in both(REGIONAL) {
        toy.cluster.drift_clock(1, ms(700));
        toy.until("it is fenced", |toy| toy.node(1).status().clock.fenced);
        assert!(toy.until_writable(2) <= LEASE);
        assert_eq!(toy.stepped_down, [1, 1], "for both ranges");
    }
}

#[test]
fn keeper_gets_a_range_past_a_command_that_the_store_dropped() {
    let drops: [fn(&mut Toy); 3] = [
        |toy| _ = toy.range(1).write(toy.cluster.now()).unwrap().propose().unwrap(),
        |toy| _ = toy.range(1).split(RangeId(9)).unwrap(),
        |toy| _ = toy.range(1).freeze(&RangeState::new(RangeId(9))).unwrap(),
    ];
    for drop_one in drops {
        for mut toy in both(REGIONAL) {
            let dropped = toy.cluster.now();
            drop_one(&mut toy);
            let took = toy.until("it closes again", |toy| toy.range(2).closed() > dropped + ms(1));
            assert!(took <= LAG + ms(600), "{took:?}");
        }
    }
}

#[test]
fn keeper_frees_a_read_that_waits_for_a_dropped_write() {
    for mut toy in both(REGIONAL) {
        _ = toy.range(1).write(toy.cluster.now()).unwrap().propose().unwrap();
        let Route::Leaseholder(read) = toy.range(1).route(&Read::at(toy.cluster.now() + ms(1)))
        else {
            panic!("node 1 holds the lease");
        };
        assert!(toy.until("it is ready", |_| read.try_ready().is_ok()) <= ms(800));
    }
}

#[test]
fn keeper_sends_its_own_lost_commands_again_and_ever_more_slowly() {
    for mut toy in both(REGIONAL) {
        toy.drops_proposals = true;
        toy.write(1).unwrap();
        let before = toy.proposals;
        toy.run(ms(20_000));
        assert!(toy.proposals - before < 200, "{}", toy.proposals - before);
        toy.drops_proposals = false;
        toy.until("it closes again", |toy| {
            toy.range(2).closed() > toy.cluster.now() - LAG - PROMPTLY
        });
        assert_eq!(
            toy.state(2).applied().lai.0,
            3,
            "the first write, the lost one, and what superseded it"
        );
    }
}

#[test]
fn keeper_frees_a_range_whose_replica_was_removed_under_its_shared_lease() {
    let mut toy = Toy::new(Leases::shared(), REGIONAL, 2);
    toy.remove_replica(1);
    toy.elect(Some(2));
    assert!(toy.until_writable(2) <= LEASE + PROMPTLY);
}

#[test]
fn keeper_with_a_shared_lease_does_no_more_for_many_idle_ranges_than_for_one() {
    let proposals = [1, 2000].map(|ranges| {
        let mut toy = Toy::new(Leases::shared(), REGIONAL, ranges);
        let before = toy.proposals;
        toy.run(ms(5000));
        toy.proposals - before
    });
    assert_eq!(proposals[0], proposals[1]);
}

#[test]
fn keeper_hands_out_the_writes_of_many_threads_in_order() {
    let (node, _driver) = new_node(1);
    let (keeper, mut duties) =
        Keeper::with_leases(&node, Leases::per_range().lasting(ms(3_600_000)));
    let mut state = RangeState::new(RangeId(1));
    let range = node.open(&state, &Settings::policy(REGIONAL)).unwrap();
    keeper.set_leader(&range, Some(node.id()));
    let mut written = 0;
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                eventually("it has the lease", || range.lease_status().is_ok());
                (0..800).for_each(|_| {
                    keeper.propose(range.write(node.clock().now()).unwrap(), ()).unwrap()
                });
            });
        }
        while written < 6400 {
            let Some(Duty::Propose(command, data)) = duties.next_blocking() else { panic!() };
            let applied = state.apply(&command);
            assert!(data.is_none() || matches!(applied, Ok(Applied::Write(_))), "{applied:?}");
            written += usize::from(data.is_some());
            range.applied(&state);
        }
    });
}

#[test]
fn keeper_refuses_a_write_that_it_has_no_room_for_and_that_holds_nothing_back() {
    let mut toy = Toy::new(Leases::per_range(), REGIONAL, 1);
    (0..limits::QUEUED_PROPOSALS).for_each(|_| _ = toy.write(1).unwrap());
    assert_eq!(toy.write(1), Err(Unavailable::TooManyProposals));
    toy.run(LAG + PROMPTLY);
    assert_eq!(toy.range(2).explain().cause, "none");
}

#[test]
fn keeper_refuses_writes_once_its_duties_are_dropped_and_a_node_may_then_have_another() {
    let (node, _driver) = new_node(1);
    let (range, _) = closedts_tests::crowd::lead(&node, 1, &Settings::policy(REGIONAL));
    for _ in 0..2 {
        let (keeper, _) = Keeper::new(&node);
        let write = range.write(node.clock().now()).unwrap();
        assert_eq!(keeper.propose(write, ()), Err(Unavailable::KeeperStopped));
    }
}

/// The lease lasts an hour, so only the release can have moved it.
#[test]
fn keeper_releases_travel_through_sidecars_and_embedded_transports() {
    let [mut a, b] = cluster::planned();
    a.start();
    let [(first, to_sidecar), (second, to_embed)] = [1, 2].map(new_node);
    b.write_config(&b.config());
    let _link = to_sidecar.connect(a.socket()).unwrap();
    let _embedded =
        to_embed.embed(closedts_node::transport::Config::load(b.config_path()).unwrap()).unwrap();
    let mut state = RangeState::new(RangeId(1));
    let mut stores = [first, second].map(|node| {
        let (keeper, duties) =
            Keeper::<()>::with_leases(&node, Leases::per_range().lasting(ms(3_600_000)));
        (node.open(&state, &Settings::policy(REGIONAL)).unwrap(), keeper, duties)
    });
    for leader in [0, 1, 0] {
        stores.iter().for_each(|(range, keeper, _)| {
            keeper.set_leader(range, Some(NodeId(leader as u64 + 1)))
        });
        eventually("the leader has the lease", || {
            for duty in stores.iter_mut().filter_map(|store| store.2.try_next()) {
                if let Duty::Propose(command, _) = duty {
                    _ = state.apply(&command);
                }
            }
            stores.iter().for_each(|(range, ..)| range.applied(&state));
            stores[leader].0.lease_status().is_ok()
        });
    }

    let sentence = "Nothing holds it back: it follows node 1's policy \"regional\".";
    for ((range, ..), sidecar) in stores.iter().zip([&a, &b]) {
        eventually("it explains as the command does", || {
            range.explain().to_string() == sentence
                && sidecar.cli(&["explain", "1"]).1.contains(sentence)
        });
    }
    a.process = None;
    eventually("it says that nothing answers", || {
        stores[0].0.explain().sentence.contains("no sidecar answers")
    });
}

#[test]
fn a_stores_last_message_waits_for_its_link_and_one_that_is_too_large_is_refused() {
    let [mut a, mut b] = cluster::planned();
    let relay = |sidecar: &cluster::Sidecar, sizes: &[usize]| {
        let message = |&size| api::PeerMessage {
            node_id: 2,
            body: vec![7; size].into(),
            ..Default::default()
        };
        let messages =
            stream::iter(Vec::from_iter(sizes.iter().map(message))).chain(stream::pending());
        block_on(async {
            let channel = closedts_wire::grpc::endpoint(&sidecar.socket()).unwrap().connect().await;
            api::node_client::NodeClient::new(channel.unwrap())
                .relay(messages)
                .await
                .unwrap()
                .into_inner()
        })
    };
    b.start();
    let mut received = relay(&b, &[]);
    b.signal(cluster::Signal::STOP);
    a.start();
    let refusal = block_on(relay(&a, &[3, limits::PEER_MESSAGE_BYTES + 1]).message()).unwrap_err();
    assert_eq!(refusal.message(), "a body has at most 262144 bytes");
    b.signal(cluster::Signal::CONT);
    let message =
        block_on(async { tokio::time::timeout(cluster::PATIENCE, received.message()).await });
    assert_eq!(
        message.unwrap().unwrap(),
        Some(api::PeerMessage { node_id: 1, body: vec![7; 3].into(), ..Default::default() })
    );
}

#[test]
fn status_and_explain_name_each_stall_until_it_is_over() {
    let mut toy = Toy::new(Leases::shared(), REGIONAL, 1);
    let write = toy.range(1).write(toy.cluster.now()).unwrap().into_owned();
    toy.run(LAG + ms(700));
    assert_eq!(stall(&toy, 1), Some(StallCause::WriteEvaluating));
    assert_eq!(toy.range(2).explain().sentence, "A write in flight on node 1 holds it back.");

    toy.drops_proposals = true;
    toy.keeper(1).propose(write, ()).unwrap();
    toy.run(ms(700));
    assert_eq!(stall(&toy, 1), Some(StallCause::CommandUnapplied));
    toy.drops_proposals = false;
    toy.until("it is over", |toy| stall(toy, 1).is_none());

    toy.cluster.partition([1]);
    toy.elect(Some(2));
    toy.run(ms(700));
    assert_eq!(
        [1, 2].map(|node| stall(&toy, node)),
        [Some(StallCause::LeaseChanging), Some(StallCause::NoLease)]
    );
    assert_eq!(toy.range(3).explain().cause, "silent_peer");
    toy.cluster.heal();
    toy.until("it is over", |toy| [1, 2].map(|node| stall(toy, node)) == [None; 2]);
}

#[test]
fn the_librarys_metrics_name_their_node_and_are_documented() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        let mut toy = Toy::new(Leases::per_range(), REGIONAL, 1);
        toy.elect(Some(2));
        _ = toy.range(3).check(&Read::at(Timestamp::MAX));
        toy.run(PROMPTLY);
    });
    let page = recorder.handle().render();
    for series in [
        r#"closedts_node_keeper_steps_total{node="1",step="acquire"} 1"#,
        r#"closedts_node_keeper_steps_total{node="2",step="transfer"} 1"#,
        r#"closedts_node_reads_refused_total{node="3",outcome="not_closed"} 1"#,
        r#"closedts_node_attached{node="3"} 1"#,
    ] {
        assert!(page.lines().any(|line| line == series), "{series} in {page}");
    }
    for (name, _) in page.lines().filter_map(|line| line.split_once('{')) {
        assert!(include_str!("../../docs/metrics.md").contains(name), "{name}");
    }
}

#[test]
fn a_test_cluster_moves_only_when_it_is_told_to() {
    let cluster = Cluster::new(5);
    let mut state = RangeState::new(RangeId(1));
    let ranges = Vec::from_iter(
        cluster.nodes().iter().map(|node| node.open(&state, &Settings::policy(REGIONAL)).unwrap()),
    );
    _ = state.apply(&ranges[0].acquire(cluster.node(1).range_lease(ms(60_000))).unwrap());
    ranges.iter().for_each(|range| range.applied(&state));
    let fresh = || Vec::from_iter(ranges.iter().map(|range| range.closed() >= cluster.now() - LAG));
    assert_eq!(fresh(), [false; 5]);
    cluster.tick();
    assert_eq!(fresh(), [true; 5]);
    cluster.partition([4, 5]);
    cluster.advance(ms(1000));
    assert_eq!(fresh(), [true, true, true, false, false]);
    assert!(cluster.is_connected(4, 5) && !cluster.is_connected(1, 4));
    cluster.heal();
    cluster.tick();
    assert_eq!(fresh(), [true; 5]);
}
