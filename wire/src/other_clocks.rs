//! Timestamps in the two other forms that stores use, and the rounding that keeps reads right.

use std::time::Duration;

use crate::Timestamp;

const LOGICAL_BITS: u32 = 18;
const LAST_LOGICAL: u64 = (1 << LOGICAL_BITS) - 1;
const NANOS_PER_MILLI: u64 = 1_000_000;

/// A hybrid logical clock's reading, as a pair. Many of them lie within one nanosecond, so a read
/// rounds up and a write rounds down.
///
/// To ask whether a value is uncertain, round the other way, so that one just above the read stays above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HybridTimestamp {
    /// Nanoseconds since the Unix epoch.
    pub wall: u64,
    /// Orders the readings that have one wall time.
    pub logical: u32,
}

/// A timestamp oracle's `milliseconds << 18 | logical`. Each has a [`Timestamp`] of its own, in the
/// same order, so only the way back rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OracleTimestamp(pub u64);

impl HybridTimestamp {
    /// For a read, its uncertainty limit, or a floor.
    pub fn for_read(self) -> Timestamp {
        Timestamp(self.wall).offset((self.logical > 0).into())
    }

    /// For a write, or a lease's expiration. A write that is not moved keeps its logical part.
    pub fn for_write(self) -> Timestamp {
        Timestamp(self.wall)
    }
}

/// Exact, for a closed timestamp or a moved write's.
impl From<Timestamp> for HybridTimestamp {
    fn from(Timestamp(wall): Timestamp) -> Self {
        Self { wall, logical: 0 }
    }
}

impl OracleTimestamp {
    /// The newest that is not above it: for a closed timestamp.
    pub fn at_or_below(Timestamp(nanos): Timestamp) -> Self {
        Self(
            (nanos / NANOS_PER_MILLI) << LOGICAL_BITS | (nanos % NANOS_PER_MILLI).min(LAST_LOGICAL),
        )
    }

    /// The oldest that is not below it: for a floor.
    pub fn at_or_above(timestamp: Timestamp) -> Self {
        let below = Self::at_or_below(timestamp);
        Self(below.0 + u64::from(Timestamp::from(below) < timestamp))
    }

    /// Whether this is an oracle's timestamp of about `now` that was never converted. As nanoseconds
    /// it lies decades ago, and its seconds pass four times too slowly.
    pub fn is_unconverted(Timestamp(number): Timestamp, now: Timestamp) -> bool {
        const HOUR: Duration = Duration::from_secs(3600);
        (now - HOUR..now + HOUR).contains(&Self(number).into())
    }
}

/// Exact.
impl From<OracleTimestamp> for Timestamp {
    fn from(OracleTimestamp(number): OracleTimestamp) -> Self {
        let millis = (number >> LOGICAL_BITS).saturating_mul(NANOS_PER_MILLI);
        Self(millis.saturating_add(number & LAST_LOGICAL))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000_000);

    fn pair() -> impl Strategy<Value = HybridTimestamp> {
        (10..14u64, 0..3u32).prop_map(|(wall, logical)| HybridTimestamp { wall, logical })
    }

    proptest! {
        #[test]
        fn a_pair_that_may_be_read_is_below_every_pair_that_may_be_written(read in pair(), write in pair(), closed in 10..14u64) {
            let closed = Timestamp(closed);
            prop_assert!(read < write || read.for_read() > closed || write.for_write() <= closed);
            prop_assert_eq!(HybridTimestamp::from(closed).for_read(), closed);
        }

        #[test]
        fn an_oracles_timestamps_keep_their_order_and_round_to_their_neighbours(nanos in 0..3_000_000u64) {
            let timestamp = Timestamp(NOW.0 + nanos);
            let (below, above) = (OracleTimestamp::at_or_below(timestamp), OracleTimestamp::at_or_above(timestamp));
            prop_assert!(Timestamp::from(below) <= timestamp && timestamp < OracleTimestamp(below.0 + 1).into());
            prop_assert!(Timestamp::from(OracleTimestamp(above.0 - 1)) < timestamp && timestamp <= above.into());
            prop_assert_eq!(OracleTimestamp::at_or_above(below.into()), below);
        }
    }

    #[test]
    fn a_lag_of_three_seconds_is_three_seconds_to_an_oracle() {
        let now = OracleTimestamp(1_800_000_000_000 << 18 | 7);
        let closed = OracleTimestamp::at_or_below(Timestamp::from(now) - Duration::from_secs(3));
        assert_eq!(closed.0, 1_799_999_997_000 << 18 | 7);
        assert!(OracleTimestamp::is_unconverted(Timestamp(now.0), NOW));
        assert!(!OracleTimestamp::is_unconverted(now.into(), NOW));
    }
}
