//! Keeps handshakes from crowding out ticks, or each other.
//!
//! Only a few run at a time, dialled or answered, and the rest wait their turn at no cost. So each
//! one that starts gets the CPU that it needs to finish, however little the process has.

use std::{collections::HashMap, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::timeout,
};

const AT_ONCE: usize = 32;
/// If dials could take every turn, nodes that start together would all wait for each other's answers.
const DIALS_AT_ONCE: usize = AT_ONCE / 2;
/// A handshake that takes longer is waiting for its peer, and lets another start.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// Each takes a thread while the resolver is slow.
const LOOK_UPS_AT_ONCE: usize = 64;

pub(super) struct Budget {
    turns: Semaphore,
    dials: Semaphore,
    look_ups: Semaphore,
    /// Names that failed last time may each hang in the resolver, and must leave turns for the rest.
    doubtful_look_ups: Semaphore,
    /// A permit for each caller that has yet to prove who it is, whether it is waiting or has begun.
    unproved: Arc<Semaphore>,
    /// Where those are calling from. A peer that is calling need not be dialled.
    pub(super) callers: Addresses,
    /// Where this node is dialling a peer with a higher id, whose own call would lose to that.
    pub(super) preferred_dials: Addresses,
}

pub(super) struct Turn<'a> {
    _turn: SemaphorePermit<'a>,
    _dial: Option<SemaphorePermit<'a>>,
}

/// How many handshakes are under way with each address.
#[derive(Clone, Default)]
pub(super) struct Addresses(Arc<Mutex<HashMap<SocketAddr, usize>>>);

pub(super) struct Listed(Addresses, SocketAddr);

impl Budget {
    pub(super) fn new(unproved: usize) -> Self {
        Self {
            turns: Semaphore::new(AT_ONCE),
            dials: Semaphore::new(DIALS_AT_ONCE),
            look_ups: Semaphore::new(LOOK_UPS_AT_ONCE),
            doubtful_look_ups: Semaphore::new(LOOK_UPS_AT_ONCE / 2),
            unproved: Arc::new(Semaphore::new(unproved)),
            callers: Addresses::default(),
            preferred_dials: Addresses::default(),
        }
    }

    pub(super) fn admit_caller(&self) -> Option<OwnedSemaphorePermit> {
        self.unproved.clone().try_acquire_owned().ok()
    }

    pub(super) async fn answer(&self) -> Turn<'_> {
        Turn { _turn: acquire(&self.turns).await, _dial: None }
    }

    pub(super) async fn dial(&self) -> Turn<'_> {
        let dial = acquire(&self.dials).await;
        Turn { _turn: acquire(&self.turns).await, _dial: Some(dial) }
    }

    pub(super) async fn look_up(&self, is_doubtful: bool) -> impl Send {
        let doubtful =
            if is_doubtful { Some(acquire(&self.doubtful_look_ups).await) } else { None };
        (doubtful, acquire(&self.look_ups).await)
    }
}

impl Turn<'_> {
    pub(super) async fn spend<T>(self, handshake: impl Future<Output = T>) -> T {
        let mut handshake = pin!(handshake);
        let in_turn = timeout(LONGEST_TURN, &mut handshake).await;
        drop(self);
        match in_turn {
            Ok(done) => done,
            Err(_) => handshake.await,
        }
    }
}

impl Addresses {
    pub(super) fn contains(&self, address: SocketAddr) -> bool {
        self.0.lock().contains_key(&address)
    }

    /// Until what it returns is dropped.
    pub(super) fn add(&self, address: SocketAddr) -> Listed {
        *self.0.lock().entry(address).or_default() += 1;
        Listed(self.clone(), address)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let Self(Addresses(counts), address) = self;
        let mut counts = counts.lock();
        let others = counts.remove(address).map_or(0, |count| count - 1);
        counts.extend((others > 0).then_some((*address, others)));
    }
}

async fn acquire(semaphore: &Semaphore) -> SemaphorePermit<'_> {
    semaphore.acquire().await.expect("it is never closed")
}
