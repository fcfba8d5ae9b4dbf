use closedts_node::{Range, RangeState};
use closedts_wire::codec::Encoder;
use rand::{RngExt, rngs::SmallRng, seq::SliceRandom};

use crate::{
    Row, baseline, interleave,
    leader::{START, Sidecar, Store, frame_bytes},
    nanos, row,
    workload::{Workload, rng},
};

const ROUNDS: usize = 21;
/// An idle tick is too short to time alone.
const IDLE_TICKS: u32 = 100;

pub fn run(workload: &Workload) -> Vec<Row> {
    let mut contest = Contest::new(workload);
    let mut encoder = Encoder::default();
    let snapshot = [
        contest.sidecar.snapshot().iter().map(|change| frame_bytes(change, &mut encoder)).sum(),
        contest.baseline_snapshot,
    ];
    let idle = contest.idle_micros();
    let (cold, _) = contest.micros_and_bytes(0.0);
    let (one, bytes) = contest.micros_and_bytes(0.01);
    let (ten, _) = contest.micros_and_bytes(0.1);
    vec![
        row("tick_idle", "us", idle),
        row("tick_idle_cold", "us", cold),
        row("tick_1pct", "us", one),
        row("tick_10pct", "us", ten),
        row("bytes_change", "bytes", bytes),
        row(
            "bytes_snapshot",
            "bytes",
            snapshot.map(|bytes| bytes as f64 / workload.ranges.len() as f64),
        ),
    ]
}

/// Both designs, with the same ranges and the same changes.
pub struct Contest<'a> {
    workload: &'a Workload,
    store: Store,
    sidecar: Sidecar,
    ranges: Vec<(Range, RangeState)>,
    leaseholders: baseline::Leaseholders,
    sender: baseline::Sender,
    baseline_snapshot: usize,
    closed: Vec<u64>,
    /// The ranges in a random order, which churn goes round.
    order: Vec<usize>,
    churned: usize,
    rng: SmallRng,
}

impl<'a> Contest<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let (mut store, mut sidecar) =
            (Store::new(workload.policies), Sidecar::new(workload.policies));
        let ranges = workload.ranges.iter().map(|spec| store.lead(spec)).collect();
        sidecar.tick(&mut store);
        store.discard_reports();
        let (leaseholders, mut sender) =
            (baseline::leaseholders(&workload.ranges), baseline::Sender::default());
        let closed = vec![START.0; workload.policies];
        let baseline_snapshot = sender.tick(&leaseholders, &closed).len();
        let (mut order, mut rng) = ((0..workload.ranges.len()).collect::<Vec<_>>(), rng());
        order.shuffle(&mut rng);
        Self {
            workload,
            store,
            sidecar,
            ranges,
            leaseholders,
            sender,
            baseline_snapshot,
            closed,
            order,
            churned: 0,
            rng,
        }
    }

    pub fn idle_micros(&mut self) -> [f64; 2] {
        interleave(ROUNDS, || {
            let ours = nanos(|| {
                (0..IDLE_TICKS).map(|_| self.sidecar.tick(&mut self.store)).sum::<usize>()
            });
            [ours / f64::from(IDLE_TICKS) / 1e3, nanos(|| self.baseline_tick()) / 1e3]
        })
    }

    /// The time of a tick, and its bytes for each changed range.
    pub fn micros_and_bytes(&mut self, churn: f64) -> ([f64; 2], [f64; 2]) {
        let changes = (self.ranges.len() as f64 * churn) as usize;
        let mut bytes = [0; 2];
        let mut round = || {
            self.churn(changes);
            let ours = nanos(|| bytes[0] = self.sidecar.tick(&mut self.store));
            self.store.discard_reports();
            [ours / 1e3, nanos(|| bytes[1] = self.baseline_tick()) / 1e3]
        };
        round();
        (interleave(ROUNDS, round), bytes.map(|bytes| bytes as f64 / changes as f64))
    }

    fn churn(&mut self, changes: usize) {
        for turn in self.churned..self.churned + changes {
            let index = self.order[turn % self.order.len()];
            let (spec, (range, state)) = (self.workload.ranges[index], &mut self.ranges[index]);
            for _ in 0..self.rng.random_range(1..=8) {
                let write = range.write(self.store.soon_closed(spec.policy)).unwrap();
                _ = state.apply(&write.propose_without_closing().unwrap()).unwrap();
                range.applied(state);
            }
            self.leaseholders[&spec.id.0].lock().lai = state.applied().lai.0;
        }
        self.churned += changes;
    }

    fn baseline_tick(&mut self) -> usize {
        self.closed.iter_mut().for_each(|closed| *closed += 50_000_000);
        self.sender.tick(&self.leaseholders, &self.closed).len()
    }
}
