//! Each host's two clocks, and the messages that compare them.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use closedts_wire::{
    Timestamp,
    clock::{Check, Heartbeat, PeerClocks, Relay, RoundTrip, SteadyClock, StoreClock},
};

use super::Network;
use crate::Clock;

/// What a store and its sidecar both read. Without a steady clock, the wall clock is taken as it is.
#[derive(Clone, Default)]
pub struct Machine {
    wall: Arc<AtomicU64>,
    steady: Option<Arc<AtomicU64>>,
    /// Each message takes a nanosecond, so that one thing can come after another at a standing time.
    messages: Arc<AtomicU64>,
}

/// One run of a sidecar's part in comparing clocks.
pub(super) struct Comparison {
    machine: Machine,
    steady: SteadyClock,
    relay: Relay,
    store: RoundTrip,
    in_flight: InFlight,
    /// For each peer: the link's timing, and the heartbeats on their way here.
    links: Vec<(RoundTrip, VecDeque<Heartbeat>)>,
}

/// Where the `Attach` call's one message is.
#[derive(Default)]
enum InFlight {
    #[default]
    Nothing,
    Request(Option<StoreClock>),
    Response(PeerClocks),
}

impl Machine {
    pub(super) fn with_steady_clock(now: Timestamp) -> Self {
        Self {
            wall: Arc::new(now.0.into()),
            steady: Some(Arc::new(now.0.into())),
            ..Self::default()
        }
    }

    pub fn wall(&self) -> Timestamp {
        Timestamp(self.wall.load(Relaxed))
    }

    pub fn set_wall(&self, reading: Timestamp) {
        self.wall.store(reading.0, Relaxed);
    }

    pub fn set_steady(&self, reading: Timestamp) {
        self.steady.iter().for_each(|steady| steady.store(reading.0, Relaxed));
    }

    /// Both clocks run.
    pub fn run_for(&self, time: Duration) {
        self.set_wall(self.wall() + time);
        self.steady.iter().for_each(|steady| _ = steady.fetch_add(time.as_nanos() as u64, Relaxed));
    }

    pub(super) fn clock(&self, max_offset: Duration) -> Clock {
        let (wall, steady) = (self.clone(), self.clone());
        match self.steady {
            Some(_) => {
                Clock::with_steady(move || wall.wall(), move || steady.elapsed(), max_offset)
            }
            None => Clock::new(move || wall.wall(), max_offset),
        }
    }

    fn elapsed(&self) -> Duration {
        let steady = self.steady.as_ref().map_or(0, |steady| steady.load(Relaxed));
        Duration::from_nanos(steady + self.messages.load(Relaxed))
    }
}

impl Comparison {
    pub(super) fn new(machine: &Machine, size: usize, max_offset: Duration) -> Self {
        let elapsed = machine.clone();
        let steady = SteadyClock::new(move || elapsed.elapsed(), || machine.wall());
        Self {
            relay: Relay::new(max_offset, size - 1, steady.sample(|| machine.wall())),
            machine: machine.clone(),
            steady,
            store: RoundTrip::default(),
            in_flight: InFlight::Nothing,
            links: (0..size).map(|_| Default::default()).collect(),
        }
    }

    pub(super) fn end_call(&mut self) {
        (self.store, self.in_flight) = Default::default();
        self.relay.forget_store();
    }

    pub(super) fn end_link(&mut self, peer: usize) {
        self.links[peer] = Default::default();
    }

    fn sample(&mut self) {
        self.machine.messages.fetch_add(1, Relaxed);
        self.relay.handle_sample(self.steady.sample(|| self.machine.wall()));
    }
}

impl Network {
    /// Moves the `Attach` call's message one hop, of three.
    pub fn compare_with_sidecar(&mut self, host: usize) {
        let super::Host { driver, comparison, attached: Some(_), .. } = &mut self.hosts[host]
        else {
            return;
        };
        comparison.sample();
        comparison.in_flight = match std::mem::take(&mut comparison.in_flight) {
            InFlight::Nothing => InFlight::Request(driver.store_clock()),
            InFlight::Request(clock) => {
                InFlight::Response(comparison.relay.handle_store(&mut comparison.store, clock))
            }
            InFlight::Response(clocks) => {
                driver.handle_peer_clocks(clocks);
                InFlight::Nothing
            }
        };
    }

    pub fn send_heartbeat(&mut self, from: usize, to: usize) {
        if from != to && self.hosts[from].streams[to].is_some() {
            let comparison = &mut self.hosts[from].comparison;
            comparison.sample();
            let heartbeat = comparison.relay.heartbeat(&comparison.links[to].0);
            self.hosts[to].comparison.links[from].1.push_back(heartbeat);
        }
    }

    /// Returns whether there was one.
    pub fn deliver_heartbeat(&mut self, from: usize, to: usize) -> bool {
        let (sender, comparison) = (self.hosts[from].node.id(), &mut self.hosts[to].comparison);
        let Some(heartbeat) = comparison.links[from].1.pop_front() else { return false };
        comparison.sample();
        let round_trip = &mut comparison.links[from].0;
        comparison.relay.handle_heartbeat(sender, round_trip, heartbeat);
        true
    }

    /// One exchange on each of the host's calls and links, with no delay.
    pub fn compare_clock(&mut self, host: usize) {
        (0..3).for_each(|_| self.compare_with_sidecar(host));
        for to in 0..self.hosts.len() {
            self.send_heartbeat(host, to);
            while self.deliver_heartbeat(host, to) {}
        }
    }

    /// Enough exchanges for each node to hear every other's verdict on what it has just heard.
    pub fn compare_all_clocks(&mut self) {
        for _ in 0..5 {
            (0..self.hosts.len()).for_each(|host| self.compare_clock(host));
        }
    }

    /// What the node says of its own clock's check.
    pub fn clock_check(&mut self, host: usize) -> Option<Check> {
        self.hosts[host].driver.store_clock()?.clock.check
    }
}
