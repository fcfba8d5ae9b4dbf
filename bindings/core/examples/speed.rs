//! The Rust calls that `bindings/bench` times each binding beside.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use closedts_node::{RangeId, RangeState, Read, Settings, Timestamp, testing::Cluster};

const CALLS: usize = 1 << 18;

fn time(count: usize, name: &str, mut call: impl FnMut(usize)) {
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(&mut call);
        start.elapsed()
    };
    let best = (0..15).map(round).min().unwrap();
    println!("Rust {count}/{name} {:.1} ns", best.as_nanos() as f64 / CALLS as f64);
}

fn main() {
    for count in [1000, 1_000_000] {
        let cluster = Cluster::new(1);
        let node = cluster.node(1);
        let (lease, mut state) =
            (node.range_lease(Duration::from_secs(3600)), RangeState::new(RangeId(0)));
        let open = |id| {
            state = RangeState::new(RangeId(id as u64));
            let range = node.open(&state, &Settings::policy("regional")).unwrap();
            _ = state.apply(&range.acquire(lease).unwrap()).unwrap();
            range.applied(&state);
            range
        };
        let ranges: Vec<_> = (0..count).map(open).collect();
        cluster.tick();
        let order: Vec<_> = (0..CALLS).map(|_| rand::random_range(0..count)).collect();
        let (read, last) = (black_box(Read::at(Timestamp(1))), &ranges[count - 1]);
        time(count, "check", |turn| _ = black_box(ranges[order[turn]].check(&read).unwrap()));
        time(count, "by-id", |turn| {
            _ = black_box(node.check(RangeId(order[turn] as u64), &read).unwrap())
        });
        time(count, "write", |_| {
            _ = state.apply(&last.write(Timestamp(1)).unwrap().propose().unwrap()).unwrap();
            last.applied(&state);
        });
    }
}
