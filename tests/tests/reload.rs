//! Changing a running sidecar.

use std::fs;

use closedts_tests::{
    cluster::{Sidecar, Signal, closedts, cluster, eventually, planned},
    promise::{close, lead, promise},
};

fn reconnects(sidecar: &Sidecar, peer: &str) -> Option<f64> {
    sidecar.metric("closedts_peer_reconnects_total", &[&format!("peer=\"{peer}\"")])
}

#[test]
fn peers_come_and_go_with_no_gap_for_the_others() {
    let mut sidecars = planned::<3>();
    let third = sidecars[0].peers.pop().unwrap();
    sidecars.iter_mut().for_each(Sidecar::start);
    let [mut a, b, c] = sidecars;
    let (publish, _reports) =
        (a.store().publish(), [&b, &c].map(|sidecar| sidecar.store().report([(7, 5)])));
    publish.send(lead([(7, 5)]).close(100));
    eventually("only node 2 is linked", || a.links_up() == 2);

    a.peers.push(third);
    a.write_config(&a.config());
    c.store().reaches(7, 100);
    eventually("node 3 sends too", || a.links_up() == 4);

    a.peers.pop();
    a.write_config(&a.config());
    a.signal(Signal::HUP);
    eventually("node 3 is cut off", || {
        c.metric("closedts_peer_connected", &["peer=\"1\""]) == Some(0.0)
    });
    eventually("its series are gone", || !a.get("/metrics").unwrap().contains("peer=\"3\""));
    publish.send(close(200));
    b.store().reaches(7, 200);
    assert_eq!(
        (c.store().verdict(7, 1).closed, reconnects(&a, "2"), reconnects(&b, "1")),
        (100, Some(0.0), Some(0.0))
    );
}

#[test]
fn the_interval_and_policies_change_within_one_publish_call() {
    let [mut a] = cluster();
    let (mut publish, _report) = (a.store().publish(), a.store().report([(7, 5)]));
    a.settings = "interval = \"20ms\"\n[policies]\nregional.lag = \"1s\"\nglobal.lead = \"auto\"\nnew.lag = \"9s\"".into();
    a.write_config(&a.config());
    eventually("the ticks change", || {
        let tick = publish.reply();
        publish.send(promise());
        (tick.interval_nanos, tick.targets["regional"].offset_nanos, tick.targets.len())
            == (20_000_000, -1_000_000_000, 3)
    });
    publish.send(lead([]).range(7, "new", 1).inactive(7, 5).close_policy("new", 100));
    a.store().reaches(7, 100);
}

#[test]
fn a_bad_file_leaves_the_old_settings_running_and_says_why() {
    let [a] = cluster();
    for (good, bad, why) in [
        ("10ms", "0ms", "interval: must be from 1ms"),
        ("1.sock", "2.sock", "api_socket: changing it takes a restart"),
        ("[tls]", "[policies.only]\nlag = \"1s\"\n[tls]", "policies.global: ranges may use it"),
        ("node-1.key", "none.key", "tls.key"),
    ] {
        a.write_config(&a.config().replace(good, bad));
        a.signal(Signal::HUP);
        eventually(why, || a.log().contains(why));
        assert_eq!(a.cli(&["status"]).0 == Some(0), bad != "2.sock");
        assert_eq!(a.store().publish().reply().interval_nanos, 10_000_000);
    }
    assert_eq!(a.metric("closedts_config_reload_ok", &[]), Some(0.0));
    fs::copy(a.path("certs/node-1.key"), a.path("certs/none.key")).unwrap();
    eventually("the missing file is noticed", || {
        a.metric("closedts_config_reload_ok", &[]) == Some(1.0)
    });
}

#[test]
fn the_whole_pki_rotates_without_a_restart() {
    let [a, b] = cluster();
    eventually("they connect", || a.links_up() == 2);
    closedts(&a.path(""), &["certs", "--out", "new", "1", "2"]);
    let bundle =
        ["certs/ca.crt", "new/ca.crt"].map(|name| fs::read(a.path(name)).unwrap()).concat();
    let mut reloads = 0;
    let mut reloaded = || {
        reloads += 1;
        eventually("both reload", || {
            [&a, &b].iter().all(|sidecar| sidecar.log().matches("reloaded").count() >= reloads)
        });
    };
    fs::write(a.path("certs/ca.crt"), bundle).unwrap();
    reloaded();
    for name in ["node-1.crt", "node-1.key", "node-2.crt", "node-2.key"] {
        fs::rename(a.path("new").join(name), a.path("certs").join(name)).unwrap();
    }
    reloaded();
    assert_eq!(
        (a.links_up(), reconnects(&a, "2")),
        (2, Some(0.0)),
        "the links stay while their CA is trusted"
    );
    fs::rename(a.path("new/ca.crt"), a.path("certs/ca.crt")).unwrap();
    eventually("they are replaced once it is not", || {
        reconnects(&a, "2") >= Some(1.0) && a.links_up() == 2
    });
}

#[test]
fn a_ca_that_would_cut_every_link_is_not_applied() {
    let [a, _b] = cluster();
    eventually("they connect", || a.links_up() == 2);
    closedts(&a.path(""), &["certs", "--out", "other", "1"]);
    a.write_config(&a.config().replace("certs/ca", "other/ca"));
    eventually("it is refused", || a.metric("closedts_config_reload_ok", &[]) == Some(0.0));
    assert_eq!((a.links_up(), a.cli(&["run", "--check"]).0), (2, Some(2)));
}
