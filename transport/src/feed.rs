//! A state machine's feed, as streams.

use std::sync::Arc;

use closedts_wire::feed::{Change, Consumer, Feeding, Subscription};
use futures_util::{Stream, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::bulk::{self, OneAtATime};

/// A state machine behind its lock, with what wakes the consumers of its feed.
pub(crate) struct SharedFeed<M> {
    machine: Mutex<M>,
    changed: watch::Sender<()>,
    /// However many consumers catch up, a tick waits behind one frame.
    catching_up: OneAtATime,
}

struct Subscriber<M: Feeding> {
    shared: Arc<SharedFeed<M>>,
    subscription: Subscription,
    changed: watch::Receiver<()>,
}

impl<M> SharedFeed<M> {
    pub(crate) fn new(machine: M) -> Arc<Self> {
        let (machine, changed) = (Mutex::new(machine), watch::Sender::new(()));
        Arc::new(Self { machine, changed, catching_up: OneAtATime::default() })
    }

    /// For looking, and for changes that the feed does not hear of.
    pub(crate) fn lock(&self) -> MutexGuard<'_, M> {
        bulk::lock(&self.machine)
    }

    /// Does one of many steps. Whoever waits for the lock gets it before the next.
    pub(crate) fn step<T>(&self, step: impl FnOnce(&mut M) -> T) -> T {
        let mut machine = self.lock();
        let result = step(&mut machine);
        MutexGuard::unlock_fair(machine);
        result
    }

    /// A step after which the consumers are woken.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut M) -> T) -> T {
        let result = self.step(change);
        self.changed.send_replace(());
        result
    }
}

impl<M: Feeding + Send + 'static> SharedFeed<M> {
    /// A consumer's changes, starting with the current state. It may be read at any pace.
    pub(crate) fn subscribe(
        self: &Arc<Self>,
        consumer: Consumer,
    ) -> impl Stream<Item = Arc<Change>> + use<M> {
        let subscription = self.lock().feed().subscribe(consumer);
        let subscriber =
            Subscriber { shared: self.clone(), subscription, changed: self.changed.subscribe() };
        stream::unfold(subscriber, |mut subscriber| async {
            Some((subscriber.next().await?, subscriber))
        })
    }
}

impl<M: Feeding + Send + 'static> Subscriber<M> {
    async fn next(&mut self) -> Option<Arc<Change>> {
        loop {
            // Before looking, so that a change that is made just after is not slept through.
            self.changed.mark_unchanged();
            let is_behind = {
                let mut machine = self.shared.lock();
                if let Some(change) = machine.feed().pop(self.subscription) {
                    return Some(change);
                }
                machine.feed().is_behind(self.subscription)
            };
            if is_behind {
                // In a task of its own: a stream whose reader stalls is not polled, and would keep
                // its turn from every other consumer.
                tokio::spawn(catch_up(self.shared.clone(), self.subscription)).await.ok()?;
            } else {
                self.changed.changed().await.ok()?;
            }
        }
    }
}

async fn catch_up<M: Feeding>(shared: Arc<SharedFeed<M>>, subscription: Subscription) {
    shared.catching_up.step(|| shared.step(|machine| machine.catch_up(subscription))).await;
}

impl<M: Feeding> Drop for Subscriber<M> {
    fn drop(&mut self) {
        self.shared.lock().feed().unsubscribe(self.subscription);
    }
}
