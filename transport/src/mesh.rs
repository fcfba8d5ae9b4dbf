//! Keeps up the links that this node wants, and takes those that its peers want.
//!
//! Each peer that is wanted or linked has one task, which runs its links one after another. So a
//! peer's old stream has always ended before its new one says anything.

mod budget;
mod dialler;
mod listener;
pub(crate) mod mailbox;
mod peer;
mod retry;
mod wanted;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use closedts_receiver::{BadDelta, Requests};
use closedts_sender::Demand;
use closedts_wire::{Asker, Declined, Delta, NodeId, PeerMessage, Sizes, feed::Change, limits};
use futures_timer::Delay;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};

use self::{budget::Budget, mailbox::Mailbox, peer::Peer, retry::Retries};
use crate::quic::{Endpoint, LinkHealth, PeerLink};

/// How often lost witnesses are replaced, and the distances are read.
const REVIEW_EVERY: Duration = Duration::from_millis(500);

/// What the links carry.
pub trait Traffic: Send + Sync + 'static {
    /// The changes for a peer, starting with the current state.
    fn subscribe(&self, peer: NodeId) -> BoxStream<'static, Arc<Change>>;

    /// Takes a peer's next delta.
    fn apply(&self, peer: NodeId, delta: Delta) -> Result<(), BadDelta>;

    /// The peer's stream has ended.
    fn end(&self, peer: NodeId);

    /// Takes the round trip to the furthest peer that is linked.
    fn handle_distance(&self, _: Duration) {}

    /// This node has turned a peer away.
    fn count_refusal(&self, _reason: &str) {}
}

/// One node's links.
pub struct Mesh {
    endpoint: Endpoint,
    traffic: Box<dyn Traffic>,
    /// Only a peer's own task removes it, as its last act.
    peers: Mutex<BTreeMap<NodeId, Arc<Peer>>>,
    /// Tasks that have yet to be started.
    starting: Mutex<Vec<peer::Task>>,
    has_starting: Notify,
    node: NodeId,
    pub(crate) mailbox: Arc<Mailbox>,
    /// The mailbox's requests have something to send.
    has_requests: Arc<Notify>,
    budget: Budget,
    retries: Retries,
    frame: usize,
}

impl Mesh {
    /// It links to no one until it is [run](Self::run).
    pub fn new(endpoint: Endpoint, traffic: impl Traffic, sizes: Sizes) -> Arc<Self> {
        let has_requests = Arc::<Notify>::default();
        let bell = has_requests.clone();
        let requests = Requests::new(Asker(rand::random()), move || bell.notify_one());
        requests.set_connected(true);
        let node = endpoint.membership().borrow().node;
        Arc::new(Self {
            endpoint,
            traffic: Box::new(traffic),
            peers: Mutex::default(),
            starting: Mutex::default(),
            has_starting: Notify::new(),
            node,
            mailbox: Mailbox::new(requests),
            has_requests,
            budget: Budget::new(sizes.handshakes),
            retries: Retries::default(),
            frame: sizes.frame,
        })
    }

    /// Follows the demand, until the endpoint closes or the future is dropped.
    pub async fn run(self: Arc<Self>, mut demand: watch::Receiver<Demand>) {
        let (mut membership, mut reviews) = (self.endpoint.membership(), interval(REVIEW_EVERY));
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut tasks = JoinSet::new();
        let listener = tasks.spawn(listener::listen(self.clone())).id();
        tasks.spawn(self.clone().send_requests());
        loop {
            tokio::select! {
                _ = reviews.tick() => {}
                Ok(()) = demand.changed() => {}
                Ok(()) = membership.changed() => {}
                () = self.has_starting.notified() => {
                    for task in std::mem::take(&mut *self.starting.lock()) {
                        tasks.spawn(task.run(self.clone()));
                    }
                    continue;
                }
                Some(ended) = tasks.join_next_with_id() => match ended {
                    Ok((task, ())) if task == listener => return,
                    Ok(_) => continue,
                    // A peer whose task has died would never be heard again.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
            }
            let demand = demand.borrow_and_update().clone();
            self.review(&demand);
        }
    }

    /// The link to each peer that is wanted or linked.
    pub(crate) fn links(&self) -> BTreeMap<NodeId, LinkHealth> {
        let peers = self.peers.lock();
        peers.iter().map(|(&node, peer)| (node, peer.link.health.lock().clone())).collect()
    }

    /// Passes a message to another node, if there is a link to it with room. Requests that cannot go are
    /// declined at once.
    pub(crate) fn send(&self, PeerMessage { peer, body }: PeerMessage) {
        let link = self.peers.lock().get(&peer).map(|peer| peer.link.clone());
        let reply = match link {
            // A `Check` call may ask this node's own store.
            _ if peer == self.node => self.mailbox.receive(PeerMessage { peer, body }),
            Some(link) => link.send(body),
            None => body.decline(Declined::Unreachable),
        };
        reply.and_then(|body| self.mailbox.receive(PeerMessage { peer, body }));
    }

    /// The first go at once, and later ones gather during a pause.
    async fn send_requests(self: Arc<Self>) {
        loop {
            if !self.mailbox.requests.has_unsent() {
                self.has_requests.notified().await;
            }
            // The calls that are ready to run may have requests too.
            tokio::task::yield_now().await;
            let messages = self.mailbox.requests.take();
            if !messages.is_empty() {
                messages.into_iter().for_each(|message| self.send(message));
                // tokio's timer would round it up to 2 ms.
                Delay::new(limits::REQUEST_PAUSE).await;
            }
        }
    }

    fn review(&self, demand: &Demand) {
        let membership = self.endpoint.membership();
        let furthest = {
            let (membership, mut peers) = (membership.borrow(), self.peers.lock());
            let standing = |node| peers.get(&node).map(|peer| peer.standing());
            let wanted = wanted::wanted(&membership, demand, peers.keys().copied(), standing);
            wanted.iter().for_each(|&node| _ = self.peer(&mut peers, node));
            peers.iter().for_each(|(node, peer)| peer.set_wanted(wanted.contains(node)));
            peers.values().filter_map(|peer| peer.distance()).max()
        };
        furthest.inspect(|&distance| self.traffic.handle_distance(distance));
    }

    /// Hands a new link to its peer's task.
    fn offer(&self, link: PeerLink) {
        // Under the lock, or the task could end just before the link reaches it.
        let mut peers = self.peers.lock();
        self.peer(&mut peers, link.peer()).offer(link.with_frames_of(self.frame));
    }

    fn peer<'a>(&self, peers: &'a mut BTreeMap<NodeId, Arc<Peer>>, node: NodeId) -> &'a Peer {
        peers.entry(node).or_insert_with(|| {
            let (peer, task) = Peer::new(node, self.mailbox.clone());
            self.starting.lock().push(task);
            self.has_starting.notify_one();
            peer
        })
    }
}
