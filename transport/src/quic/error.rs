use closedts_wire::{NodeId, codec::FrameError};
use quinn::{ConnectionError, TransportErrorCode, VarInt};

use super::{KeyFingerprint, server_chain::nearest_valid_time};

/// QUIC carries TLS alert N as error 0x100 + N.
const TLS_ALERTS: std::ops::Range<u64> = 0x100..0x200;
const NO_APPLICATION_PROTOCOL: u8 = 120;

/// The codes that a link is closed with.
const FAILED: VarInt = VarInt::from_u32(1);
const NOT_WANTED: VarInt = VarInt::from_u32(2);
const REPLACED: VarInt = VarInt::from_u32(3);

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
    /// The system refused to send a packet.
    #[error("cannot send to {0}: {1}")]
    Send(std::net::SocketAddr, std::io::Error),
    /// The dial could not start.
    #[error(transparent)]
    Connect(#[from] quinn::ConnectError),
    /// The connection failed or was closed, TLS refusals included.
    #[error(transparent)]
    Connection(ConnectionError),
    /// The two ends have no version of the wire protocol in common.
    #[error("the peer does not speak version 2 of the wire protocol; upgrade every node")]
    OtherVersion,
    /// Neither end has had a use for the link for a while.
    #[error("neither end wants the link")]
    NotWanted,
    /// The two ends have another link.
    #[error("a newer link replaced this one")]
    Replaced,
    /// The stream failed, or announced a frame past the size limit.
    #[error("stream failed: {0}")]
    Stream(#[from] std::io::Error),
    /// The peer finished its stream.
    #[error("the peer ended its stream")]
    Ended,
    /// A knock or a handshake got no answer in time.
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
    /// The config shuts the node out.
    #[error("node {0} is denied")]
    DeniedNode(NodeId),
    /// The config shuts out a key in the other end's chain.
    #[error("the key {1} of node {0} is denied")]
    DeniedKey(NodeId, KeyFingerprint),
    /// The other end's certificate is not that of the node that it claims to be.
    #[error(
        "the certificate is not valid for node {node}: it lacks the name {name:?}{}",
        if *has_wildcard { ", and a wildcard stands for no node" } else { "" }
    )]
    #[allow(missing_docs, reason = "the message explains the fields")]
    WrongName { node: NodeId, name: String, has_wildcard: bool },
    /// The other end's certificate ran out while the link was up.
    #[error("the certificate of node {0} has expired, and was not renewed")]
    Expired(NodeId),
    /// The other end's certificate is not trusted, or is out of date.
    #[error("the certificate is not valid for node {0}: {1}")]
    Certificate(NodeId, rustls::Error),
    /// The other end is not the node that was dialled.
    #[error("node {0} answered instead")]
    OtherNode(NodeId),
    /// The peer's deltas make no sense.
    #[error("bad delta: {0}")]
    BadDelta(#[from] closedts_receiver::BadDelta),
}

impl From<ConnectionError> for LinkError {
    fn from(error: ConnectionError) -> Self {
        let no_protocol = TransportErrorCode::crypto(NO_APPLICATION_PROTOCOL);
        match &error {
            ConnectionError::TransportError(ours) if ours.code == no_protocol => Self::OtherVersion,
            ConnectionError::ConnectionClosed(theirs) if theirs.error_code == no_protocol => {
                Self::OtherVersion
            }
            ConnectionError::ApplicationClosed(close) if close.error_code == NOT_WANTED => {
                Self::NotWanted
            }
            ConnectionError::ApplicationClosed(close) if close.error_code == REPLACED => {
                Self::Replaced
            }
            _ => Self::Connection(error),
        }
    }
}

impl LinkError {
    /// If this end turned the other away, a short name for why that suits a metric's label.
    pub(crate) fn refusal(&self) -> Option<&'static str> {
        match self {
            Self::OtherCluster { .. } => Some("cluster"),
            Self::UnknownPeer(_) => Some("unknown_peer"),
            Self::DeniedNode(_) | Self::DeniedKey(..) => Some("denied"),
            Self::OtherVersion => Some("version"),
            Self::Certificate(..) => Some("certificate"),
            Self::WrongName { .. } | Self::OtherNode(_) => Some("identity"),
            Self::Connection(ConnectionError::TransportError(error)) => {
                TLS_ALERTS.contains(&u64::from(error.code)).then_some("certificate")
            }
            _ => None,
        }
    }

    /// Whether the peer's certificate was refused for being out of date by this node's clock.
    pub(crate) fn is_about_dates(&self) -> bool {
        matches!(self, Self::Certificate(_, error) if nearest_valid_time(error).is_some())
    }

    pub(super) fn code(&self) -> VarInt {
        match self {
            Self::NotWanted => NOT_WANTED,
            Self::Replaced => REPLACED,
            _ => FAILED,
        }
    }
}
