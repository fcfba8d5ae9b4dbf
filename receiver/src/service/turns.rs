use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

/// Lets a stream replace the one before it, and start once that one has cleaned up.
#[derive(Default)]
pub(super) struct Turns {
    newest: watch::Sender<Turn>,
    current: Arc<Mutex<()>>,
}

/// Numbers the streams from 1.
pub(super) type Turn = u64;

impl Turns {
    /// Ends every earlier turn.
    pub(super) fn next(&self) -> Turn {
        let mut turn = 0;
        self.newest.send_modify(|newest| {
            *newest += 1;
            turn = *newest;
        });
        turn
    }

    pub(super) fn end(&self, turn: Turn) {
        self.newest.send_modify(|newest| *newest += Turn::from(*newest == turn));
    }

    pub(super) fn is_newest(&self, turn: Turn) -> bool {
        *self.newest.borrow() == turn
    }

    /// Waits until the earlier streams have dropped their guards.
    pub(super) async fn begin(&self) -> OwnedMutexGuard<()> {
        self.current.clone().lock_owned().await
    }

    pub(super) async fn ended(&self, turn: Turn) {
        _ = self.newest.subscribe().wait_for(|&newest| newest != turn).await;
    }
}
