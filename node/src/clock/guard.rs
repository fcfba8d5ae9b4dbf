//! Runs the [`Timekeeper`] for many threads. While all is well they take no lock.

use std::{
    sync::{
        OnceLock,
        atomic::{
            AtomicBool, AtomicI64, AtomicU64,
            Ordering::{Acquire, Relaxed, Release, SeqCst},
        },
    },
    time::{Duration, Instant},
};

use closedts_wire::{
    Timestamp,
    clock::{SteadyClock, Timekeeper},
    limits,
};
use parking_lot::Mutex;

/// The two clocks are read one after the other, so their difference wobbles by this much.
const JITTER_NANOS: u64 = 1_000_000;
const POLL_FIRST_CHECK: Duration = Duration::from_millis(1);

type WallClock = Box<dyn Fn() -> Timestamp + Send + Sync>;

pub(crate) struct Guard {
    wall: WallClock,
    /// Without one no step can be told from the passing of time, and the wall clock is the time.
    steady: OnceLock<SteadyClock>,
    pub(super) max_offset: Duration,
    /// Neither clock is read under it, since they are the caller's code.
    state: Mutex<State>,
    /// Whether a thread is at work that will bring the peers' word, so that it is worth waiting for.
    connected: AtomicBool,

    // The timekeeper's decisions, as of the last time that the lock was released.
    offset: AtomicI64,
    wall_offset: AtomicI64,
    is_sound: AtomicBool,
    fenced: AtomicBool,
    lowest_served_limit: AtomicU64,
}

pub(super) struct State {
    pub(super) timekeeper: Timekeeper,
    /// The time in use.
    pub(super) time: Timestamp,
    /// The latest reading that binds the node to nothing.
    pub(super) unbound: Timestamp,
}

impl Guard {
    pub(super) fn new(wall: WallClock, steady: Option<SteadyClock>, max_offset: Duration) -> Self {
        let timekeeper = Timekeeper::new(max_offset);
        Self {
            wall,
            steady: steady.map_or_else(OnceLock::new, OnceLock::from),
            max_offset,
            state: Mutex::new(State {
                timekeeper,
                time: Timestamp::NONE,
                unbound: Timestamp::NONE,
            }),
            connected: AtomicBool::new(false),
            offset: AtomicI64::new(0),
            wall_offset: AtomicI64::new(0),
            is_sound: AtomicBool::new(false),
            fenced: AtomicBool::new(false),
            lowest_served_limit: AtomicU64::new(0),
        }
    }

    pub(crate) fn use_system_steady_clock(&self) {
        self.steady.get_or_init(|| SteadyClock::system(&self.wall));
    }

    /// Refuses a wall clock that gives an oracle's timestamps.
    #[cfg(any(feature = "sidecar", feature = "embedded"))]
    pub(crate) fn check_units(&self) -> Result<(), &'static str> {
        match closedts_wire::OracleTimestamp::is_unconverted((self.wall)(), Timestamp::wall()) {
            true => Err(
                "the clock gives an oracle's `ms << 18 | logical`, and not nanoseconds; convert every timestamp with `OracleTimestamp`",
            ),
            false => Ok(()),
        }
    }

    pub(crate) fn has_steady_clock(&self) -> bool {
        self.steady.get().is_some()
    }

    #[cfg(any(feature = "sidecar", feature = "embedded"))]
    pub(crate) fn set_connected(&self, connected: bool) {
        self.connected.store(connected, Relaxed);
    }

    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.fenced.load(Acquire)
    }

    /// Whether the clock is neither fenced nor awaiting its first check. It reads no clock.
    pub(crate) fn may_request_lease(&self) -> bool {
        self.lowest_served_limit() != Timestamp::MAX
            || self.state.lock().timekeeper.request_lease(Timestamp::NONE)
    }

    /// See [`Timekeeper::lowest_served_limit`].
    #[inline]
    pub(crate) fn lowest_served_limit(&self) -> Timestamp {
        Timestamp(self.lowest_served_limit.load(Acquire))
    }

    /// See [`Timekeeper::lowest_served_limit_under`]. It reads no clock.
    pub(crate) fn lowest_served_limit_under(&self, expiration: Timestamp) -> Timestamp {
        match self.lowest_served_limit() {
            Timestamp::MAX => self.state.lock().timekeeper.lowest_served_limit_under(expiration),
            lowest => lowest,
        }
    }

    /// The time, if readings bind, the clock is trusted, and the wall clock has not moved.
    #[inline]
    pub(super) fn sound_time(&self) -> Option<Timestamp> {
        // In the reverse of the order that they are published in.
        let wall_offset = self.wall_offset.load(Acquire);
        let offset = self.is_sound.load(Acquire).then(|| self.offset.load(Relaxed))?;
        let Some(steady) = self.steady.get() else { return Some((self.wall)()) };
        let steady = steady.now();
        let unmoved = (self.wall)().0.abs_diff(steady.offset(wall_offset).0) <= JITTER_NANOS;
        unmoved.then(|| steady.offset(offset))
    }

    /// Brings the state up to now, lets `act` use it, and publishes the outcome. `last` is the clock's
    /// latest binding reading.
    #[cold]
    pub(super) fn decide<T>(&self, last: &AtomicU64, act: impl FnOnce(&mut State) -> T) -> T {
        let (mut state, sample) = loop {
            let wall_offset = self.wall_offset.load(Acquire);
            let sample = self.steady.get().map(|steady| steady.sample(&self.wall));
            let sample = sample.ok_or_else(&self.wall);
            let state = self.state.lock();
            // A sample from before a step that another thread has seen would look like its end.
            if state.timekeeper.offsets().1 == wall_offset {
                break (state, sample);
            }
        };
        match sample {
            Ok(sample) => {
                state.timekeeper.handle_sample(sample);
                self.judge(&mut state, last);
            }
            Err(wall) => state.time = wall,
        }
        let result = act(&mut state);
        if sample.is_ok() {
            self.judge(&mut state, last);
        }
        self.publish(&state.timekeeper);
        result
    }

    /// Blocks a node's first lease request until peers have checked its clock, or have had their chance.
    pub(super) fn await_first_check(&self, last: &AtomicU64) {
        let start = Instant::now();
        while self.lowest_served_limit() == Timestamp::MAX
            && self.connected.load(Relaxed)
            && self.decide(last, |state| state.timekeeper.is_checking())
            // A step starts the check over, and a simulated steady clock may stand still.
            && start.elapsed() < 2 * limits::CLOCK_WAIT
        {
            std::thread::sleep(POLL_FIRST_CHECK);
        }
    }

    fn judge(&self, state: &mut State, last: &AtomicU64) {
        state.timekeeper.judge(Timestamp(last.load(SeqCst)));
        state.time = state.timekeeper.time();
        // Only a time that has since been found wrong can have given a reading so far ahead.
        if state.unbound > state.time + self.max_offset + Duration::from_nanos(JITTER_NANOS) {
            state.unbound = Timestamp::NONE;
        }
        if state.timekeeper.binds() {
            last.fetch_max(state.unbound.0, SeqCst);
        }
    }

    fn publish(&self, timekeeper: &Timekeeper) {
        let ((offset, wall_offset), lowest) =
            (timekeeper.offsets(), timekeeper.lowest_served_limit());
        self.offset.store(offset, Relaxed);
        self.fenced.store(timekeeper.status().fenced, Release);
        self.lowest_served_limit.store(lowest.0, Release);
        self.is_sound.store(timekeeper.binds() && lowest != Timestamp::MAX, Release);
        // Last, so that a thread that finds a step accounted for also finds the reads that it rules out.
        self.wall_offset.store(wall_offset, Release);
    }
}

impl State {
    pub(super) fn advance_unbound(&mut self, time: Timestamp) -> Timestamp {
        self.unbound = time.max(self.unbound.next());
        self.unbound
    }
}
