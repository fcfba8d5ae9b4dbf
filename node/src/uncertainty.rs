use std::time::Duration;

use closedts_receiver::{Read, ReadKind};
use closedts_wire::{NodeId, Timestamp};

use crate::Permit;

/// How far above its timestamp a request may find values that were written before it began.
///
/// Make it once, and keep it across the request's retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uncertainty {
    global: Timestamp,
    observation: Option<(NodeId, Timestamp)>,
    kind: ReadKind,
}

/// The uncertainty interval of one read on one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// No value above this is uncertain.
    pub global: Timestamp,
    /// No value is uncertain that the leaseholder wrote after its clock passed this.
    pub local: Option<Timestamp>,
}

impl Uncertainty {
    /// For a non-transactional request whose client chose the timestamp: there is no interval.
    pub const NONE: Self =
        Self { global: Timestamp::NONE, observation: None, kind: ReadKind::Plain };

    /// For a transaction, from its first timestamp.
    pub fn transaction(first: Timestamp, max_offset: Duration) -> Self {
        Self { global: first + max_offset, ..Self::NONE }
    }

    /// For a non-transactional request that a node stamped with its clock, from the first stamp.
    pub fn server_stamped(node: NodeId, stamp: Timestamp, max_offset: Duration) -> Self {
        Self {
            global: stamp + max_offset,
            observation: Some((node, stamp)),
            kind: ReadKind::ServerTimestamp,
        }
    }

    /// Adds a reading of a node's clock, taken after the request began. It helps only on that node,
    /// where the earliest reading counts, and it replaces a reading from another node.
    pub fn observed(self, node: NodeId, reading: Timestamp) -> Self {
        let earliest = self.seen_on(node).map_or(reading, |seen| seen.min(reading));
        Self { observation: Some((node, earliest)), ..self }
    }

    /// The request's read at a timestamp.
    pub fn read_at(&self, timestamp: Timestamp) -> Read {
        Read { timestamp, uncertainty_limit: self.global, kind: self.kind }
    }

    /// The limits on the leaseholder, given its permit, or on a follower, given `None`.
    pub fn limits(&self, permit: Option<Permit>) -> Limits {
        let local =
            permit.and_then(|permit| Some(self.seen_on(permit.node)?.max(permit.lease_start)));
        Limits { global: self.global, local: local.map(|local| local.min(self.global)) }
    }

    fn seen_on(&self, node: NodeId) -> Option<Timestamp> {
        self.observation.filter(|&(observed, _)| observed == node).map(|(_, reading)| reading)
    }
}

impl Limits {
    /// If a value is uncertain to a read, the timestamp to retry the read at.
    ///
    /// `written` is the [`local_timestamp`](crate::Write::local_timestamp) stored with the value. It
    /// stays the same when the value moves to a later timestamp.
    pub fn retry(
        &self,
        read: Timestamp,
        value: Timestamp,
        written: Timestamp,
    ) -> Option<Timestamp> {
        let in_interval = read < value && value <= self.global;
        let written_later = self.local.is_some_and(|local| local < written);
        (in_interval && !written_later).then(|| value.next().max(self.local.unwrap_or_default()))
    }
}
