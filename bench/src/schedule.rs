//! When each request of a fixed rate is due. A backlog is only a count, so it takes no memory.

use std::time::Duration;

pub(crate) struct Schedule {
    per_second: f64,
    taken: u64,
}

impl Schedule {
    pub(crate) fn new(per_second: f64) -> Self {
        Self { per_second, taken: 0 }
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.per_second
    }

    /// How many requests fall due in the first `elapsed` of a run.
    pub(crate) fn due_by(&self, elapsed: Duration) -> u64 {
        (elapsed.as_secs_f64() * self.per_second) as u64
    }

    pub(crate) fn is_behind(&self, elapsed: Duration) -> bool {
        self.taken < self.due_by(elapsed)
    }

    /// Takes the oldest request that is due, and returns when it fell due.
    pub(crate) fn take(&mut self, elapsed: Duration) -> Option<Duration> {
        self.is_behind(elapsed).then(|| {
            self.taken += 1;
            Duration::from_nanos((self.taken as f64 * 1e9 / self.per_second) as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_request_keeps_the_time_that_it_fell_due() {
        let (mut schedule, late) = (Schedule::new(4.0), Duration::from_millis(900));
        let due = Vec::from_iter(std::iter::from_fn(|| schedule.take(late)));
        assert_eq!(due, [250, 500, 750].map(Duration::from_millis));
    }
}
