use std::{collections::BTreeMap, time::Duration};

use closedts_wire::{Target, Tick, Timestamp, limits};

/// Assumed until a peer has been measured.
const UNKNOWN_ROUND_TRIP: Duration = Duration::from_millis(150);
const LEAD_MARGIN: Duration = Duration::from_millis(25);
/// What a command takes to replicate and apply, beyond its time on the network.
const REPLICATION_OVERHEAD: Duration = Duration::from_millis(20);
/// Changes in the round trip smaller than this are noise.
const JITTER: Duration = Duration::from_millis(1);

/// Where a policy closes, relative to the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// This far in the past.
    Lag(Duration),
    /// This far in the future, so that followers can serve present-time reads.
    Lead(Duration),
    /// Far enough in the future for the furthest connected peer.
    AutoLead,
}

/// What the sidecar asks its store to close, and how often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policies {
    by_name: BTreeMap<String, Policy>,
    interval: Duration,
    max_clock_offset: Duration,
    /// The attached store's own bound, if it gave one.
    store_clock_offset: Duration,
    round_trip: Option<Duration>,
}

impl Policies {
    /// Policies that tick every `interval`, among clocks at most `max_clock_offset` apart.
    pub fn new(
        by_name: BTreeMap<String, Policy>,
        interval: Duration,
        max_clock_offset: Duration,
    ) -> Self {
        Self {
            by_name,
            interval,
            max_clock_offset,
            store_clock_offset: Duration::ZERO,
            round_trip: None,
        }
    }

    /// Takes another's settings, and keeps what has been learnt from the store and the peers.
    pub fn reconfigure(&mut self, new: Self) {
        *self = Self {
            store_clock_offset: self.store_clock_offset,
            round_trip: self.round_trip,
            ..new
        };
    }

    /// Takes the store's maximum clock offset. Its reads' uncertainty intervals are that long, so
    /// the automatic lead must cover it too.
    pub fn handle_store_offset(&mut self, max_clock_offset: Duration) {
        self.store_clock_offset = max_clock_offset;
    }

    /// The policies' names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The time between ticks.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// Takes the round trip to the furthest connected peer. The lead follows it up readily and down
    /// reluctantly, so that it does not flap.
    pub fn handle_round_trip(&mut self, measured: Duration) {
        let steady = |held: &Duration| {
            measured <= *held + *held / 10 + JITTER && measured + JITTER >= *held * 2 / 3
        };
        self.round_trip = self.round_trip.filter(steady).or(Some(measured));
    }

    /// The tick to send when the clock reads `now`.
    pub fn tick(&self, now: Timestamp) -> Tick {
        let targets = self.by_name.iter().map(|(name, &policy)| {
            let offset_nanos = self.offset(policy);
            (name.clone(), Target { timestamp: now.offset(offset_nanos), offset_nanos })
        });
        Tick { targets: targets.collect(), interval: self.interval, ..Tick::default() }
    }

    fn offset(&self, policy: Policy) -> i64 {
        match policy {
            Policy::Lag(lag) => -nanos(lag),
            Policy::Lead(lead) => nanos(lead.min(limits::LEAD)),
            Policy::AutoLead => {
                let round_trip = self.round_trip.unwrap_or(UNKNOWN_ROUND_TRIP);
                let by_log = round_trip * 3 / 2 + REPLICATION_OVERHEAD;
                let by_side = round_trip / 2 + self.interval;
                let clock_offset = self.max_clock_offset.max(self.store_clock_offset);
                self.offset(Policy::Lead(clock_offset + LEAD_MARGIN + by_log.max(by_side)))
            }
        }
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
