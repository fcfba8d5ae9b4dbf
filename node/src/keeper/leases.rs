use std::time::Duration;

/// What a default lease lasts beyond the maximum clock offset. Writes stop for a whole lease after a
/// crash, and a renewal has most of this to commit in.
const MARGIN: Duration = Duration::from_secs(1);
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(86_400);
const RENEWALS_PER_LEASE: u32 = 4;
const LONGEST_FIRST_RETRY: Duration = Duration::from_millis(200);

/// Which leases a [`Keeper`](crate::Keeper) takes. Nodes may differ, as in a rolling change.
///
/// A lease lasts 1 s plus the maximum clock offset, and is renewed four times in that span. Under a
/// lead policy it is longer, by as much as the lead is above the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leases {
    is_shared: bool,
    length: Option<Duration>,
}

/// [`Leases`], worked out for one node.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) is_shared: bool,
    /// Under a lag policy.
    pub(super) length: Duration,
    max_offset: Duration,
}

impl Leases {
    /// Each range renews its own lease through its own log. That suits up to a few thousand ranges.
    pub fn per_range() -> Self {
        Self { is_shared: false, length: None }
    }

    /// One renewal covers all of a node's ranges, and an idle range costs nothing. The store
    /// replicates each node's [`LeaseRecord`](crate::LeaseRecord).
    pub fn shared() -> Self {
        Self { is_shared: true, length: None }
    }

    /// Another length, for a store whose commits can take half a second. It is held to at most a day,
    /// and to at least twice the maximum offset, below which a lease would not cover a present-time read.
    pub fn lasting(self, length: Duration) -> Self {
        Self { length: Some(length), ..self }
    }

    pub(super) fn terms(self, max_offset: Duration) -> Terms {
        let length = self.length.unwrap_or(MARGIN + max_offset).clamp(SHORTEST, LONGEST);
        Terms { is_shared: self.is_shared, length: length.max(2 * max_offset), max_offset }
    }
}

impl Terms {
    /// Nothing closes at or above an expiration, so a lease must reach past the lead.
    pub(super) fn length_for(&self, lead: Duration) -> Duration {
        self.length + lead.saturating_sub(self.max_offset)
    }

    pub(super) fn renew_every(&self) -> Duration {
        self.length / RENEWALS_PER_LEASE
    }

    /// How long a command or a release gets before it is first sent again.
    pub(super) fn retry(&self) -> Duration {
        (self.renew_every() / 2).min(LONGEST_FIRST_RETRY)
    }
}
