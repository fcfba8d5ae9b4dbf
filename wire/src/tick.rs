//! What a leaseholder's store and its sender say to each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{Lai, LeaseId, NodeId, Promise, RangeId, Settings, Timestamp, clock::ClockStatus};

/// Who a store says that it is. What it leaves out is not checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Its node.
    pub node: Option<NodeId>,
    /// Its cluster.
    pub cluster: Option<String>,
    /// How far apart it takes the cluster's clocks to be.
    pub max_clock_offset: Duration,
}

/// Asks the store to close timestamps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tick {
    /// By policy name.
    pub targets: BTreeMap<String, Target>,
    /// The time between ticks.
    pub interval: Duration,
    /// How the node's clock stands.
    pub clock: ClockStatus,
}

/// What one policy should close. It may go down, though the store's floors must not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The sender's clock plus the offset.
    pub timestamp: Timestamp,
    /// Negative for a lag, positive for a lead.
    pub offset_nanos: i64,
}

/// The store's net change since its last reply, applied in field order and published at once.
///
/// Silence is a promise: an inactive range that is not named closes again at its old LAI.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TickReply {
    /// New and renewed leases, with their expirations.
    pub leases: Vec<(LeaseId, Timestamp)>,
    /// Ranges that the node no longer leads. Unknown ones are ignored.
    pub dropped: Vec<RangeId>,
    /// Ranges that it now leads, or that have a new lease or new settings.
    pub declared: Vec<Declaration>,
    /// Ranges that stop following their policy.
    pub active: Vec<ActiveRange>,
    /// Ranges that follow their policy, at these applied LAIs.
    pub inactive: Vec<(RangeId, Lai)>,
    /// By policy name, the new timestamp of its inactive ranges. One left out keeps its timestamp.
    pub closed: BTreeMap<String, Timestamp>,
}

/// A range that a node leads. It is active until it is named as inactive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// The range.
    pub range: RangeId,
    /// Its lease.
    pub lease: LeaseId,
    /// Its policy and followers. Ranges that share the pointer are routed together.
    pub settings: Arc<Settings>,
}

/// A range that holds its policy's timestamp back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveRange {
    /// The range.
    pub range: RangeId,
    /// Why.
    pub reason: Reason,
    /// A promise for this range alone, unless its timestamp is none.
    pub promise: Promise,
}

/// Why a range does not follow its policy's timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// The store gives no reason.
    #[default]
    Unspecified,
    /// A write at or below the timestamp has yet to apply.
    WriteInFlight,
    /// It is frozen for a merge.
    Frozen,
    /// Its lease is changing hands.
    LeaseTransfer,
    /// Its lease ends before the timestamp.
    LeaseExpired,
}

impl Reason {
    /// Every reason. Its position is its number in both protocols.
    pub const ALL: [Self; 5] = [
        Self::Unspecified,
        Self::WriteInFlight,
        Self::Frozen,
        Self::LeaseTransfer,
        Self::LeaseExpired,
    ];

    /// As metrics and explanations give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unspecified",
            Self::WriteInFlight => "write_in_flight",
            Self::Frozen => "frozen",
            Self::LeaseTransfer => "lease_transfer",
            Self::LeaseExpired => "lease_expired",
        }
    }

    /// A reason from a newer version still makes the range active.
    pub(crate) fn from_number(number: impl TryInto<usize>) -> Self {
        number.try_into().ok().and_then(|number| Self::ALL.get(number).copied()).unwrap_or_default()
    }
}

impl TickReply {
    /// How many leases and ranges it names.
    pub fn entries(&self) -> usize {
        let Self { leases, dropped, declared, active, inactive, .. } = self;
        leases.len() + dropped.len() + declared.len() + active.len() + inactive.len()
    }
}
