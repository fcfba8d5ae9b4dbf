use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use closedts_wire::{NodeId, Timestamp, codec::Message, limits};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    LinkError, Membership, PeerLink,
    admission::{Admission, presented},
    certified::Chain,
    frames::{Frames, close},
    link::ask_the_time,
    names::is_host,
    slow_time::SlowTime,
    socket::{Knocker, Socket},
};
use crate::clock::SharedClock;

/// Long enough to wait one's turn at a peer that a thousand others are calling.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// What a dial asks for when the peer's name is no host's.
const ANY_SERVER: &str = "closedts";

/// The UDP socket that a node dials from and listens on.
#[derive(Clone)]
pub struct Endpoint {
    quic: quinn::Endpoint,
    socket: Arc<Socket>,
    membership: watch::Sender<Membership>,
    clock: SharedClock,
    /// The links' timers count from here, so that they wake the process together.
    started: Instant,
}

/// A connection whose other end has a trusted certificate, but has yet to say who it is.
pub struct Handshake {
    endpoint: Endpoint,
    connection: quinn::Connection,
    shown: Chain,
}

/// A caller whose address is its own, and that has yet to prove who it is. Dropping it refuses it.
pub(crate) struct Incoming {
    endpoint: Endpoint,
    incoming: quinn::Incoming,
}

impl Endpoint {
    /// Binds the socket. It must be called within a tokio runtime.
    pub fn bind(
        address: SocketAddr,
        membership: Membership,
        clock: SharedClock,
    ) -> io::Result<Self> {
        let socket = Socket::bind(address)?;
        let quic = quinn::Endpoint::new_with_abstract_socket(
            membership.credentials.endpoint.clone(),
            Some(membership.credentials.server.clone()),
            socket.clone(),
            Arc::new(SlowTime::new()),
        )?;
        let membership = watch::Sender::new(membership);
        Ok(Self { quic, socket, membership, clock, started: Instant::now() })
    }

    /// The bound address.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.quic.local_addr()
    }

    /// The current membership, and its changes.
    pub(crate) fn membership(&self) -> watch::Receiver<Membership> {
        self.membership.subscribe()
    }

    /// Changes the peers and the credentials. A link stays up if its peer is still admitted.
    pub(crate) fn reconfigure(&self, membership: Membership) {
        self.quic.set_server_config(Some(membership.credentials.server.clone()));
        // At once, or a store that has just named its first peers would not wait for their clocks.
        self.clock.now().expect_peers(membership.possible_witnesses());
        self.membership.send_replace(membership);
    }

    /// What a host and port stand for, as far as this socket can reach. A look-up cannot be cancelled.
    pub(crate) async fn resolve(&self, address: String) -> Result<Vec<SocketAddr>, LinkError> {
        let local = self.address()?;
        let found = tokio::net::lookup_host(&address).await;
        let found =
            found.map_err(|source| LinkError::Resolve { address: address.clone(), source })?;
        let usable = found.filter(|&found| can_dial(local, found));
        let usable: Vec<_> = usable.map(|found| self.socket.own_form(found)).collect();
        if usable.is_empty() { Err(LinkError::AddressFamily(address.clone())) } else { Ok(usable) }
    }

    pub(crate) fn knocker(&self) -> Knocker {
        self.socket.knocker()
    }

    /// Makes one attempt to reach a peer. The peer does not notice until [`Handshake::greet`].
    pub async fn dial(&self, node: NodeId, address: SocketAddr) -> Result<Handshake, LinkError> {
        // A clock that is wrong by years finds every certificate out of date, and would never hear
        // that it is wrong. `greet` still holds the certificate to its dates.
        let ignore_dates = self.clock.now().is_unchecked();
        let (peer, config, shown) = {
            let membership = self.membership.borrow();
            let credentials = &membership.credentials;
            (membership.find(node)?, credentials.client(ignore_dates), credentials.chain.clone())
        };
        let server = if is_host(&peer.name) { &peer.name } else { ANY_SERVER };
        let connecting = self.quic.connect_with(config, address, server)?;
        let connection = in_time(async { Ok(connecting.await?) }).await?;
        Ok(Handshake { endpoint: self.clone(), connection, shown })
    }

    /// Waits for a caller. Returns `None` once the endpoint is closed.
    pub(crate) async fn accept(&self) -> Option<Incoming> {
        loop {
            let incoming = self.quic.accept().await?;
            if incoming.remote_address_validated() {
                return Some(Incoming { endpoint: self.clone(), incoming });
            }
            // It must come back with a token from this reply, so a forged address costs no handshake.
            _ = incoming.retry();
        }
    }

    /// Tells every peer that this node is going, and waits until they have been told.
    pub(crate) async fn close(&self) {
        self.quic.close(0u32.into(), b"shutting down");
        self.quic.wait_idle().await;
    }

    fn hello(&self) -> Message {
        let membership = self.membership.borrow();
        Message::Hello { cluster: membership.cluster.clone(), node: membership.node }
    }
}

impl Handshake {
    /// Opens the stream, and holds the answer against the node that was dialled.
    pub async fn greet(self, node: NodeId) -> Result<PeerLink, LinkError> {
        let greeted = in_time(async {
            // Before `Hello`, which replaces this node's link to whoever has the address by now.
            let admitted = match self.admit(node, Timestamp::wall()) {
                Err(refusal) if !refusal.is_about_dates() => return Err(refusal),
                admitted => admitted,
            };
            let mut frames = Frames::new(self.connection.open_bi().await?, &self.connection);
            frames.send(self.endpoint.hello()).await?;
            let answered = self.read_hello(&mut frames).await?;
            if answered != node {
                return Err(LinkError::OtherNode(answered));
            }
            if admitted.is_err() {
                let is_in_date = |time| self.admit(node, time).is_ok();
                _ = ask_the_time(&mut frames, node, &self.endpoint.clock, is_in_date).await;
            }
            Ok(self.link(frames, admitted?))
        });
        greeted.await.map_err(|refusal| close(&self.connection, refusal))
    }

    async fn answer(self) -> Result<PeerLink, LinkError> {
        let mut frames = Frames::new(self.connection.accept_bi().await?, &self.connection);
        let admitted = async { self.admit(self.read_hello(&mut frames).await?, Timestamp::wall()) };
        let admission = admitted.await.map_err(|error| close(&self.connection, error))?;
        frames.send(self.endpoint.hello()).await?;
        Ok(self.link(frames, admission))
    }

    async fn read_hello(&self, frames: &mut Frames) -> Result<NodeId, LinkError> {
        let Message::Hello { cluster, node } = frames.receive().await? else {
            return Err(LinkError::OutOfPlace);
        };
        let ours = &self.endpoint.membership.borrow().cluster;
        if cluster != *ours {
            let theirs = cluster.chars().take(limits::NAME_BYTES).collect();
            return Err(LinkError::OtherCluster { ours: ours.clone(), theirs });
        }
        Ok(node)
    }

    fn admit(&self, node: NodeId, time: Timestamp) -> Result<Admission, LinkError> {
        let chains = (presented(&self.connection), self.shown.clone());
        Admission::new(node, chains, self.endpoint.membership(), time)
    }

    fn link(&self, frames: Frames, admission: Admission) -> PeerLink {
        PeerLink::new(frames, admission, self.endpoint.clock.clone(), self.endpoint.started)
    }
}

impl Incoming {
    pub(crate) fn address(&self) -> SocketAddr {
        self.incoming.remote_address()
    }

    /// Gives no answer, so that the caller tries again if it still needs to.
    pub(crate) fn ignore(self) {
        self.incoming.ignore();
    }

    /// Finds out which peer is calling, and answers it.
    pub(crate) async fn handshake(self) -> Result<PeerLink, LinkError> {
        let Self { endpoint, incoming } = self;
        // With the config of this moment, so that it is known which certificate the peer was shown.
        let (server, shown) = {
            let credentials = &endpoint.membership.borrow().credentials;
            (Arc::new(credentials.server.clone()), credentials.chain.clone())
        };
        in_time(async {
            let connection = incoming.accept_with(server)?.await?;
            Handshake { endpoint, connection, shown }.answer().await
        })
        .await
    }
}

/// Whether a socket that is bound to `local` has the IP version to reach `remote`.
pub(crate) fn can_dial(local: SocketAddr, remote: SocketAddr) -> bool {
    local.is_ipv6() == remote.is_ipv6() || (local.is_ipv6() && local.ip().is_unspecified())
}

async fn in_time<T>(step: impl Future<Output = Result<T, LinkError>>) -> Result<T, LinkError> {
    timeout(HANDSHAKE_TIMEOUT, step).await.unwrap_or(Err(LinkError::NoAnswer))
}
