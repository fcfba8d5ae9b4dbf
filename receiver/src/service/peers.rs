//! Accepts the peers' links.

use std::{sync::Arc, time::Instant};

use closedts_wire::{
    NodeId, limits,
    quic::{Endpoint, Incoming, Link, LinkError, LinkHealth},
};
use futures_util::stream;
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
};
use tracing::{info, warn};

use super::{Receiver, Turns};

/// The successive links from one peer.
#[derive(Default)]
pub(super) struct Inbound {
    turns: Turns,
    pub(super) health: Mutex<LinkHealth>,
}

impl Receiver {
    /// Receives from the endpoint's peers, until it closes or the future is dropped.
    pub async fn receive_from_peers(self, endpoint: Endpoint) {
        let handshakes = Arc::new(Semaphore::new(limits::HANDSHAKES));
        let listener = Arc::new(Listener { receiver: self, endpoint, refused: Mutex::default() });
        let mut membership = listener.endpoint.membership();
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                incoming = listener.endpoint.accept() => {
                    let Some(incoming) = incoming else { return };
                    match handshakes.clone().try_acquire_owned() {
                        Ok(permit) => _ = tasks.spawn(listener.clone().serve(incoming, permit)),
                        Err(_) => count_refusal("busy"),
                    }
                }
                Ok(()) = membership.changed() => {
                    let peers = &membership.borrow().peers;
                    listener.receiver.0.links.lock().retain(|node, _| peers.contains_key(node));
                }
                Some(_) = tasks.join_next() => {}
            }
        }
    }
}

struct Listener {
    receiver: Receiver,
    endpoint: Endpoint,
    /// All refused callers share one record, so that no number of them can flood the log.
    refused: Mutex<LinkHealth>,
}

impl Listener {
    async fn serve(self: Arc<Self>, incoming: Incoming, permit: OwnedSemaphorePermit) {
        let from = incoming.address();
        let handshake = incoming.handshake().await;
        drop(permit);
        match handshake {
            Ok((node, link)) => self.receive(node, link).await,
            // Anything else is one of a peer's overlapping dials that lost the race.
            Err(error) => {
                let Some(reason) = error.refusal() else { return };
                count_refusal(reason);
                if self.refused.lock().fail(&error, Instant::now()) {
                    warn!(%from, error = error.to_string(), "refused a peer");
                }
            }
        }
    }

    async fn receive(&self, node: NodeId, link: Link) {
        let inbound = self.receiver.0.links.lock().entry(node).or_default().clone();
        let turn = inbound.turns.next();
        let _turn = inbound.turns.begin().await;
        if inbound.health.lock().announce_up() {
            info!(peer = node.0, "receiving");
        }
        let disallowed = self.endpoint.disallowed(node, &link);
        let stop = async {
            tokio::select! {
                () = inbound.turns.ended(turn) => LinkError::Dropped("a newer link replaced this one".into()),
                error = disallowed => error,
            }
        };
        let apply = |delta| {
            let applied = self.receiver.apply(node, delta);
            applied.map_err(|error| LinkError::Dropped(format!("bad delta: {error}")))
        };
        let error = link.run(node, stream::pending(), apply, stop, &inbound.health).await;
        self.receiver.change(|feed| feed.restart(node));
        if inbound.health.lock().fail(&error, Instant::now()) {
            warn!(peer = node.0, error = error.to_string(), "stopped receiving");
        }
    }
}

fn count_refusal(reason: &'static str) {
    counter!("closedts_peers_refused_total", "reason" => reason).increment(1);
}
