use std::{
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
        pub struct $name(pub $int);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// Names a range. Ids are never reused within a cluster.
    RangeId(u64);
    /// Names a storage node and its sidecar.
    NodeId(u64);
    /// Names a lease within one `Publish` call.
    LeaseId(u64);
    /// Names one of a sender's groups, until the sender restarts.
    GroupId(u32);
    /// A lease applied index: a position among the commands that have applied to a range.
    Lai(u64);
    /// Nanoseconds since the Unix epoch. Arithmetic saturates.
    Timestamp(u64);
}

impl Timestamp {
    /// No timestamp. It is below every real one.
    pub const NONE: Self = Self(0);
    /// The end of time.
    pub const MAX: Self = Self(u64::MAX);

    /// Reads the system clock.
    #[allow(clippy::disallowed_methods)]
    pub fn wall() -> Self {
        Self::NONE + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// The least timestamp above this one.
    #[inline]
    pub fn next(self) -> Self {
        self.offset(1)
    }

    /// The greatest timestamp below this one.
    #[inline]
    pub fn previous(self) -> Self {
        self.offset(-1)
    }

    /// Moves by a signed number of nanoseconds.
    #[inline]
    pub fn offset(self, nanos: i64) -> Self {
        Self(self.0.saturating_add_signed(nanos))
    }

    /// How many nanoseconds this is after `other`; negative if it is before.
    pub fn nanos_after(self, other: Self) -> i64 {
        (i128::from(self.0) - i128::from(other.0)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// How long this is after `earlier`, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

/// No command after `lai`, of this range or of any that inherits its keys, writes at or below
/// `closed` to a key that the range held at `lai`. A promise is true for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Promise {
    /// What a replica must have applied to use the promise.
    pub lai: Lai,
    /// The newest timestamp that such a replica can serve.
    pub closed: Timestamp,
}
