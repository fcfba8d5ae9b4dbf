use closedts_receiver::TableFull;
use closedts_wire::{NodeId, RangeId, Timestamp, limits};

use crate::LeaseRequest;

/// Why this node cannot act as a range's leaseholder now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// Send the request there.
    #[error("node {0} holds the lease")]
    LeaseholderIs(NodeId),
    /// No lease covers the request. A [`Keeper`](crate::Keeper) sees to that, so try again soon.
    /// Without one, [acquire](crate::Range::acquire) a lease, or renew this node's.
    #[error("no valid lease covers the request")]
    NoLease,
    /// This node has proposed a new lease. If that command is lost, acquire another.
    #[error("the lease is changing hands")]
    LeaseChanging,
    /// The range is frozen until it is merged or thawed.
    #[error("the range is frozen for a merge")]
    Frozen,
    /// Find the keys' range again, and start over.
    #[error("the range's keys or lease changed after the request started")]
    RangeChanged,
    /// The replica was removed, or its snapshot is half installed.
    #[error("this node has no replica that can serve")]
    NoReplica,
    /// Only a call with a deadline gives this.
    #[error("earlier writes did not apply before the deadline")]
    WritesInFlight,
    /// The request's timestamp or uncertainty limit is further ahead than two maximum offsets and the
    /// longest lead. It has changed nothing, and nothing is wrong with the lease.
    #[error("the request reaches past {0}, which is too far in the future")]
    TooFarAhead(Timestamp),
    /// The node is fenced, or its clock awaits a peer's confirmation; see
    /// [`ClockStatus`](crate::ClockStatus). Fail the request, and do not send it on with a timestamp
    /// from this node.
    #[error("this node's clock cannot be trusted now")]
    ClockNotTrusted,
    /// The store is not taking its keeper's [`Duties`](crate::Duties) as fast as they come.
    #[error("{} proposals already wait for the store to take them", limits::QUEUED_PROPOSALS)]
    TooManyProposals,
    /// The keeper has shut down, or its [`Duties`](crate::Duties) were dropped.
    #[error("the keeper has stopped")]
    KeeperStopped,
}

/// Why a node cannot ask for a range's lease yet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AcquireError {
    /// The lease has not expired, as far as this node knows. The holder may be this node's own
    /// earlier incarnation.
    #[error("the lease of node {0} has not expired")]
    StillValid(NodeId),
    /// The lease is newer than the holder's record as this node has [observed](crate::Node::observe) it.
    #[error("the current lease record of node {0} has not been observed")]
    UnknownRecord(NodeId),
    /// The holder's shared lease has expired, but could still be renewed. Replicate this request,
    /// [observe](crate::Node::observe) the record, and ask again.
    #[error("the shared lease of node {} must be revoked first", .0.holder())]
    RevokeFirst(LeaseRequest),
    /// The replica was removed, or its snapshot is half installed.
    #[error("this node has no replica that can serve")]
    NoReplica,
    /// The node is [fenced](crate::ClockStatus::fenced), or its clock has yet to be checked.
    #[error("this node's clock cannot be trusted now")]
    ClockNotTrusted,
}

/// Why a step of a merge cannot be proposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// This node cannot propose to the range.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The right side is not frozen, or was frozen for the left side as it was earlier.
    #[error("the right side is not frozen for this merge")]
    NotFrozen,
    /// [Abort](crate::Range::abort_merge) the merge on the left side, and wait for that to apply.
    #[error("the merge has applied, or still may")]
    MayStillApply,
}

/// Why a replica cannot be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// The range has a replica here.
    #[error("range {0} is already open")]
    AlreadyOpen(RangeId),
    /// The left side of the split has been removed.
    #[error("range {0} has been removed")]
    Removed(RangeId),
    /// The node has too many ranges.
    #[error(transparent)]
    TableFull(#[from] TableFull),
}
