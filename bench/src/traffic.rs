//! Offers the workload at its fixed rates, whether or not the system keeps up.

use std::time::{Duration, Instant};

use closedts_node::{Read, Timestamp};
use rand::{RngExt, rngs::SmallRng};
use rand_distr::Zipf;

use crate::{
    Leases, Rate, Rates, Skew, Workload, cluster::Cluster, measure::Tally, schedule::Schedule,
};

const RENEW_EVERY: Duration = Duration::from_secs(3);
/// One write in this many comes from a slow transaction, and tests the floor.
const LATE_WRITES: u32 = 10;
const LATEST_WRITE: Duration = Duration::from_secs(6);
/// One read in this many is at the very edge of what its replica says it can serve.
const EDGE_READS: u32 = 4;
/// How many ranges a move tries, since a lease that is on its way cannot be moved.
const MOVE_TRIES: usize = 4;

pub(crate) struct Traffic {
    pub(crate) cluster: Cluster,
    workload: Workload,
    rng: SmallRng,
    /// Ranges below this are left idle, to measure propagation on.
    reserved: usize,
    zipf: Zipf<f64>,
    last_written: usize,
    next_renewed: usize,
    writes: Schedule,
    reads: Schedule,
    moves: Schedule,
    renewals: Schedule,
    heartbeats: Schedule,
}

/// One turn at each kind of request.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// When the run started.
    pub(crate) start: Instant,
    /// Requests that fall due later than this after the start are left for another step.
    pub(crate) up_to: Duration,
    /// The most time that one kind may take, so that an impossible rate neither starves the
    /// other kinds nor keeps the run from ending.
    pub(crate) slice: Duration,
}

impl Traffic {
    pub(crate) fn new(
        cluster: Cluster,
        workload: Workload,
        rng: SmallRng,
        reserved: usize,
    ) -> Self {
        let per_range = if workload.leases == Leases::PerRange { workload.ranges } else { 0 };
        Self {
            writes: Schedule::new(workload.write_rate),
            reads: Schedule::new(workload.read_rate),
            moves: Schedule::new(workload.lease_moves),
            renewals: Schedule::new(per_range as f64 / RENEW_EVERY.as_secs_f64()),
            heartbeats: Schedule::new(1.0 / RENEW_EVERY.as_secs_f64()),
            zipf: Zipf::new((workload.ranges - reserved) as f64, 1.0)
                .expect("there is a range to choose"),
            cluster,
            workload,
            rng,
            reserved,
            last_written: 0,
            next_renewed: 0,
        }
    }

    /// Applies the commands that are ready, and makes the requests that are due.
    pub(crate) fn step(&mut self, step: Step, tally: &mut Tally) {
        self.cluster.apply_due(Instant::now());
        while self.heartbeats.take(step.up_to).is_some() {
            self.cluster.heartbeat();
        }
        self.propose_due(
            step,
            |traffic| &mut traffic.renewals,
            Self::renew,
            |renewed, _| {
                tally.lease_renewals += u64::from(renewed);
            },
        );
        self.propose_due(
            step,
            |traffic| &mut traffic.moves,
            Self::move_lease,
            |moved, _| {
                tally.lease_move(moved);
            },
        );
        self.propose_due(
            step,
            |traffic| &mut traffic.writes,
            Self::write,
            |taken, latency| {
                tally.write(taken, latency);
            },
        );
        self.read_due(step, tally);
    }

    /// Whether a request is due, and could be made at once.
    pub(crate) fn is_behind(&self, up_to: Duration) -> bool {
        let commands = [&self.renewals, &self.moves, &self.writes];
        self.reads.is_behind(up_to)
            || (self.cluster.has_room() && commands.iter().any(|kind| kind.is_behind(up_to)))
    }

    /// Counts the wait of the oldest write and read that were never made, or a log that stays
    /// full would leave no trace in the latencies.
    pub(crate) fn abandon_backlog(
        &mut self,
        up_to: Duration,
        elapsed: Duration,
        tally: &mut Tally,
    ) {
        if let Some(due) = self.writes.take(up_to) {
            tally.write_latency.record(elapsed.saturating_sub(due));
        }
        if let Some(due) = self.reads.take(up_to) {
            tally.read_latency.record(elapsed.saturating_sub(due));
        }
    }

    /// What was done in `seconds`, against what fell due in the first `up_to`.
    pub(crate) fn rates(&self, tally: &Tally, up_to: Duration, seconds: f64) -> Rates {
        let rate = |schedule: &Schedule, done| Rate {
            requested_per_second: schedule.per_second(),
            achieved_per_second: done as f64 / seconds,
            due: schedule.due_by(up_to),
            done,
        };
        Rates {
            writes: rate(&self.writes, tally.writes),
            reads: rate(&self.reads, tally.reads_served + tally.reads_refused),
            lease_moves: rate(&self.moves, tally.lease_moves),
            lease_renewals: rate(&self.renewals, tally.lease_renewals),
        }
    }

    /// `record` is told whether each command was taken, and how long after it was due.
    fn propose_due(
        &mut self,
        step: Step,
        schedule: impl Fn(&mut Self) -> &mut Schedule,
        propose: impl Fn(&mut Self, Instant) -> bool,
        mut record: impl FnMut(bool, Duration),
    ) {
        let mut now = Instant::now();
        let end = now + step.slice;
        while now < end
            && self.cluster.has_room()
            && let Some(due) = schedule(self).take(step.up_to)
        {
            let taken = propose(self, now);
            now = Instant::now();
            record(taken, now - (step.start + due));
        }
    }

    fn read_due(&mut self, step: Step, tally: &mut Tally) {
        let horizons = self.horizons();
        let mut now = Instant::now();
        let end = now + step.slice;
        while now < end
            && let Some(due) = self.reads.take(step.up_to)
        {
            let (served, trail) = self.read(&horizons);
            now = Instant::now();
            tally.read(served, trail, now - (step.start + due));
        }
    }

    fn renew(&mut self, now: Instant) -> bool {
        let range = self.next_renewed;
        self.next_renewed = (range + 1) % self.cluster.ranges();
        self.cluster.renew(range, now)
    }

    fn move_lease(&mut self, now: Instant) -> bool {
        let choices = self.reserved..self.cluster.ranges();
        (0..MOVE_TRIES).any(|_| self.cluster.transfer(self.rng.random_range(choices.clone()), now))
    }

    fn write(&mut self, now: Instant) -> bool {
        self.last_written = self.pick();
        let late = self.rng.random_ratio(1, LATE_WRITES);
        let age = if late { LATEST_WRITE.mul_f64(self.rng.random()) } else { Duration::ZERO };
        self.cluster.write(self.last_written, age, self.workload.break_promises, now)
    }

    /// Returns whether a follower served the read, and how far it trailed its policy.
    fn read(&mut self, horizons: &[Horizon]) -> (bool, Duration) {
        let at_edge = self.rng.random_ratio(1, EDGE_READS);
        let range = if at_edge && self.rng.random() { self.last_written } else { self.pick() };
        let copies = self.cluster.copies;
        let follower = self.cluster.leaseholder(range) + self.rng.random_range(1..copies.max(2));
        let replica = &self.cluster.replicas(range)[follower % copies];
        let horizon = &horizons[usize::from(self.cluster.policies[range])];
        let closed = replica.range.closed();
        let timestamp = if at_edge { closed } else { horizon.expected };
        let served = replica.range.check(&Read::at(timestamp)).is_ok();
        if served {
            let writes = replica.writes;
            self.cluster.checker.served(range, timestamp.0, writes);
        }
        (served, horizon.target.since(closed))
    }

    fn pick(&mut self) -> usize {
        let choices = self.cluster.ranges() - self.reserved;
        self.reserved
            + match self.workload.skew {
                Skew::Uniform => self.rng.random_range(0..choices),
                Skew::Zipf => self.rng.sample(self.zipf) as usize - 1,
            }
    }

    fn horizons(&self) -> Vec<Horizon> {
        let node = &self.cluster.nodes[0];
        let horizon = |(policy, _): &(String, f64)| Horizon {
            target: node.target(policy).unwrap_or_default(),
            expected: node.expected_closed(policy).unwrap_or_default(),
        };
        self.workload.policies.iter().map(horizon).collect()
    }
}

/// Where one policy stands.
struct Horizon {
    target: Timestamp,
    expected: Timestamp,
}
