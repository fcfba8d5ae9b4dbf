use std::{
    collections::BTreeMap,
    io,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use closedts_wire::{NodeId, Timestamp, codec::Message, limits};
use socket2::{Domain, Socket, Type};
use tokio::{sync::watch, time::timeout};

use super::{Credentials, LinkError, PeerLink};
use crate::clock::SharedClock;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// One socket serves every peer. The kernel grants no more than its own maximum.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// Another sidecar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// A host or IP address, and a port.
    pub address: String,
    /// The DNS name that its certificate must carry.
    pub name: String,
}

/// Who a sidecar is, and whom it talks to.
#[derive(Clone)]
pub struct Membership {
    /// This node.
    pub node: NodeId,
    /// Peers that name another cluster are refused.
    pub cluster: String,
    /// Every other node that is sent to or listened to.
    pub peers: BTreeMap<NodeId, Peer>,
    /// What proves this node's identity, and checks the peers'.
    pub credentials: Credentials,
}

/// The UDP socket that a sidecar dials from and listens on.
#[derive(Clone)]
pub struct Endpoint {
    quic: quinn::Endpoint,
    membership: watch::Sender<Membership>,
    clock: SharedClock,
}

impl Endpoint {
    /// Binds the socket. It must be called within a tokio runtime.
    pub fn bind(
        address: SocketAddr,
        membership: Membership,
        clock: SharedClock,
    ) -> io::Result<Self> {
        let quic = quinn::Endpoint::new(
            membership.credentials.endpoint.clone(),
            Some(membership.credentials.server.clone()),
            udp_socket(address)?,
            Arc::new(quinn::TokioRuntime),
        )?;
        Ok(Self { quic, membership: watch::Sender::new(membership), clock })
    }

    /// The bound address.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.quic.local_addr()
    }

    /// The current membership, and its changes.
    pub fn membership(&self) -> watch::Receiver<Membership> {
        self.membership.subscribe()
    }

    /// Changes the peers and the credentials. Links that are up keep their TLS session, unless
    /// they are [`disallowed`](Self::disallowed).
    pub fn reconfigure(&self, membership: Membership) {
        self.quic.set_server_config(Some(membership.credentials.server.clone()));
        self.membership.send_replace(membership);
    }

    /// Looks a peer's address up. Successive `attempt`s take turns among the results. A look-up
    /// cannot be cancelled, so start no other for the peer until it ends.
    pub async fn resolve(
        &self,
        Peer { address, .. }: &Peer,
        attempt: usize,
    ) -> Result<SocketAddr, LinkError> {
        let local = self.address()?;
        let found = tokio::net::lookup_host(address)
            .await
            .map_err(|source| LinkError::Resolve { address: address.clone(), source })?;
        let usable: Vec<_> = found.filter(|&found| can_dial(local, found)).collect();
        let turn = attempt.checked_rem(usable.len());
        turn.map(|turn| usable[turn]).ok_or_else(|| LinkError::AddressFamily(address.clone()))
    }

    /// Makes one attempt to reach a peer. The peer does not notice until [`Endpoint::greet`].
    pub async fn dial(
        &self,
        peer: &Peer,
        address: SocketAddr,
    ) -> Result<quinn::Connection, LinkError> {
        // A clock that is wrong by years finds every certificate out of date, and would never hear
        // that it is wrong. `greet` still holds the certificate to its dates.
        let ignore_dates = self.clock.now().is_unchecked();
        let config = self.membership.borrow().credentials.client(ignore_dates);
        in_time(async { Ok(self.quic.connect_with(config, address, &peer.name)?.await?) }).await
    }

    /// Opens the stream on a dialled connection. The peer drops this node's older link.
    pub async fn greet(
        &self,
        node: NodeId,
        connection: quinn::Connection,
    ) -> Result<PeerLink, LinkError> {
        in_time(async {
            let mut link =
                PeerLink::new(connection.open_bi().await?, connection, self.clock.clone());
            link.send(self.hello()).await.map_err(|error| link.close(error))?;
            let refusal = match self.identify(&mut link).await {
                Ok(answered) if answered == node => return Ok(link),
                Ok(other) => LinkError::OtherNode(other),
                Err(refusal) => refusal,
            };
            if refusal.is_about_dates() {
                let connection = link.connection.clone();
                let is_in_date =
                    |time| self.membership.borrow().admit(node, &connection, time).is_ok();
                _ = link.ask_the_time(node, is_in_date).await;
            }
            Err(link.close(refusal))
        })
        .await
    }

    /// Resolves when the membership would no longer admit the node at the link's other end.
    pub fn disallowed(
        &self,
        node: NodeId,
        link: &PeerLink,
    ) -> impl Future<Output = LinkError> + use<> {
        let (mut membership, connection) = (self.membership(), link.connection.clone());
        async move {
            loop {
                let admitted =
                    membership.borrow_and_update().admit(node, &connection, Timestamp::wall());
                match admitted {
                    Err(error) => return error,
                    Ok(()) if membership.changed().await.is_err() => return LinkError::Ended,
                    Ok(()) => {}
                }
            }
        }
    }

    /// Waits for a connection. Returns `None` once the endpoint is closed.
    pub async fn accept(&self) -> Option<Incoming> {
        Some(Incoming { endpoint: self.clone(), incoming: self.quic.accept().await? })
    }

    /// Tells every peer that this sidecar is going, and waits until they have been told.
    pub async fn close(&self) {
        self.quic.close(0u32.into(), b"shutting down");
        self.quic.wait_idle().await;
    }

    fn hello(&self) -> Message {
        let membership = self.membership.borrow();
        Message::Hello { cluster: membership.cluster.clone(), node: membership.node }
    }

    /// Reads the other end's hello, and holds it against its certificate and the peer list.
    async fn identify(&self, link: &mut PeerLink) -> Result<NodeId, LinkError> {
        let Message::Hello { cluster, node } = link.receive().await? else {
            return Err(LinkError::OutOfPlace);
        };
        let membership = self.membership.borrow();
        if cluster != membership.cluster {
            let theirs = cluster.chars().take(limits::NAME_BYTES).collect();
            return Err(LinkError::OtherCluster { ours: membership.cluster.clone(), theirs });
        }
        membership.admit(node, &link.connection, Timestamp::wall()).map(|()| node)
    }
}

impl Membership {
    fn admit(
        &self,
        node: NodeId,
        connection: &quinn::Connection,
        time: Timestamp,
    ) -> Result<(), LinkError> {
        let peer = self.peers.get(&node).ok_or(LinkError::UnknownPeer(node))?;
        self.credentials
            .admit(connection, &peer.name, time)
            .map_err(|error| LinkError::Certificate(node, error))
    }
}

/// A connection that has not yet proved who it is from. Dropping it refuses it.
pub struct Incoming {
    endpoint: Endpoint,
    incoming: quinn::Incoming,
}

impl Incoming {
    /// Where it came from.
    pub fn address(&self) -> SocketAddr {
        self.incoming.remote_address()
    }

    /// Finds out which peer is calling, and answers it.
    pub async fn handshake(self) -> Result<(NodeId, PeerLink), LinkError> {
        in_time(async {
            let connection = self.incoming.await?;
            let mut link = PeerLink::new(
                connection.accept_bi().await?,
                connection,
                self.endpoint.clock.clone(),
            );
            let node =
                self.endpoint.identify(&mut link).await.map_err(|error| link.close(error))?;
            link.send(self.endpoint.hello()).await?;
            Ok((node, link))
        })
        .await
    }
}

/// Whether a socket that is bound to `local` has the IP version to reach `remote`.
pub fn can_dial(local: SocketAddr, remote: SocketAddr) -> bool {
    local.is_ipv6() == remote.is_ipv6() || (local.is_ipv6() && local.ip().is_unspecified())
}

async fn in_time<T>(step: impl Future<Output = Result<T, LinkError>>) -> Result<T, LinkError> {
    timeout(HANDSHAKE_TIMEOUT, step).await.unwrap_or(Err(LinkError::NoAnswer))
}

fn udp_socket(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}
