//! Joins the mesh to the sender and the receiver.

use std::{sync::Arc, time::Duration};

use closedts_receiver::BadDelta;
use closedts_wire::{
    Delta, NodeId,
    feed::{Change, Consumer},
};
use futures_util::{StreamExt, stream::BoxStream};

use crate::{mesh::Traffic, receiving::Receiving, sending::Sending};

pub(crate) struct Deltas {
    pub(crate) sending: Arc<Sending>,
    pub(crate) receiving: Arc<Receiving>,
}

impl Traffic for Deltas {
    fn subscribe(&self, peer: NodeId) -> BoxStream<'static, Arc<Change>> {
        self.sending.publisher.subscribe(Consumer::Peer(peer)).boxed()
    }

    fn apply(&self, peer: NodeId, delta: Delta) -> Result<(), BadDelta> {
        self.receiving.apply(peer, delta)
    }

    fn end(&self, peer: NodeId) {
        self.receiving.restart(peer);
    }

    fn handle_distance(&self, round_trip: Duration) {
        self.sending.adjust_lead(|policies| policies.handle_round_trip(round_trip));
    }

    fn count_refusal(&self, reason: &str) {
        self.sending.counters.count_refused_peer(reason);
    }
}
