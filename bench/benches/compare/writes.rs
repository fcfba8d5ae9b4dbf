use std::hint::black_box;

use parking_lot::Mutex;
use stats_alloc::Region;

use crate::{ALLOCATOR, Row, interleave, leader::Store, nanos, row, workload::Workload};

const ROUNDS: usize = 31;
const WRITES: u32 = 200_000;

/// Start, propose and apply on one hot range, with a closed timestamp on each command.
pub fn run(workload: &Workload) -> Vec<Row> {
    let (mut store, spec) = (Store::new(workload.policies), &workload.ranges[0]);
    let (range, mut state) = store.lead(spec);
    store.tick().for_each(drop);
    let mut timestamp = store.soon_closed(spec.policy);
    let mut ours = || {
        for _ in 0..WRITES {
            timestamp = timestamp.next();
            let command = black_box(&range).write(timestamp).unwrap().propose().unwrap();
            _ = state.apply(black_box(&command)).unwrap();
            black_box(&range).applied(&state);
        }
    };
    let counter = Mutex::new(0u64);
    let theirs = || (0..3 * WRITES).for_each(|_| *black_box(&counter).lock() += 1);
    let times = interleave(ROUNDS, || {
        [nanos(&mut ours), nanos(theirs)].map(|time| time / f64::from(WRITES))
    });
    let counts = [allocations(ours), allocations(theirs)];
    vec![row("write", "ns", times), row("write_allocations", "count", counts)]
}

fn allocations(work: impl FnOnce()) -> f64 {
    let region = Region::new(ALLOCATOR);
    work();
    (region.change().allocations + region.change().reallocations) as f64
}
