//! A bound on the connections that a listener has open.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use axum::serve::Listener;
use closedts_wire::limits;
use futures_util::FutureExt;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
    time::{Sleep, sleep},
};
use tonic::transport::server::Connected;
use tracing::warn;

const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// Keeps at most [`limits::CONNECTIONS`] open. axum's `accept` rides out a lack of file descriptors.
pub(crate) struct Limited<L> {
    listener: L,
    /// One for each connection, oldest first. Dropping it closes the connection.
    places: VecDeque<oneshot::Sender<()>>,
    evicts: bool,
    complained: Option<Instant>,
}

pub(crate) struct Admitted<T> {
    stream: T,
    /// `None` once it has lost its place.
    place: Option<oneshot::Receiver<()>>,
    idle: Option<Pin<Box<Sleep>>>,
}

impl<L> Limited<L> {
    /// Closes a connection too many at once, so that a store never loses its own.
    pub(crate) fn refusing(listener: L) -> Self {
        Self { listener, places: VecDeque::new(), evicts: false, complained: None }
    }

    /// Closes the oldest connection instead, and any that falls silent, so that no number of slow
    /// clients can lock a health check out.
    pub(crate) fn evicting(listener: L) -> Self {
        Self { evicts: true, ..Self::refusing(listener) }
    }

    fn make_room(&mut self) -> bool {
        self.places.retain(|place| !place.is_closed());
        if self.places.len() < limits::CONNECTIONS {
            return true;
        }
        if self.complained.is_none_or(|then| then.elapsed() >= COMPLAIN_EVERY) {
            self.complained = Some(Instant::now());
            warn!(limit = limits::CONNECTIONS, "closed a connection: too many are open");
        }
        self.evicts && self.places.pop_front().is_some()
    }
}

impl<L: Listener> Listener for Limited<L> {
    type Io = Admitted<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, address) = self.listener.accept().await;
            if self.make_room() {
                let (kept, place) = oneshot::channel();
                self.places.push_back(kept);
                let idle = self.evicts.then(|| Box::pin(sleep(limits::HTTP_IDLE)));
                return (Admitted { stream, place: Some(place), idle }, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}

impl<T: Unpin> Admitted<T> {
    /// The stream, unless the connection has lost its place. If it does later, the task is woken.
    fn stream(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut T>> {
        self.place.take_if(|place| place.poll_unpin(cx).is_ready());
        self.place
            .as_ref()
            .map(|_| Pin::new(&mut self.stream))
            .ok_or(io::ErrorKind::ConnectionAborted.into())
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
        let read = self.stream(cx)?.poll_read(cx, buffer);
        let Some(deadline) = &mut self.idle else { return read };
        if read.is_pending() {
            return deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        deadline.set(sleep(limits::HTTP_IDLE));
        read
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Admitted<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(cx)?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream(cx)?.poll_write_vectored(cx, slices)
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
