//! The replicated types as the versioned protobuf messages of `proto/replicated.proto`.

use closedts_wire::{Lai, NodeId, RangeId, Timestamp};
use prost::Message;

use super::{
    Action, Command, Lease, LeaseKind, LeaseRecord, LeaseRequest, Operation, Ordered, RangeState,
    Shape, lease::Change, past_epochs::EpochEnd, state::Freeze,
};

mod pb {
    include!(concat!(env!("OUT_DIR"), "/closedts.replicated.v1.rs"));
}

const VERSION: u32 = 1;

/// Why stored or replicated bytes cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The bytes are not the message.
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
    /// A newer release wrote them, or they are empty.
    #[error("format version {0} is not {VERSION}, which this release reads")]
    Version(u32),
    /// A part that every message has is missing, or is of a kind that this release does not know.
    #[error("the message has no known {0}")]
    Missing(&'static str),
}

macro_rules! encoded_as {
    ($($type:ty => $message:ty),*) => {$(
        impl $type {
            /// The versioned protobuf message.
            pub fn encode(&self) -> Vec<u8> {
                <$message>::from(self).encode_to_vec()
            }

            /// Reads what `encode` wrote, in this release or an earlier one.
            pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
                match <$message>::decode(bytes)? {
                    message if message.version == VERSION => Self::read(message),
                    message => Err(DecodeError::Version(message.version)),
                }
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.encode().serialize(serializer)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::decode(&Vec::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }
    )*};
}

encoded_as! {
    RangeState => pb::RangeState,
    Command => pb::Command,
    Lease => pb::LeaseOffer,
    LeaseRecord => pb::LeaseRecord,
    LeaseRequest => pb::LeaseRequest
}

impl From<&RangeState> for pb::RangeState {
    fn from(state: &RangeState) -> Self {
        Self {
            version: VERSION,
            range_id: state.shape.id.0,
            lai: state.lai.0,
            closed: state.closed.0,
            floor: state.floor.0,
            lease: state.lease.map(write_lease),
            lease_sequence: state.lease_sequence,
            lease_start: state.lease_start.0,
            generation: state.shape.generation,
            edge: state.shape.edge,
            from_split: state.from_split,
            freeze: state.freeze.map(|Freeze { left, lai }| pb::Freeze {
                left: left.id.0,
                left_generation: left.generation,
                left_edge: left.edge,
                lai: lai.0,
            }),
        }
    }
}

impl RangeState {
    fn read(state: pb::RangeState) -> Result<Self, DecodeError> {
        Ok(Self {
            shape: shape(state.range_id, state.generation, state.edge),
            lai: Lai(state.lai),
            closed: Timestamp(state.closed),
            floor: Timestamp(state.floor),
            lease: state.lease.map(|lease| read_lease(Some(lease))).transpose()?,
            lease_sequence: state.lease_sequence,
            lease_start: Timestamp(state.lease_start),
            unfinished_merge: None,
            from_split: state.from_split,
            freeze: state.freeze.map(|freeze| Freeze {
                left: shape(freeze.left, freeze.left_generation, freeze.left_edge),
                lai: Lai(freeze.lai),
            }),
        })
    }
}

fn shape(id: u64, generation: u64, edge: u64) -> Shape {
    Shape { id: RangeId(id), generation, edge }
}

impl From<&Command> for pb::Command {
    fn from(command: &Command) -> Self {
        use pb::command::Action as Pb;
        let action = match command.action {
            Action::Ordered(Ordered { lai, generation, closed, operation }) => {
                let operation = Some(write_operation(operation));
                Pb::Ordered(pb::Ordered { lai: lai.0, generation, closed: closed.0, operation })
            }
            Action::NewLease { lease, floor, start, takeover } => {
                let lease = Some(write_lease(lease));
                Pb::NewLease(pb::NewLease { lease, floor: floor.0, start: start.0, takeover })
            }
            Action::Renew { expiration } => Pb::RenewUntil(expiration.0),
        };
        let (range_id, lease_sequence) = (command.range.0, command.lease_sequence);
        Self { version: VERSION, range_id, lease_sequence, action: Some(action) }
    }
}

impl Command {
    fn read(command: pb::Command) -> Result<Self, DecodeError> {
        use pb::command::Action as Pb;
        let action = match command.action.ok_or(DecodeError::Missing("action"))? {
            Pb::Ordered(ordered) => Action::Ordered(Ordered {
                lai: Lai(ordered.lai),
                generation: ordered.generation,
                closed: Timestamp(ordered.closed),
                operation: read_operation(
                    ordered.operation.ok_or(DecodeError::Missing("operation"))?,
                ),
            }),
            Pb::NewLease(new) => Action::NewLease {
                lease: read_lease(new.lease)?,
                floor: Timestamp(new.floor),
                start: Timestamp(new.start),
                takeover: new.takeover,
            },
            Pb::RenewUntil(expiration) => Action::Renew { expiration: Timestamp(expiration) },
        };
        Ok(Self {
            range: RangeId(command.range_id),
            lease_sequence: command.lease_sequence,
            action,
        })
    }
}

fn write_operation(operation: Operation) -> pb::ordered::Operation {
    use pb::ordered::Operation as Pb;
    match operation {
        Operation::Write(at) => Pb::Write(at.0),
        Operation::Supersede => Pb::Supersede(pb::Empty {}),
        Operation::Split { right, floor } => {
            Pb::Split(pb::Split { right: right.0, floor: floor.0 })
        }
        Operation::Freeze { left, floor, time } => Pb::Freeze(pb::FreezeFor {
            left: left.id.0,
            left_generation: left.generation,
            left_edge: left.edge,
            floor: floor.0,
            time: time.0,
        }),
        Operation::Merge { right, lai, floor, time } => Pb::Merge(pb::Merge {
            right: right.id.0,
            generation: right.generation,
            edge: right.edge,
            lai: lai.0,
            floor: floor.0,
            time: time.0,
        }),
        Operation::AbortMerge => Pb::AbortMerge(pb::Empty {}),
        Operation::Thaw => Pb::Thaw(pb::Empty {}),
    }
}

fn read_operation(operation: pb::ordered::Operation) -> Operation {
    use pb::ordered::Operation as Pb;
    match operation {
        Pb::Write(at) => Operation::Write(Timestamp(at)),
        Pb::Supersede(_) => Operation::Supersede,
        Pb::Split(split) => {
            Operation::Split { right: RangeId(split.right), floor: Timestamp(split.floor) }
        }
        Pb::Freeze(freeze) => Operation::Freeze {
            left: shape(freeze.left, freeze.left_generation, freeze.left_edge),
            floor: Timestamp(freeze.floor),
            time: Timestamp(freeze.time),
        },
        Pb::Merge(merge) => Operation::Merge {
            right: shape(merge.right, merge.generation, merge.edge),
            lai: Lai(merge.lai),
            floor: Timestamp(merge.floor),
            time: Timestamp(merge.time),
        },
        Pb::AbortMerge(_) => Operation::AbortMerge,
        Pb::Thaw(_) => Operation::Thaw,
    }
}

impl From<&Lease> for pb::LeaseOffer {
    fn from(lease: &Lease) -> Self {
        Self { version: VERSION, lease: Some(write_lease(*lease)) }
    }
}

impl Lease {
    fn read(offer: pb::LeaseOffer) -> Result<Self, DecodeError> {
        read_lease(offer.lease)
    }
}

fn write_lease(Lease { holder, incarnation, kind }: Lease) -> pb::Lease {
    let term = match kind {
        LeaseKind::Shared { epoch } => pb::lease::Term::SharedEpoch(epoch),
        LeaseKind::PerRange(expiration) => pb::lease::Term::Expiration(expiration.0),
    };
    pb::Lease { holder: holder.0, incarnation, term: Some(term) }
}

fn read_lease(lease: Option<pb::Lease>) -> Result<Lease, DecodeError> {
    let lease = lease.ok_or(DecodeError::Missing("lease"))?;
    let kind = match lease.term.ok_or(DecodeError::Missing("lease term"))? {
        pb::lease::Term::SharedEpoch(epoch) => LeaseKind::Shared { epoch },
        pb::lease::Term::Expiration(expiration) => LeaseKind::PerRange(Timestamp(expiration)),
    };
    Ok(Lease { holder: NodeId(lease.holder), incarnation: lease.incarnation, kind })
}

impl From<&LeaseRecord> for pb::LeaseRecord {
    fn from(record: &LeaseRecord) -> Self {
        Self {
            version: VERSION,
            holder: record.holder.0,
            incarnation: record.incarnation,
            epoch: record.epoch,
            expiration: record.expiration.0,
            revoked: record.revoked,
            earlier_expiration: record.earlier_expiration.0,
            past_epochs: record
                .past_epochs
                .iter()
                .map(|end| pb::EpochEnd { epoch: end.epoch, expiration: end.expiration.0 })
                .collect(),
        }
    }
}

impl LeaseRecord {
    fn read(record: pb::LeaseRecord) -> Result<Self, DecodeError> {
        Ok(Self {
            holder: NodeId(record.holder),
            incarnation: record.incarnation,
            epoch: record.epoch,
            expiration: Timestamp(record.expiration),
            revoked: record.revoked,
            earlier_expiration: Timestamp(record.earlier_expiration),
            past_epochs: record
                .past_epochs
                .iter()
                .map(|end| EpochEnd { epoch: end.epoch, expiration: Timestamp(end.expiration) })
                .collect(),
        })
    }
}

impl From<&LeaseRequest> for pb::LeaseRequest {
    fn from(&LeaseRequest { holder, epoch, incarnation, change }: &LeaseRequest) -> Self {
        use pb::lease_request::Action as Pb;
        let (action, expired_epoch) = match change {
            Change::Acquire { expiration, expired_epoch } => {
                (Pb::AcquireUntil(expiration.0), expired_epoch)
            }
            Change::Renew { expiration } => (Pb::RenewUntil(expiration.0), 0),
            Change::Revoke { now } => (Pb::RevokeAt(now.0), 0),
        };
        Self {
            version: VERSION,
            holder: holder.0,
            epoch,
            incarnation,
            action: Some(action),
            expired_epoch,
        }
    }
}

impl LeaseRequest {
    fn read(request: pb::LeaseRequest) -> Result<Self, DecodeError> {
        use pb::lease_request::Action as Pb;
        let pb::LeaseRequest { epoch, incarnation, expired_epoch, .. } = request;
        let change = match request.action.ok_or(DecodeError::Missing("action"))? {
            Pb::AcquireUntil(until) => {
                Change::Acquire { expiration: Timestamp(until), expired_epoch }
            }
            Pb::RenewUntil(until) => Change::Renew { expiration: Timestamp(until) },
            Pb::RevokeAt(now) => Change::Revoke { now: Timestamp(now) },
        };
        Ok(Self { holder: NodeId(request.holder), epoch, incarnation, change })
    }
}
