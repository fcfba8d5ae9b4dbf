//! The thread that keeps a node attached to its transport. Each child module is one way to reach it.

#[cfg(feature = "embedded")]
pub(crate) mod embedded;
#[cfg(feature = "sidecar")]
mod sidecar;

use std::{
    cell::RefCell,
    convert::Infallible,
    fmt::Display,
    io, mem,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use closedts_wire::{
    Evictions, PeerMessage,
    clock::{COMPARE_EVERY, ClockStatus},
    limits,
};
use futures_timer::Delay;
use futures_util::{Stream, StreamExt, future::OptionFuture, stream};
use tokio::sync::oneshot;
use tracing::{error_span, warn};

use crate::{Driver, Node};

/// The longest that an applied write waits to be sent to the auditor.
const AUDIT_EVERY: Duration = Duration::from_millis(20);
const EMIT_EVERY: Duration = Duration::from_secs(1);
const REDIAL: Duration = Duration::from_millis(50);
/// A link that keeps failing in one way is logged this often.
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// Keeps a node attached to its transport, across a sidecar's restarts. Dropping it detaches.
#[must_use = "dropping the link detaches the node from its transport"]
pub struct Link {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// One way to reach a transport. It is used, and then dropped, on the link's thread.
trait Conversation: Send + 'static {
    /// Its text becomes [`NodeStatus::error`](crate::NodeStatus::error).
    type Failure: Display;

    /// Logged, with the failure, when the node is not attached.
    const COMPLAINT: &str;

    /// Attaches the driver and serves it until something fails. The link then detaches it, and calls
    /// this again. The futures of the one thread share the driver, so no borrow may span an `await`.
    async fn converse(
        &mut self,
        node: &Node,
        driver: &RefCell<Driver>,
    ) -> Result<Infallible, Self::Failure>;

    /// Whether another store has taken this one's place.
    fn is_eviction(failure: &Self::Failure) -> bool;
}

impl Link {
    /// Begins the clock's first check, and starts the thread, which has a tokio runtime of its own.
    fn start(mut driver: Driver, mut conversation: impl Conversation) -> io::Result<Self> {
        driver
            .node()
            .clock()
            .guard
            .check_units()
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let node = driver.node();
        // On the caller's thread, so that its next lease request already waits for the check.
        node.clock().guard.use_system_steady_clock();
        node.clock().guard.set_connected(true);
        driver.check_clock();
        let thread = thread::Builder::new().name("closedts-link".into()).spawn(move || {
            let _span = error_span!("closedts", node = node.id().0).entered();
            let driver = RefCell::new(driver);
            runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    () = stay_attached(&mut conversation, &node, &driver) => {}
                    () = watch_clock(&node) => {}
                    () = emit_metrics(&driver) => {}
                }
            });
            node.clock().guard.set_connected(false);
            driver.borrow_mut().detach();
            driver.borrow().emit_metrics();
        })?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

async fn stay_attached<C: Conversation>(
    conversation: &mut C,
    node: &Node,
    driver: &RefCell<Driver>,
) {
    let (mut evictions, mut complained) = (Evictions::default(), None::<(String, Instant)>);
    loop {
        let Err(failure) = conversation.converse(node, driver).await;
        driver.borrow_mut().detach();
        let (error, now) = (failure.to_string(), Instant::now());
        // On a copy, because recording may log, and no lock is held while a logger runs.
        if C::is_eviction(&failure) {
            evictions.record(now);
        }
        *node.0.evictions.lock() = evictions.clone();
        let was_attached = node.0.status.lock().error.replace(error.clone()).is_none();
        let is_news = |(last, then): &(String, Instant)| {
            if *last == error {
                was_attached && now - *then >= COMPLAIN_EVERY
            } else {
                // Two rival stores fail in ever new words, and have a warning of their own.
                !evictions.is_rivalry(now)
            }
        };
        if complained.as_ref().is_none_or(is_news) {
            warn!(error, "{}", C::COMPLAINT);
            complained = Some((error, now));
        }
        tokio::time::sleep(REDIAL).await;
    }
}

/// Notices a step or the end of a fence when no request does. The log is written from here, so that
/// a slow one holds up no request.
async fn watch_clock(node: &Node) {
    let mut logged = ClockStatus::default();
    loop {
        let status = node.clock().with_timekeeper(|timekeeper| timekeeper.status());
        status.log_changes(&mem::replace(&mut logged, status));
        tokio::time::sleep(COMPARE_EVERY).await;
    }
}

async fn emit_metrics(driver: &RefCell<Driver>) {
    loop {
        driver.borrow().emit_metrics();
        tokio::time::sleep(EMIT_EVERY).await;
    }
}

/// The node's messages for its peers. The first go at once, and later ones gather during a pause.
fn outgoing_messages<'a>(
    node: &'a Node,
    driver: &'a RefCell<Driver>,
) -> impl Stream<Item = PeerMessage> {
    let batches = stream::unfold(None, move |pause: Option<Delay>| async move {
        // tokio's timer would round the pause up to 2 ms.
        OptionFuture::from(pause).await;
        if !driver.borrow().has_messages() {
            node.0.has_messages.notified().await;
        }
        let batch = driver.borrow_mut().poll_messages();
        let is_busy = !batch.is_empty() || driver.borrow().has_messages();
        Some((stream::iter(batch), is_busy.then(|| Delay::new(limits::REQUEST_PAUSE))))
    });
    batches.flatten()
}
