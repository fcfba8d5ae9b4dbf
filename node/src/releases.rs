//! Releases, by which a holder that can no longer propose hands its lease to the range's new leader.

use std::collections::BTreeMap;

use closedts_wire::{Body, NodeId, PeerMessage, RangeId, Timestamp};
use parking_lot::Mutex;
use prost::Message;

use crate::node::NodeState;

mod pb {
    include!(concat!(env!("OUT_DIR"), "/closedts.messages.v1.rs"));
}

/// Each takes at most 53 bytes, so as many fit a [`PeerMessage`].
const PER_MESSAGE: usize = 4096;

/// A holder's word that it has stopped using a lease for good. It is true for ever.
#[derive(Clone, Copy)]
pub(crate) struct Release {
    pub(crate) range: RangeId,
    pub(crate) sequence: u64,
    /// At least all that was closed or served under the lease.
    pub(crate) floor: Timestamp,
    /// At least the local timestamp of every value that was written under it.
    pub(crate) clock: Timestamp,
    /// The sender has not seen the lease, and speaks only for one of this epoch.
    pub(crate) declined_epoch: Option<u64>,
}

/// A range has room for two releases: of a lease, and of the one that its holder asked for next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReleaseKey(pub(crate) RangeId, u64);

/// Releases that wait for the transport.
#[derive(Default)]
pub(crate) struct Outgoing {
    waiting: Mutex<BTreeMap<ReleaseKey, (NodeId, Release)>>,
}

impl ReleaseKey {
    pub(crate) fn new(range: RangeId, sequence: u64) -> Self {
        Self(range, sequence % 2)
    }
}

impl Release {
    pub(crate) fn key(&self) -> ReleaseKey {
        ReleaseKey::new(self.range, self.sequence)
    }

    pub(crate) fn decode_all(
        body: &[u8],
    ) -> Result<impl Iterator<Item = Self> + use<>, prost::DecodeError> {
        Ok(pb::Body::decode(body)?.releases.into_iter().map(|release| Self {
            range: RangeId(release.range_id),
            sequence: release.lease_sequence,
            floor: Timestamp(release.floor),
            clock: Timestamp(release.clock),
            declined_epoch: release.declined_epoch,
        }))
    }
}

impl NodeState {
    pub(crate) fn send_release(&self, to: NodeId, release: Release) {
        self.releases.waiting.lock().insert(release.key(), (to, release));
        self.has_messages.notify_one();
    }
}

impl Outgoing {
    pub(crate) fn has_unsent(&self) -> bool {
        !self.waiting.lock().is_empty()
    }

    /// The next batch, as one message for each peer.
    pub(crate) fn take(&self) -> Vec<PeerMessage> {
        let mut bodies = BTreeMap::<_, pb::Body>::new();
        let mut waiting = self.waiting.lock();
        for (_, (to, release)) in std::iter::from_fn(|| waiting.pop_first()).take(PER_MESSAGE) {
            bodies.entry(to).or_default().releases.push(pb::Release {
                range_id: release.range.0,
                lease_sequence: release.sequence,
                floor: release.floor.0,
                clock: release.clock.0,
                declined_epoch: release.declined_epoch,
            });
        }
        drop(waiting);
        let message = |(peer, body): (_, pb::Body)| PeerMessage {
            peer,
            body: Body::Bytes(body.encode_to_vec().into()),
        };
        bodies.into_iter().map(message).collect()
    }
}
