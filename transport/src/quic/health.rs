use std::time::{Duration, Instant};

use super::LinkError;

/// How often an unchanged complaint about one link is worth a line in the log.
const REPEAT_COMPLAINT: Duration = Duration::from_secs(300);
/// How often a link that fails in changing ways is.
const NEW_COMPLAINT: Duration = Duration::from_secs(10);

/// What is known about one direction's link with a peer, across reconnections.
#[derive(Clone, Debug, Default)]
pub struct LinkHealth {
    /// Whether the link is up.
    pub connected: bool,
    /// How many times it has come up.
    pub connects: u64,
    /// The smoothed round trip, while it is up.
    pub round_trip: Option<Duration>,
    /// When the last frame arrived.
    pub last_heard: Option<Instant>,
    /// Why it last failed.
    pub last_error: Option<String>,
    /// Bytes of frames sent, heartbeats included.
    pub bytes_sent: u64,
    /// Bytes of frames received.
    pub bytes_received: u64,
    /// Range entries sent.
    pub entries_sent: u64,
    complained: Option<Instant>,
    announced_up: bool,
}

impl LinkHealth {
    /// Records that the link is down. Returns whether that is worth a line in the log.
    pub fn fail(&mut self, error: &LinkError, now: Instant) -> bool {
        let error = Some(error.to_string());
        let quiet = if error == self.last_error { REPEAT_COMPLAINT } else { NEW_COMPLAINT };
        let worth_logging = self.complained.is_none_or(|then| now - then >= quiet);
        if worth_logging {
            (self.complained, self.announced_up) = (Some(now), false);
        }
        (self.connected, self.round_trip, self.last_error) = (false, None, error);
        worth_logging
    }

    /// Whether the link's coming up is worth a line in the log: the last line did not say so.
    pub fn announce_up(&mut self) -> bool {
        !std::mem::replace(&mut self.announced_up, true)
    }

    pub(super) fn connect(&mut self, round_trip: Duration) {
        (self.connected, self.round_trip) = (true, Some(round_trip));
        self.connects += 1;
    }
}
