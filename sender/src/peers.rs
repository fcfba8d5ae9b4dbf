//! Keeps a link up to every peer.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_wire::{
    NodeId,
    quic::{Endpoint, Link, LinkError, LinkHealth, Peer},
};
use futures_util::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Interval, MissedTickBehavior},
};
use tracing::{info, warn};

use crate::{Consumer, Sender};

/// Dials overlap at this pace. Each lasts long enough for a distant peer, yet one that comes back
/// is found without waiting out QUIC's doubling retransmission timer.
const DIAL_EVERY: Duration = Duration::from_millis(250);

impl Sender {
    /// Sends to the endpoint's peers, as they come and go, until the future is dropped.
    pub async fn send_to_peers(self, endpoint: Endpoint) {
        let mut membership = endpoint.membership();
        let mut tasks = JoinSet::new();
        let mut dialled = BTreeMap::<NodeId, (Peer, AbortHandle)>::new();
        loop {
            let peers = membership.borrow_and_update().peers.clone();
            let outdated = dialled.extract_if(.., |node, (peer, _)| peers.get(node) != Some(peer));
            for (node, (_, task)) in outdated {
                task.abort();
                self.0.links.lock().remove(&node);
            }
            for (node, peer) in peers {
                dialled.entry(node).or_insert_with(|| {
                    let health = self.0.links.lock().entry(node).or_default().clone();
                    let dialler = Dialler { endpoint: endpoint.clone(), node, peer, health };
                    (dialler.peer.clone(), tasks.spawn(dialler.run(self.clone())))
                });
            }
            tokio::select! {
                _ = membership.changed() => {}
                Some(_) = tasks.join_next() => {}
            }
        }
    }
}

struct Dialler {
    endpoint: Endpoint,
    node: NodeId,
    peer: Peer,
    health: Arc<Mutex<LinkHealth>>,
}

impl Dialler {
    async fn run(self, sender: Sender) {
        let mut pace = tokio::time::interval(DIAL_EVERY);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let link = self.connect(&mut pace).await;
            if self.health.lock().announce_up() {
                info!(peer = self.node.0, "sending");
            }
            let deltas = sender.subscribe(Consumer::Peer(self.node));
            let no_deltas = |_| Err(LinkError::OutOfPlace);
            let disallowed = self.endpoint.disallowed(self.node, &link);
            self.failed(&link.run(self.node, deltas, no_deltas, disallowed, &self.health).await);
        }
    }

    async fn connect(&self, pace: &mut Interval) -> Link {
        let mut addresses = pin!(stream::unfold((pace, 0), |(pace, attempt)| async move {
            pace.tick().await;
            Some((self.endpoint.resolve(&self.peer, attempt).await, (pace, attempt + 1)))
        }));
        let mut dials = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(address) = addresses.next() => match address {
                    Ok(address) => dials.push(self.endpoint.dial(&self.peer, address)),
                    Err(error) => self.failed(&error),
                },
                Some(dialled) = dials.next() => {
                    let greeted = async { self.endpoint.greet(self.node, dialled?).await };
                    match greeted.await {
                        Ok(link) => return link,
                        Err(error) => self.failed(&error),
                    }
                }
            }
        }
    }

    fn failed(&self, error: &LinkError) {
        if let Some(reason) = error.refusal() {
            counter!("closedts_peers_refused_total", "reason" => reason).increment(1);
        }
        if self.health.lock().fail(error, Instant::now()) {
            warn!(
                peer = self.node.0,
                address = self.peer.address,
                error = error.to_string(),
                "cannot send"
            );
        }
    }
}
