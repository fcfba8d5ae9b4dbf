//! What locks cost: taking and ending one, a resolved check against a closed one, and an idle tick.

use std::{hint::black_box, time::Duration};

use closedts_node::{Lock, LockChange, Range, Read, Timestamp, testing::Cluster};
use closedts_tests::{promise::REGIONAL, replicated::Replicated};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::{MILLION, median, time};

const CALLS: u64 = 200_000;

pub fn run() {
    for (open, key_bytes) in [(0, 16), (100, 16), (100, 100), (MILLION, 16)] {
        take_and_end(open, key_bytes);
    }
    for ranges in [10_000, MILLION] {
        check_and_tick(ranges);
    }
}

/// Each lock has a transaction and a call of its own, and the oldest is the one that ends.
fn take_and_end(open: u64, key_bytes: usize) {
    let cluster = Cluster::new(1);
    let range = Replicated::with_locks(0, 1, REGIONAL, &cluster.nodes());
    let (locks, replica, mut key) = (&range.locks[0], range.leaseholder(), vec![0; key_bytes]);
    let mut change = |number: u64, takes: bool| {
        key[..8].copy_from_slice(&number.to_le_bytes());
        let lock = Lock { key: &key, transaction: number.into(), timestamp: Timestamp(2 + number) };
        let change = if takes { LockChange::Taken(lock) } else { LockChange::Ended(&key) };
        locks.applied(replica, &range.state, &[change]).unwrap();
    };
    (0..open).for_each(|number| change(number, true));
    let mut numbers = 0..;
    let mut turn = |oldest| {
        change(oldest + open, true);
        change(oldest, false);
    };
    let with = median(9, || time(|| numbers.by_ref().take(CALLS as usize).for_each(&mut turn)));
    let without = median(9, || {
        time(|| (0..2 * CALLS).for_each(|_| replica.applied(black_box(&range.state))))
    });
    let each = |total: Duration| total.as_nanos() as u64 / (2 * CALLS);
    println!(
        "reporting a command that takes or ends a lock, with {open} open and keys of {key_bytes} bytes: {} ns, against {} ns for one with none",
        each(with),
        each(without)
    );
}

fn check_and_tick(count: u64) {
    let figures = [false, true].map(|has_locks| {
        let cluster = Cluster::new(1);
        let open = |id| match has_locks {
            true => {
                let mut range = Replicated::with_locks(0, id, REGIONAL, &cluster.nodes());
                range.lock(b"key", id.into());
                range.replicas.remove(0)
            }
            false => Replicated::led_by(0, id, REGIONAL, &cluster.nodes()).replicas.remove(0),
        };
        let ranges: Vec<Range> = (0..count).map(open).collect();
        cluster.advance(Duration::from_secs(4));
        (cluster, ranges)
    });
    let mut rng = SmallRng::seed_from_u64(1);
    let (order, read): (Vec<_>, _) =
        ((0..CALLS).map(|_| rng.random_range(0..count as usize)).collect(), Read::at(Timestamp(1)));
    let (mut checks, mut ticks) = ([Duration::MAX; 2], [Duration::MAX; 2]);
    for (side, (cluster, ranges)) in figures.iter().enumerate().cycle().take(30) {
        let check = || order.iter().for_each(|&range| assert!(ranges[range].check(&read).is_ok()));
        checks[side] = checks[side].min(time(check));
        ticks[side] =
            ticks[side].min(median(21, || time(|| cluster.advance(Duration::from_millis(50)))));
    }
    println!(
        "{count} ranges, without locks and with one each: a check takes {:.1?} ns, and an idle tick {ticks:.1?}",
        checks.map(|total| total.as_nanos() as f64 / CALLS as f64)
    );
}
