//! The load generator, and its preset, the demo.

use closedts_tests::cluster::{closedts, eventually, planned};
use serde_json::Value;

const FELL_SHORT: i32 = 3;

/// The exit code, standard output and standard error of a command line.
fn run(line: &str) -> (Option<i32>, String, String) {
    closedts(&std::env::temp_dir(), &Vec::from_iter(line.split_whitespace()))
}

/// The same for a small and short load, with its output as JSON.
fn small_load(options: &str) -> (Option<i32>, Value, String) {
    let (code, json, error) = run(&format!("load --ranges 1000 --duration 1s --json {options}"));
    (code, serde_json::from_str(&json).expect(&error), error)
}

#[track_caller]
fn number(json: &Value) -> f64 {
    json.as_f64().expect("it is a number")
}

#[test]
fn the_demo_serves_reads_and_none_is_stale() {
    let (code, summary, progress) =
        closedts(&std::env::temp_dir(), &["demo", "--duration", "1100ms"]);
    assert_eq!(code, Some(0), "{progress}{summary}");
    assert!(
        progress.contains("followers trail") && summary.contains("100,000 on 3 nodes"),
        "{progress}{summary}"
    );
    for shown in [
        "a second of 1,000 requested",
        "a second of 20,000 requested",
        "lease moves",
        "writes refused",
        "write latency",
        "read latency",
        "all sidecars",
        "all stores",
    ] {
        assert!(summary.contains(shown), "{shown}: {summary}");
    }
}

#[test]
fn the_demos_checker_catches_a_store_that_breaks_its_promise() {
    let (code, _, error) =
        closedts(&std::env::temp_dir(), &["demo", "--duration", "2s", "--break-promises"]);
    assert_eq!(code, Some(1), "{error}");
    assert!(error.contains("stale reads. The first: a read at"), "{error}");
}

#[test]
fn the_demo_runs_embedded_and_its_checker_still_catches_a_broken_promise() {
    let demo = |args: &[&str]| {
        closedts(
            &std::env::temp_dir(),
            &[&["demo", "--embedded", "--duration", "2s"], args].concat(),
        )
    };
    let (code, summary, progress) = demo(&[]);
    assert!(code == Some(0) && summary.contains("whole process"), "{progress}{summary}");
    let (code, _, error) = demo(&["--break-promises"]);
    assert!(code == Some(1) && error.contains("stale reads. The first"), "{error}");
}

#[test]
fn a_run_that_serves_no_read_fails() {
    let (code, _, error) = small_load("--read-rate 0");
    assert_eq!(code, Some(1), "{error}");
    assert!(error.contains("no follower served a read"), "{error}");
}

#[test]
fn a_run_that_keeps_up_reports_its_rates_latency_and_cpu() {
    let (code, json, error) = small_load("--write-rate 100 --read-rate 200 --lease-moves 50");
    assert_eq!((code, &json["fell_short"]), (Some(0), &false.into()), "{error}");
    for (kind, requested) in [("writes", 100.0), ("reads", 200.0), ("lease_moves", 50.0)] {
        let rate = &json["rates"][kind];
        assert_eq!([&rate["requested_per_second"], &rate["due"]].map(number), [requested; 2]);
        let done = number(&rate["achieved_per_second"]) * number(&json["seconds"]);
        assert_eq!(done.round(), number(&rate["done"]), "{kind}");
    }
    assert_eq!(json["rates"]["writes"]["done"], json["writes"]);
    assert_eq!(json["rates"]["lease_moves"]["done"], json["lease_moves"]);
    for latency in [&json["write_latency_ms"], &json["read_latency_ms"]] {
        assert!(["p50", "p99", "max"].map(|point| number(&latency[point])).is_sorted());
    }
    let cpu = |of: &str| number(&json[format!("{of}_cpu_percent")]);
    assert!(cpu("stores") > 0.0 && cpu("generator") > 0.0, "{json}");
    assert!(cpu("all_sidecars") > cpu("sidecar"), "{json}");
}

#[test]
fn an_embedded_run_claims_no_cpu_for_sidecars() {
    let (_, json, _) = small_load("--embedded");
    assert!(json["all_sidecars_cpu_percent"].is_null(), "{json}");
    assert!(number(&json["stores_cpu_percent"]) > 0.0, "{json}");
}

#[test]
fn an_impossible_rate_ends_and_is_said_to_fall_short() {
    for (flag, kind) in
        [("--write-rate", "writes"), ("--read-rate", "reads"), ("--lease-moves", "lease moves")]
    {
        let (code, json, error) = small_load(&format!("{flag} 1e9"));
        assert_eq!((code, &json["fell_short"]), (Some(FELL_SHORT), &true.into()), "{error}");
        assert!(error.contains(&format!("FAILED: {kind} fell short")), "{error}");
    }
}

#[test]
fn latency_counts_from_when_a_request_was_due() {
    let (_, json, _) = small_load("--write-rate 1e9 --read-rate 1e9 --follower-delay 1h");
    // When the second is over, requests that were due near its start are still waiting.
    for latency in ["write_latency_ms", "read_latency_ms"] {
        assert!(number(&json[latency]["max"]) > 500.0, "{}", json[latency]);
    }
}

#[test]
fn refused_writes_are_counted_and_are_not_achieved() {
    // Each lease moves once, to a replica that does not hear of it before the run ends.
    let (code, json, error) = small_load("--lease-moves 20000 --follower-delay 1h");
    assert!(code == Some(FELL_SHORT) && error.contains("writes fell short"), "{error}");
    assert!(number(&json["writes_refused"]) > 0.0 && number(&json["lease_moves_refused"]) > 0.0);
    assert!(number(&json["lease_moves"]) <= 1000.0, "{json}");
}

#[test]
fn stale_reads_decide_the_status_of_a_run_that_also_falls_short() {
    let (code, _, error) = small_load("--break-promises --write-rate 1e9");
    assert_eq!(code, Some(1), "{error}");
    assert!(error.contains("stale reads") && error.contains("writes fell short"), "{error}");
}

#[test]
fn the_report_says_that_a_run_fell_short() {
    let folder = tempfile::tempdir().unwrap();
    let args = "load --ranges 1000 --duration 300ms --read-rate 1e9 --report r.html";
    closedts(folder.path(), &Vec::from_iter(args.split(' ')));
    let report = std::fs::read_to_string(folder.path().join("r.html")).unwrap();
    for shown in ["reads fell short", "of 1,000,000,000 requested", "read latency", "all stores"] {
        assert!(report.contains(shown), "{shown}");
    }
}

#[test]
fn an_absurd_number_is_refused_by_its_flags_name_before_anything_starts() {
    let durations = "0 0s -1 -5s NaN inf 1e19 1e300 25h 500000000000y";
    let rates = "NaN inf -inf -1 1e10";
    for (command, flag, values) in [
        ("load", "--duration", durations),
        ("demo", "--duration", durations),
        ("load", "--write-rate", rates),
        ("load", "--read-rate", rates),
        ("load", "--lease-moves", rates),
        ("load", "--lead-share", rates),
        ("load", "--interval", "0s 1ns -1ms NaN 1h"),
        ("load", "--follower-delay", "-1ms inf 2h 500000000000y"),
        ("load", "--ranges", "0 -1 99999999999"),
        ("load --nodes 256 --ranges 16000000", "--replicas", "0 256"),
    ] {
        for value in values.split(' ') {
            let (code, _, error) = run(&format!("{command} {flag} {value}"));
            let first_line = error.lines().next().unwrap_or_default();
            assert!(code == Some(2) && first_line.contains(flag), "{flag} {value}: {error}");
        }
    }
}

#[test]
fn load_prints_json_and_writes_a_self_contained_report() {
    let folder = tempfile::tempdir().unwrap();
    let args = "load --nodes 4 --ranges 2000 --interval 10ms --duration 1 --leases per-range --lease-moves 200 \
                --skew zipf --ids random --policies 16 --json --report r.html";
    let (code, json, error) = closedts(folder.path(), &args.split_whitespace().collect::<Vec<_>>());
    assert_eq!(code, Some(0), "{error}");
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["violations"], 0);
    for figure in [
        "reads_served",
        "propagation_p50_ms",
        "propagation_p99_ms",
        "wire_bytes",
        "sidecar_memory_bytes",
    ] {
        assert!(json[figure].as_f64() > Some(0.0), "{figure}: {json}");
    }
    let report = std::fs::read_to_string(folder.path().join("r.html")).unwrap();
    assert_eq!((report.matches("<svg").count(), report.contains("src=")), (5, false));
}

#[test]
fn load_drives_a_running_sidecar_only_if_its_cluster_is_disposable() {
    let [mut a] = planned();
    a.start();
    let load = |a: &closedts_tests::cluster::Sidecar| {
        a.cli(&["load", "--ranges", "100", "--duration", "300ms"])
    };
    let refusal = "refusing to load cluster \"default\"";
    assert!(load(&a).2.contains(refusal));
    a.settings += "\ncluster = \"load-test\"";
    a.write_config(&a.config());
    assert!(load(&a).2.contains(refusal), "the running sidecar has the old name");
    assert!(!a.log().contains("store attached"));
    a.process = None;
    a.start();
    assert_eq!(load(&a).0, Some(0));
    eventually("the store has gone", || a.metric("closedts_store_attached", &[]) == Some(0.0));
}
