//! The link between two transports: QUIC under mutual TLS.
//!
//! A sender dials each of its peers, so a pair of nodes has one link each way. Deltas flow from
//! the dialler, and heartbeats flow in both directions.

mod any_date;
mod dialler;
mod endpoint;
mod health;
mod link;
mod listener;
mod own_certificate;
mod tls;

pub use endpoint::{Endpoint, Incoming, Membership, Peer, can_dial};
pub use health::LinkHealth;
pub use link::PeerLink;
pub use tls::{Credentials, CredentialsError, Tls, default_name, is_certificate_name};

pub(crate) use self::{dialler::send_to_peers, listener::receive_from_peers};
pub use crate::clock::SharedClock;
use closedts_wire::{NodeId, codec::FrameError};

/// The protocol and its version, as ALPN names it.
pub const PROTOCOL: &[u8] = b"closedts/1";

/// Why a link could not be made, or ended.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// The peer's host name gave no address.
    #[error("cannot resolve {address}: {source}")]
    Resolve {
        /// The address as configured.
        address: String,
        /// What the resolver said.
        source: std::io::Error,
    },
    /// The peer has no address of the family that this sidecar listens on.
    #[error("{0} has no address of the IP version that `listen` has")]
    AddressFamily(String),
    /// The dial could not start.
    #[error(transparent)]
    Connect(#[from] quinn::ConnectError),
    /// The connection failed or was closed, TLS refusals included.
    #[error(transparent)]
    Connection(#[from] quinn::ConnectionError),
    /// The stream failed, or announced a frame past the size limit.
    #[error("stream failed: {0}")]
    Stream(#[from] std::io::Error),
    /// The peer finished its stream.
    #[error("the peer ended its stream")]
    Ended,
    /// The handshake took too long.
    #[error("no answer")]
    NoAnswer,
    /// Nothing arrived within the silence deadline.
    #[error("the peer fell silent")]
    Silent,
    /// A frame was bad.
    #[error(transparent)]
    Frame(#[from] FrameError),
    /// A frame was good, but not at this point or in this direction.
    #[error("frame is out of place")]
    OutOfPlace,
    /// The other end belongs to another cluster.
    #[error("the peer is in cluster {theirs:?}, not {ours:?}")]
    OtherCluster {
        /// This sidecar's cluster.
        ours: String,
        /// The start of the name that the peer gave.
        theirs: String,
    },
    /// The other end is not in the peer list.
    #[error("node {0} is not in the peer list")]
    UnknownPeer(NodeId),
    /// The other end's certificate does not carry the name of the node that it claims to be, or is
    /// no longer trusted.
    #[error("the certificate is not valid for node {0}: {1}")]
    Certificate(NodeId, rustls::Error),
    /// The other end is not the node that was dialled.
    #[error("node {0} answered instead")]
    OtherNode(NodeId),
    /// This end has no more use for the link, for the reason given.
    #[error("{0}")]
    Dropped(String),
}

impl LinkError {
    /// If this end turned the other away, a short name for why that suits a metric's label.
    pub fn refusal(&self) -> Option<&'static str> {
        // QUIC carries TLS alert N as error 0x100 + N.
        const TLS_ALERTS: std::ops::Range<u64> = 0x100..0x200;
        const NO_APPLICATION_PROTOCOL: u64 = 0x100 + 120;
        match self {
            Self::OtherCluster { .. } => Some("cluster"),
            Self::UnknownPeer(_) => Some("unknown_peer"),
            _ if self.is_about_dates() => Some("certificate"),
            Self::Certificate(..) | Self::OtherNode(_) => Some("identity"),
            Self::Connection(quinn::ConnectionError::TransportError(error)) => {
                match u64::from(error.code) {
                    NO_APPLICATION_PROTOCOL => Some("version"),
                    code => TLS_ALERTS.contains(&code).then_some("certificate"),
                }
            }
            _ => None,
        }
    }

    /// Whether the peer's certificate was refused for being out of date by this node's clock.
    fn is_about_dates(&self) -> bool {
        matches!(self, Self::Certificate(_, error) if any_date::nearest_valid_time(error).is_some())
    }
}
