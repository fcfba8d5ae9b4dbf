//! Fixed seeds of the simulator. The long run is the `sim` binary.

use closedts_tests::sim;

#[test]
fn sim_fixed_seeds_are_clean_and_reach_every_event() {
    let counts = sim::run_all(0..1000);
    for event in [
        "clock stepped back",
        "catch-up frame, Follow",
        "catch-up frame, stream",
        "follower read",
        "follower read, embedded",
        "group stopped by its lease",
        "tick with several replies",
        "lease moved to a shorter one",
        "lease moved, shared",
        "merge",
        "keeper superseded",
        "leader stepped down",
        "lease taken before its end",
        "lease vacated",
        "node shut down cleanly",
        "release delivered",
        "node restarted",
        "policy or followers changed",
        "present-time read, follower",
        "present-time read, leaseholder",
        "proposal lost",
        "read retried for uncertainty",
        "rejected: LAI passed",
        "rejected: lease changed",
        "rejected: range changed",
        "replica removed",
        "revocation requested",
        "sidecar restarted",
        "snapshot installed",
        "split",
        "transfer",
        "streams stalled",
        "proposal delayed",
        "clock stepped forward",
        "stream broken",
        "lease taken",
        "thaw",
        "write audited",
        "write retried",
        "write moved above a version",
        "one wall clock stepped",
        "every wall clock stepped",
        "machine paused",
        "node started on a wrong clock",
        "step in holdover",
        "step while fenced",
        "stamp refused",
        "read refused for the clock",
        "request refused as too far ahead",
        "transfer across ranges",
        "lock raised",
        "lock aborted",
        "lock committed below what is closed",
        "total checked",
        "feed moved on",
        "feed ended",
        "present-time read on request",
        "read on request",
        "request retried for uncertainty",
        "request redirected",
        "grant outdated",
    ] {
        assert!(counts.get(event) > Some(&20), "{event}: {:?}", counts.get(event));
    }
}

#[test]
fn sim_a_seed_replays_exactly() {
    (0..100).for_each(|seed| assert_eq!(sim::run(seed), sim::run(seed), "seed {seed}"));
}
