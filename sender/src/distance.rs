use std::time::Duration;

/// Round trips that are weighed together. Heartbeats bring as many in about three seconds.
const WINDOW: usize = 16;
/// A round trip this short, or a rise this small, says nothing about distance.
const NEAR: Duration = Duration::from_millis(5);
/// No path is this long, so a slower answer was held up on its way.
const FURTHEST: Duration = Duration::from_secs(1);

/// How far away a peer is, as a round trip, however slow or overloaded either end is.
///
/// Load makes some answers late, and distance makes all of them equally late. So any one round trip
/// can lower the estimate, and only a steady run of them can raise it.
#[derive(Clone, Debug, Default)]
pub struct Distance {
    estimate: Option<Duration>,
    window: Vec<Duration>,
}

impl Distance {
    /// None until the peer has been seen to be near, or has answered steadily.
    pub fn round_trip(&self) -> Option<Duration> {
        self.estimate
    }

    /// Takes the shortest round trip of a new link's handshake.
    pub fn handle_link(&mut self, shortest: Duration) {
        self.window.clear();
        self.lower(shortest);
    }

    /// Takes a round trip, without the time for which the peer chose to hold its answer.
    pub fn handle_round_trip(&mut self, round_trip: Duration) {
        self.lower(round_trip);
        self.window.push(round_trip);
        if self.window.len() < WINDOW {
            return;
        }
        self.window.sort_unstable();
        let (least, most_of_them) = (self.window[0], self.window[WINDOW * 3 / 4]);
        self.window.clear();
        let is_steady = most_of_them <= least + least / 5 + NEAR / 2 && least <= FURTHEST;
        if is_steady && self.estimate.is_none_or(|estimate| least > estimate + NEAR) {
            self.estimate = Some(least);
        }
    }

    fn lower(&mut self, round_trip: Duration) {
        if round_trip <= self.estimate.unwrap_or(NEAR) {
            self.estimate = Some(round_trip);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(distance: &mut Distance, millis: &[u64]) -> Option<u128> {
        for &round_trip in millis.iter().cycle().take(4 * WINDOW) {
            distance.handle_round_trip(Duration::from_millis(round_trip));
        }
        distance.round_trip().map(|round_trip| round_trip.as_millis())
    }

    #[test]
    fn an_overloaded_peer_is_no_further_away() {
        let mut distance = Distance::default();
        assert_eq!(after(&mut distance, &[300, 90, 700]), None);
        assert_eq!(after(&mut distance, &[1]), Some(1));
        distance.handle_link(Duration::from_secs(2));
        for overloaded in [&[40, 90][..], &[300, 90, 700], &[3000], &[4]] {
            assert_eq!(after(&mut distance, overloaded), Some(1));
        }
    }

    #[test]
    fn a_longer_path_is_followed_up_and_down() {
        let mut distance = Distance::default();
        assert_eq!(after(&mut distance, &[140, 150, 160, 145, 155, 400]), Some(140));
        assert_eq!(after(&mut distance, &[200, 201]), Some(200));
        assert_eq!(after(&mut distance, &[80, 500]), Some(80));
    }
}
