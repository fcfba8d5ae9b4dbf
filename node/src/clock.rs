mod guard;

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use closedts_wire::{Timestamp, clock::SteadyClock};

pub(crate) use self::guard::Guard;
use crate::Unavailable;

/// A wait for a time looks at the clock this often, since the clock may be put right meanwhile.
pub(crate) const RECHECK: Duration = Duration::from_millis(50);

/// A hybrid logical clock, `max(time, last + 1)`, whose time follows no step of the wall clock.
///
/// After a step it keeps to the time that it had, which is called *holdover*, until the wall clock
/// returns or most peers show that the new time is right. While most peers are beyond the maximum
/// offset from it, its node is *fenced*. [`Node::status`](crate::Node::status) shows both.
pub struct Clock {
    /// The latest reading that may have reached a lease, a floor or a value. It never goes down.
    last: AtomicU64,
    pub(crate) guard: Guard,
}

/// Another node's clock is further ahead than the maximum offset allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a remote clock is {ahead:?} ahead, and the maximum offset is {max_offset:?}")]
pub struct ClockAhead {
    /// How far ahead of this node's time the reading was.
    pub ahead: Duration,
    /// How far it may be.
    pub max_offset: Duration,
}

impl Clock {
    /// The system clock, in a cluster whose clocks are at most `max_offset` apart.
    pub fn system(max_offset: Duration) -> Self {
        let clock = Self::new(Timestamp::wall, max_offset);
        clock.guard.use_system_steady_clock();
        clock
    }

    /// A clock on top of any wall clock, which may step either way. It is taken as it is, which suits
    /// a test that moves it by hand, until its node [connects](crate::Driver::connect). From then on
    /// it is held against the system's steady clock, and must keep real time.
    pub fn new(wall: impl Fn() -> Timestamp + Send + Sync + 'static, max_offset: Duration) -> Self {
        Self { last: AtomicU64::new(0), guard: Guard::new(Box::new(wall), None, max_offset) }
    }

    /// A clock for a simulation, which supplies the steady clock too. That never goes back, and says
    /// how much time has passed since any start.
    pub fn with_steady(
        wall: impl Fn() -> Timestamp + Send + Sync + 'static,
        elapsed: impl Fn() -> Duration + Send + Sync + 'static,
        max_offset: Duration,
    ) -> Self {
        let steady = Some(SteadyClock::new(elapsed, &wall));
        Self { last: AtomicU64::new(0), guard: Guard::new(Box::new(wall), steady, max_offset) }
    }

    /// A reading above every earlier one. The exception is a reading from while the node was fenced
    /// or not yet checked: if that time proves wrong, it is forgotten.
    #[inline]
    pub fn now(&self) -> Timestamp {
        match self.guard.sound_time() {
            Some(time) => self.advance(time),
            None => self.guard.decide(&self.last, |state| match state.timekeeper.binds() {
                true => self.advance(state.time),
                false => state.advance_unbound(state.time.max(self.last().next())),
            }),
        }
    }

    /// A reading to stamp a request with, for this node or another to serve. It fails while the node
    /// is fenced, or its clock has just started or stepped forward and no peer has confirmed it.
    pub fn stamp(&self) -> Result<Timestamp, Unavailable> {
        let now = self.now();
        let is_sound = now + self.max_offset() >= self.guard.lowest_served_limit();
        if is_sound { Ok(now) } else { Err(Unavailable::ClockNotTrusted) }
    }

    /// Takes a reading of another node's clock, so that later readings here are above it.
    /// Never pass a closed timestamp or a write's timestamp: those may be in the future.
    pub fn observe(&self, remote: Timestamp) -> Result<(), ClockAhead> {
        let check = |time| match (remote.since(time), self.max_offset()) {
            (ahead, max_offset) if ahead > max_offset => Err(ClockAhead { ahead, max_offset }),
            _ => Ok(()),
        };
        let bind = || _ = self.last.fetch_max(remote.0, SeqCst);
        match self.guard.sound_time() {
            Some(time) => check(time).map(|()| bind()),
            None => self.guard.decide(&self.last, |state| {
                state.timekeeper.hear_of_clock(remote);
                check(state.time).map(|()| match state.timekeeper.binds() {
                    true => bind(),
                    false => state.unbound = state.unbound.max(remote),
                })
            }),
        }
    }

    /// How far apart the cluster's clocks may be.
    #[inline]
    pub fn max_offset(&self) -> Duration {
        self.guard.max_offset
    }

    /// Waits until the clock has reached a timestamp. Do this before acknowledging a write, or
    /// answering a read that was retried, since either may be in the future. It needs tokio's timer.
    pub async fn wait_until(&self, timestamp: Timestamp) {
        while let Some(pause) = self.pause_for(timestamp) {
            tokio::time::sleep(pause).await;
        }
    }

    /// [`wait_until`](Self::wait_until), for a plain thread.
    pub fn wait_until_blocking(&self, timestamp: Timestamp) {
        while let Some(pause) = self.pause_for(timestamp) {
            std::thread::sleep(pause);
        }
    }

    /// For a caller with a timer of its own: how long to sleep before asking again, until the clock has
    /// reached the timestamp.
    pub fn pause_for(&self, timestamp: Timestamp) -> Option<Duration> {
        Some(timestamp.since(self.now()).min(RECHECK)).filter(|pause| !pause.is_zero())
    }

    /// The latest reading that binds the node, without taking a new one.
    #[inline]
    pub(crate) fn last(&self) -> Timestamp {
        Timestamp(self.last.load(SeqCst))
    }

    /// The expiration for a lease that is asked for now, unless the node may ask for none.
    pub(crate) fn expiration_in(&self, duration: Duration) -> Option<Timestamp> {
        self.guard.await_first_check(&self.last);
        self.guard.decide(&self.last, |state| {
            let now = state.time.max(self.last().max(state.unbound).next());
            let expiration = now + duration;
            state.timekeeper.request_lease(expiration).then(|| {
                self.last.fetch_max(now.0, SeqCst);
                expiration
            })
        })
    }

    /// Brings the timekeeper up to now, and lets `act` use it.
    pub(crate) fn with_timekeeper<T>(
        &self,
        act: impl FnOnce(&mut closedts_wire::clock::Timekeeper) -> T,
    ) -> T {
        self.guard.decide(&self.last, |state| act(&mut state.timekeeper))
    }

    #[inline]
    fn advance(&self, time: Timestamp) -> Timestamp {
        let after = |last| time.max(Timestamp(last).next());
        let (Ok(last) | Err(last)) =
            self.last.fetch_update(SeqCst, SeqCst, |last| Some(after(last).0));
        after(last)
    }
}
