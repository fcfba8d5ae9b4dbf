//! Keeps long work from holding up the tasks that share its thread: ticks and heartbeats above all.

use std::{cell::Cell, future::pending, panic::resume_unwind, sync::Arc, time::Duration};

use closedts_wire::limits;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    task::{JoinError, block_in_place, spawn_blocking},
};

const BRIEF: Duration = Duration::from_millis(1);

thread_local! {
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as one of the transport's runtime.
pub(crate) fn claim_thread() {
    IS_OWN_THREAD.set(true);
}

/// Does long work after giving the thread's other tasks away. A store's thread is left alone, since
/// its runtime may forbid that.
pub(crate) fn aside<T>(work: impl FnOnce() -> T) -> T {
    if IS_OWN_THREAD.get() { block_in_place(work) } else { work() }
}

/// Does work on this many range entries, giving the thread's other tasks away first if it is long.
pub(crate) fn work<T>(entries: usize, work: impl FnOnce() -> T) -> T {
    if is_long(entries) { aside(work) } else { work() }
}

/// Takes a lock that may be held for long work.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock_for(BRIEF).unwrap_or_else(|| aside(|| mutex.lock()))
}

/// Lets one piece of long work run at a time, so that any number of callers take only one core.
#[derive(Clone)]
pub(crate) struct OneAtATime(Arc<Semaphore>);

impl Default for OneAtATime {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }
}

impl OneAtATime {
    /// Short work is done at once. Long work gets a thread that is not the runtime's: a queue of it
    /// would otherwise pass the runtime from thread to thread, and leave its timers unpolled.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        entries: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if !is_long(entries) {
            return job();
        }
        let permit = self.0.clone().acquire_owned().await;
        // The job has the permit, since it goes on even if its caller is cancelled.
        match spawn_blocking(move || (job(), permit).0).await.map_err(JoinError::try_into_panic) {
            Ok(result) => result,
            Err(Ok(panic)) => resume_unwind(panic),
            // The runtime is stopping, and is about to drop the caller.
            Err(Err(_)) => pending().await,
        }
    }

    /// Holds a value whose drop is work on this many entries.
    pub(crate) fn dropped_in_turn<T: Send + 'static>(
        &self,
        entries: usize,
        value: T,
    ) -> DroppedInTurn<T> {
        DroppedInTurn {
            value: Some(value),
            entries,
            turns: self.clone(),
            runtime: Handle::current(),
        }
    }

    /// Does one step of a longer job, and lets the thread's other tasks run before anyone's next.
    pub(crate) async fn step(&self, step: impl FnOnce()) {
        let _permit = self.0.acquire().await;
        step();
        tokio::task::yield_now().await;
    }
}

pub(crate) struct DroppedInTurn<T: Send + 'static> {
    /// Taken only on drop.
    value: Option<T>,
    entries: usize,
    turns: OneAtATime,
    runtime: Handle,
}

impl<T: Send> DroppedInTurn<T> {
    pub(crate) fn get(&mut self) -> &mut T {
        self.value.as_mut().expect("it has not been dropped")
    }
}

impl<T: Send> Drop for DroppedInTurn<T> {
    fn drop(&mut self) {
        if is_long(self.entries) {
            let (value, entries, turns) = (self.value.take(), self.entries, self.turns.clone());
            self.runtime.spawn(async move { turns.work(entries, move || drop(value)).await });
        }
    }
}

fn is_long(entries: usize) -> bool {
    entries > limits::FRAME_ENTRIES
}
