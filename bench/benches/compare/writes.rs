//! Start, propose and apply, with a closed timestamp on each command. The baseline's write is three
//! sections under its range's lock.

use std::{hint::black_box, sync::Arc, thread};

use closedts_node::{Range, RangeState, Timestamp};
use parking_lot::Mutex;
use rand::seq::index::sample;
use stats_alloc::Region;

use crate::{
    ALLOCATOR, Row,
    baseline::{self, Leaseholder},
    host::{Host, Mode},
    medians, nanos, row,
    workload::{LEAD, Workload, rng},
};

const ROUNDS: usize = 15;
const HOT_WRITES: u32 = 200_000;

pub fn run(workload: &Workload) -> Vec<Row> {
    let mut leaders = Leaders::new(workload);
    let (cold, threads) = (leaders.first_writes(), leaders.first_writes_on_threads());
    let (hot, allocations) = leaders.hot_writes();
    vec![
        row("write", "ns", hot),
        row("write_allocations", "count", allocations),
        row("write_cold", "ns", cold),
        row("write_one_thread", "ns", threads[0]),
        row("write_all_threads", "ns", threads[1]),
    ]
}

/// A node of each design that leads every range.
struct Leaders {
    host: Host,
    ranges: Vec<Range>,
    states: Vec<RangeState>,
    theirs: Vec<Arc<Mutex<Leaseholder>>>,
}

impl Leaders {
    fn new(workload: &Workload) -> Self {
        let mut host = Host::new(1, Mode::Embedded, workload.policies);
        let (ranges, states) = workload.ranges.iter().map(|spec| host.lead(spec)).unzip();
        host.tick(&mut []);
        let theirs = baseline::leaseholders(&workload.ranges);
        let theirs = workload.ranges.iter().map(|spec| theirs[&spec.id.0].clone()).collect();
        Self { host, ranges, states, theirs }
    }

    /// Nanoseconds a write on one range, and the allocations of many.
    fn hot_writes(&mut self) -> ([f64; 2], [f64; 2]) {
        let mut at = self.host.soon_closed(LEAD);
        let mut ours = || {
            for _ in 0..HOT_WRITES {
                at = at.next();
                write(black_box(&self.ranges[0]), &mut self.states[0], at);
            }
        };
        let theirs = || (0..HOT_WRITES).for_each(|_| baseline::write(black_box(&self.theirs[0])));
        let times = medians(2 * ROUNDS + 1, || {
            [nanos(&mut ours), nanos(theirs)].map(|time| time / f64::from(HOT_WRITES))
        });
        (times, [allocations(ours), allocations(theirs)])
    }

    /// Nanoseconds for a random range's first write since it was published.
    fn first_writes(&mut self) -> [f64; 2] {
        let mut rng = rng();
        medians(ROUNDS, || {
            let picks = sample(&mut rng, self.ranges.len(), self.ranges.len() / 10).into_vec();
            // A store has just read the state that it applies a command to.
            let mut states: Vec<_> = picks.iter().map(|&pick| self.states[pick].clone()).collect();
            let at = self.host.soon_closed(LEAD);
            let ours = nanos(|| {
                for (&pick, state) in picks.iter().zip(&mut states) {
                    write(&self.ranges[pick], state, at);
                }
            });
            picks.iter().zip(states).for_each(|(&pick, state)| self.states[pick] = state);
            self.publish();
            let theirs = nanos(|| picks.iter().for_each(|&p| baseline::write(&self.theirs[p])));
            [ours, theirs].map(|time| time / picks.len() as f64)
        })
    }

    /// Wall-clock nanoseconds for each range's first write, from one thread and from one a core.
    /// Each thread has its own ranges, in memory order so that it waits for little but locks.
    fn first_writes_on_threads(&mut self) -> [[f64; 2]; 2] {
        let cores = thread::available_parallelism().unwrap().get();
        let [a, b, c, d] = medians(5, || {
            let [[a, b], [c, d]] = [1, cores].map(|threads| self.write_every_range(threads));
            [a, b, c, d]
        });
        [[a, b], [c, d]]
    }

    fn write_every_range(&mut self, threads: usize) -> [f64; 2] {
        let (share, at) = (self.ranges.len().div_ceil(threads), self.host.soon_closed(LEAD));
        let shares = self.ranges.chunks(share).zip(self.states.chunks_mut(share));
        let ours = on_threads(shares, |(ranges, states)| {
            ranges.iter().zip(states).for_each(|(range, state)| write(range, state, at));
        });
        self.publish();
        let theirs = on_threads(self.theirs.chunks(share), |ranges| {
            ranges.iter().for_each(|range| baseline::write(range));
        });
        [ours, theirs].map(|time| time / self.ranges.len() as f64)
    }

    /// Ticks until the lag policies have passed every write.
    fn publish(&mut self) {
        let newest = self.host.soon_closed(LEAD);
        while self.host.target(0) < newest {
            self.host.tick(&mut []);
        }
    }
}

#[inline(always)]
fn write(range: &Range, state: &mut RangeState, at: Timestamp) {
    let command = range.write(at).unwrap().propose().unwrap();
    _ = state.apply(black_box(&command)).unwrap();
    black_box(range).applied(state);
}

fn on_threads<T: Send>(shares: impl Iterator<Item = T>, work: impl Fn(T) + Sync) -> f64 {
    nanos(|| thread::scope(|scope| shares.for_each(|share| _ = scope.spawn(|| work(share)))))
}

fn allocations(work: impl FnOnce()) -> f64 {
    let region = Region::new(ALLOCATOR);
    work();
    (region.change().allocations + region.change().reallocations) as f64
}
