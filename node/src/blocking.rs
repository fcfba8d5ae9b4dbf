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
        if Instant::now() >= deadline || !parker.park_deadline(deadline) {
            return None;
        }
    }
}
