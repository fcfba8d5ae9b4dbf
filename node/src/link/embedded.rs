//! The conversation with a transport in this process: plain values, and one table.

use std::{cell::RefCell, convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use closedts_transport::{
    BadReply, Config, ConfigError, EmbeddedStore, Embedding, Failed, Transport,
};
use futures_util::{FutureExt, StreamExt, future::join};
use tokio::{
    task::yield_now,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{AUDIT_EVERY, Conversation, Link, outgoing_messages};
use crate::{Driver, Node};

/// A transport that runs inside the store. Dropping it stops it, and frees its ports.
#[must_use = "dropping it stops the transport"]
pub struct Embedded {
    // First, so that the node has detached by the time that the transport stops.
    _link: Link,
    transport: Arc<Transport>,
}

/// Why a transport could not be embedded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EmbedError {
    /// The settings are wrong, are another node's, or name an address that cannot be bound.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The link's thread could not start, or the node's clock does not give nanoseconds.
    #[error("cannot attach the node: {0}")]
    Link(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Transport(#[from] Failed),
    #[error("the transport refused a reply: {0}")]
    Refused(#[from] BadReply),
    #[error("something else attached to the transport")]
    Replaced,
}

impl Driver {
    /// Runs the transport in this process, on threads of its own, in place of a sidecar. It has the
    /// peers check the clock, so call it before asking for any lease. After an error, start over
    /// with a new [`Node`].
    pub fn embed(mut self, config: Config) -> Result<Embedded, EmbedError> {
        let (transport, embedding) =
            Transport::embed(config, &self.identity(), self.share_table())?;
        let transport = Arc::new(transport);
        Ok(Embedded {
            _link: Link::start(self, InProcess { transport: transport.clone(), embedding })?,
            transport,
        })
    }
}

impl Embedded {
    /// For its status and its metrics, and to change its settings.
    pub fn transport(&self) -> &Transport {
        &self.transport
    }
}

struct InProcess {
    transport: Arc<Transport>,
    embedding: Embedding,
}

impl Conversation for InProcess {
    type Failure = Failure;

    const COMPLAINT: &str = "not attached to the transport; timestamps do not close meanwhile";

    async fn converse(
        &mut self,
        node: &Node,
        driver: &RefCell<Driver>,
    ) -> Result<Infallible, Failure> {
        // Attaching visits every range, which a dead transport is not worth.
        self.transport.failed().now_or_never().map_or(Ok(()), Err)?;
        let store = self.embedding.attach(&driver.borrow().identity(), node.is_audited());
        driver.borrow_mut().attach();
        *node.0.explainer.lock() = Some(Arc::new(self.embedding.explainer()));
        // Each yields after a message, so that the other end of the queue gets its turn.
        let sending = outgoing_messages(node, driver).for_each(|message| {
            self.embedding.send(message);
            yield_now()
        });
        let receiving = self.embedding.messages().for_each(|message| {
            let reply = driver.borrow_mut().handle_message(message);
            reply.into_iter().for_each(|reply| self.embedding.send(reply));
            yield_now()
        });
        tokio::select! {
            failed = self.transport.failed() => Err(failed.into()),
            _ = join(sending, receiving) => unreachable!("the node's messages never end"),
            failed = serve(store, driver, node.is_audited()) => failed,
        }
    }

    fn is_eviction(failure: &Failure) -> bool {
        matches!(failure, Failure::Replaced)
    }
}

async fn serve(
    mut store: EmbeddedStore,
    driver: &RefCell<Driver>,
    is_audited: bool,
) -> Result<Infallible, Failure> {
    let (mut comparison, mut audits) = (pin!(sleep(Duration::ZERO)), interval(AUDIT_EVERY));
    audits.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut is_answering = false;
    loop {
        // A long answer goes a batch at a time, so that the peers still hear this clock meanwhile.
        tokio::select! {
            biased;
            () = &mut comparison => {
                let mut driver = driver.borrow_mut();
                if let Some(peers) = driver.poll_peers() {
                    driver.handle_peers_answer(store.set_peers(peers).err().map(|error| error.to_string()));
                }
                let peers = store.compare_clocks(driver.store_clock()).ok_or(Failure::Replaced)?;
                driver.handle_peer_clocks(peers);
                comparison.set(sleep(driver.compare_in()));
            }
            _ = audits.tick(), if is_audited => {
                driver.borrow_mut().poll_audit().into_iter().for_each(|writes| store.audit(writes));
            }
            tick = store.next_tick(), if !is_answering => {
                let mut driver = driver.borrow_mut();
                driver.handle_tick(&tick.ok_or(Failure::Replaced)?);
                is_answering = answer(&mut store, &mut driver)?;
            }
            () = yield_now(), if is_answering => {
                is_answering = answer(&mut store, &mut driver.borrow_mut())?;
            }
        }
    }
}

/// Publishes one batch of the answer to a tick. Returns whether there may be more.
fn answer(store: &mut EmbeddedStore, driver: &mut Driver) -> Result<bool, BadReply> {
    if let Some(reply) = driver.poll_reply() {
        return store.publish(reply).map(|()| true);
    }
    while let Some(report) = driver.poll_report() {
        store.count_refusals(report.refusals);
    }
    Ok(false)
}
