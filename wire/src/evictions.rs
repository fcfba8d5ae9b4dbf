use std::time::{Duration, Instant};

use tracing::warn;

/// A store that comes back may end its old self's calls. This many in a row take two stores.
const RIVALRY: u32 = 4;
const IN_A_ROW: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Tells two stores that keep ending each other's calls from one that came back, and warns of them.
#[derive(Clone, Debug, Default)]
pub struct Evictions {
    in_a_row: u32,
    last: Option<Instant>,
    warned: Option<Instant>,
}

impl Evictions {
    /// Notes that a newer call has ended an open one.
    pub fn record(&mut self, now: Instant) {
        self.in_a_row = if self.is_recent(now) { self.in_a_row.saturating_add(1) } else { 1 };
        self.last = Some(now);
        if self.is_rivalry(now) && self.warned.is_none_or(|then| now - then >= WARN_EVERY) {
            self.warned = Some(now);
            warn!("two stores keep evicting each other from one sidecar; give each its own");
        }
    }

    /// Whether two stores are at it now.
    pub fn is_rivalry(&self, now: Instant) -> bool {
        self.in_a_row >= RIVALRY && self.is_recent(now)
    }

    fn is_recent(&self, now: Instant) -> bool {
        self.last.is_some_and(|last| now - last < IN_A_ROW)
    }
}
