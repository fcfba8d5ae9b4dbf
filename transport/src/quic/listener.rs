//! Accepts the peers' links.

use std::{sync::Arc, time::Instant};

use closedts_wire::NodeId;
use futures_util::stream;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
};
use tracing::{info, warn};

use super::{Endpoint, Incoming, LinkError, LinkHealth, PeerLink};
use crate::{counters::Counters, receiving::Receiving};

/// Receives from the endpoint's peers, until it closes or the future is dropped.
pub(crate) async fn receive_from_peers(
    receiving: Arc<Receiving>,
    endpoint: Endpoint,
    counters: Arc<Counters>,
    handshakes: usize,
) {
    let handshakes = Arc::new(Semaphore::new(handshakes));
    let listener = Arc::new(Listener { receiving, endpoint, counters, refused: Mutex::default() });
    let mut membership = listener.endpoint.membership();
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            incoming = listener.endpoint.accept() => {
                let Some(incoming) = incoming else { return };
                match handshakes.clone().try_acquire_owned() {
                    Ok(permit) => _ = tasks.spawn(listener.clone().serve(incoming, permit)),
                    Err(_) => listener.counters.count_refused_peer("busy"),
                }
            }
            Ok(()) = membership.changed() => {
                let peers = &membership.borrow().peers;
                listener.receiving.links.lock().retain(|node, _| peers.contains_key(node));
            }
            Some(_) = tasks.join_next() => {}
        }
    }
}

struct Listener {
    receiving: Arc<Receiving>,
    counters: Arc<Counters>,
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
                self.counters.count_refused_peer(reason);
                if self.refused.lock().fail(&error, Instant::now()) {
                    warn!(%from, error = error.to_string(), "refused a peer");
                }
            }
        }
    }

    async fn receive(&self, node: NodeId, link: PeerLink) {
        let inbound = self.receiving.links.lock().entry(node).or_default().clone();
        let turn = inbound.turns.take();
        // Or the old link's restart could end the groups that this one creates.
        let _cleaning_up = turn.after_earlier_ones().await;
        if inbound.health.lock().announce_up() {
            info!(peer = node.0, "receiving");
        }
        let disallowed = self.endpoint.disallowed(node, &link);
        let stop = async {
            tokio::select! {
                () = turn.ended() => LinkError::Dropped("a newer link replaced this one".into()),
                error = disallowed => error,
            }
        };
        let apply = |delta| {
            let applied = self.receiving.apply(node, delta);
            applied.map_err(|error| LinkError::Dropped(format!("bad delta: {error}")))
        };
        let error = link.run(node, stream::pending(), apply, stop, &inbound.health).await;
        self.receiving.restart(node);
        if inbound.health.lock().fail(&error, Instant::now()) {
            warn!(peer = node.0, error = error.to_string(), "stopped receiving");
        }
    }
}
