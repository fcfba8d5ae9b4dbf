//! Keeps long work from holding up the tasks that share its thread, heartbeats above all.
//! It needs tokio's multi-threaded runtime.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::task::block_in_place;

use crate::limits;

const BRIEF: Duration = Duration::from_millis(1);

/// Does work on this many range entries, giving the thread's other tasks away first if it is long.
pub fn work<T>(entries: usize, work: impl FnOnce() -> T) -> T {
    if entries > limits::FRAME_ENTRIES { block_in_place(work) } else { work() }
}

/// Takes a lock that may be held for long work.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock_for(BRIEF).unwrap_or_else(|| block_in_place(|| mutex.lock()))
}
