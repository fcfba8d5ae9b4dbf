//! What one store says to another over the transport's link.

use bytes::Bytes;

use crate::{NodeId, Promise, RangeId, Timestamp};

/// A message between two nodes. It may be lost, late or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerMessage {
    /// The other node: whom it is for, or whom it is from. A sender is known by its certificate.
    pub peer: NodeId,
    /// What it says.
    pub body: Body,
}

/// What a [`PeerMessage`] says. A list has at most
/// [`REQUESTS_PER_MESSAGE`](crate::limits::REQUESTS_PER_MESSAGE) items.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// The transport does not look inside. It has at most
    /// [`PEER_MESSAGE_BYTES`](crate::limits::PEER_MESSAGE_BYTES).
    Bytes(Bytes),
    /// For a leaseholder.
    Requests(Asker, Vec<CloseRequest>),
    /// From one. They may come in any order, and in several messages.
    Answers(Asker, Vec<CloseAnswer>),
}

/// One run of a store or of a transport that asks. No later run takes an earlier one's answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Asker(pub u64);

/// Asks a range's leaseholder to close a timestamp now: a leaseholder read, without the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CloseRequest {
    /// Its asker never uses it again.
    pub number: u64,
    /// The range.
    pub range: RangeId,
    /// The timestamp to read at. None asks for the leaseholder's present.
    pub timestamp: Timestamp,
    /// The read's global uncertainty limit, if it has a timestamp and an interval.
    pub uncertainty_limit: Timestamp,
    /// The reader checks for locks itself.
    pub ignores_locks: bool,
}

/// The outcome of a [`CloseRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CloseAnswer {
    /// The request's.
    pub number: u64,
    /// What was closed, or why nothing was.
    pub outcome: Result<Closed, Declined>,
}

/// A leaseholder's word that a follower may serve a read, once it has applied the promise's LAI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Closed {
    /// The read's timestamp, at a LAI that has every write that the read could see.
    pub promise: Promise,
    /// The read's global uncertainty limit, if it has an interval.
    pub uncertainty_limit: Timestamp,
    /// It holds only for this generation of the range.
    pub generation: u64,
    /// The leaseholder's clock when it took the request.
    pub clock: Timestamp,
    /// When its lease started.
    pub lease_start: Timestamp,
    /// Every lock that the read could see has ended by the promise's LAI.
    pub awaited_locks: bool,
}

/// Why a timestamp was not closed on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Declined {
    /// The leaseholder's store is not attached to its transport, or does not know the message.
    #[error("the leaseholder does not answer requests")]
    Unsupported,
    /// This node has no transport, or that has no link to the leaseholder.
    #[error("the leaseholder cannot be reached")]
    Unreachable,
    /// Too many requests are open between the two nodes.
    #[error("too many requests are open")]
    Busy,
    /// The node that was asked knows of a later lease.
    #[error("node {0} holds the lease")]
    LeaseholderIs(NodeId),
    /// No lease is known, or it is expired, changing hands or frozen, or its holder is fenced.
    #[error("no lease covers the read")]
    NoLease,
    /// Find the keys' ranges again, and start over.
    #[error("the range's keys or lease changed")]
    RangeChanged,
    /// The read is further in the future than an honest one can be. Fail it.
    #[error("the read is too far in the future")]
    TooFarAhead,
    /// The leaseholder has waited for earlier writes or locks as long as it will. The asker asks again.
    #[error("earlier writes or locks are in the way")]
    StillWaiting,
    /// The deadline passed first.
    #[error("the read was not ready by its deadline")]
    Deadline,
    /// This node has no replica, or one whose snapshot is half installed.
    #[error("this node has no replica that can serve")]
    NoReplica,
    /// The read locks or writes, or has no defined result in the past.
    #[error("only the leaseholder can serve this kind of read")]
    LeaseholderOnly,
    /// This node's clock may be wrong. Fail the read, and do not send it on with this node's stamp.
    #[error("this node's clock cannot be trusted for a present-time read")]
    ClockNotTrusted,
    /// A request for a set of ranges named none.
    #[error("no range was named")]
    NoRanges,
}

impl Body {
    /// For a message that goes no further: the answers that say so, if it has requests.
    pub fn decline(self, why: Declined) -> Option<Self> {
        let Self::Requests(asker, requests) = self else { return None };
        let answer = |CloseRequest { number, .. }| CloseAnswer { number, outcome: Err(why) };
        Some(Self::Answers(asker, requests.into_iter().map(answer).collect()))
    }
}

impl Declined {
    /// The later leaseholder that it names, if any.
    pub fn leaseholder(self) -> Option<NodeId> {
        if let Self::LeaseholderIs(node) = self { Some(node) } else { None }
    }
}

impl Closed {
    /// The read's local uncertainty limit, given the leaseholder's earliest reading since it began.
    pub fn local_limit(&self, observation: Timestamp, global: Timestamp) -> Timestamp {
        observation.max(self.lease_start).min(global)
    }
}
