//! A bound on the connections that a listener has open.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use axum::serve::Listener;
use closedts_wire::limits;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep},
};
use tonic::transport::server::Connected;
use tracing::warn;

const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// Closes a connection past the limit at once. axum's `accept` rides out a lack of file descriptors.
pub struct Limited<L> {
    listener: L,
    room: Arc<Semaphore>,
    complained: Option<Instant>,
    idle_limit: Option<Duration>,
}

pub struct Admitted<T> {
    stream: T,
    idle: Option<(Duration, Pin<Box<Sleep>>)>,
    _permit: OwnedSemaphorePermit,
}

impl<L> Limited<L> {
    /// A connection that sends nothing for `idle_limit` gives its place up.
    pub fn new(listener: L, idle_limit: Option<Duration>) -> Self {
        Self {
            listener,
            room: Arc::new(Semaphore::new(limits::CONNECTIONS)),
            complained: None,
            idle_limit,
        }
    }
}

impl<L: Listener> Listener for Limited<L> {
    type Io = Admitted<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, address) = self.listener.accept().await;
            if let Ok(permit) = self.room.clone().try_acquire_owned() {
                let idle = self.idle_limit.map(|limit| (limit, Box::pin(sleep(limit))));
                return (Admitted { stream, idle, _permit: permit }, address);
            }
            if self.complained.is_none_or(|then| then.elapsed() >= COMPLAIN_EVERY) {
                self.complained = Some(Instant::now());
                warn!(limit = limits::CONNECTIONS, "refused a connection: too many are open");
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}

impl<T> Connected for Admitted<T> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl<T: AsyncRead + Unpin> AsyncRead for Admitted<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        let Some((limit, deadline)) = &mut self.idle else { return read };
        if read.is_pending() {
            return deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        deadline.set(sleep(*limit));
        read
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Admitted<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
