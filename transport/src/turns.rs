//! The newest stream wins: a store's new one ends its old one, which may be half dead.

use std::{sync::Arc, time::Instant};

use closedts_wire::Evictions;
use parking_lot::Mutex;
use tokio::sync::{self, watch};

/// Streams of one kind, of which only the newest counts.
#[derive(Clone, Default)]
pub(crate) struct Turns(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: watch::Sender<State>,
    /// Held by a stream that has state to clean up.
    in_use: sync::Mutex<()>,
    evictions: Mutex<Evictions>,
}

#[derive(Default, PartialEq)]
struct State {
    /// How many turns have been taken, which is the newest one's number.
    taken: u64,
    is_open: bool,
}

/// One stream's turn. It ends when it is dropped, or when a newer one is taken.
pub(crate) struct Turn {
    turns: Turns,
    number: u64,
}

impl Turns {
    /// Ends the open turn, if there is one.
    pub(crate) fn take(&self) -> Turn {
        let mut number = 0;
        self.0.state.send_modify(|state| {
            if state.is_open {
                self.0.evictions.lock().record(Instant::now());
            }
            number = state.taken + 1;
            *state = State { taken: number, is_open: true };
        });
        Turn { turns: self.clone(), number }
    }

    pub(crate) fn is_taken(&self) -> bool {
        self.0.state.borrow().is_open
    }

    /// Whether the turn with this [number](Turn::number) has yet to end.
    pub(crate) fn is_open(&self, number: u64) -> bool {
        *self.0.state.borrow() == State { taken: number, is_open: true }
    }

    /// Whether two callers keep ending each other's turns.
    pub(crate) fn is_contested(&self) -> bool {
        self.0.evictions.lock().is_rivalry(Instant::now())
    }
}

impl Turn {
    /// Turns are numbered from 1.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn is_open(&self) -> bool {
        self.turns.is_open(self.number)
    }

    pub(crate) fn end(&self) {
        self.turns.0.state.send_modify(|state| state.is_open &= state.taken != self.number);
    }

    pub(crate) async fn ended(&self) {
        let open = State { taken: self.number, is_open: true };
        _ = self.turns.0.state.subscribe().wait_for(|state| *state != open).await;
    }

    /// Waits until the earlier streams have cleaned up, and dropped what this gave them.
    pub(crate) async fn after_earlier_ones(&self) -> sync::MutexGuard<'_, ()> {
        self.turns.0.in_use.lock().await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}
