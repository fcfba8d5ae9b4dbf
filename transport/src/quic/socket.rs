//! The UDP socket under QUIC. It adds two things: failed sends reach the log, and a peer can be
//! knocked on, which shows whether it is there for a hundredth of a handshake's cost.
//!
//! A knock is a first packet with a reserved version. Any QUIC server answers that with the versions
//! that it has, keeps no state, and echoes the caller's connection id (RFC 9000, sections 6 and 15).

use std::{
    collections::HashMap,
    fmt, io,
    io::IoSliceMut,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit, UdpSocketState},
};
use rustix::io::Errno;
use socket2::{Domain, Type};
use tokio::{io::Interest, net::UdpSocket, sync::mpsc};
use tracing::warn;

/// One socket serves every peer. The kernel grants no more than its own maximum.
const BUFFER_BYTES: usize = 4 << 20;
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// A server ignores a shorter first packet.
const KNOCK_BYTES: usize = 1200;
/// A long header, a reserved version, an empty destination id, and the length of the source id.
const KNOCK_HEADER: [u8; 7] = [0xc0, 0x1a, 0x2a, 0x3a, 0x4a, 0, TOKEN_BYTES as u8];
/// What follows the answer's first byte: version 0, and the length of the echoed id.
const ANSWER_HEADER: [u8; 5] = [0, 0, 0, 0, TOKEN_BYTES as u8];
const TOKEN_BYTES: usize = 8;

type Token = [u8; TOKEN_BYTES];

#[derive(Debug)]
pub(super) struct Socket {
    io: UdpSocket,
    state: UdpSocketState,
    is_ipv6: bool,
    knockers: Mutex<HashMap<Token, mpsc::Sender<SocketAddr>>>,
    complained: Mutex<Option<Instant>>,
}

/// Knocks on one peer's addresses, and hears which of them answers.
pub(crate) struct Knocker {
    socket: Arc<Socket>,
    /// Random, so that only someone who has seen a knock can answer it.
    token: Token,
    answers: mpsc::Receiver<SocketAddr>,
}

impl Socket {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Arc<Self>> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_recv_buffer_size(BUFFER_BYTES)?;
        socket.set_send_buffer_size(BUFFER_BYTES)?;
        socket.bind(&address.into())?;
        let state = UdpSocketState::new((&socket).into())?;
        let (io, is_ipv6) = (UdpSocket::from_std(socket.into())?, address.is_ipv6());
        Ok(Arc::new(Self {
            io,
            state,
            is_ipv6,
            knockers: Mutex::default(),
            complained: Mutex::default(),
        }))
    }

    pub(super) fn knocker(self: &Arc<Self>) -> Knocker {
        let (token, (answer, answers)) = (rand::random(), mpsc::channel(1));
        self.knockers.lock().insert(token, answer);
        Knocker { socket: self.clone(), token, answers }
    }

    /// The address as this socket gives it for packets that come from there.
    pub(super) fn own_form(&self, address: SocketAddr) -> SocketAddr {
        match address {
            SocketAddr::V4(v4) if self.is_ipv6 => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            other => other,
        }
    }

    fn send(&self, transmit: &Transmit) -> io::Result<()> {
        self.io.try_io(Interest::WRITABLE, || self.state.try_send((&self.io).into(), transmit))
    }

    fn hear_answer(&self, packet: &[u8], from: SocketAddr) -> Option<()> {
        let (_, rest) = packet.split_first().filter(|&(&first, _)| first & 0x80 != 0)?;
        let token = rest.strip_prefix(&ANSWER_HEADER)?.first_chunk()?;
        self.knockers.lock().get(token)?.try_send(from).ok()
    }

    fn complain(&self, error: &io::Error, to: SocketAddr) {
        let mut complained = self.complained.lock();
        if complained.is_none_or(|then| then.elapsed() >= COMPLAIN_EVERY) {
            *complained = Some(Instant::now());
            drop(complained);
            warn!(%to, %error, "cannot send a packet");
        }
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Writable { socket: self, waiting: None })
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        match self.send(transmit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            // That is how a probe for a larger packet size fails.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::MSGSIZE) => {}
            // quinn would end the connection's task. To QUIC, it is only a lost packet.
            Err(error) => self.complain(&error, transmit.destination),
            Ok(()) => {}
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.io.poll_recv_ready(context))?;
            let receive = || self.state.recv((&self.io).into(), buffers, metas);
            let Ok(count) = self.io.try_io(Interest::READABLE, receive) else { continue };
            for (buffer, meta) in buffers.iter().zip(&metas[..count]) {
                for packet in buffer[..meta.len].chunks(meta.stride.max(1)) {
                    self.hear_answer(packet, meta.addr);
                }
            }
            return Poll::Ready(Ok(count));
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

impl Knocker {
    pub(crate) async fn knock(&self, destination: SocketAddr) -> io::Result<()> {
        let mut contents = [&KNOCK_HEADER[..], &self.token].concat();
        contents.resize(KNOCK_BYTES, 0);
        let Socket { io, state, .. } = &*self.socket;
        let knock = Transmit {
            destination,
            ecn: None,
            contents: &contents,
            segment_size: None,
            src_ip: None,
        };
        io.async_io(Interest::WRITABLE, || state.try_send(io.into(), &knock)).await
    }

    /// Waits for an answer to any knock so far. It is cancel-safe.
    pub(crate) async fn answer(&mut self) -> SocketAddr {
        self.answers.recv().await.expect("the socket keeps the sender until this is dropped")
    }
}

impl Drop for Knocker {
    fn drop(&mut self) {
        self.socket.knockers.lock().remove(&self.token);
    }
}

/// Each connection has one, since `poll_send_ready` would wake only the last to ask.
struct Writable {
    socket: Arc<Socket>,
    waiting: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send + Sync>>>,
}

impl UdpPoller for Writable {
    fn poll_writable(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { socket, waiting } = &mut *self;
        // It nearly always is, and then nothing need be allocated.
        if socket.io.try_io(Interest::WRITABLE, || Ok(())).is_ok() {
            *waiting = None;
            return Poll::Ready(Ok(()));
        }
        let writable = waiting.get_or_insert_with(|| {
            let socket = socket.clone();
            Box::pin(async move { socket.io.writable().await })
        });
        let result = ready!(writable.as_mut().poll(context));
        *waiting = None;
        Poll::Ready(result)
    }
}

impl fmt::Debug for Writable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.socket.fmt(f)
    }
}
