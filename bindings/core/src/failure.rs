use std::{fmt::Display, io};

use closedts_node::{
    AcquireError, ClockAhead, Declined, DecodeError, EmbedError, Lai, LocksUnknown, MergeError,
    NodeId, OpenError, RangeId, Redirect, Refusal, Rejected, RightSideBehind, StaleRequest,
    Timestamp, TooStale, Unavailable, WatchEnded, transport::ConfigError,
};

/// How a call ended. The numbers never change, and later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Code {
    /// The call did what it says.
    Ok = 0,
    /// What is awaited has not happened yet.
    Pending = 1,
    /// There will be no more: the keeper has shut down, or the watch named no range.
    Ended = 2,
    /// No promise here reaches the read. `timestamp` is the newest that the replica can serve.
    NotClosed = 3,
    /// One does, at a LAI that the replica has not applied. It comes with `timestamp` and `lai`.
    Behind = 4,
    /// A transaction could still commit at or below the read. It comes with `timestamp`.
    Locked = 5,
    /// The node has no replica of the range, or one whose snapshot is half installed.
    NoReplica = 6,
    /// Only the leaseholder can serve this kind of read.
    LeaseholderOnly = 7,
    /// This node's clock may be wrong. Fail the request, and do not send it on with this node's stamp.
    ClockNotTrusted = 8,
    /// Send the request to `node`, which has the lease.
    NotLeaseholder = 9,
    /// No valid lease covers the request. With a keeper, try again soon.
    NoLease = 10,
    /// The lease is changing hands. Try again soon.
    LeaseChanging = 11,
    /// The range is frozen for a merge.
    Frozen = 12,
    /// The range's keys or lease changed. Find the keys' range again, and start over.
    RangeChanged = 13,
    /// The timestamp is further in the future than an honest one can be. Fail the request.
    TooFarAhead = 14,
    /// A queue or a table is at its limit.
    Busy = 15,
    /// The keeper has shut down.
    KeeperStopped = 16,
    /// The leaseholder cannot be asked to close a timestamp. Send the read to `node`.
    Unreachable = 17,
    /// The command or the lease request does not apply, on any replica. Skip its data.
    Rejected = 18,
    /// The command writes where its range has promised not to. The store has a bug, or is corrupt.
    BrokenPromise = 19,
    /// Apply more of the right side's log, and then the merge again.
    RightSideBehind = 20,
    /// That step of a merge cannot be proposed now.
    MergeRefused = 21,
    /// The lease of `node` has not expired, or has yet to be revoked.
    LeaseStillValid = 22,
    /// Give the replica all of its locks.
    LocksUnknown = 23,
    /// The bytes are not what they should encode.
    Malformed = 24,
    /// The transport cannot start. The message says why.
    Transport = 25,
    /// An argument is null, released, of the wrong kind or out of range.
    InvalidArgument = 26,
    /// The library found itself misused, or found a bug of its own. The message says which.
    Panic = 27,
}

/// Any of the library's errors.
#[derive(Debug)]
pub struct Failure {
    /// What a program goes by.
    pub code: Code,
    /// For a person.
    pub message: String,
    /// The range that is in the way, in a call about several.
    pub range: Option<RangeId>,
    /// The leaseholder.
    pub node: Option<NodeId>,
    /// The newest timestamp that the replica can serve.
    pub timestamp: Timestamp,
    /// A LAI that will suffice.
    pub lai: Lai,
}

impl Failure {
    /// One with no details.
    #[cold]
    pub fn new(code: Code, message: impl Display) -> Self {
        let (range, node, timestamp, lai) = Default::default();
        Self { code, message: message.to_string(), range, node, timestamp, lai }
    }

    /// For a caller's mistake.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// For a wait that goes on.
    pub fn pending() -> Self {
        Self::new(Code::Pending, "it has not happened yet")
    }
}

impl Code {
    /// That of a refusal, with the newest timestamp that the replica can serve. It formats no message.
    #[inline]
    pub fn of_refusal(refusal: Refusal) -> (Self, Timestamp) {
        match refusal {
            Refusal::NotClosed { closed } => (Self::NotClosed, closed),
            Refusal::Behind { closed, .. } => (Self::Behind, closed),
            Refusal::Locked { resolved } => (Self::Locked, resolved),
            Refusal::LeaseholderOnly => (Self::LeaseholderOnly, Timestamp::NONE),
            Refusal::ClockNotTrusted => (Self::ClockNotTrusted, Timestamp::NONE),
            Refusal::NoRanges => (Self::InvalidArgument, Timestamp::NONE),
            _ => (Self::NoReplica, Timestamp::NONE),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (code, timestamp) = Code::of_refusal(refusal);
        let lai = if let Refusal::Behind { lai, .. } = refusal { lai } else { Lai(0) };
        Self { timestamp, lai, ..Self::new(code, refusal) }
    }
}

impl From<TooStale> for Failure {
    fn from(stale: TooStale) -> Self {
        Self { range: Some(stale.range), message: stale.to_string(), ..stale.refusal.into() }
    }
}

impl From<Unavailable> for Failure {
    fn from(unavailable: Unavailable) -> Self {
        let code = match unavailable {
            Unavailable::LeaseholderIs(node) => {
                return Self { node: Some(node), ..Self::new(Code::NotLeaseholder, unavailable) };
            }
            Unavailable::LeaseChanging => Code::LeaseChanging,
            Unavailable::Frozen => Code::Frozen,
            Unavailable::RangeChanged => Code::RangeChanged,
            Unavailable::NoReplica => Code::NoReplica,
            Unavailable::WritesInFlight => Code::Pending,
            Unavailable::TooFarAhead(_) => Code::TooFarAhead,
            Unavailable::ClockNotTrusted => Code::ClockNotTrusted,
            Unavailable::TooManyProposals => Code::Busy,
            Unavailable::KeeperStopped => Code::KeeperStopped,
            _ => Code::NoLease,
        };
        Self::new(code, unavailable)
    }
}

impl From<Redirect> for Failure {
    fn from(redirect: Redirect) -> Self {
        let code = match redirect.cause {
            Declined::Busy => Code::Busy,
            Declined::LeaseholderIs(_) => Code::NotLeaseholder,
            Declined::NoLease => Code::NoLease,
            Declined::RangeChanged => Code::RangeChanged,
            Declined::TooFarAhead => Code::TooFarAhead,
            Declined::Deadline => Code::Pending,
            Declined::NoReplica => Code::NoReplica,
            Declined::LeaseholderOnly => Code::LeaseholderOnly,
            Declined::ClockNotTrusted => Code::ClockNotTrusted,
            Declined::NoRanges => Code::InvalidArgument,
            _ => Code::Unreachable,
        };
        Self {
            range: Some(redirect.range),
            node: redirect.leaseholder,
            ..Self::new(code, redirect)
        }
    }
}

impl From<AcquireError> for Failure {
    fn from(error: AcquireError) -> Self {
        let (code, node) = match &error {
            AcquireError::StillValid(node) | AcquireError::UnknownRecord(node) => {
                (Code::LeaseStillValid, Some(*node))
            }
            AcquireError::RevokeFirst(request) => (Code::LeaseStillValid, Some(request.holder())),
            AcquireError::ClockNotTrusted => (Code::ClockNotTrusted, None),
            _ => (Code::NoReplica, None),
        };
        Self { node, ..Self::new(code, error) }
    }
}

impl From<MergeError> for Failure {
    fn from(error: MergeError) -> Self {
        match error {
            MergeError::Unavailable(unavailable) => unavailable.into(),
            refused => Self::new(Code::MergeRefused, refused),
        }
    }
}

impl From<Rejected> for Failure {
    fn from(rejected: Rejected) -> Self {
        let is_broken = matches!(rejected, Rejected::BrokenPromise { .. });
        Self::new(if is_broken { Code::BrokenPromise } else { Code::Rejected }, rejected)
    }
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        let code = match error {
            OpenError::AlreadyOpen(_) => Code::InvalidArgument,
            OpenError::Removed(_) => Code::NoReplica,
            OpenError::TableFull(_) => Code::Busy,
        };
        Self::new(code, error)
    }
}

impl From<WatchEnded> for Failure {
    fn from(ended: WatchEnded) -> Self {
        Self { range: Some(ended.0), ..Self::new(Code::RangeChanged, ended) }
    }
}

macro_rules! with_one_code {
    ($($error:ty => $code:ident),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new(Code::$code, error)
            }
        }
    )*};
}

with_one_code! {
    ClockAhead => TooFarAhead,
    ConfigError => Transport,
    DecodeError => Malformed,
    EmbedError => Transport,
    io::Error => Transport,
    LocksUnknown => LocksUnknown,
    RightSideBehind => RightSideBehind,
    StaleRequest => Rejected
}
