//! What happens to clocks, and what must hold whatever does.

use std::time::Duration;

use closedts_node::{Read, Route, Timestamp, Unavailable};
use closedts_wire::{clock::Check, limits};
use rand::RngExt;

use super::{LONGEST_LEAD, LONGEST_LEASE, MAX_OFFSET, World};

const HOUR: Duration = Duration::from_secs(3600);

/// In every kind of run, clocks also wander within the maximum offset.
#[derive(Clone, Copy, PartialEq)]
pub enum ClockFaults {
    /// Clocks go wrong in ways that nothing detects. Only reads at a given timestamp must hold.
    Undetected,
    /// Wall clocks step by seconds or by hours, and nodes start on them.
    Steps,
    /// Machines are paused, and their steady clocks with them.
    Pauses,
}

/// How a host's clocks differ from the true time.
#[derive(Default)]
pub struct ClockError {
    skew: i64,
    step: i64,
    paused_for: Duration,
    resumed: Timestamp,
    /// Its node started on a stepped clock, and has been fenced ever since.
    started_wrong: bool,
}

impl World {
    pub(super) fn pass_time(&mut self, _: usize) {
        self.now = self.now + self.millis(0..=200);
        self.set_clocks();
    }

    pub(super) fn set_clocks(&self) {
        for (host, error) in self.network.hosts.iter().zip(&self.clock_errors) {
            host.machine.set_wall(self.now.offset(error.skew + error.step));
            host.machine.set_steady(self.now - error.paused_for);
        }
    }

    pub(super) fn put_clocks_right(&mut self) {
        self.clock_errors.iter_mut().for_each(|error| (error.skew, error.step) = (0, 0));
        self.set_clocks();
    }

    pub(super) fn skew_clock(&mut self, host: usize) {
        let reach = match self.clock_faults {
            ClockFaults::Undetected => 20 * MAX_OFFSET,
            _ => MAX_OFFSET / 2 - Duration::from_millis(1),
        };
        let skew = (self.rng.random_range(-1.0..1.0) * reach.as_nanos() as f64) as i64;
        let forward = std::mem::replace(&mut self.clock_errors[host].skew, skew) < skew;
        self.count(if forward { "clock stepped forward" } else { "clock stepped back" });
        self.set_clocks();
    }

    pub(super) fn upset_clock(&mut self, host: usize) {
        match self.clock_faults {
            ClockFaults::Undetected => {}
            ClockFaults::Steps => self.step_clocks(host),
            ClockFaults::Pauses => self.pause_machine(host),
        }
    }

    /// Messages about clocks, with or without delays between their hops.
    pub(super) fn compare_clocks(&mut self, host: usize) {
        let peer = self.any_host();
        match self.rng.random_range(0..6) {
            _ if self.clock_faults == ClockFaults::Undetected => {}
            _ if self.stores[host].stalled_until > self.now => {}
            0 => self.network.compare_with_sidecar(host),
            1 => self.network.send_heartbeat(host, peer),
            2 => _ = self.network.deliver_heartbeat(peer, host),
            _ => self.network.compare_clock(host),
        }
    }

    /// A message from another node carries its clock.
    pub(super) fn hear_clock(&mut self, host: usize) {
        let from = self.any_host();
        let accepted = self.node(host).clock().observe(self.node(from).clock().now()).is_ok();
        let may_refuse = self.clock_faults == ClockFaults::Undetected
            || self.is_wrong(host)
            || self.is_wrong(from);
        assert!(accepted || may_refuse, "a clock within the bound was refused");
        self.count(if accepted { "remote clock observed" } else { "remote clock refused" });
    }

    /// Starts the host's node anew. Only peers can keep a wrong time out of it, so it starts on one
    /// only beside a peer that has passed its own check.
    pub(super) fn start_node_anew(&mut self, host: usize) {
        self.skew_clock(host);
        if self.clock_errors[host].step != 0 {
            self.network.reconnect_all();
            self.network.compare_all_clocks();
        }
        let mut peers = (0..self.stores.len()).filter(|&peer| peer != host);
        let has_witness = peers.any(|peer| self.network.clock_check(peer) == Some(Check::Passed));
        let error = &mut self.clock_errors[host];
        error.step *= i64::from(has_witness);
        error.started_wrong = error.step != 0;
        self.set_clocks();
        self.network.restart_node(host);
        if self.clock_errors[host].started_wrong {
            self.network.reconnect_all();
            self.network.compare_all_clocks();
            assert!(self.node(host).status().clock.fenced, "node {host} passed with a wrong clock");
            self.count("node started on a wrong clock");
        }
    }

    /// A leaseholder is asked for the far future, and must refuse without moving its floor.
    pub(super) fn ask_too_far_ahead(&mut self, _: usize) {
        let Some((host, range, _)) = self.any_leaseholder() else { return };
        let floor = || range.write(Timestamp(1)).map(|write| write.timestamp());
        let (Ok(expiration), Ok(before)) = (range.lease_status(), floor()) else { return };
        let now = self.node(host).clock().now();
        // Each reading adds a nanosecond, which could end such a lease between two requests.
        if expiration < now + Duration::from_micros(1) {
            return;
        }
        let horizon = now + LONGEST_LEAD + 2 * MAX_OFFSET;
        let at = horizon.max(before) + self.millis(1..=10_000);
        let Route::Redirect { leaseholder, .. } = range.route(&Read::at(at)) else {
            panic!("{range:?} accepted a read at {at}");
        };
        for refusal in [Some(leaseholder), range.write(at).err()] {
            assert!(matches!(refusal, Some(Unavailable::TooFarAhead(_))), "{refusal:?}");
        }
        assert!(floor().unwrap() < at, "a refused request moved the floor of {range:?}");
        self.count("request refused as too far ahead");
    }

    /// No step reaches the time in use, a lease or a floor, and no sound node is fenced.
    pub(super) fn check_clock(&mut self, host: usize) {
        if self.clock_faults == ClockFaults::Undetected {
            return;
        }
        let status = self.node(host).status().clock;
        self.clock_errors[host].started_wrong &= status.fenced;
        if self.clock_faults == ClockFaults::Steps && !self.clock_errors[host].started_wrong {
            assert!(!status.fenced, "sound node {host} is fenced");
            assert!(!self.is_wrong(host), "node {host} uses a wrong time");
        }
        let furthest = self.now + LONGEST_LEASE + MAX_OFFSET;
        for replica in self.stores[host].replicas.values() {
            let expiration = replica.data.state.lease().and_then(|lease| lease.expiration());
            let reached =
                [Some(replica.range.closed()), expiration, replica.range.lease_status().ok()];
            assert!(
                reached.into_iter().all(|at| at <= Some(furthest)),
                "a wrong time got in: {reached:?}"
            );
        }
        for (holds, state) in [
            (status.fenced, "step while fenced"),
            (status.holdover_nanos.is_some(), "step in holdover"),
        ] {
            if holds {
                self.count(state);
            }
        }
    }

    /// Whether the node may rightly serve on a wrong time: it was paused, and no peer has told it so.
    pub(super) fn is_beyond_help(&self, host: usize) -> bool {
        let has_waited = self.now >= self.clock_errors[host].resumed + limits::CLOCK_WAIT;
        self.clock_faults == ClockFaults::Pauses && has_waited && self.is_wrong(host)
    }

    fn is_wrong(&self, host: usize) -> bool {
        self.node(host).clock().now().0.abs_diff(self.now.0) > MAX_OFFSET.as_nanos() as u64 / 2
    }

    /// One host's wall clock, or every host's, steps or comes back.
    fn step_clocks(&mut self, host: usize) {
        let size = if self.rng.random() { HOUR } else { self.millis(2000..=20_000) };
        let step = size.as_nanos() as i64 * self.rng.random_range(-1..=1);
        let together = self.rng.random_ratio(1, 4);
        for host in (0..self.stores.len()).filter(|&other| together || other == host) {
            // A step before a node's first check is the same as a start on the new time.
            if step == 0 || self.network.clock_check(host) != Some(Check::Pending) {
                self.clock_errors[host].step = step;
            }
        }
        self.count(match (step, together) {
            (0, _) => "wall clock came back",
            (_, true) => "every wall clock stepped",
            (_, false) => "one wall clock stepped",
        });
        self.set_clocks();
    }

    /// The host wakes long enough before it applies anything for its leases to be taken.
    fn pause_machine(&mut self, host: usize) {
        if (0..self.stores.len()).any(|host| self.is_wrong(host)) {
            return;
        }
        self.network.reconnect_all();
        self.network.compare_all_clocks();
        let pause = self.millis(2000..=10_000);
        self.now = self.now + pause;
        let error = &mut self.clock_errors[host];
        (error.paused_for, error.resumed) = (error.paused_for + pause, self.now);
        self.stores[host].stalled_until = self.now + self.millis(0..=2000);
        self.set_clocks();
        self.count("machine paused");
    }
}
