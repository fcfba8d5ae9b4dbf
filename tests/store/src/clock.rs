//! The node's clock, which a test can upset from outside. A real store takes `Clock::system`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use closedts_node::{Clock, Timestamp};

use crate::server::Options;

const POLL: Duration = Duration::from_millis(5);
/// The library reads the clock several times a second, so a longer gap is the process being stopped.
const STOPPED: Duration = Duration::from_millis(300);

pub fn clock(options: &Options) -> Clock {
    let offset = options.clock_offset_ms * 1_000_000;
    let Some(file) = options.clock_faults.clone() else {
        return Clock::new(move || Timestamp::wall().offset(offset), options.max_clock_offset);
    };
    let (steady, step) = (steady_clock(file.with_extension("paused")), follow_step(file));
    let wall = move || Timestamp::wall().offset(offset + step.load(Relaxed));
    Clock::with_steady(wall, steady, options.max_clock_offset)
}

/// The file holds a number of seconds, such as `+3600`.
fn follow_step(file: PathBuf) -> Arc<AtomicI64> {
    let read = |file: &Path| {
        let seconds = fs::read_to_string(file).ok().and_then(|text| text.parse::<i64>().ok());
        seconds.unwrap_or(0) * 1_000_000_000
    };
    let step = Arc::new(AtomicI64::new(read(&file)));
    let shared = step.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(POLL);
            shared.store(read(&file), Relaxed);
        }
    });
    step
}

/// While the marker exists, stopping the process stops this clock too, as pausing a machine does.
fn steady_clock(marker: PathBuf) -> impl Fn() -> Duration + Send + Sync {
    let state = Mutex::new((Instant::now(), Duration::ZERO));
    move || {
        let (last, elapsed) = &mut *state.lock().expect("nothing panics under it");
        let before = std::mem::replace(last, Instant::now());
        if *last - before < STOPPED || !marker.exists() {
            *elapsed += *last - before;
        }
        *elapsed
    }
}
