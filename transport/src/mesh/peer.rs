//! One peer's links, one after another.

use std::{panic::resume_unwind, sync::Arc, time::Duration};

use closedts_wire::{NodeId, PeerMessage};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use super::{Mesh, dialler::Dialler, mailbox::Mailbox, wanted::Standing};
use crate::quic::{LinkError, LinkState, PeerLink, SILENCE_DEADLINE};

/// After this long with no link, another peer is asked to check the clock.
const LOST_AFTER: Duration = Duration::from_secs(1);
/// How long a peer that wanted its link, and lost it, is dialled and counts as silent. It may lead
/// ranges that this node follows, or it may be gone for good.
const MISSED_FOR: Duration = Duration::from_secs(600);

pub(super) struct Peer {
    pub(super) node: NodeId,
    pub(super) link: Arc<LinkState>,
    /// Since when there has been no link.
    pub(super) down_since: watch::Sender<Option<Instant>>,
    offers: mpsc::Sender<PeerLink>,
}

pub(super) struct Task {
    peer: Arc<Peer>,
    offers: mpsc::Receiver<PeerLink>,
}

impl Peer {
    pub(super) fn new(node: NodeId, mailbox: Arc<Mailbox>) -> (Arc<Self>, Task) {
        // One for a dial from each end.
        let (offer, offers) = mpsc::channel(2);
        let down_since = watch::Sender::new(Some(Instant::now()));
        let link = Arc::new(LinkState::with_messages_to(move |body| {
            mailbox.receive(PeerMessage { peer: node, body })
        }));
        let peer = Arc::new(Self { node, link, down_since, offers: offer });
        (peer.clone(), Task { peer, offers })
    }

    pub(super) fn offer(&self, link: PeerLink) {
        _ = self.offers.try_send(link);
    }

    pub(super) fn set_wanted(&self, is_wanted: bool) {
        self.link
            .wanted
            .send_if_modified(|wanted| std::mem::replace(wanted, is_wanted) != is_wanted);
    }

    pub(super) fn is_linked(&self) -> bool {
        self.down_since.borrow().is_none()
    }

    pub(super) fn standing(&self) -> Standing {
        match *self.down_since.borrow() {
            None => Standing::Linked,
            Some(since) if since.elapsed() < LOST_AFTER => Standing::Awaited,
            Some(since) if since.elapsed() < MISSED_FOR => Standing::Lost,
            Some(_) => Standing::Gone,
        }
    }

    pub(super) fn distance(&self) -> Option<Duration> {
        let health = self.link.health.lock();
        health.distance.round_trip().filter(|_| health.connected)
    }
}

impl Task {
    /// Ends once there is no link, and none is wanted.
    pub(super) async fn run(mut self, mesh: Arc<Mesh>) {
        let mut dialler = JoinSet::new();
        dialler.spawn(Dialler::new(mesh.clone(), self.peer.clone()).run());
        let mut missed_until = Instant::now();
        loop {
            let mut next = tokio::select! {
                biased;
                link = self.offers.recv() => link,
                () = until_unwanted(&mesh, &self.peer, missed_until) => None,
                Some(Err(died)) = dialler.join_next() => resume_unwind(died.into_panic()),
            };
            if next.is_none() && self.retire(&mesh) {
                return;
            }
            while let Some(link) = next.take() {
                self.peer.down_since.send_replace(None);
                let error;
                (error, next) = self.serve(&mesh, link).await;
                missed_until = self.note_end(&error);
            }
            self.peer.down_since.send_modify(|since| _ = since.get_or_insert_with(Instant::now));
        }
    }

    /// Returns why the link ended, and the one that takes its place.
    async fn serve(&mut self, mesh: &Arc<Mesh>, link: PeerLink) -> (LinkError, Option<PeerLink>) {
        let Peer { node, link: state, .. } = &*self.peer;
        if state.health.lock().announce_up() {
            info!(peer = node.0, "linked");
        }
        // When both ends dial at once, each must keep the same link: the one that the lower id dialled.
        // After the silence deadline the newest wins, since the peer would not dial if the old one worked.
        let is_lower = mesh.endpoint.membership().borrow().node < *node;
        let is_preferred = |link: &PeerLink| link.is_outgoing() == is_lower;
        let defended_until = is_preferred(&link).then(|| Instant::now() + SILENCE_DEADLINE);
        let mut next = None;
        let replaced = async {
            while let Some(offered) = self.offers.recv().await {
                let wins = is_preferred(&offered) || defended_until < Some(Instant::now());
                if wins && !offered.is_closed() {
                    next = Some(offered);
                    break;
                }
                offered.close(LinkError::Replaced);
            }
            LinkError::Replaced
        };
        let (to, from) = (mesh.clone(), *node);
        let apply = move |delta| Ok(to.traffic.apply(from, delta)?);
        let error = link.run(mesh.traffic.subscribe(*node), apply, replaced, state.clone()).await;
        mesh.traffic.end(*node);
        (error, next)
    }

    /// Returns until when the peer is missed.
    fn note_end(&self, error: &LinkError) -> Instant {
        let (mut health, now) = (self.peer.link.health.lock(), Instant::now());
        health.disconnect();
        let is_missed = health.peer_wants_it && !matches!(error, LinkError::NotWanted);
        let is_fault = !matches!(error, LinkError::NotWanted | LinkError::Replaced);
        if is_fault && health.fail(error, now.into()) {
            drop(health);
            warn!(peer = self.peer.node.0, error = error.to_string(), "lost a link");
        }
        if is_missed { now + MISSED_FOR } else { now }
    }

    /// Under the lock that offers are made and wishes are changed under.
    fn retire(&self, mesh: &Mesh) -> bool {
        let mut peers = mesh.peers.lock();
        let is_done = self.offers.is_empty() && !*self.peer.link.wanted.borrow();
        is_done && peers.remove(&self.peer.node).is_some()
    }
}

async fn until_unwanted(mesh: &Mesh, peer: &Peer, missed_until: Instant) {
    let mut membership = mesh.endpoint.membership();
    tokio::select! {
        () = sleep_until(missed_until) => {}
        _ = membership.wait_for(|membership| !membership.includes(peer.node)) => {}
    }
    _ = peer.link.wanted.subscribe().wait_for(|&wanted| !wanted).await;
}
