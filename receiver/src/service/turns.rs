use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

/// Lets a stream replace the one before it, and start once that one has cleaned up.
#[derive(Default)]
pub(super) struct Turns {
    started: watch::Sender<u64>,
    current: Arc<Mutex<()>>,
}

impl Turns {
    /// Returns the turn, and a future that resolves when a newer stream wants it.
    pub(super) async fn take(&self) -> (OwnedMutexGuard<()>, impl Future<Output = ()> + use<>) {
        let mut mine = 0;
        self.started.send_modify(|started| {
            *started += 1;
            mine = *started;
        });
        let mut started = self.started.subscribe();
        let replaced = async move { _ = started.wait_for(|&newest| newest != mine).await };
        (self.current.clone().lock_owned().await, replaced)
    }
}
