//! The two ways in which another language waits: on its event loop, or on its own thread.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, RawFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Tells an event loop which of its waits to poll again, through one file descriptor.
///
/// The library's threads wake waits while they hold locks. So a wake-up runs none of the other
/// language's code, and takes none of its locks.
pub struct Poller {
    /// The descriptor is readable exactly while this has any. It has a token once, however often that is woken.
    woken: Mutex<BTreeSet<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

struct Token(Arc<Poller>, u64);

impl Poller {
    /// Its descriptors do not block, and are closed with it.
    pub fn new() -> io::Result<Arc<Self>> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Arc::new(Self { woken: Mutex::default(), reader, writer }))
    }

    /// It is readable while there are tokens to [take](Self::take).
    pub fn descriptor(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    /// Adds the token when it is woken.
    pub fn waker(self: &Arc<Self>, token: u64) -> Waker {
        Arc::new(Token(self.clone(), token)).into()
    }

    /// At most so many of the tokens that have been woken.
    pub fn take(&self, most: usize) -> Vec<u64> {
        let mut woken = self.woken.lock();
        let tokens = std::iter::from_fn(|| woken.pop_first()).take(most).collect();
        if woken.is_empty() {
            _ = (&self.reader).read(&mut [0]);
        }
        tokens
    }
}

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        let Self(poller, token) = &*self;
        let mut woken = poller.woken.lock();
        if woken.is_empty() {
            // At most one byte is ever in the socket, so this cannot block.
            _ = (&poller.writer).write(&[0]);
        }
        woken.insert(*token);
    }
}

/// Polls on this thread until that is ready, or the time is up. It also polls every 50 ms, so that
/// the caller can notice what wakes nothing, such as a signal.
pub fn block<T>(timeout: Duration, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    const LONGEST_SLEEP: Duration = Duration::from_millis(50);
    let ((parker, unparker), start) = (parking::pair(), Instant::now());
    let waker = Waker::from(unparker);
    loop {
        let polled = poll(&mut Context::from_waker(&waker));
        match timeout.checked_sub(start.elapsed()) {
            Some(left) if polled.is_pending() => parker.park_timeout(left.min(LONGEST_SLEEP)),
            _ => return polled,
        };
    }
}
