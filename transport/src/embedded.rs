//! A store in the transport's own process. It says in plain values what another says over gRPC.

use std::sync::Arc;

use closedts_sender::BadReply;
use closedts_wire::{
    AppliedWrites, Explanation, Identity, PeerAddress, PeerMessage, RangeId, RefusalCounts, Tick,
    TickReply,
    clock::{PeerClocks, StoreClock},
};
use futures_util::{Stream, stream};

use crate::{
    ConfigError,
    receiving::Auditing,
    sending::{Attachment, Publishing},
    transport::Parts,
};

/// The way in to an [embedded](crate::Transport::embed) transport, which only its store has.
pub struct Embedding(pub(crate) Arc<Parts>);

/// One attachment of that store.
pub struct EmbeddedStore {
    parts: Arc<Parts>,
    attachment: Attachment,
    publishing: Publishing,
    auditing: Option<Auditing>,
}

impl Embedding {
    /// Starts over with the store, and forgets all that it has said.
    pub fn attach(&self, identity: &Identity, is_audited: bool) -> EmbeddedStore {
        let Self(parts) = self;
        EmbeddedStore {
            parts: parts.clone(),
            attachment: Attachment::begin(&parts.sending, identity.max_clock_offset),
            publishing: Publishing::begin(&parts.sending),
            auditing: is_audited.then(|| Auditing::start(&parts.receiving)),
        }
    }

    /// Passes a message to another store, if there is a link to it with room.
    pub fn send(&self, message: PeerMessage) {
        self.0.mesh.send(message);
    }

    /// The other stores' messages from now on. The store must answer the requests among them.
    pub fn messages(&self) -> impl Stream<Item = PeerMessage> + use<> {
        let reader = self.0.mesh.mailbox.open();
        reader.answer_requests();
        stream::unfold(reader, |reader| async { Some((reader.next().await?, reader)) })
    }

    /// Gives what `closedts explain` shows, for as long as the transport runs.
    pub fn explainer(&self) -> impl Fn(RangeId) -> Option<Explanation> + use<> {
        let parts = Arc::downgrade(&self.0);
        // An embedded store writes the table itself, so there is nothing to ask it.
        move |range| {
            parts.upgrade().map(|parts| parts.facts(range, Ok(()), &parts.status()).explain())
        }
    }
}

impl EmbeddedStore {
    /// Waits for the next tick, once the last has had a reply. There is none after a newer
    /// attachment. It is cancel-safe, and needs tokio's timer.
    pub async fn next_tick(&mut self) -> Option<Tick> {
        self.publishing.next_tick().await
    }

    /// Publishes all of a reply, or none of it. After an error, attach again.
    pub fn publish(&mut self, reply: TickReply) -> Result<(), BadReply> {
        self.publishing.publish(reply)
    }

    /// Takes the store's clock, and gives the peers'. Call it about ten times a second.
    pub fn compare_clocks(&mut self, clock: Option<StoreClock>) -> Option<PeerClocks> {
        self.attachment.compare(clock)
    }

    /// Replaces the peers that the store adds to the config's, or else changes nothing.
    pub fn set_peers(&self, peers: Vec<PeerAddress>) -> Result<(), ConfigError> {
        self.parts.set_store_peers(peers)
    }

    /// Adds to the metric of the reads that the store has refused.
    pub fn count_refusals(&self, refusals: RefusalCounts) {
        self.parts.counters.count_refusals_in_store(refusals);
    }

    /// Holds applied writes against the promises, if the store attached to be audited.
    pub fn audit(&self, writes: AppliedWrites) {
        if let Some(auditing) = &self.auditing {
            auditing.audit(writes);
        }
    }
}
