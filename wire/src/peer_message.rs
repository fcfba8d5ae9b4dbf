use bytes::Bytes;

use crate::NodeId;

/// What one store says to another over the transport's link. It may be lost, late or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerMessage {
    /// The other store: whom it is for, or whom it is from. A sender is known by its certificate.
    pub peer: NodeId,
    /// The transport does not look inside. It has at most
    /// [`PEER_MESSAGE_BYTES`](crate::limits::PEER_MESSAGE_BYTES).
    pub body: Bytes,
}
