//! Ranges, leases and peers come and go, and nothing may pile up.

use std::{
    collections::VecDeque,
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use super::rig::{Replicated, Rig, resident_mib};
use crate::cluster::{Signal, eventually};

const RANGES: u64 = 20_000;
/// A range outlives its last lease, so leases expire too.
const SHORT_LEASE: Duration = Duration::from_secs(20);
const WARM_UP: Duration = Duration::from_secs(120);

pub fn run(length: Duration) {
    let mut rig = Rig::start(3);
    let ranges = (0..RANGES).map(|n| rig.stores.create(100 + n, n as usize % 3)).collect();
    let mut soak = Soak { ranges, created: RANGES, cycles: 0 };
    let [before, after] = [WARM_UP, length].map(|length| {
        let start = Instant::now();
        while start.elapsed() < length {
            soak.cycle(&mut rig);
        }
        measure(&rig)
    });
    println!(
        "after {length:?}, with {} ranges and {} peer changes in all:",
        soak.created,
        2 * soak.cycles
    );
    for ((name, before), (_, after)) in before.into_iter().zip(after) {
        println!("  {name}: {before:.1} to {after:.1}");
        assert!(
            if name.ends_with("MiB") { after < before * 1.15 } else { after == before },
            "{name}"
        );
    }
}

struct Soak {
    /// Oldest first. Range n is led by node n % 3.
    ranges: VecDeque<Replicated>,
    created: u64,
    cycles: u64,
}

impl Soak {
    /// The third node is taken off the others' lists and put back, or else killed and restarted.
    fn cycle(&mut self, rig: &mut Rig) {
        self.cycles += 1;
        let third: Vec<_> =
            rig.sidecars[..2].iter_mut().map(|sidecar| sidecar.peers.pop().unwrap()).collect();
        match self.cycles % 2 {
            0 => {
                rig.sidecars[..2].iter().for_each(|sidecar| sidecar.write_config(&sidecar.config()))
            }
            _ => _ = rig.sidecars[2].stop(Signal::KILL),
        }
        self.churn(rig);
        for (sidecar, third) in rig.sidecars.iter_mut().zip(third) {
            sidecar.peers.push(third);
            sidecar.write_config(&sidecar.config());
        }
        if rig.sidecars[2].process.is_none() {
            rig.sidecars[2].start();
        }
        self.churn(rig);
    }

    /// For 3 s, replaces ranges. Each new one is written, and has its lease moved.
    fn churn(&mut self, rig: &Rig) {
        for _ in 0..300 {
            sleep(Duration::from_millis(10));
            for _ in 0..5 {
                self.ranges
                    .pop_front()
                    .unwrap()
                    .replicas
                    .iter()
                    .for_each(|replica| replica.remove());
                let leader = self.created as usize % 3;
                self.ranges.push_back(rig.stores.create(100 + self.created, leader));
                self.created += 1;
                let older = self.ranges.len() - 1 - 300;
                let (range, next) = (&mut self.ranges[older], &rig.stores.nodes[(leader + 1) % 3]);
                range.write(&rig.stores, leader);
                range.commit(
                    &range.replicas[leader].transfer(next.range_lease(SHORT_LEASE)).unwrap(),
                );
            }
        }
    }
}

fn measure(rig: &Rig) -> Vec<(String, f64)> {
    rig.recovery();
    eventually("every link is up", || rig.sidecars.iter().all(|sidecar| sidecar.links_up() == 4));
    // Abandoned dials take a few seconds to end.
    sleep(Duration::from_secs(10));
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let own = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok()
    });
    let mut figures = vec![("the stores' MiB".into(), own.unwrap() / 1024.0)];
    for sidecar in &rig.sidecars[..2] {
        figures.push((format!("sidecar {}'s MiB", sidecar.id), resident_mib(sidecar)));
        for metric in ["closedts_tasks", "closedts_table_ranges", "process_open_fds"] {
            figures.push((
                format!("sidecar {}'s {metric}", sidecar.id),
                sidecar.metric(metric, &[]).unwrap(),
            ));
        }
    }
    figures
}
