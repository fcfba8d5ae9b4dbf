use std::time::{Duration, Instant};

use closedts_sender::Distance;

use super::{KeyFingerprint, LinkError, slow_time::real};

/// How often an unchanged complaint about one link is worth a line in the log.
const REPEAT_COMPLAINT: Duration = Duration::from_secs(300);
/// How often a link that fails in changing ways is.
const NEW_COMPLAINT: Duration = Duration::from_secs(10);

/// What is known about the link with a peer, across reconnections.
#[derive(Clone, Debug, Default)]
pub(crate) struct LinkHealth {
    pub(crate) connected: bool,
    /// How many times it has come up.
    pub(crate) connects: u64,
    /// What the peer last said. A new link counts as wanted until it does.
    pub(crate) peer_wants_it: bool,
    /// Smoothed, with whatever load delays it, while the link is up.
    pub(crate) round_trip: Option<Duration>,
    pub(crate) distance: Distance,
    /// Of the peer's last certificate.
    pub(crate) key: Option<KeyFingerprint>,
    /// When the last frame arrived.
    pub(crate) last_heard: Option<Instant>,
    pub(crate) last_error: Option<String>,
    /// Bytes of frames, heartbeats included.
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    /// Range entries.
    pub(crate) entries_sent: u64,
    complained: Option<Instant>,
    announced_up: bool,
}

impl LinkHealth {
    /// Records why there is no link. Returns whether that is worth a line in the log.
    pub(crate) fn fail(&mut self, error: &LinkError, now: Instant) -> bool {
        let error = Some(error.to_string());
        let quiet = if error == self.last_error { REPEAT_COMPLAINT } else { NEW_COMPLAINT };
        let worth_logging = self.complained.is_none_or(|then| now - then >= quiet);
        if worth_logging {
            (self.complained, self.announced_up) = (Some(now), false);
        }
        self.last_error = error;
        worth_logging
    }

    /// Whether the link's coming up is worth a line in the log: the last line did not say so.
    pub(crate) fn announce_up(&mut self) -> bool {
        !std::mem::replace(&mut self.announced_up, true)
    }

    pub(crate) fn disconnect(&mut self) {
        (self.connected, self.round_trip) = (false, None);
    }

    pub(super) fn connect(&mut self, connection: &quinn::Connection, key: KeyFingerprint) {
        (self.connected, self.peer_wants_it, self.key) = (true, true, Some(key));
        let shortest = real(connection.stats().path.min_rtt);
        self.round_trip = Some(shortest);
        self.distance.handle_link(shortest);
        self.connects += 1;
    }

    /// Takes a heartbeat's. QUIC's own estimate often includes an acknowledgement's wait for a tick.
    pub(super) fn handle_round_trip(&mut self, latest: Duration) {
        self.round_trip = self.round_trip.map(|smoothed| (smoothed * 3).saturating_add(latest) / 4);
        self.distance.handle_round_trip(latest);
    }

    pub(super) fn hear(&mut self, bytes: usize, now: Instant) {
        self.bytes_received += bytes as u64;
        self.last_heard = Some(now);
    }
}
