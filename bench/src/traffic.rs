//! Offers the workload at its fixed rates, whether or not the system keeps up.

use std::time::{Duration, Instant};

use closedts_node::{Read, Timestamp};
use rand::{RngExt, rngs::SmallRng};
use rand_distr::Zipf;

use crate::{Leases, Skew, Workload, cluster::Cluster, measure::Tally};

const RENEW_EVERY: Duration = Duration::from_secs(3);
/// One write in this many comes from a slow transaction, and tests the floor.
const LATE_WRITES: u32 = 10;
const LATEST_WRITE: Duration = Duration::from_secs(6);
/// One read in this many is at the very edge of what its replica says it can serve.
const EDGE_READS: u32 = 4;

pub(crate) struct Traffic {
    pub(crate) cluster: Cluster,
    workload: Workload,
    rng: SmallRng,
    /// Ranges below this are left idle, to measure propagation on.
    reserved: usize,
    last_written: usize,
    writes: Schedule,
    reads: Schedule,
    moves: Schedule,
    renewals: Schedule,
    heartbeats: Schedule,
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
            cluster,
            workload,
            rng,
            reserved,
            last_written: 0,
        }
    }

    /// Does what is due by now. Latency counts from when each request should have been made.
    pub(crate) fn step(&mut self, start: Instant, tally: &mut Tally) {
        let now = start.elapsed();
        self.cluster.apply_due(start + now);
        for _ in self.heartbeats.due(now) {
            self.cluster.heartbeat();
        }
        for (turn, _) in self.renewals.due(now) {
            self.cluster.renew(turn % self.cluster.ranges());
        }
        for _ in self.moves.due(now) {
            self.cluster.transfer(self.rng.random_range(self.reserved..self.cluster.ranges()));
        }
        for (_, scheduled) in self.writes.due(now) {
            let accepted = self.write();
            tally.write(accepted, start.elapsed() - scheduled);
        }
        let horizons = self.horizons();
        for (_, scheduled) in self.reads.due(now) {
            let (served, trail) = self.read(&horizons);
            tally.read(served, trail, start.elapsed() - scheduled);
        }
    }

    fn write(&mut self) -> bool {
        self.last_written = self.pick();
        let late = self.rng.random_ratio(1, LATE_WRITES);
        let age = if late { LATEST_WRITE.mul_f64(self.rng.random()) } else { Duration::ZERO };
        self.cluster.write(self.last_written, age, self.workload.break_promises)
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
                Skew::Zipf => {
                    let zipf = Zipf::new(choices as f64, 1.0).expect("there is a range to choose");
                    self.rng.sample(zipf) as usize - 1
                }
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

struct Schedule {
    per_second: f64,
    done: usize,
}

impl Schedule {
    /// So that an impossible rate cannot keep a run from ending.
    const BURST: usize = 10_000;

    fn new(per_second: f64) -> Self {
        Self { per_second, done: 0 }
    }

    /// The number and the scheduled time of each event that is due.
    fn due(&mut self, now: Duration) -> impl Iterator<Item = (usize, Duration)> + use<> {
        let Self { per_second, done } = *self;
        self.done = ((now.as_secs_f64() * per_second) as usize).min(done + Self::BURST);
        (done..self.done)
            .map(move |n| (n, Duration::from_secs_f64((n + 1) as f64 / per_second).min(now)))
    }
}
