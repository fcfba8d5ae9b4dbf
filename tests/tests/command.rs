//! The binary, as an operator runs it.

use std::{fs, os::unix::fs::PermissionsExt};

use closedts_tests::cluster::{Signal, closedts, cluster, eventually, planned};

#[test]
fn sigterm_and_ctrl_c_exit_cleanly_with_calls_open() {
    let mut sidecars = cluster::<2>();
    for (sidecar, signal) in sidecars.iter_mut().zip([Signal::TERM, Signal::INT]) {
        let _calls = (sidecar.store().publish(), sidecar.store().report([(7, 5)]));
        assert_eq!(sidecar.get("/healthz").as_deref(), Some("ok\n"));
        assert_eq!(sidecar.stop(signal).code(), Some(0));
        assert!(!sidecar.socket().exists());
    }
}

#[test]
fn certs_adds_nodes_under_the_same_ca_and_overwrites_nothing() {
    let [mut a, mut b] = planned();
    let (folder, certs) = (a.path(""), a.path("certs"));
    ["node-2.crt", "node-2.key"].iter().for_each(|name| fs::remove_file(certs.join(name)).unwrap());
    let contents = || {
        ["ca.crt", "ca.key", "node-1.crt", "node-1.key"]
            .map(|name| fs::read(certs.join(name)).unwrap())
    };
    let before = contents();
    let (code, output, _) = closedts(&folder, &["certs", "--out", "certs", "1", "2"]);
    assert_eq!(
        (code, &*output),
        (Some(0), "kept certs/ca.crt\nkept certs/node-1.crt\nwrote certs/node-2.crt\n")
    );
    assert_eq!(contents(), before);
    for key in ["ca.key", "node-1.key", "node-2.key"] {
        assert_eq!(certs.join(key).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    a.start();
    b.start();
    eventually("they connect", || a.links_up() == 2);
}

#[test]
fn certs_refuses_a_ca_whose_key_is_missing_or_wrong() {
    let [a] = planned();
    fs::rename(a.path("certs/node-1.key"), a.path("certs/ca.key")).unwrap();
    let add = || closedts(&a.path(""), &["certs", "--out", "certs", "2"]).2;
    assert!(add().contains("certs/ca.key is not the key of certs/ca.crt"));
    fs::remove_file(a.path("certs/ca.key")).unwrap();
    assert!(add().contains("cannot read certs/ca.key"));
    assert!(!a.path("certs/node-2.key").exists());
}

#[test]
fn a_bad_config_is_refused_before_anything_binds() {
    let [a, _] = planned();
    let interval = "interval = \"10ms\"";
    let policy = |body| format!("[policies.p]\n{body}");
    let cases = [
        (
            interval,
            "intervall = \"10ms\"".into(),
            "intervall: unknown field `intervall`, expected one of",
        ),
        (interval, "interval = \"0ms\"".into(), "interval: must be from 1ms to 1h"),
        (
            interval,
            "interval = \"50\"".into(),
            "interval: invalid value: string \"50\", expected a duration with a unit",
        ),
        (
            interval,
            "interval = 50".into(),
            "interval: invalid type: integer `50`, expected a duration with a unit",
        ),
        (
            interval,
            "max_clock_offset = \"0\"".into(),
            "max_clock_offset: invalid value: string \"0\", expected a duration",
        ),
        (interval, "interval = \"50 1ms\"".into(), "interval: invalid value"),
        (interval, "interval = \"18446744073709551615s 1000ms\"".into(), "interval: invalid value"),
        (interval, "max_clock_offset = \"30s\"".into(), "policies.global.lead: \"auto\" needs"),
        (
            "node_id = 2",
            "node_id = 2\nname = \"node-1\"".into(),
            "peer 2: another peer has this name",
        ),
        (interval, "interval = 10ms".into(), "interval: not valid TOML"),
        (interval, "interval\u{a0}= \"1s\"".into(), "interval: not valid TOML"),
        (interval, "cluster = \"\"".into(), "cluster: a name must be 1 to 128 bytes"),
        (interval, policy(""), "policies.p: set exactly one of lag and lead"),
        (
            interval,
            policy("lag = \"1s\"\nlead = \"1s\""),
            "policies.p: set exactly one of lag and lead",
        ),
        (
            interval,
            policy("lag = \"auto\""),
            "policies.p.lag: invalid value: string \"auto\", expected a duration",
        ),
        (interval, policy("lead = \"1h\""), "policies.p.lead: must be at most 30s"),
        (
            interval,
            policy("lagg = \"1s\""),
            "policies.p.lagg: unknown field `lagg`, expected `lag` or `lead`",
        ),
        ("node_id = 1\nlisten", "listen".into(), "node_id: is missing; set it"),
        ("node_id = 2", "node_id = 1".into(), "peers[1].node_id: node 1 is listed twice"),
        (
            &a.peers[1].1,
            "db2".into(),
            "peers[1].address: invalid value: string \"db2\", expected a host and a port",
        ),
        (&a.peers[1].1, "[::1]:7402".into(), "listen: cannot reach node 2 at [::1]:7402"),
        (
            interval,
            (0..256).map(|n| format!("policies.p{n}.lag = \"1s\"\n")).collect(),
            "policies: name at most 255",
        ),
        (
            interval,
            format!("cluster = \"{}\"", "x".repeat(129)),
            "cluster: a name must be 1 to 128 bytes",
        ),
        (
            "[[peers]]",
            (9..9 + 4096)
                .map(|id| format!("[[peers]]\nnode_id = {id}\naddress = \"a:1\"\n"))
                .collect::<String>()
                + "[[peers]]",
            "peers: list at most 4096",
        ),
        ("1.sock", "x".repeat(200), "api_socket: the path is too long"),
        ("ca.crt", "none.crt".into(), "tls.ca: certs/none.crt: No such file"),
        (
            "node-1.crt",
            "node-1.key".into(),
            "tls.cert: certs/node-1.key: expected a certificate in PEM format",
        ),
        (
            "node-1.key",
            "node-2.key".into(),
            "tls.key: certs/node-2.key: is not a usable key for certs/node-1.crt",
        ),
    ];
    for (good, bad, message) in cases {
        a.write_config(&a.config().replacen(good, &bad, 1));
        let (code, output, error) =
            closedts(&a.path(""), &["run", "--supervised", "--config", "1.toml"]);
        assert!(error.starts_with(&format!("error: 1.toml: {message}")), "{bad}: {error}");
        assert_eq!((code, &*output), (Some(2), ""));
        assert!(!a.path("1.sock.lock").exists());
    }
}
