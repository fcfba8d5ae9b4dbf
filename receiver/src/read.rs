use closedts_wire::{Lai, Timestamp};

/// What a read does. Only a plain one can be served by a follower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ReadKind {
    /// It is read-only and takes no locks, and its client chose its timestamp.
    #[default]
    Plain,
    /// It takes locks.
    Locking,
    /// It writes too.
    Write,
    /// It has no defined result at a past timestamp.
    NonMvcc,
    /// The serving node chose its timestamp.
    ServerTimestamp,
}

/// Which of a replica's timestamps a reader goes by. They differ only if its store tells of locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The closed timestamp, or just below the oldest lock if that is lower.
    Resolved,
    /// The closed timestamp, for a reader that checks for locks itself.
    Closed,
}

impl Basis {
    /// For a message's `ignore_locks`.
    pub fn ignoring_locks_if(ignores: bool) -> Self {
        if ignores { Self::Closed } else { Self::Resolved }
    }
}

/// A read that a replica is asked to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// The timestamp to read at.
    pub timestamp: Timestamp,
    /// A transaction's global uncertainty limit, or its write timestamp if that is higher.
    /// It must be closed too.
    pub uncertainty_limit: Timestamp,
    /// What the read does.
    pub kind: ReadKind,
}

impl Read {
    /// A plain read, with no uncertainty, at a timestamp that the client chose.
    #[inline]
    pub fn at(timestamp: Timestamp) -> Self {
        Self { timestamp, uncertainty_limit: Timestamp::NONE, kind: ReadKind::Plain }
    }

    /// The newest timestamp whose writes the read depends on.
    #[inline]
    pub fn limit(&self) -> Timestamp {
        self.timestamp.max(self.uncertainty_limit)
    }

    /// Whether it wants the present, so that it depends on the clock that stamped it.
    #[inline]
    pub fn has_uncertainty(&self) -> bool {
        self.uncertainty_limit != Timestamp::NONE
    }

    /// Whether a follower could serve it, were its timestamp closed.
    #[inline]
    pub fn suits_a_follower(&self) -> bool {
        self.kind == ReadKind::Plain && self.timestamp != Timestamp::NONE
    }

    /// Whether a follower could serve it with the leaseholder's word.
    pub fn suits_a_request(&self) -> bool {
        matches!(self.kind, ReadKind::Plain | ReadKind::ServerTimestamp)
    }

    #[inline(always)]
    pub(crate) fn is_served_by(&self, closed: Timestamp) -> bool {
        self.limit() <= closed && self.suits_a_follower()
    }
}

/// Why a follower may not serve a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No promise held here reaches the read.
    #[error("the replica has closed only {closed}")]
    NotClosed {
        /// The newest timestamp that the replica can serve.
        closed: Timestamp,
    },
    /// A promise reaches the read, at a LAI that the replica has not applied.
    #[error("the replica has closed only {closed} until it applies LAI {lai}")]
    Behind {
        /// The newest timestamp that the replica can serve.
        closed: Timestamp,
        /// A LAI that will suffice.
        lai: Lai,
    },
    /// The read's timestamp is closed, but a transaction could still commit at or below it.
    #[error("an open lock keeps the replica at {resolved}")]
    Locked {
        /// The newest timestamp that the replica can serve.
        resolved: Timestamp,
    },
    /// The node has no replica of the range, or one whose snapshot is half installed.
    #[error("this node has no replica that can serve")]
    NoReplica,
    /// The read is not plain.
    #[error("only the leaseholder can serve this kind of read")]
    LeaseholderOnly,
    /// The read has an uncertainty interval, and this node's clock may have stamped it wrongly. Fail
    /// it, and do not send it on to another node.
    #[error("this node's clock cannot be trusted for a present-time read")]
    ClockNotTrusted,
    /// A question about a set of ranges named none.
    #[error("no range was named")]
    NoRanges,
}
