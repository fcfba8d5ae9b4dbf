//! The QUIC link between real sidecars, and against a peer that the test plays.

use std::{
    convert::identity,
    future::pending,
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use closedts_tests::{
    cluster::{Sidecar, Signal, cluster, eventually, own_host, planned},
    promise::{close, lead},
    store::{RUNTIME, block_on},
};
use closedts_transport::{
    Config, Transport,
    quic::{Endpoint, Handshake, LinkError, PeerLink, SharedClock},
};
use closedts_wire::{
    Delta, GroupDelta, GroupId, Lai, NodeId, RangeId, Sizes, Timestamp, Update, feed::Change,
};
use futures_util::stream;
use tokio::task::JoinHandle;

/// Dials one sidecar, with the certificate of node 1, or of node 2 if that is node 1.
struct Caller {
    endpoint: Endpoint,
    node: NodeId,
    address: SocketAddr,
}

impl Caller {
    fn new(claimed: u64, to: &Sidecar) -> Self {
        let tls = to.tls_of(if to.id == 1 { 2 } else { 1 });
        let (node, local) = (NodeId(to.id), ([127, 0, 0, 1], 0).into());
        let config = Config::new(NodeId(claimed), local, tls);
        let membership = config.peer(node, to.listen.to_string()).membership().unwrap();
        let (_runtime, clock) = (RUNTIME.enter(), SharedClock::new(Duration::ZERO, 1));
        Self {
            endpoint: Endpoint::bind(local, membership, clock).unwrap(),
            node,
            address: to.listen,
        }
    }

    async fn dial(&self) -> Result<Handshake, LinkError> {
        self.endpoint.dial(self.node, self.address).await
    }

    async fn greet(&self) -> Result<PeerLink, LinkError> {
        self.dial().await?.greet(self.node).await
    }
}

/// Dials `to` as node `claimed`, and sends the deltas.
fn impersonate(claimed: u64, to: &Sidecar, deltas: Vec<Delta>) -> JoinHandle<LinkError> {
    let caller = Caller::new(claimed, to);
    let changes =
        deltas.into_iter().map(|delta| Change::new(Update { delta, ..Update::default() }));
    RUNTIME.spawn(async move {
        let run = async {
            let (link, health) = (caller.greet().await?, Default::default());
            Ok(link.run(stream::iter(changes), |_| Ok(()), pending(), health).await)
        };
        run.await.unwrap_or_else(identity)
    })
}

fn group(create: bool, closed: u64) -> Delta {
    let group = GroupDelta {
        create: create.then(|| "regional".into()),
        added: vec![(RangeId(7), Lai(5))],
        closed: Timestamp(closed),
        ..GroupDelta::new(GroupId(0))
    };
    Delta { groups: vec![group], ..Delta::default() }
}

#[test]
fn every_peer_and_the_node_itself_follow_an_idle_range() {
    let sidecars = cluster::<3>();
    let _reports = sidecars.each_ref().map(|sidecar| sidecar.store().report([(7, 5)]));
    let publish = sidecars[0].store().publish();
    publish.send(lead([(7, 5)]));
    for timestamp in [100, 200] {
        publish.send(close(timestamp));
        sidecars.iter().for_each(|sidecar| sidecar.store().reaches(7, timestamp));
    }
}

#[test]
fn heartbeats_carry_clocks_both_ways_with_no_store() {
    for sidecar in &cluster::<2>() {
        eventually("a heartbeat arrives", || {
            sidecar.metric("closedts_peer_clock_offset_seconds", &[]).is_some()
        });
        let received = || sidecar.metric("closedts_peer_received_bytes_total", &[]).unwrap();
        let before = received();
        eventually("more arrive", || received() > before + 100.0);
    }
}

#[test]
fn a_silent_peer_is_dropped_and_then_resumes_from_the_current_state() {
    let [a, b] = cluster();
    let (publish, _report) = (a.store().publish(), b.store().report([(7, 6)]));
    publish.send(lead([(7, 5)]).close(100));
    eventually("both links are up", || a.links_up() == 2);
    b.signal(Signal::STOP);
    eventually("both links are down", || a.links_up() == 0);
    eventually("it is logged", || a.log().contains("the peer fell silent"));
    publish.send(close(200).inactive(7, 6));
    b.signal(Signal::CONT);
    b.store().reaches(7, 200);
}

#[test]
fn either_end_may_be_killed() {
    let [mut a, mut b] = cluster();
    let publish = a.store().publish();
    publish.send(lead([(7, 5)]).close(100));
    eventually("both links are up", || a.links_up() == 2);
    b.stop(Signal::KILL);
    b.start();
    let _report = b.store().report([(7, 5)]);
    b.store().reaches(7, 100);
    a.stop(Signal::KILL);
    a.start();
    b.store().reaches(7, 100);
    let publish = a.store().publish();
    publish.send(lead([(7, 5)]).close(200));
    b.store().reaches(7, 200);
}

#[test]
fn a_new_stream_replaces_the_old_one() {
    let [_, mut b] = planned();
    b.start();
    let _report = b.store().report([(7, 5)]);
    let old = impersonate(1, &b, vec![group(true, 100)]);
    b.store().reaches(7, 100);
    let _new = impersonate(1, &b, vec![group(true, 50), group(false, 200)]);
    assert!(block_on(old).unwrap().to_string().contains("a newer link replaced this one"));
    b.store().reaches(7, 200);
}

/// The caller stands for a peer that gave a young link up as silent, and whose word of that was lost.
#[test]
fn the_lower_ids_link_yields_once_the_peer_could_have_given_it_up() {
    let ([mut a, mut b], nowhere) = (planned(), UdpSocket::bind((own_host(), 0)).unwrap());
    b.peers[0].1 = nowhere.local_addr().unwrap().to_string();
    a.start();
    b.start();
    let _report = a.store().report([(7, 5)]);
    let received = || a.metric("closedts_peer_received_bytes_total", &[]).unwrap_or(0.0);
    for _ in 0..10 {
        let before = received();
        eventually("a heartbeat arrives", || received() > before);
    }
    let _new = impersonate(2, &a, vec![group(true, 100)]);
    a.store().reaches(7, 100);
}

#[test]
fn a_bad_frame_ends_its_stream_and_not_the_process() {
    let [_, mut b] = planned();
    b.start();
    let _report = b.store().report([(7, 5)]);
    let ended =
        block_on(impersonate(1, &b, vec![group(true, 100), group(false, 99), group(false, 900)]));
    assert!(ended.unwrap().to_string().contains("the timestamp of group 0 goes down"));
    b.store().reaches(7, 100);
}

#[test]
fn a_senders_identity_comes_from_its_certificate() {
    let [_, mut b, _] = planned();
    b.start();
    let _report = b.store().report([(7, 5)]);
    let ended = block_on(impersonate(3, &b, vec![group(true, 100)])).unwrap().to_string();
    assert!(ended.contains("the certificate is not valid for node 3"), "{ended}");
    eventually("it is counted", || {
        b.metric("closedts_peers_refused_total", &["identity"]) == Some(1.0)
    });
    assert_eq!(b.store().verdict(7, 1).closed, 0);
}

#[test]
fn a_peers_text_stays_text_in_metrics_on_the_page_and_in_the_terminal() {
    let [_, mut b] = planned();
    b.start();
    let mut delta = group(true, 100);
    delta.groups[0].create = Some("<b>\"x\\\n\u{1b}[2J".into());
    let _peer = impersonate(1, &b, vec![delta]);
    eventually("it arrives", || {
        b.metric("closedts_group_members", &[r#"policy="<b>\"x\\\n"#]) == Some(1.0)
    });
    assert!(b.get("/").unwrap().contains("&lt;b&gt;&quot;x"));
    assert!(b.cli(&["status"]).1.contains(r#"<b>"x\\n\u{1b}[2J"#));
}

#[test]
fn a_handshake_too_many_is_refused_and_a_link_that_is_up_holds_no_place() {
    let [_, b] = planned();
    b.write_config(&b.config());
    let sizes = Sizes { handshakes: 1, ..Sizes::default() };
    let _transport = Transport::start(Config::load(b.config_path()).unwrap().sizes(sizes)).unwrap();
    let (caller, mut unproved) = (Caller::new(1, &b), Vec::new());
    let busy = || b.metric("closedts_peers_refused_total", &["busy"]).unwrap_or(0.0);
    unproved.push(block_on(caller.dial()).unwrap());
    assert_eq!(busy(), 0.0);
    // A place is given up after a while, so on a slow machine a later dial may take it.
    eventually("a dial is refused", || {
        block_on(caller.dial()).map(|connection| unproved.push(connection)).is_err()
    });
    eventually("it is counted", || busy() > 0.0);
    drop(unproved);
    let _peer = {
        let mut link = None;
        eventually("there is room again", || {
            link = block_on(caller.greet()).ok();
            link.is_some()
        });
        link
    };
    block_on(caller.dial()).expect("the link that is up has given its place back");
}
