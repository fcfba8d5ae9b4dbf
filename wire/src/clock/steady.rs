use std::time::{Duration, Instant};

use crate::Timestamp;

/// A clock that never steps, set once to agree with the wall clock. It may stop while its machine
/// is paused.
pub struct SteadyClock {
    elapsed: Box<dyn Fn() -> Duration + Send + Sync>,
    /// The reading minus the time elapsed, in nanoseconds.
    origin: i64,
}

/// A reading of the wall clock between two of the steady clock. The thread may have been
/// descheduled among the three, which must not look like a step.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The steady clock, just before.
    pub before: Timestamp,
    /// The wall clock.
    pub wall: Timestamp,
    /// The steady clock, just after.
    pub after: Timestamp,
}

impl SteadyClock {
    /// The system's monotonic clock.
    pub fn system(wall: impl Fn() -> Timestamp) -> Self {
        let start = Instant::now();
        Self::new(move || start.elapsed(), wall)
    }

    /// A clock that has run for `elapsed`, from any start.
    pub fn new(
        elapsed: impl Fn() -> Duration + Send + Sync + 'static,
        wall: impl Fn() -> Timestamp,
    ) -> Self {
        let unset = Self { elapsed: Box::new(elapsed), origin: 0 };
        let samples = [(); 3].map(|()| unset.sample(&wall));
        let Sample { wall, after, .. } = samples
            .into_iter()
            .min_by_key(|sample| sample.after.since(sample.before))
            .expect("there are three");
        Self { origin: wall.nanos_after(after), ..unset }
    }

    /// What it reads.
    #[inline]
    pub fn now(&self) -> Timestamp {
        (Timestamp::NONE + (self.elapsed)()).offset(self.origin)
    }

    /// Reads it around the wall clock.
    pub fn sample(&self, wall: impl Fn() -> Timestamp) -> Sample {
        Sample { before: self.now(), wall: wall(), after: self.now() }
    }
}
