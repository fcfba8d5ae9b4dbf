use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use closedts_wire::Timestamp;

/// A hybrid logical clock: each reading is `max(wall, last + 1)`.
pub struct Clock {
    wall: Box<dyn Fn() -> Timestamp + Send + Sync>,
    last: AtomicU64,
    max_offset: Duration,
}

/// Another node's clock is further ahead than the maximum offset allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a remote clock is {ahead:?} ahead, and the maximum offset is {max_offset:?}")]
pub struct ClockAhead {
    /// How far ahead of this node's wall clock the reading was.
    pub ahead: Duration,
    /// How far it may be.
    pub max_offset: Duration,
}

impl Clock {
    /// The system clock, in a cluster whose clocks are at most `max_offset` apart.
    pub fn system(max_offset: Duration) -> Self {
        Self::new(Timestamp::wall, max_offset)
    }

    /// A clock on top of any wall clock, which may step either way.
    pub fn new(wall: impl Fn() -> Timestamp + Send + Sync + 'static, max_offset: Duration) -> Self {
        Self { wall: Box::new(wall), last: AtomicU64::new(0), max_offset }
    }

    /// A reading above every earlier one.
    pub fn now(&self) -> Timestamp {
        let wall = (self.wall)();
        let after = |last| wall.max(Timestamp(last).next());
        after(self.last.update(Ordering::SeqCst, Ordering::SeqCst, |last| after(last).0))
    }

    /// Takes a reading of another node's clock, so that later readings here are above it.
    /// Never pass a closed timestamp or a write's timestamp: those may be in the future.
    pub fn observe(&self, remote: Timestamp) -> Result<(), ClockAhead> {
        let ahead = remote.since((self.wall)());
        if ahead > self.max_offset {
            return Err(ClockAhead { ahead, max_offset: self.max_offset });
        }
        self.last.fetch_max(remote.0, Ordering::SeqCst);
        Ok(())
    }

    /// How far apart the cluster's clocks may be.
    pub fn max_offset(&self) -> Duration {
        self.max_offset
    }

    /// Waits until the clock has reached a timestamp. Do this before acknowledging a write, or
    /// answering a read that was retried, since either may be in the future. It needs tokio's timer.
    pub async fn wait_until(&self, timestamp: Timestamp) {
        while let Some(remaining) = self.until(timestamp) {
            tokio::time::sleep(remaining).await;
        }
    }

    /// [`wait_until`](Self::wait_until), for a plain thread.
    pub fn wait_until_blocking(&self, timestamp: Timestamp) {
        while let Some(remaining) = self.until(timestamp) {
            std::thread::sleep(remaining);
        }
    }

    /// The latest reading, without taking a new one.
    #[inline]
    pub(crate) fn last(&self) -> Timestamp {
        Timestamp(self.last.load(Ordering::SeqCst))
    }

    fn until(&self, timestamp: Timestamp) -> Option<Duration> {
        Some(timestamp.since(self.now())).filter(|remaining| !remaining.is_zero())
    }
}
