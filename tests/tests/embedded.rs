//! The transport inside a store's own process.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use closedts_node::{
    Embedded, Node, NodeId, RangeId, Read, Refusal, Timestamp,
    transport::{Config, Policy, Tls},
};
use closedts_tests::{
    cluster::{PATIENCE, Sidecar, eventually, new_node, planned},
    replicated::Replicated,
};

const NOW: &str = "\n[policies.now]\nlag = \"0s\"";

/// A node whose settings are all values: it opens no file and no socket but its UDP port.
fn in_code(plan: &Sidecar) -> Config {
    let pem = |name: String| fs::read(plan.path(&format!("certs/{name}"))).unwrap();
    let tls = Tls::pem(
        pem("ca.crt".into()),
        pem(format!("node-{}.crt", plan.id)),
        pem(format!("node-{}.key", plan.id)),
    );
    let config = Config::new(NodeId(plan.id), plan.listen, tls)
        .interval(Duration::from_millis(10))
        .policy("now", Policy::Lag(Duration::ZERO));
    plan.peers.iter().fold(config, |config, (id, address)| config.peer(NodeId(*id), address))
}

fn embed(plan: &Sidecar) -> (Node, Embedded) {
    let (node, driver) = new_node(plan.id);
    (node, driver.embed(in_code(plan)).unwrap())
}

fn embed_from_file(plan: &mut Sidecar) -> (Node, Embedded) {
    plan.settings += NOW;
    plan.write_config(&plan.config());
    let (node, driver) = new_node(plan.id);
    (node, driver.with_audit().embed(Config::load(plan.config_path()).unwrap()).unwrap())
}

fn led_by(leader: usize, id: u64, nodes: &[&Node]) -> Replicated {
    Replicated::led_by(leader, id, "now", &Vec::from_iter(nodes.iter().copied().cloned()))
}

#[track_caller]
fn is_served_everywhere(range: &Replicated) {
    let now = Read::at(Timestamp::wall());
    for replica in &range.replicas {
        replica.wait_blocking(&now, Instant::now() + PATIENCE).unwrap();
    }
}

#[test]
fn embedded_nodes_and_sidecars_serve_each_others_ranges() {
    let [a, mut b, mut c] = planned();
    c.settings += NOW;
    c.start();
    let ((one, _first), (two, _second), (three, driver)) =
        (embed(&a), embed_from_file(&mut b), new_node(3));
    let _link = driver.connect(c.socket()).unwrap();
    for leader in 0..3 {
        is_served_everywhere(&led_by(leader, leader as u64, &[&one, &two, &three]));
    }
}

#[test]
fn an_embedded_follower_refuses_until_it_has_applied_the_write() {
    let [a, b] = planned();
    let ((one, _first), (two, second)) = (embed(&a), embed(&b));
    let mut range = led_by(0, 7, &[&one, &two]);
    let write = range.replicas[0].write(one.clock().now()).unwrap();
    let (read, command) = (Read::at(write.timestamp()), write.propose_without_closing().unwrap());
    range.commit_on(0..1, &command, &[]);
    eventually("the promise arrives", || {
        matches!(range.replicas[1].check(&read), Err(Refusal::Behind { .. }))
    });
    assert_eq!(second.transport().explain(RangeId(7)).cause, "behind");

    // The transport reads the store's own table, so it needs no report to know.
    range.replicas[1].applied(&range.state);
    assert_eq!(second.transport().explain(RangeId(7)).applied_lai, Some(1));
    assert!(range.replicas[1].check(&read).is_ok());
    assert_eq!(second.transport().status().follow_streams, 0);
}

#[test]
fn the_pages_the_commands_and_reloads_work_as_for_a_sidecar() {
    let [mut a] = planned();
    let (node, _embedded) = embed_from_file(&mut a);
    let mut range = led_by(0, 7, &[&node]);
    // The auditor needs a promise from before the write.
    is_served_everywhere(&range);
    let command = range.replicas[0].write(node.clock().now()).unwrap().propose().unwrap();
    range.commit_on(0..1, &command, &[]);
    node.audit(&command);
    is_served_everywhere(&range);

    assert!(
        a.get("/?range=7").unwrap().contains("Nothing holds it back") && a.get("/readyz").is_some()
    );
    assert!(a.cli(&["explain", "7"]).1.contains("Nothing holds it back"));
    assert!(a.cli(&["status"]).1.contains("now"));
    assert_eq!(a.cli(&["check", "7", "--at", "-5s"]).0, Some(0));
    assert!(range.replicas[0].check(&Read::at(Timestamp::MAX)).is_err());
    eventually("the refusal is counted", || {
        a.metric("closedts_store_refusals_total", &[]) == Some(1.0)
    });
    eventually("the write is audited", || {
        a.metric("closedts_audit_writes_total", &["\"checked\""]) == Some(1.0)
    });

    a.settings += "\n[policies.later]\nlag = \"1s\"";
    a.write_config(&a.config());
    eventually("the new policy is ticked", || node.target("later").is_some());
}

#[test]
fn another_store_cannot_take_the_place_of_the_one_that_embeds() {
    let [mut a] = planned();
    let (node, _embedded) = embed_from_file(&mut a);
    let (intruder, driver) = new_node(1);
    let _link = driver.connect(a.socket()).unwrap();
    eventually("it is told why", || {
        intruder.status().error.is_some_and(|error| error.contains("embedded in its store"))
    });
    is_served_everywhere(&led_by(0, 7, &[&node]));
}

#[test]
fn it_starts_and_stops_inside_any_runtime_and_frees_its_port() {
    let [a] = planned();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for id in 0..2 {
            let (node, _embedded) = embed(&a);
            assert!(UdpSocket::bind(a.listen).is_err());
            is_served_everywhere(&led_by(0, id, &[&node]));
        }
    });
    UdpSocket::bind(a.listen).unwrap();
}

#[test]
fn each_transport_of_a_process_has_its_own_metrics() {
    let [a, b] = planned();
    let ((one, first), (_two, second)) = (embed(&a), embed(&b));
    assert!(one.check(RangeId(1), &Read::at(Timestamp(1))).is_err());
    let has = |embedded: &Embedded, count| {
        embedded
            .transport()
            .metrics()
            .contains(&format!("closedts_store_refusals_total{{outcome=\"no_replica\"}} {count}\n"))
    };
    eventually("the refusal is counted", || has(&first, 1));
    assert!(has(&second, 0));
}

#[test]
fn settings_in_code_are_checked_as_a_file_is() {
    let [a, b] = planned();
    let taken = UdpSocket::bind(b.listen).unwrap();
    let anywhere: SocketAddr = "127.0.0.1:0".parse().unwrap();
    let secret = "-----BEGIN PRIVATE KEY-----\nhunter2";
    let pem = |name| fs::read(a.path(name)).unwrap();
    for (id, config, complaint) in [
        (2, in_code(&a), "node_id: the store is node 2"),
        (2, in_code(&b), "listen: cannot bind"),
        (
            1,
            in_code(&a).peer(NodeId(9), "nowhere"),
            "peer 9: \"nowhere\": expected a host and a port",
        ),
        (
            1,
            in_code(&a).named_peer(NodeId(9), "127.0.0.1:1", "NODE-2"),
            "another peer has this name",
        ),
        (1, in_code(&a).interval(Duration::ZERO), "interval: must be from 1ms"),
        (1, in_code(&a).policy("far", Policy::Lead(Duration::from_secs(31))), "policies.far.lead"),
        (
            1,
            Config::new(
                NodeId(1),
                anywhere,
                Tls::pem(pem("certs/ca.crt"), pem("certs/node-1.crt"), secret),
            ),
            "tls.key: the given PEM: expected",
        ),
    ] {
        let shown = format!("{config:?}");
        let error = new_node(id).1.embed(config).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
        assert!(
            !error.contains("hunter2") && !shown.contains("hunter2") && !shown.contains("45, 45"),
            "{shown}"
        );
    }
    drop(taken);
}
