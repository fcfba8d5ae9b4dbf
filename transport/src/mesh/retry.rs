//! How long to wait before trying a peer again. A few are tried often, and many share a fixed rate.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::clock::next_multiple_after;

pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Every pause ends at a multiple of this.
const STEP: Duration = Duration::from_millis(50);

/// What has just failed.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    Knock,
    Handshake,
    /// A handshake that this node's clock may have failed, and that brought it the time.
    TimeCheck,
}

/// The sum, over the peers that are waiting, of what each one's next attempt is worth in time.
#[derive(Default)]
pub(super) struct Retries {
    /// Apart, so that many refusals do not delay finding a peer that has come back.
    knock_micros: AtomicU64,
    handshake_micros: AtomicU64,
}

struct Waiting<'a>(&'a AtomicU64, u64);

impl Attempt {
    /// However many peers are waiting, there are 300 knocks or 20 failed handshakes a second.
    fn micros(self) -> u64 {
        match self {
            Self::Knock => 3333,
            Self::Handshake | Self::TimeCheck => 50_000,
        }
    }

    /// A peer that has only just gone is tried sooner than the rest.
    fn pause(self, down_for: Duration, shared: Duration) -> Duration {
        // A refusal costs the peer a handshake too, and a thousand nodes may be refusing one.
        let alone =
            if matches!(self, Self::Handshake) { 4 * SHORTEST_PAUSE } else { SHORTEST_PAUSE };
        (down_for / 2).clamp(SHORTEST_PAUSE, alone.max(shared))
    }
}

impl Retries {
    pub(super) async fn pause(&self, attempt: Attempt, down_for: Duration) {
        let sum = match attempt {
            Attempt::Knock => &self.knock_micros,
            Attempt::Handshake | Attempt::TimeCheck => &self.handshake_micros,
        };
        let others = sum.fetch_add(attempt.micros(), Relaxed);
        let _waiting = Waiting(sum, attempt.micros());
        let pause = attempt.pause(down_for, Duration::from_micros(others));
        // Waking the process costs more than a knock, so those that are due share a wake-up.
        let steps = pause.mul_f64(rand::random_range(0.8..1.2)).div_duration_f64(STEP) as u32;
        tokio::time::sleep_until(next_multiple_after(Duration::ZERO, STEP) + steps * STEP).await;
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_dead_peers_share_a_rate_and_hold_up_none_that_has_just_gone() {
        let (hour, dead) =
            (Duration::from_secs(3600), |n| Duration::from_micros(n * Attempt::Knock.micros()));
        assert_eq!(Attempt::Knock.pause(hour, dead(50)), SHORTEST_PAUSE);
        assert_eq!(Attempt::Knock.pause(hour, dead(600)).as_millis(), 1999);
        assert_eq!(Attempt::Knock.pause(SHORTEST_PAUSE, dead(600)), SHORTEST_PAUSE);
    }
}
