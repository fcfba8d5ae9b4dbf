//! The frames between sidecars, with no I/O: numbered, bounded, and compressed by column.

mod rows;

use bytes::{BufMut, Bytes};
use prost::Message as _;

use self::pb::frame::Body;
use crate::{
    Delta, GroupDelta, GroupId, Lai, NodeId, PeerMessage, Reason, Timestamp, api, clock::Heartbeat,
    limits,
};

#[allow(clippy::large_enum_variant, reason = "generated, and never stored")]
mod pb {
    include!(concat!(env!("OUT_DIR"), "/closedts.peer.v2.rs"));
}

/// What one frame says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Opens each direction of a stream.
    Hello {
        /// The cluster that the speaker belongs to.
        cluster: String,
        /// Who the speaker claims to be.
        node: NodeId,
    },
    /// Shows that the speaker is alive, and what its clock reads.
    Heartbeat(Heartbeat),
    /// A delta, or one part of a large one.
    Delta(Delta),
    /// Whether the speaker needs the link for its own sake.
    Wanted(bool),
    /// The speaker has a new certificate.
    Renewal(Renewal),
    /// From the speaker's store to the listener's.
    Store(crate::Body),
}

/// A new certificate, and proof that the speaker has its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    /// In DER, the speaker's own first.
    pub chain: Vec<Bytes>,
    /// The signature's scheme, by its number in TLS.
    pub scheme: u16,
    /// Of a secret that only the two ends of this link have.
    pub signature: Bytes,
}

/// Why a frame ends its stream.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The bytes are not a `Frame`.
    #[error("frame is not valid protobuf: {0}")]
    Protobuf(#[from] prost::DecodeError),
    /// A frame is missing or repeated.
    #[error("expected frame {expected}, got frame {got}")]
    Gap {
        /// The next number in order.
        expected: u64,
        /// The number that the frame has.
        got: u64,
    },
    /// There are more than [`limits::FRAME_ENTRIES`] entries.
    #[error("frame has more than {} range entries", limits::FRAME_ENTRIES)]
    TooManyEntries,
    /// There are more than [`limits::SENDER_GROUPS`] groups.
    #[error("frame has more than {} groups", limits::SENDER_GROUPS)]
    TooManyGroups,
    /// A policy's name is longer than [`limits::NAME_BYTES`].
    #[error("policy name is longer than {} bytes", limits::NAME_BYTES)]
    NameTooLong,
    /// A store's message is past a limit.
    #[error(transparent)]
    Message(#[from] api::MalformedMessage),
    /// A column is corrupt, or would be larger than its rows can fill.
    #[error("column does not decompress within its size limit: {0}")]
    Decompress(#[source] std::io::Error),
    /// A column has too few or too many values.
    #[error("column does not hold one value for each row")]
    ColumnLength,
}

impl Message {
    /// The bodies of the frames that say this, ready for any stream's [`Encoder`].
    pub fn encode(self) -> Vec<Bytes> {
        match self {
            Self::Hello { cluster, node } => {
                vec![frame(Body::Hello(pb::Hello { cluster, node_id: node.0 }))]
            }
            Self::Heartbeat(heartbeat) => vec![frame(encode_heartbeat(heartbeat))],
            Self::Delta(delta) => encode_delta(delta, limits::FRAME_ENTRIES),
            Self::Store(body) => {
                let message = api::PeerMessage::from(PeerMessage { peer: NodeId::default(), body });
                vec![frame(Body::PeerMessage(message.encode_to_vec().into()))]
            }
            Self::Wanted(wanted) => vec![frame(Body::Wanted(wanted))],
            Self::Renewal(Renewal { chain, scheme, signature }) => {
                vec![frame(Body::Renewal(pb::Renewal { chain, scheme: scheme.into(), signature }))]
            }
        }
    }
}

pub(crate) fn encode_delta(mut delta: Delta, frame_entries: usize) -> Vec<Bytes> {
    delta.sort();
    delta.split(frame_entries).into_iter().map(delta_body).map(frame).collect()
}

fn frame(body: Body) -> Bytes {
    pb::Frame { sequence: 0, body: Some(body) }.encode_to_vec().into()
}

/// Numbers the frames of one direction of a stream.
#[derive(Debug, Default)]
pub struct Encoder {
    sequence: u64,
}

impl Encoder {
    /// Adds what goes before `body`: the frame's length, and its number. Protobuf merges concatenated
    /// messages, so streams can share a body and differ only in this header.
    pub fn put_header(&mut self, body: &[u8], buffer: &mut Vec<u8>) {
        let numbered = pb::Frame { sequence: self.sequence, body: None };
        self.sequence += 1;
        buffer.put_u32((numbered.encoded_len() + body.len()) as u32);
        numbered.encode(buffer).expect("the buffer grows");
    }

    /// That header by itself.
    pub fn header(&mut self, body: &[u8]) -> Bytes {
        let mut header = Vec::new();
        self.put_header(body, &mut header);
        header.into()
    }
}

/// Reads the frames of one direction of a stream, in order.
#[derive(Debug, Default)]
pub struct Decoder {
    sequence: u64,
}

impl Decoder {
    /// Decodes a frame without its length. One from a newer version may say nothing.
    pub fn decode(&mut self, frame: Bytes) -> Result<Option<Message>, FrameError> {
        let frame = pb::Frame::decode(frame)?;
        if frame.sequence != self.sequence {
            return Err(FrameError::Gap { expected: self.sequence, got: frame.sequence });
        }
        self.sequence += 1;
        let message = frame.body.map(|body| match body {
            Body::Hello(pb::Hello { cluster, node_id }) => {
                Ok(Message::Hello { cluster, node: NodeId(node_id) })
            }
            Body::Heartbeat(heartbeat) => Ok(Message::Heartbeat(decode_heartbeat(heartbeat))),
            Body::Delta(delta) => decode_delta(delta).map(Message::Delta),
            Body::PeerMessage(message) => {
                Ok(Message::Store(PeerMessage::try_from(api::PeerMessage::decode(message)?)?.body))
            }
            Body::Wanted(wanted) => Ok(Message::Wanted(wanted)),
            Body::Renewal(pb::Renewal { chain, scheme, signature }) => {
                // No scheme has the number 0.
                let scheme = scheme.try_into().unwrap_or(0);
                Ok(Message::Renewal(Renewal { chain, scheme, signature }))
            }
        });
        message.transpose()
    }
}

fn encode_heartbeat(Heartbeat { probe, clock, has_store }: Heartbeat) -> Body {
    let api::Probe { sent, echo, held_nanos } = probe.into();
    let api::ClockReport { earliest, spread_nanos, age_nanos, check } = clock.into();
    Body::Heartbeat(pb::Heartbeat {
        earliest,
        spread_nanos,
        age_nanos,
        check,
        sent,
        echo,
        held_nanos,
        has_store,
    })
}

fn decode_heartbeat(heartbeat: pb::Heartbeat) -> Heartbeat {
    let pb::Heartbeat {
        earliest,
        spread_nanos,
        age_nanos,
        check,
        sent,
        echo,
        held_nanos,
        has_store,
    } = heartbeat;
    Heartbeat {
        probe: api::Probe { sent, echo, held_nanos }.into(),
        clock: api::ClockReport { earliest, spread_nanos, age_nanos, check }.into(),
        has_store,
    }
}

fn delta_body(delta: Delta) -> Body {
    let groups = delta.groups.into_iter().map(|group| pb::Group {
        id: group.id.0,
        policy: group.create,
        added: rows::encode_values(&group.added, |lai| lai.0).map(Box::new),
        advanced: rows::encode_values(&group.advanced, |growth| growth).map(Box::new),
        closed: group.closed.0,
        lease_expired: group.lease_expired,
    });
    Body::Delta(pb::Delta {
        restart: delta.restart,
        removed: rows::encode_ids(delta.removed.iter().copied()),
        active: rows::encode_values(&delta.active, |reason| reason as u64),
        groups: groups.collect(),
        promises: rows::encode_promises(&delta.promises),
    })
}

fn decode_delta(delta: pb::Delta) -> Result<Delta, FrameError> {
    if delta.groups.len() > limits::SENDER_GROUPS {
        return Err(FrameError::TooManyGroups);
    }
    let members = delta.groups.iter().flat_map(|group| [&group.added, &group.advanced]).flatten();
    let tables = members
        .map(Box::as_ref)
        .chain([&delta.removed, &delta.active, &delta.promises].into_iter().flatten());
    if tables.map(|rows| u64::from(rows.count)).sum::<u64>() > limits::FRAME_ENTRIES as u64 {
        return Err(FrameError::TooManyEntries);
    }
    Ok(Delta {
        restart: delta.restart,
        removed: delta.removed.unwrap_or_default().ids()?,
        active: delta.active.unwrap_or_default().values(Reason::from_number)?,
        groups: delta.groups.into_iter().map(decode_group).collect::<Result<_, _>>()?,
        promises: delta.promises.unwrap_or_default().promises()?,
    })
}

fn decode_group(group: pb::Group) -> Result<GroupDelta, FrameError> {
    if group.policy.as_ref().is_some_and(|name| name.len() > limits::NAME_BYTES) {
        return Err(FrameError::NameTooLong);
    }
    Ok(GroupDelta {
        id: GroupId(group.id),
        create: group.policy,
        added: group.added.unwrap_or_default().values(Lai)?,
        advanced: group.advanced.unwrap_or_default().values(|growth| growth)?,
        closed: Timestamp(group.closed),
        lease_expired: group.lease_expired,
    })
}
