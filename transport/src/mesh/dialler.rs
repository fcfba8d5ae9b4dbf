//! Dials one peer whenever it has no link.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::{
    Mesh,
    peer::Peer,
    retry::{Attempt, SHORTEST_PAUSE},
};
use crate::quic::LinkError;

/// Keeps two ends that lose their link together from dialling together.
const JITTER: Duration = Duration::from_millis(20);
/// Knocks that go unanswered for this long are worth a complaint.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Dialler {
    mesh: Arc<Mesh>,
    peer: Arc<Peer>,
    /// Addresses that answered a knock but gave no link. Others are tried first.
    failed: Vec<SocketAddr>,
    /// The last look-up gave no address.
    name_failed: bool,
}

impl Dialler {
    pub(super) fn new(mesh: Arc<Mesh>, peer: Arc<Peer>) -> Self {
        Self { mesh, peer, failed: Vec::new(), name_failed: false }
    }

    pub(super) async fn run(mut self) {
        let mut down = self.peer.down_since.subscribe();
        loop {
            let Ok(Some(since)) = down.wait_for(Option::is_some).await.map(|since| *since) else {
                return;
            };
            sleep(JITTER.mul_f64(rand::random())).await;
            let address = tokio::select! {
                biased;
                _ = down.wait_for(Option::is_none) => continue,
                address = self.find(since) => address,
            };
            // A handshake is not given up for the peer's own, since the peer may have chosen this one.
            let started = Instant::now();
            match self.dial(address).await {
                // A link that fails as soon as it is up must not be redialled without a pause.
                Ok(()) => sleep_until(started + SHORTEST_PAUSE).await,
                Err(error) => {
                    self.failed.push(address);
                    self.complain(&error);
                    let attempt = if error.is_about_dates() {
                        Attempt::TimeCheck
                    } else {
                        Attempt::Handshake
                    };
                    self.mesh.retries.pause(attempt, since.elapsed()).await;
                }
            }
        }
    }

    /// Knocks on each of the peer's addresses until one answers. The name is resolved each time.
    async fn find(&mut self, down_since: Instant) -> SocketAddr {
        let (mesh, started) = (self.mesh.clone(), Instant::now());
        let mut knocker = mesh.endpoint.knocker();
        loop {
            let mut refused = None;
            match self.addresses().await {
                Ok(addresses) => {
                    for address in addresses {
                        let knocked = knocker.knock(address).await;
                        refused =
                            knocked.err().map(|error| LinkError::Send(address, error)).or(refused);
                    }
                }
                Err(error) => refused = Some(error),
            }
            tokio::select! {
                biased;
                address = knocker.answer() => return address,
                () = mesh.retries.pause(Attempt::Knock, down_since.elapsed()) => {}
            }
            let unanswered = (started.elapsed() >= PATIENCE).then_some(LinkError::NoAnswer);
            refused.or(unanswered).inspect(|error| self.complain(error));
            self.failed.clear();
        }
    }

    async fn addresses(&mut self) -> Result<Vec<SocketAddr>, LinkError> {
        let Mesh { endpoint, budget, .. } = &*self.mesh;
        let address = endpoint.membership().borrow().find(self.peer.node)?.address;
        let _turn = match address.parse::<SocketAddr>() {
            Ok(_) => None,
            Err(_) => Some(budget.look_up(self.name_failed).await),
        };
        let resolved = endpoint.resolve(address).await;
        self.name_failed = resolved.is_err();
        let mut addresses = resolved?;
        if addresses.iter().all(|address| self.failed.contains(address)) {
            self.failed.clear();
        }
        addresses.retain(|address| !self.failed.contains(address));
        Ok(addresses)
    }

    /// It makes no link if the peer's own dial has made one, or is about to.
    async fn dial(&self, address: SocketAddr) -> Result<(), LinkError> {
        let (Mesh { endpoint, budget, .. }, node) = (&*self.mesh, self.peer.node);
        let turn = budget.dial().await;
        if self.peer.is_linked() || budget.callers.contains(address) {
            return Ok(());
        }
        let is_lower = endpoint.membership().borrow().node < node;
        let _preferred = is_lower.then(|| budget.preferred_dials.add(address));
        turn.spend(async {
            let handshake = endpoint.dial(node, address).await?;
            if !self.peer.is_linked() {
                self.mesh.offer(handshake.greet(node).await?);
            }
            Ok(())
        })
        .await
    }

    fn complain(&self, error: &LinkError) {
        let (mesh, node) = (&self.mesh, self.peer.node);
        if self.peer.is_linked() || matches!(error, LinkError::Replaced) {
            return;
        }
        error.refusal().inspect(|reason| mesh.traffic.count_refusal(reason));
        if self.peer.link.health.lock().fail(error, std::time::Instant::now()) {
            let address = mesh.endpoint.membership().borrow().address(node);
            warn!(peer = node.0, address, error = error.to_string(), "cannot reach a peer");
        }
    }
}
