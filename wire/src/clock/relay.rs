use std::{collections::BTreeSet, time::Duration};

use super::{Check, ClockStatus, Probe, Reading, Report, RoundTrip, Sample, Timekeeper};
use crate::{NodeId, Timestamp};

/// What the ends of a link send each other a few times a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// Times it.
    pub probe: Probe,
    /// The clock that counts on the speaker's node.
    pub clock: Report,
    /// Whether a store uses that clock.
    pub has_store: bool,
}

/// What a store tells its transport about its clock, about ten times a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreClock {
    /// Times it.
    pub probe: Probe,
    /// What the clock reads.
    pub clock: Report,
    /// How it stands.
    pub status: ClockStatus,
    /// See [`Timekeeper::lowest_served_limit`].
    pub lowest_served_limit: Timestamp,
}

/// The answer to a [`StoreClock`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerClocks {
    /// Times it.
    pub probe: Probe,
    /// The peers that have been heard lately.
    pub clocks: Vec<(NodeId, Report)>,
    /// How many could be.
    pub peers: usize,
}

/// A sidecar's part in comparing clocks: it passes its store's to the peers, and theirs back.
///
/// The sidecar's own clock gives the ticks their timestamps. It also stands in for a store that
/// does not send one, since such a store reads the same machine's. Call
/// [`handle_sample`](Self::handle_sample) before each other method, and [`judge`](Self::judge) a few
/// times a second.
#[derive(Debug)]
pub struct Relay {
    own: Timekeeper,
    /// The peers whose last heartbeat spoke for a store.
    with_store: BTreeSet<NodeId>,
    store: Option<Store>,
    has_store: bool,
}

/// What a store that sends its clock last said.
#[derive(Debug)]
struct Store {
    reading: Option<Reading>,
    check: Option<Check>,
    status: ClockStatus,
    lowest_served_limit: Timestamp,
}

impl Relay {
    /// For a sidecar that is starting.
    pub fn new(max_offset: Duration, peers: usize, sample: Sample) -> Self {
        let mut own = Timekeeper::new(max_offset);
        own.handle_sample(sample);
        own.expect_peers(peers);
        own.begin_check();
        own.judge(Timestamp::NONE);
        Self { own, with_store: BTreeSet::new(), store: None, has_store: false }
    }

    /// Takes a changed config.
    pub fn reconfigure(&mut self, max_offset: Duration) {
        self.own.reconfigure(max_offset);
    }

    /// Learns how many peers there are now.
    pub fn expect_peers(&mut self, peers: usize) {
        self.own.expect_peers(peers);
    }

    /// Moves on to the moment of the sample.
    pub fn handle_sample(&mut self, sample: Sample) {
        if self.own.handle_sample(sample) {
            self.own.judge(Timestamp::NONE);
        }
    }

    /// Weighs the peers' clocks against the sidecar's. `has_store` is whether any store is attached.
    pub fn judge(&mut self, has_store: bool) {
        self.has_store = has_store;
        self.own.judge(Timestamp::NONE);
    }

    /// The next heartbeat of one link.
    pub fn heartbeat(&self, round_trip: &RoundTrip) -> Heartbeat {
        let unknown = Report { earliest: self.own.time(), ..Report::default() };
        Heartbeat {
            probe: round_trip.send(self.own.steady()),
            clock: self.node_clock().unwrap_or(unknown),
            has_store: self.has_store || self.store.is_some(),
        }
    }

    /// Takes a peer's heartbeat. If it answers one of this end's, returns how long both were under way.
    pub fn handle_heartbeat(
        &mut self,
        peer: NodeId,
        round_trip: &mut RoundTrip,
        beat: Heartbeat,
    ) -> Option<Duration> {
        let read = round_trip.receive(beat.probe, self.own.steady())?;
        let is_new = if beat.has_store {
            self.with_store.insert(peer)
        } else {
            self.with_store.remove(&peer)
        };
        self.own.handle_reading(peer, read(beat.clock));
        if is_new {
            self.own.judge(Timestamp::NONE);
        }
        Some(beat.probe.transit(self.own.steady()))
    }

    /// Takes a store's message, and answers it with the other stores' clocks.
    pub fn handle_store(
        &mut self,
        round_trip: &mut RoundTrip,
        clock: Option<StoreClock>,
    ) -> PeerClocks {
        let steady = self.own.steady();
        if let Some(StoreClock { probe, clock, status, lowest_served_limit }) = clock {
            let reading = round_trip.receive(probe, steady).map(|read| read(clock));
            self.store = Some(Store { reading, check: clock.check, status, lowest_served_limit });
        }
        let clocks = self.own.reports().map(|(peer, report)| {
            // A store's clock need not be its machine's, so only another store's is evidence.
            let check = report.check.filter(|_| self.with_store.contains(&peer));
            (peer, Report { check, ..report })
        });
        PeerClocks {
            probe: round_trip.send(steady),
            clocks: clocks.collect(),
            peers: self.own.peers(),
        }
    }

    /// The store that sent its clock has gone.
    pub fn forget_store(&mut self) {
        (self.store, self.has_store) = (None, false);
    }

    /// The sidecar's time.
    pub fn time(&self) -> Timestamp {
        self.own.time()
    }

    /// How the node's clock stands. A step of the sidecar's wall clock shows too.
    pub fn status(&self) -> ClockStatus {
        let own = self.own.status();
        self.store.as_ref().map_or(own, |store| ClockStatus {
            holdover_nanos: store.status.holdover_nanos.or(own.holdover_nanos),
            ..store.status
        })
    }

    /// Whether the node's clock has yet to pass its first check, so that it may be wrong by years.
    pub fn is_unchecked(&self) -> bool {
        let check = self.store.as_ref().map_or(self.own.report().check, |store| store.check);
        check <= Some(Check::Pending)
    }

    /// The lowest uncertainty limit of a read that `Check` may serve.
    pub fn lowest_served_limit(&self) -> Timestamp {
        match &self.store {
            Some(store) => store.lowest_served_limit,
            // The store may stamp its reads with the wall clock, which has fallen behind.
            None if self.own.status().holdover_nanos.is_some_and(|gap| gap < 0) => Timestamp::MAX,
            // A sidecar's restart is no news about a store's clock.
            None if self.own.is_checking() => Timestamp::NONE,
            None => self.own.lowest_served_limit(),
        }
    }

    /// Each peer's clock minus this node's, in nanoseconds, where it is known closely enough to
    /// hold against the maximum offset.
    pub fn peer_offsets(&self) -> impl Iterator<Item = (NodeId, i64)> {
        const ALWAYS_CLOSE_ENOUGH: Duration = Duration::from_millis(200);
        let (own, widest) = (self.node_clock(), self.own.max_offset().max(ALWAYS_CLOSE_ENOUGH));
        self.own.reports().filter_map(move |(peer, report)| {
            let own = own.filter(|own| own.spread.saturating_add(report.spread) <= widest)?;
            Some((peer, report.middle().nanos_after(own.middle())))
        })
    }

    /// The store's clock if it sends one, and the sidecar's otherwise.
    fn node_clock(&self) -> Option<Report> {
        let Some(store) = &self.store else { return Some(self.own.report()) };
        // A pause of the machine leaves the store's last reading behind, as it does the peers'.
        let reading = store.reading.filter(|reading| self.own.is_fresh(reading))?;
        Some(reading.at(self.own.steady()))
    }
}
