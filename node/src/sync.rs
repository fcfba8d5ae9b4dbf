//! Locks and atomics. Unit tests get loom's, so that it checks the real code.

#[cfg(not(test))]
pub(crate) use std::sync::atomic::AtomicU64;

#[cfg(test)]
pub(crate) use loom::sync::atomic::AtomicU64;
#[cfg(not(test))]
pub(crate) use parking_lot::Mutex;

#[cfg(test)]
#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

#[cfg(test)]
impl<T> Mutex<T> {
    pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    /// It is asked only to warm the cache.
    pub(crate) fn is_locked(&self) -> bool {
        false
    }
}
