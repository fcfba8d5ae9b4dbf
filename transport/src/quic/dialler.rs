//! Keeps a link up to every peer.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use closedts_wire::{NodeId, feed::Consumer};
use futures_util::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use parking_lot::Mutex;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Interval, MissedTickBehavior},
};
use tracing::{info, warn};

use super::{Endpoint, LinkError, LinkHealth, Peer, PeerLink};
use crate::sending::Sending;

/// Dials overlap at this pace. Each lasts long enough for a distant peer, yet one that comes back
/// is found without waiting out QUIC's doubling retransmission timer.
const DIAL_EVERY: Duration = Duration::from_millis(250);

/// Sends to the endpoint's peers, as they come and go, until the future is dropped.
pub(crate) async fn send_to_peers(sending: Arc<Sending>, endpoint: Endpoint, frame: usize) {
    let mut membership = endpoint.membership();
    let mut tasks = JoinSet::new();
    let mut dialled = BTreeMap::<NodeId, (Peer, AbortHandle)>::new();
    loop {
        let peers = membership.borrow_and_update().peers.clone();
        let outdated = dialled.extract_if(.., |node, (peer, _)| peers.get(node) != Some(peer));
        for (node, (_, task)) in outdated {
            task.abort();
            sending.links.lock().remove(&node);
        }
        for (node, peer) in peers {
            dialled.entry(node).or_insert_with(|| {
                let health = sending.links.lock().entry(node).or_default().clone();
                let dialler = Dialler {
                    sending: sending.clone(),
                    endpoint: endpoint.clone(),
                    node,
                    peer,
                    health,
                };
                (dialler.peer.clone(), tasks.spawn(dialler.run(frame)))
            });
        }
        tokio::select! {
            _ = membership.changed() => {}
            Some(_) = tasks.join_next() => {}
        }
    }
}

struct Dialler {
    sending: Arc<Sending>,
    endpoint: Endpoint,
    node: NodeId,
    peer: Peer,
    health: Arc<Mutex<LinkHealth>>,
}

impl Dialler {
    async fn run(self, frame: usize) {
        let mut pace = tokio::time::interval(DIAL_EVERY);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let link = self.connect(&mut pace).await.with_frames_of(frame);
            if self.health.lock().announce_up() {
                info!(peer = self.node.0, "sending");
            }
            let deltas = self.sending.publisher.subscribe(Consumer::Peer(self.node));
            let no_deltas = |_| Err(LinkError::OutOfPlace);
            let disallowed = self.endpoint.disallowed(self.node, &link);
            self.failed(&link.run(self.node, deltas, no_deltas, disallowed, &self.health).await);
        }
    }

    async fn connect(&self, pace: &mut Interval) -> PeerLink {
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
            self.sending.counters.count_refused_peer(reason);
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
