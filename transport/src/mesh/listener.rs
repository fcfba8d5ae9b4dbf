//! Answers the peers that call.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};
use tracing::warn;

use super::Mesh;
use crate::quic::{HANDSHAKE_TIMEOUT, Incoming, LinkHealth};

/// A caller that has waited longer might give up halfway, and is left to call again.
const LONGEST_WAIT: Duration = HANDSHAKE_TIMEOUT.saturating_sub(Duration::from_secs(2));

/// Ends when the endpoint closes.
pub(super) async fn listen(mesh: Arc<Mesh>) {
    // All refused callers share one record, so that no number of them can flood the log.
    let (refused, mut calls) = (Arc::new(Mutex::default()), JoinSet::new());
    loop {
        let incoming = tokio::select! {
            incoming = mesh.endpoint.accept() => incoming,
            Some(_) = calls.join_next() => continue,
        };
        let Some(incoming) = incoming else { return };
        let Some(permit) = mesh.budget.admit_caller() else {
            mesh.traffic.count_refusal("busy");
            continue;
        };
        let calling = (permit, mesh.budget.callers.add(incoming.address()));
        let (mesh, refused) = (mesh.clone(), refused.clone());
        calls.spawn(async move {
            answer(&mesh, incoming, &refused).await;
            drop(calling);
        });
    }
}

async fn answer(mesh: &Mesh, incoming: Incoming, refused: &Mutex<LinkHealth>) {
    let from = incoming.address();
    let turn = timeout(LONGEST_WAIT, mesh.budget.answer()).await.ok();
    let Some(turn) = turn.filter(|_| !mesh.budget.preferred_dials.contains(from)) else {
        return incoming.ignore();
    };
    match turn.spend(incoming.handshake()).await {
        Ok(link) => mesh.offer(link),
        // Anything but a refusal is a dial that its peer has given up.
        Err(error) => {
            let Some(reason) = error.refusal() else { return };
            mesh.traffic.count_refusal(reason);
            if refused.lock().fail(&error, Instant::now()) {
                warn!(%from, error = error.to_string(), "refused a peer");
            }
        }
    }
}
