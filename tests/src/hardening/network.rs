//! Partitions, dead peers and bad links.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use super::rig::{Rig, reconnects};
use crate::{
    cluster::{Sidecar, Signal, planned},
    promise::lead,
    proxy::{Conditions, Mesh},
    store::read,
};

const OUTAGES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(15), Duration::from_secs(60)];

pub fn partitions() {
    let partition = |length, way: &str, cut: fn(usize, usize) -> bool| {
        Rig::start(2).under_churn(1000, 1000, |rig| {
            for _ in 0..if length < OUTAGES[2] { 4 } else { 2 } {
                rig.mesh.set(|from, to| Conditions { cut: cut(from, to), ..Conditions::default() });
                sleep(length);
                rig.mesh.heal();
                rig.recovers(&format!("a partition of {length:?}, {way}"));
            }
        });
    };
    thread::scope(|scope| {
        for length in OUTAGES {
            scope.spawn(move || partition(length, "both ways", |_, _| true));
            scope.spawn(move || partition(length, "one way", |from, _| from == 0));
        }
    });
}

pub fn dead_peers() {
    Rig::start(3).under_churn(1000, 1000, |rig| {
        for length in [Duration::ZERO, OUTAGES[0], OUTAGES[1]] {
            rig.sidecars[1].stop(Signal::KILL);
            sleep(length);
            rig.sidecars[1].start();
            rig.recovers(&format!("a peer was killed for {length:?}"));
            rig.sidecars[1].signal(Signal::STOP);
            sleep(length);
            rig.sidecars[1].signal(Signal::CONT);
            rig.recovers(&format!("a peer was paused for {length:?}"));
        }
        for _ in 0..3 {
            rig.sidecars.iter_mut().for_each(|sidecar| sidecar.process = None);
            rig.sidecars.iter_mut().for_each(Sidecar::start);
            rig.recovers("all peers restarted at once");
        }
    });
}

pub fn lossy_link() {
    Rig::start(2).under_churn(1000, 1000, |rig| {
        let (delay, jitter) = (Duration::from_millis(65), Duration::from_millis(20));
        rig.mesh.set(|_, _| Conditions { delay, jitter, loss: 0.05, ..Conditions::default() });
        let [p99, max] = rig.staleness(1, Duration::from_secs(120));
        let flaps = reconnects(&rig.sidecars);
        println!("with 5% loss and 150 ms of round trip, staleness is p99 {p99:.0?}, max {max:.0?}, with {flaps} reconnects");
        assert!(max < Duration::from_secs(3) && flaps == 0.0);
    });
}

pub fn slow_snapshot() {
    let mut sidecars = planned::<2>();
    let mesh = Mesh::between(&mut sidecars);
    mesh.set(|_, _| Conditions {
        delay: Duration::from_millis(25),
        bytes_per_second: Some(125_000),
        ..Conditions::default()
    });
    let ranges = || {
        (1..=1_000_000u64)
            .map(|n| (n * 10 + n * n % 7, n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44))
    };
    sidecars[0].start();
    let (publish, _own) =
        (sidecars[0].store().publish(), sidecars[0].store().report(ranges().take(1)));
    publish.send(lead(ranges()).close(100));
    let first = ranges().next().unwrap().0;
    sidecars[0].store().reaches(first, 100);
    sidecars[1].start();
    let (start, store) = (Instant::now(), sidecars[1].store());
    let _report = store.report(ranges().take(1));
    assert_eq!(store.check(&[read(first, 100)], Duration::from_secs(55)).unwrap()[0].closed, 100);
    let bytes = sidecars[1].metric("closedts_peer_received_bytes_total", &[]).unwrap();
    println!(
        "a snapshot of 1,000,000 ranges, {bytes} bytes, crossed a 1 Mbit/s link in {:.1?}",
        start.elapsed()
    );
    assert_eq!(reconnects(&sidecars), 0.0);
}
