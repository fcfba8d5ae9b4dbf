//! All that a tick causes on a leader and two followers.

use closedts_node::{Range, RangeState, Read};
use prost::Message;
use rand::{RngExt, rngs::SmallRng, seq::SliceRandom};

use crate::{
    Row, baseline,
    host::{Host, INTERVAL, Mode, Stream},
    medians, nanos, row,
    workload::{Spec, Workload, rng},
};

const ROUNDS: usize = 21;
/// An idle tick is too short to time alone.
const IDLE_TICKS: u32 = 100;
/// One write is too short to time alone.
const WRITES_TIMED_TOGETHER: usize = 32;

pub fn embedded(workload: &Workload) -> Vec<Row> {
    let mut contest = Contest::new(workload, Mode::Embedded);
    let idle = contest.idle_micros();
    let [cold, one, ten] = [0.0, 0.01, 0.1].map(|churn| contest.costs(churn));
    vec![
        row("tick_idle", "us", idle),
        row("tick_idle_cold", "us", cold.map(|cost| cost.cluster)),
        row("cluster_1pct", "us", one.map(|cost| cost.cluster)),
        row("cluster_10pct", "us", ten.map(|cost| cost.cluster)),
        row("follower_1pct", "us", one.map(|cost| cost.follower)),
        row("follower_10pct", "us", ten.map(|cost| cost.follower)),
        row("follower_trailing", "us", contest.trailing_follower(0.1)),
        row("bytes_change", "bytes", one.map(|cost| cost.bytes)),
        row("bytes_snapshot", "bytes", contest.snapshot_bytes()),
    ]
}

pub fn sidecars(workload: &Workload) -> Vec<Row> {
    let mut contest = Contest::new(workload, Mode::Sidecar);
    let idle = contest.idle_micros();
    let [one, ten] = [0.01, 0.1].map(|churn| contest.costs(churn));
    vec![
        row("sidecar_idle", "us", idle),
        row("sidecar_1pct", "us", one.map(|cost| cost.cluster)),
        row("sidecar_10pct", "us", ten.map(|cost| cost.cluster)),
        row("sidecar_follower_10pct", "us", ten.map(|cost| cost.follower)),
    ]
}

/// What one tick cost one design. Times are in microseconds.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cluster: f64,
    /// Each follower's share of that.
    follower: f64,
    /// To one follower, for each changed range.
    bytes: f64,
}

/// Both designs, with the same ranges and the same changes.
pub struct Contest<'a> {
    workload: &'a Workload,
    ours: Cluster,
    theirs: BaselineCluster,
    /// The ranges in a random order, which churn goes round.
    order: Vec<usize>,
    churned: usize,
    rng: SmallRng,
}

struct Cluster {
    mode: Mode,
    leader: Host,
    led: Vec<(Range, RangeState)>,
    followers: [(Host, Vec<Range>); 2],
    streams: [Stream; 2],
}

struct BaselineCluster {
    leaseholders: baseline::Leaseholders,
    sender: baseline::Sender,
    followers: [baseline::Receiver; 2],
    closed: Vec<u64>,
}

impl<'a> Contest<'a> {
    pub fn new(workload: &'a Workload, mode: Mode) -> Self {
        let (ours, theirs) = (Cluster::new(workload, mode), BaselineCluster::new(workload));
        let (mut order, mut rng) = ((0..workload.ranges.len()).collect::<Vec<_>>(), rng());
        order.shuffle(&mut rng);
        Self { workload, ours, theirs, order, churned: 0, rng }
    }

    pub fn idle_micros(&mut self) -> [f64; 2] {
        medians(ROUNDS, || {
            let ours = nanos(|| (0..IDLE_TICKS).for_each(|_| self.ours.idle_tick()));
            [ours / f64::from(IDLE_TICKS) / 1e3, self.theirs.tick()[0] / 1e3]
        })
    }

    pub fn costs(&mut self, churn: f64) -> [Cost; 2] {
        let changes = (self.order.len() as f64 * churn) as usize;
        let mut last_written = Vec::new();
        let mut round = || {
            let written = self.next_ranges(changes);
            let reminders = self.write(&written);
            self.apply_on_followers(&written);
            let ([a, b, c], [x, y, z]) = (self.ours.tick(), self.theirs.tick());
            self.assert_served(&std::mem::replace(&mut last_written, written));
            [a + reminders, b, c, x, y, z]
        };
        round();
        let [a, b, c, x, y, z] = medians(ROUNDS, round);
        [[a, b, c], [x, y, z]].map(|[cluster, follower, bytes]| Cost {
            cluster: cluster / 1e3,
            follower: follower / 1e3,
            bytes: bytes / changes as f64,
        })
    }

    /// Microseconds for a follower that gets each promise first, and then applies its writes.
    fn trailing_follower(&mut self, churn: f64) -> [f64; 2] {
        medians(ROUNDS / 2, || {
            let written = self.next_ranges((self.order.len() as f64 * churn) as usize);
            self.write(&written);
            // Ours publishes a write in the tick after next.
            self.ours.tick();
            let received = [self.ours.tick()[1], self.theirs.tick()[1]];
            self.theirs.tick();
            let applied = self.apply_on_followers(&written);
            self.assert_served(&written);
            [0, 1].map(|side| (received[side] + applied[side]) / 1e3)
        })
    }

    fn next_ranges(&mut self, count: usize) -> Vec<usize> {
        self.churned += count;
        (self.churned - count..self.churned)
            .map(|turn| self.order[turn % self.order.len()])
            .collect()
    }

    /// Returns the nanoseconds for each follower.
    fn apply_on_followers(&self, indexes: &[usize]) -> [f64; 2] {
        let states: Vec<_> = indexes.iter().map(|&index| self.ours.led[index].1.clone()).collect();
        let ours = nanos(|| {
            for (_, replicas) in &self.ours.followers {
                indexes
                    .iter()
                    .zip(&states)
                    .for_each(|(&index, state)| replicas[index].applied(state));
            }
        });
        let theirs = nanos(|| {
            for follower in &self.theirs.followers {
                states
                    .iter()
                    .for_each(|state| follower.applied(state.id().0, state.applied().lai.0));
            }
        });
        [ours / 2.0, theirs / 2.0]
    }

    /// For each range, to a peer that connects now.
    fn snapshot_bytes(&mut self) -> [f64; 2] {
        let mut stream = self.ours.leader.stream_to(2);
        self.ours.leader.send(&mut stream);
        let BaselineCluster { leaseholders, closed, .. } = &self.theirs;
        let theirs = baseline::Sender::default().tick(leaseholders, closed);
        [stream.bytes_in_flight(), theirs.len()].map(|bytes| bytes as f64 / self.order.len() as f64)
    }

    /// Gives each range 1 to 8 writes, which the leader applies. Returns the nanoseconds that
    /// it took to start each range's first, which is the step that leaves a reminder.
    fn write(&mut self, indexes: &[usize]) -> f64 {
        let Cluster { leader, led, .. } = &mut self.ours;
        let mut reminders = 0.0;
        for indexes in indexes.chunks(WRITES_TIMED_TOGETHER) {
            let starts: Vec<_> = indexes
                .iter()
                .map(|&index| {
                    // A write of either design fetches its range's state, tick or no tick.
                    led[index].0.lease_status().unwrap();
                    (led[index].0.clone(), leader.soon_closed(self.workload.ranges[index].policy))
                })
                .collect();
            let mut started = Vec::with_capacity(starts.len());
            reminders += nanos(|| {
                started.extend(starts.iter().map(|(range, at)| range.write(*at).unwrap()))
            });
            for (&index, first) in indexes.iter().zip(started) {
                let ((range, state), at) = (&mut led[index], first.timestamp());
                let more = (1..self.rng.random_range(1..=8)).map(|_| range.write(at).unwrap());
                for write in [first].into_iter().chain(more) {
                    _ = state.apply(&write.propose_without_closing().unwrap()).unwrap();
                    range.applied(state);
                }
                self.theirs.leaseholders[&state.id().0].lock().lai = state.applied().lai.0;
            }
        }
        reminders
    }

    fn assert_served(&self, indexes: &[usize]) {
        for &index in indexes.iter().step_by(64) {
            let Spec { id, policy, .. } = self.workload.ranges[index];
            let read = Read::at(self.ours.leader.target(policy));
            for ((_, replicas), theirs) in self.ours.followers.iter().zip(&self.theirs.followers) {
                assert!(replicas[index].check(&read).is_ok());
                assert!(theirs.can_serve(id.0, self.theirs.closed[policy]));
            }
        }
    }
}

impl Cluster {
    fn new(Workload { ranges, policies }: &Workload, mode: Mode) -> Self {
        let mut leader = Host::new(1, mode, *policies);
        let led = ranges.iter().map(|spec| leader.lead(spec)).collect();
        let followers = [2, 3].map(|id| {
            let host = Host::new(id, mode, *policies);
            let replicas = ranges.iter().map(|spec| host.follow(spec).0).collect();
            (host, replicas)
        });
        let streams = [2, 3].map(|id| leader.stream_to(id));
        let mut cluster = Self { mode, leader, led, followers, streams };
        cluster.tick();
        cluster
    }

    /// Nanoseconds in all and for each follower, and the bytes to one.
    fn tick(&mut self) -> [f64; 3] {
        let leader = nanos(|| self.leader.tick(&mut self.streams));
        let bytes = self.streams[0].bytes_in_flight();
        let followers = nanos(|| self.deliver());
        [leader + followers, followers / 2.0, bytes as f64]
    }

    fn idle_tick(&mut self) {
        self.leader.tick(&mut self.streams);
        self.deliver();
    }

    fn deliver(&mut self) {
        for ((host, _), stream) in self.followers.iter_mut().zip(&mut self.streams) {
            host.receive(stream);
            // A store reports to its sidecar when it is ticked.
            if self.mode == Mode::Sidecar {
                host.tick(&mut []);
            }
        }
    }
}

impl BaselineCluster {
    fn new(Workload { ranges, policies }: &Workload) -> Self {
        let mut cluster = Self {
            leaseholders: baseline::leaseholders(ranges),
            sender: baseline::Sender::default(),
            followers: [(); 2].map(|()| baseline::Receiver::new(ranges.iter().map(|r| (r, 1)))),
            closed: baseline::targets(*policies),
        };
        cluster.tick();
        cluster
    }

    /// As [`Cluster::tick`].
    fn tick(&mut self) -> [f64; 3] {
        self.closed.iter_mut().for_each(|closed| *closed += INTERVAL.as_nanos() as u64);
        let mut message = Vec::new();
        let leader = nanos(|| message = self.sender.tick(&self.leaseholders, &self.closed));
        let followers = nanos(|| {
            for follower in &self.followers {
                follower.apply(1, &baseline::Update::decode(&*message).unwrap());
            }
        });
        [leader + followers, followers / 2.0, message.len() as f64]
    }
}
