//! The load generator, and its preset, the demo.

use closedts_tests::cluster::{closedts, eventually, planned};
use serde_json::Value;

#[test]
fn the_demo_serves_reads_and_none_is_stale() {
    let (code, summary, progress) =
        closedts(&std::env::temp_dir(), &["demo", "--duration", "1100ms"]);
    assert_eq!(code, Some(0), "{progress}{summary}");
    assert!(
        progress.contains("followers trail") && summary.contains("100,000 on 3 nodes"),
        "{progress}{summary}"
    );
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
fn a_demo_that_serves_no_read_fails() {
    let (code, _, error) = closedts(&std::env::temp_dir(), &["demo", "--duration", "0s"]);
    assert_eq!(code, Some(1), "{error}");
    assert!(error.contains("no follower served a read"), "{error}");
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
