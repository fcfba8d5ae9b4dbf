//! quinn runs on a clock that goes four times slower than the real one.
//!
//! An acknowledgement should ride with the next tick, which is 50 ms away by default. But quinn holds
//! one back for at most 25 ms on a short path, whatever it is asked for. Each tick would then cost a
//! second packet, and often a needless probe too. On this clock that limit is 100 ms. All else in
//! QUIC goes by the round trip, and so keeps its real pace.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use pin_project_lite::pin_project;
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};
use tokio::time::{Sleep, sleep_until};

const SLOWDOWN: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct SlowTime {
    /// When the two clocks agreed.
    start: Instant,
}

pin_project! {
    #[derive(Debug)]
    struct Timer {
        time: SlowTime,
        #[pin]
        sleep: Sleep,
    }
}

/// A real length of time, for quinn.
pub(super) fn slow(real: Duration) -> Duration {
    real / SLOWDOWN
}

/// One that quinn gives, as it really is.
pub(super) fn real(slow: Duration) -> Duration {
    slow.saturating_mul(SLOWDOWN)
}

impl SlowTime {
    pub(super) fn new() -> Self {
        Self { start: Instant::now() }
    }

    fn real_instant(self, slow: Instant) -> tokio::time::Instant {
        (self.start + real(slow.saturating_duration_since(self.start))).into()
    }
}

impl Runtime for SlowTime {
    fn now(&self) -> Instant {
        self.start + slow(self.start.elapsed())
    }

    fn new_timer(&self, deadline: Instant) -> Pin<Box<dyn AsyncTimer>> {
        Box::pin(Timer { time: *self, sleep: sleep_until(self.real_instant(deadline)) })
    }

    fn spawn(&self, future: Pin<Box<dyn Future<Output = ()> + Send>>) {
        TokioRuntime.spawn(future);
    }

    fn wrap_udp_socket(&self, socket: std::net::UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}

impl AsyncTimer for Timer {
    fn reset(self: Pin<&mut Self>, deadline: Instant) {
        let deadline = self.time.real_instant(deadline);
        self.project().sleep.reset(deadline);
    }

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        Future::poll(self.project().sleep, context)
    }
}
