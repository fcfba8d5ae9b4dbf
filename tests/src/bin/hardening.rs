//! The long fault runs: `hardening [NAME...]`. With no name it runs them all.

use std::{
    env,
    process::{Command, ExitCode},
    time::Duration,
};

use closedts_tests::crowd::{INTERVAL, NEARBY};
use closedts_tests::hardening::{
    bulk_work, environment, limits, network, scale, slow_consumers, soak,
};

const RUNS: [(&str, fn()); 25] = [
    ("partitions", network::partitions),
    ("dead-peers", network::dead_peers),
    ("lossy-link", network::lossy_link),
    ("slow-snapshot", network::slow_snapshot),
    ("scale-hundred", || scale::ticking_peers(100, NEARBY)),
    ("scale-thousand", || scale::ticking_peers(999, NEARBY)),
    ("scale-scattered", || scale::ticking_peers(100, INTERVAL)),
    ("scale-start", scale::mass_start),
    ("scale-throttled", scale::throttled_restart),
    ("scale-dead", scale::many_dead_peers),
    ("scale-join", scale::new_node_joins),
    ("slow-peers", slow_consumers::peers),
    ("slow-store", slow_consumers::store),
    ("late-names", environment::late_names),
    ("two-addresses", environment::two_addresses),
    ("clock-steps", environment::clock_steps),
    ("no-descriptors", environment::no_descriptors),
    ("ranges-and-leases", limits::ranges_and_leases),
    ("waiters", limits::waiters),
    ("bulk-follow", bulk_work::follow_calls),
    ("bulk-watch", bulk_work::watch_calls),
    ("bulk-refusals", bulk_work::refused_messages),
    ("bulk-snapshots", bulk_work::peer_snapshots),
    ("bulk-lease", bulk_work::lease_lapses),
    ("soak", || soak::run(Duration::from_secs(30 * 60))),
];

fn main() -> ExitCode {
    let (wanted, names): (Vec<_>, _) = (env::args().skip(1).collect(), RUNS.map(|(name, _)| name));
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no run {unknown:?}; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    if let [only] = &wanted[..] {
        println!("== {only}");
        RUNS.iter().filter(|(name, _)| name == only).for_each(|(_, run)| run());
        return ExitCode::SUCCESS;
    }
    // Each gets a process of its own, so that it meets no threads or memory that another left.
    let passes =
        |name| Command::new(env::current_exe().unwrap()).arg(name).status().unwrap().success();
    let chosen = names
        .into_iter()
        .filter(|name| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name));
    let failed: Vec<_> = chosen.filter(|&name| !passes(name)).collect();
    println!("failed: {failed:?}");
    ExitCode::from(u8::from(!failed.is_empty()))
}
