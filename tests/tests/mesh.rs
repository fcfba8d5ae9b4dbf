//! Which links there are, and how they come back.

use std::{collections::BTreeSet, net::UdpSocket, time::Duration};

use closedts_node::{NodeId, PeerAddress, Settings, Timestamp, transport::Config};
use closedts_tests::{
    cluster::{
        PATIENCE, Sidecar, Signal, discovering, eventually, new_node, own_host, plan, planned,
    },
    crowd::{self, Crowd, NEARBY},
    promise::{REGIONAL, lead, promise},
    proxy::{Conditions, Mesh},
    store::block_on,
};
use closedts_wire::api;

fn peers(sidecar: &Sidecar, state: &str) -> f64 {
    sidecar.metric("closedts_peers", &[state]).unwrap()
}

fn for_followers(followers: &[u64]) -> closedts_tests::promise::Draft {
    let mut draft = lead([(7, 5)]).close(100);
    draft.0.ranges[0].followers = followers.into();
    draft
}

#[test]
fn a_restarted_sidecar_gets_every_link_back() {
    let mut crowd = Crowd::start(60, NEARBY);
    crowd.sidecar.stop(Signal::KILL);
    crowd.sidecar.start();
    crowd.until_fresh();
    assert_eq!(peers(&crowd.sidecar, "connected"), 60.0);
    let status = crowd.sidecar.cli(&["status"]).1;
    assert!(status.contains("60 connected") && status.contains("40 more"), "{status}");
    assert!(status.lines().count() < 80);
}

#[test]
fn sidecars_that_start_together_all_hear_each_other() {
    let mut sidecars = plan(8);
    sidecars.iter_mut().for_each(Sidecar::start);
    let stores = sidecars.iter().map(|sidecar| {
        let publish = sidecar.store().publish();
        publish.send(lead([(sidecar.id, 5)]).close(100));
        (publish, sidecar.store().report((1..=8).map(|range| (range, 5))))
    });
    let _stores: Vec<_> = stores.collect();
    for sidecar in &sidecars {
        (1..=8).for_each(|range| sidecar.store().reaches(range, 100));
    }
}

#[test]
fn dead_peers_cost_no_handshake_and_disturb_no_live_one() {
    let (mut crowd, grave) = (Crowd::plan(102), UdpSocket::bind((own_host(), 0)).unwrap());
    let dead = crowd.sidecar.peers[3..].iter_mut();
    dead.for_each(|(_, address)| *address = grave.local_addr().unwrap().to_string());
    crowd.sidecar.start();
    crowd.start_peer(2);
    crowd.lead_for(2..104);

    grave.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut knockers, mut packet) = (BTreeSet::new(), [0; 2048]);
    for _ in 0..600 {
        grave.recv(&mut packet).unwrap();
        assert_eq!(packet[1..5], [0x1a, 0x2a, 0x3a, 0x4a], "it is a knock, and no handshake");
        knockers.insert(packet[7..15].to_vec());
    }
    assert_eq!(knockers.len(), 100);
    eventually("they are logged", || {
        crowd.sidecar.log().matches("cannot reach a peer").count() >= 101
    });
    assert_eq!(crowd.sidecar.log().matches("cannot reach a peer").count(), 101, "each once");

    crowd.start_peer(3);
    crowd.until_fresh();
    assert_eq!((peers(&crowd.sidecar, "connected"), peers(&crowd.sidecar, "down")), (2.0, 100.0));
    assert_eq!(crowd.sidecar.metric("closedts_peer_reconnects_total", &["peer=\"2\""]), Some(0.0));
}

#[test]
fn a_listed_peer_has_a_link_only_while_a_range_names_it() {
    // Node 1's handful are 2, 4, 7 and 9.
    let mut sidecars = plan(9);
    sidecars.iter_mut().for_each(Sidecar::start);
    let (a, other) = (&sidecars[0], &sidecars[4]);
    let only_the_handful = || {
        eventually("there is just the handful", || {
            [a, other].map(|sidecar| (peers(sidecar, "connected"), peers(sidecar, "not_needed")))
                == [(4.0, 4.0); 2]
        });
        assert_eq!(a.metric("closedts_peer_connected", &["peer=\"5\""]), None);
    };
    only_the_handful();

    let (publish, _report) = (a.store().publish(), other.store().report([(7, 5)]));
    publish.send(for_followers(&[1, 5]));
    other.store().reaches(7, 100);
    publish.send(promise().dropped(7));
    only_the_handful();
    assert!(!other.log().contains("lost a link"));
}

#[test]
fn a_follower_misses_a_leader_that_it_never_wanted_itself() {
    let [mut a, mut b] = discovering();
    [&mut a, &mut b].into_iter().for_each(Sidecar::start);
    let (publish, _report) = (a.store().publish(), b.store().report([(7, 5)]));
    publish.send(for_followers(&[2]));
    b.store().reaches(7, 100);
    a.stop(Signal::KILL);
    eventually("it counts as silent", || b.cli(&["explain", "7"]).1.contains("node 1 is silent"));
    assert_eq!(peers(&b, "down"), 1.0);
}

#[test]
fn a_stale_address_does_not_disturb_the_node_that_has_it_now() {
    let [mut a, mut b, _] = planned();
    a.peers[2].1 = b.listen.to_string();
    [&mut a, &mut b].into_iter().for_each(Sidecar::start);
    eventually("node 3 is dialled there again and again", || {
        a.metric("closedts_peers_refused_total", &["identity"]) >= Some(4.0)
    });
    assert_eq!(b.metric("closedts_peer_reconnects_total", &["peer=\"1\""]), Some(0.0));
}

#[test]
fn a_discovered_follower_that_restarts_gets_the_ranges_that_name_no_followers() {
    let [mut a, mut b] = discovering();
    [&mut a, &mut b].into_iter().for_each(Sidecar::start);
    let (publish, _first_report) = (a.store().publish(), b.store().report([(8, 5)]));
    publish.send(for_followers(&[2]));
    publish.send(lead([(8, 5)]).close(100));
    b.store().reaches(8, 100);
    publish.send(promise().dropped(7).close(101));
    b.store().reaches(8, 101);
    b.stop(Signal::TERM);
    eventually("it is missed", || a.cli(&["status"]).1.contains("no answer"));
    b.start();
    let _report = b.store().report([(8, 5)]);
    b.store().reaches(8, 101);
}

#[test]
fn discovered_peers_never_pass_for_a_majority_of_the_cluster() {
    let [mut a] = discovering();
    a.start();
    let channel = block_on(closedts_wire::grpc::endpoint(&a.socket()).unwrap().connect()).unwrap();
    let mut client = api::node_client::NodeClient::new(channel);
    let call = block_on(client.attach(futures_util::stream::iter([api::AttachRequest::default()])));
    let clocks = block_on(call.unwrap().into_inner().message()).unwrap().unwrap();
    assert_eq!(clocks.peers as usize, closedts_wire::limits::PEERS);
}

#[test]
fn a_range_that_names_no_followers_says_so_where_no_peer_is_known() {
    let [mut a, mut b] = discovering();
    [&mut a, &mut b].into_iter().for_each(Sidecar::start);
    let (publish, _own, _report) =
        (a.store().publish(), a.store().report([(7, 5)]), b.store().report([(7, 5)]));
    let fresh = (Timestamp::wall() + PATIENCE).0;
    publish.send(lead([(7, 5)]).close(fresh));
    a.store().reaches(7, fresh);
    assert!(a.cli(&["status"]).1.contains("1 range that names no followers reaches no other node"));
    assert!(a.cli(&["explain", "7", "--json"]).1.contains("no_followers"));

    publish.send(for_followers(&[2]).close(fresh));
    b.store().reaches(7, fresh);
    assert!(!a.cli(&["status"]).1.contains("names no followers"));
}

#[test]
fn a_store_gives_its_peers_to_a_sidecar_or_an_embedded_transport() {
    let [mut a, b] = planned();
    let members: Vec<_> =
        a.peers.drain(..).map(|(id, address)| PeerAddress::new(NodeId(id), address)).collect();
    let [(leader, to_sidecar), (follower, to_embed)] = [1, 2].map(new_node);
    [&leader, &follower].iter().for_each(|node| node.set_peers(members.clone()));
    let embedded = to_embed.embed(Config::new(NodeId(2), b.listen, b.tls_of(2))).unwrap();
    let _link = to_sidecar.connect(a.socket()).unwrap();
    let (_, state) = crowd::lead(&leader, 7, &Settings::policy(REGIONAL));
    let replica = follower.open(&state, &Settings::policy(REGIONAL)).unwrap();
    for _ in 0..2 {
        a.process = None;
        let target = Timestamp::wall() - Duration::from_secs(3);
        a.start();
        eventually("the follower is fresh", || replica.closed() >= target);
    }

    for node in [&leader, &follower] {
        node.set_peers([PeerAddress::new(NodeId(3), "no port")]);
        eventually("it is refused", || {
            node.status()
                .peers_refused
                .is_some_and(|why| why.contains("peer 3: \"no port\": expected a host and a port"))
        });
    }
    assert_eq!(a.links_up(), 2, "the last list stays");
    a.process = None;
    a.start();
    eventually("a new sidecar gets that list too", || a.links_up() == 2);
    assert!(leader.status().peers_refused.is_some());
    leader.set_peers([]);
    eventually("the link ends", || {
        a.links_up() == 0 && !embedded.transport().status().peers[0].sending
    });
    assert_eq!(leader.status().peers_refused, None);
}

#[test]
fn distance_raises_the_automatic_lead() {
    let mut sidecars = planned::<2>();
    let mesh = Mesh::between(&mut sidecars);
    sidecars.iter_mut().for_each(Sidecar::start);
    let lead = || sidecars[0].metric("closedts_policy_offset_seconds", &["global"]).unwrap();
    eventually("the peer is near", || lead() < 0.56);
    mesh.set(|_, _| Conditions { delay: Duration::from_millis(100), ..Conditions::default() });
    eventually("it is far", || lead() >= 0.525 + 1.5 * 0.2);
}

#[test]
fn a_send_that_the_system_refuses_is_logged() {
    let [mut a, _] = planned();
    // The loopback network's broadcast address, which a socket may not send to unless it asks.
    a.peers[1].1 = "127.255.255.255:7401".into();
    a.start();
    eventually("it is logged", || {
        a.log().contains("cannot send to 127.255.255.255:7401: Permission denied")
    });
}

#[test]
fn follow_merges_the_idle_ticks_of_many_senders_only_when_asked() {
    let crowd = Crowd::start(20, NEARBY);
    for merge_ticks in [false, true] {
        let call =
            block_on(crowd.sidecar.store().receiver().follow(api::FollowRequest { merge_ticks }));
        let mut updates = call.unwrap().into_inner();
        let mut updates =
            std::iter::from_fn(|| block_on(updates.message()).unwrap()).skip(30).take(40);
        let senders = |update: &api::Update| {
            BTreeSet::from_iter(update.timestamps.iter().map(|t| t.sender)).len()
        };
        match merge_ticks {
            true => {
                assert!(updates.any(|update| senders(&update) > 10 && update.groups.is_empty()))
            }
            false => assert!(updates.all(|update| update.timestamps.is_empty())),
        }
    }
}
