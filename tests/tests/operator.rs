//! `status`, `explain`, `check`, `init`, the page and the metrics.

use std::{collections::BTreeSet, fs, process::Command, time::Duration};

use closedts_tests::{
    cluster::{Sidecar, Signal, binary, closedts, cluster, eventually, planned},
    promise::{Draft, REGIONAL, close, lead},
};
use closedts_wire::{Reason, Timestamp, api};
use serde_json::Value;

fn json(sidecar: &Sidecar, args: &[&str]) -> Value {
    serde_json::from_str(&sidecar.cli(&[args, &["--json"]].concat()).1).unwrap()
}

/// Far enough ahead that no test is slow enough to make it look stalled.
fn fresh() -> u64 {
    (Timestamp::wall() + Duration::from_secs(600)).0
}

fn held(mut draft: Draft, range_id: u64, reason: Reason) -> Draft {
    draft.0.active.push(api::ActiveRange { range_id, reason: reason as i32, lai: 0, closed: 0 });
    draft
}

#[track_caller]
fn explains(sidecar: &Sidecar, range: u64, cause: &str, words: &str) {
    let range = range.to_string();
    eventually(cause, || {
        json(sidecar, &["explain", &range])["cause"] == cause
            && sidecar.cli(&["explain", &range]).1.contains(words)
    });
}

#[test]
fn explain_names_what_holds_a_range_back_on_the_followers_sidecar() {
    let [mut a, b] = cluster();
    explains(&b, 1, "no_replica", "no store is reporting");
    let (publish, _report) =
        (a.store().publish(), b.store().report((1..=7).map(|range| (range, 5))));
    publish.send(
        lead((1..=5).map(|range| (range, 5))).range(6, REGIONAL, 2).inactive(6, 5).close(100),
    );
    explains(&b, 1, "stalled_store", "behind its target");
    let reasons = [(2, Reason::WriteInFlight), (3, Reason::Frozen), (4, Reason::LeaseTransfer)];
    publish.send(
        reasons
            .into_iter()
            .fold(close(fresh()).inactive(5, 8), |draft, (range, why)| held(draft, range, why)),
    );
    explains(&b, 1, "none", "node 1's group \"regional\", at LAI 5");
    explains(&b, 2, "write_in_flight", "A write in flight on node 1 holds it back.");
    explains(&b, 3, "frozen", "a promise for this range alone");
    explains(&b, 4, "lease_transfer", "A lease transfer from node 1");
    explains(&b, 5, "behind", "The replica is 3 commands behind");
    explains(&b, 6, "lease_expired", "The lease of node 1 has expired");
    explains(&b, 7, "no_sender", "No sender names the range");
    explains(&b, 8, "no_replica", "its store has not reported one");

    let status = json(&a, &["status"]);
    assert_eq!(
        (&status["active_ranges"]["frozen"], &status["longest_active"][0]["range_id"]),
        (&1.into(), &2.into())
    );
    assert!(
        status["store_publishing"] == true && status["peers"][0]["sending"] == true,
        "{status}"
    );
    assert!(
        a.cli(&["status"])
            .1
            .contains("1 frozen, 1 lease expired, 1 lease transfer, 1 write in flight")
    );
    a.stop(Signal::KILL);
    explains(&b, 1, "silent_peer", "node 1 is silent");
}

#[test]
fn check_exits_0_to_serve_1_to_refuse_and_2_on_an_error() {
    let [a] = cluster();
    let (publish, _report) = (a.store().publish(), a.store().report([(7, 5)]));
    let closed = 1_000_000_000 * 1_000_000_000;
    publish.send(lead([(7, 5)]).close(closed));
    a.store().reaches(7, closed);
    for (range, at, code) in [
        ("7", "1000000000000000000", 0),
        ("7", "1000000000000000001", 1),
        ("7", "2001-09-09T01:46:40Z", 0),
        ("7", "2001-09-09T03:46:40+02:00", 0),
        ("7", "2001-09-09T01:46:40.000000001Z", 1),
        ("7", "-5s", 1),
        ("7", "now", 1),
        ("8", "1", 1),
        ("7", "-5", 2),
        ("7", "yesterday", 2),
    ] {
        assert_eq!(a.cli(&["check", range, "--at", at]).0, Some(code), "{at}");
    }
    publish.send(close((Timestamp::wall() - Duration::from_secs(1800)).0));
    eventually("an hour ago is served", || {
        json(&a, &["check", "7", "--at", "-1h"])["outcome"] == "serve"
    });
}

#[test]
fn each_command_says_what_to_do_when_no_sidecar_answers() {
    let [a] = planned();
    a.write_config(&a.config());
    for args in [&["status"][..], &["explain", "7"], &["check", "7", "--at", "now"]] {
        let (code, _, error) = a.cli(args);
        assert!(
            code == Some(2)
                && error.contains("no sidecar answers on 1.sock")
                && error.contains("closedts run"),
            "{error}"
        );
    }
}

#[test]
fn init_writes_a_valid_cluster_and_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| closedts(folder.path(), args);
    let (code, commands, _) = run(&["init", "my cluster", "--nodes", "2"]);
    assert_eq!(
        (code, commands.lines().last()),
        (Some(0), Some("closedts run --config 'my cluster/node-2.toml'"))
    );
    let (code, output, log) = run(&["run", "--check", "--config", "my cluster/node-2.toml"]);
    assert_eq!((code, &*output, &*log), (Some(0), "my cluster/node-2.toml is valid\n", ""));
    assert!(run(&["init", "my cluster"]).2.contains("node-1.toml exists"));
    assert!(!folder.path().join("my cluster/certs/node-3.key").exists());
    assert!(run(&["completions", "bash"]).1.contains("--log-format"));
}

#[test]
fn one_file_serves_a_fleet_and_logs_can_be_json() {
    let [a, mut b] = planned();
    b.write_config(
        &a.config().replace("node-1.", "node-{node_id}.").replace("1.sock", "{node_id}.sock"),
    );
    let mut command = Command::new("sh");
    command.args(["-c", "exec \"$0\" \"$@\" --log-format json"]).arg(binary());
    command
        .env("CLOSEDTS_NODE_ID", "2")
        .env("CLOSEDTS_LISTEN", b.listen.to_string())
        .env("CLOSEDTS_HTTP", b.http.to_string());
    b.start_with(command);
    eventually("it is logged", || b.log().contains('\n'));
    let first: Value = serde_json::from_str(b.log().lines().next().unwrap()).unwrap();
    assert!(
        first["fields"]["message"] == "ready"
            && first["fields"]["node"] == 2
            && b.socket().exists(),
        "{first}"
    );
}

#[test]
fn systemd_is_told_when_the_sidecar_is_ready() {
    let [mut a] = planned();
    let systemd = std::os::unix::net::UnixDatagram::bind(a.path("notify")).unwrap();
    systemd.set_read_timeout(Some(closedts_tests::cluster::PATIENCE)).unwrap();
    a.write_config(&a.config());
    let mut command = Command::new(binary());
    command.env("NOTIFY_SOCKET", a.path("notify"));
    a.start_with(command);
    let mut message = [0; 64];
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1\n");
}

#[test]
fn the_metrics_reference_lists_exactly_what_is_exported() {
    let [a, _b] = cluster();
    let publish = a.store().publish();
    publish.send(lead([(7, 5)]).close(100));
    let reference =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/metrics.md")).unwrap();
    let (reference, _) = reference.split_once("## In the store's process").unwrap();
    let rows = reference.lines().filter_map(|row| row.strip_prefix("| `")).map(|row| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().replace('`', "")).collect();
        cells[..4].join(" | ")
    });
    let documented: BTreeSet<_> = rows.collect();
    let complete = ["closedts_peer_clock_offset_seconds", "closedts_group_lag_seconds"];
    eventually("every series exists", || complete.iter().all(|name| a.metric(name, &[]).is_some()));
    let text = a.get("/metrics").unwrap();
    let exported = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
        .map(|(name, kind)| {
            let help = text
                .lines()
                .find_map(|line| line.strip_prefix(&format!("# HELP {name} ")))
                .unwrap();
            let series = text
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('{'))
                .unwrap_or("");
            let labels: Vec<_> =
                series.split(',').filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
            format!("{name} | {kind} | {} | {help}", labels.join(", "))
        });
    let exported: BTreeSet<_> = exported.collect();
    assert_eq!(exported.symmetric_difference(&documented).collect::<Vec<_>>(), [""; 0]);
}
