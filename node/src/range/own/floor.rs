use closedts_wire::Timestamp;

/// A timestamp that covers all that was closed or served for some keys, so that whoever has them
/// next writes above it.
///
/// Put it in the log entry, and keep [the greatest](Self::max) with the range's replicated state.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use = "an entry that hands keys on must carry their floor, or reads may be stale"]
pub struct Floor(Timestamp);

impl Floor {
    /// For keys that have never had a lease under closedts.
    pub fn of_new_keys() -> Self {
        Self(Timestamp::NONE)
    }

    /// For a lease that is taken over, as after a crash or a restart. The expiration must be final:
    /// read it as the takeover applies, or after the last renewal has been ruled out.
    pub fn after_expiry(expiration: Timestamp) -> Self {
        Self(expiration)
    }

    /// For the log or the disk. Round it up if the store's timestamps are coarser.
    #[must_use]
    pub fn into_timestamp(self) -> Timestamp {
        self.0
    }

    /// Reads back what [`into_timestamp`](Self::into_timestamp) gave.
    pub fn from_log(timestamp: Timestamp) -> Self {
        Self(timestamp)
    }
}
