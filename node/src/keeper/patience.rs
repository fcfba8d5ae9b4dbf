use std::time::Duration;

const DOUBLINGS: u32 = 6;

/// When a leader whose acquisition does not apply gives way to another replica.
///
/// Not while the node's earlier acquisitions are still applying, so that a long backlog moves no
/// leader. And later in each wave, so that leadership does not circle for ever among slow replicas.
#[derive(Default)]
pub(super) struct Patience {
    /// When the last acquisition to apply had been asked for, and when it applied.
    last_success: (Duration, Duration),
    /// How many waves there have been since then, and when the last began.
    waves: (u32, Duration),
}

impl Patience {
    pub(super) fn succeed(&mut self, asked: Duration, now: Duration) {
        *self = Self { last_success: (asked, now), ..Self::default() };
    }

    /// Whether to step down now from a range whose lease was first asked for then.
    pub(super) fn take(&mut self, asked: Duration, now: Duration, lease: Duration) -> bool {
        let (least, (its_turn, applied), (waves, began)) =
            (lease / 3, self.last_success, self.waves);
        let waiting_since = if its_turn <= asked + least { asked.max(applied) } else { asked };
        let is_in_last_wave = waves > 0 && asked < began;
        let has_run_out =
            now >= waiting_since + least * (1 << (waves - u32::from(is_in_last_wave)));
        if has_run_out && !is_in_last_wave {
            self.waves = ((waves + 1).min(DOUBLINGS), now);
        }
        has_run_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn takes(patience: &mut Patience, asked: u64, now: u64) -> bool {
        let [asked, now, lease] = [asked, now, 1500].map(Duration::from_millis);
        patience.take(asked, now, lease)
    }

    #[test]
    fn keeper_steps_down_from_all_stuck_ranges_together_and_later_the_next_time() {
        let patience = &mut Patience::default();
        assert!(!takes(patience, 0, 499));
        assert!((0..100).all(|_| takes(patience, 0, 500)));
        assert!(!takes(patience, 1000, 1999) && takes(patience, 1000, 2000));
    }

    #[test]
    fn keeper_waits_behind_a_backlog_but_not_for_a_range_that_others_overtake() {
        let patience = &mut Patience::default();
        patience.succeed(Duration::from_millis(900), Duration::from_millis(9000));
        assert!(!takes(patience, 1000, 9100));
        patience.succeed(Duration::from_millis(9000), Duration::from_millis(9050));
        assert!(takes(patience, 1000, 9100));
    }
}
