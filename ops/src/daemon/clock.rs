//! Looks at the clock when nothing else does, and logs how it stands.

use std::sync::Arc;

use closedts_wire::clock::{COMPARE_EVERY, ClockStatus};

use super::Sidecar;

pub async fn watch(sidecar: Arc<Sidecar>) {
    let mut logged = ClockStatus::default();
    loop {
        let has_store = sidecar.sender.has_store() || sidecar.receiver.has_store();
        let status = {
            let mut clock = sidecar.clock.now();
            clock.judge(has_store);
            clock.status()
        };
        status.log_changes(&std::mem::replace(&mut logged, status));
        tokio::time::sleep(COMPARE_EVERY).await;
    }
}
