//! The messages of `Relay`, which also go between nodes.

use crate::{
    Asker, Body, CloseAnswer, CloseRequest, Closed, Declined, Lai, NodeId, PeerMessage, Promise,
    RangeId, Timestamp,
    api::{self, Declined as Code},
    limits,
};

/// Why a `PeerMessage` is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MalformedMessage {
    #[error("a body has at most {} bytes", limits::PEER_MESSAGE_BYTES)]
    TooLong,
    #[error("a message has at most {} requests or answers", limits::REQUESTS_PER_MESSAGE)]
    TooManyItems,
    #[error("a message has only one of a body, requests and answers")]
    Mixed,
}

impl From<PeerMessage> for api::PeerMessage {
    fn from(PeerMessage { peer, body }: PeerMessage) -> Self {
        let message = Self { node_id: peer.0, ..Self::default() };
        match body {
            Body::Bytes(body) => Self { body, ..message },
            Body::Requests(Asker(asker), requests) => {
                Self { asker, requests: requests.into_iter().map(Into::into).collect(), ..message }
            }
            Body::Answers(Asker(asker), answers) => {
                Self { asker, answers: answers.into_iter().map(Into::into).collect(), ..message }
            }
        }
    }
}

impl TryFrom<api::PeerMessage> for PeerMessage {
    type Error = MalformedMessage;

    fn try_from(message: api::PeerMessage) -> Result<Self, MalformedMessage> {
        let api::PeerMessage { node_id, body, asker, requests, answers, .. } = message;
        let body = match (body.len(), requests.len(), answers.len()) {
            (..=limits::PEER_MESSAGE_BYTES, 0, 0) => Body::Bytes(body),
            (0, ..=limits::REQUESTS_PER_MESSAGE, 0) => {
                Body::Requests(Asker(asker), requests.into_iter().map(Into::into).collect())
            }
            (0, 0, ..=limits::REQUESTS_PER_MESSAGE) => {
                Body::Answers(Asker(asker), answers.into_iter().map(Into::into).collect())
            }
            (_, 0, 0) => return Err(MalformedMessage::TooLong),
            (0, _, 0) | (0, 0, _) => return Err(MalformedMessage::TooManyItems),
            _ => return Err(MalformedMessage::Mixed),
        };
        Ok(Self { peer: NodeId(node_id), body })
    }
}

impl From<CloseRequest> for api::CloseRequest {
    fn from(request: CloseRequest) -> Self {
        Self {
            number: request.number,
            range_id: request.range.0,
            timestamp: request.timestamp.0,
            uncertainty_limit: request.uncertainty_limit.0,
            ignore_locks: request.ignores_locks,
        }
    }
}

impl From<api::CloseRequest> for CloseRequest {
    fn from(request: api::CloseRequest) -> Self {
        Self {
            number: request.number,
            range: RangeId(request.range_id),
            timestamp: Timestamp(request.timestamp),
            uncertainty_limit: Timestamp(request.uncertainty_limit),
            ignores_locks: request.ignore_locks,
        }
    }
}

impl From<CloseAnswer> for api::CloseAnswer {
    fn from(CloseAnswer { number, outcome }: CloseAnswer) -> Self {
        match outcome {
            Ok(closed) => Self {
                number,
                lai: closed.promise.lai.0,
                closed: closed.promise.closed.0,
                uncertainty_limit: closed.uncertainty_limit.0,
                generation: closed.generation,
                clock: closed.clock.0,
                lease_start: closed.lease_start.0,
                awaited_locks: closed.awaited_locks,
                ..Self::default()
            },
            Err(declined) => Self {
                number,
                declined: Code::from(declined).into(),
                leaseholder: declined.leaseholder().map(|node| node.0),
                ..Self::default()
            },
        }
    }
}

impl From<api::CloseAnswer> for CloseAnswer {
    fn from(answer: api::CloseAnswer) -> Self {
        // Not the generated getter, which would take an unknown refusal for none.
        let outcome = match (Code::try_from(answer.declined), answer.leaseholder) {
            (Ok(Code::None), _) if answer.closed != 0 => Ok(Closed {
                promise: Promise { lai: Lai(answer.lai), closed: Timestamp(answer.closed) },
                uncertainty_limit: Timestamp(answer.uncertainty_limit),
                generation: answer.generation,
                clock: Timestamp(answer.clock),
                lease_start: Timestamp(answer.lease_start),
                awaited_locks: answer.awaited_locks,
            }),
            (Ok(Code::NoLease), Some(node)) => Err(Declined::LeaseholderIs(NodeId(node))),
            (Ok(Code::NoLease), None) => Err(Declined::NoLease),
            (Ok(Code::Unreachable), _) => Err(Declined::Unreachable),
            (Ok(Code::Busy), _) => Err(Declined::Busy),
            (Ok(Code::RangeChanged), _) => Err(Declined::RangeChanged),
            (Ok(Code::TooFarAhead), _) => Err(Declined::TooFarAhead),
            (Ok(Code::StillWaiting), _) => Err(Declined::StillWaiting),
            _ => Err(Declined::Unsupported),
        };
        Self { number: answer.number, outcome }
    }
}

impl From<Declined> for Code {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Unsupported => Self::Unsupported,
            Declined::Unreachable => Self::Unreachable,
            Declined::Busy => Self::Busy,
            Declined::LeaseholderIs(_) | Declined::NoLease => Self::NoLease,
            Declined::RangeChanged => Self::RangeChanged,
            Declined::TooFarAhead => Self::TooFarAhead,
            Declined::StillWaiting => Self::StillWaiting,
            Declined::Deadline => Self::Deadline,
            Declined::NoReplica
            | Declined::LeaseholderOnly
            | Declined::ClockNotTrusted
            | Declined::NoRanges => Self::NotAsked,
        }
    }
}
