use std::{
    pin::pin,
    task::{Context, Poll, Waker},
    time::Instant,
};

/// Runs a future that needs no runtime on this thread, until the deadline.
pub(crate) fn block_on<T>(future: impl Future<Output = T>, deadline: Instant) -> Option<T> {
    let (parker, unparker) = parking::pair();
    let waker = Waker::from(unparker);
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(value);
        }
        if Instant::now() >= deadline || !park_until(&parker, deadline) {
            return None;
        }
    }
}

/// Returns whether the thread was woken in time.
#[cfg(not(loom))]
fn park_until(parker: &parking::Parker, deadline: Instant) -> bool {
    parker.park_deadline(deadline)
}

/// Under `cfg(loom)`, `parking` has no deadlines.
#[cfg(loom)]
fn park_until(parker: &parking::Parker, _: Instant) -> bool {
    parker.park();
    true
}
