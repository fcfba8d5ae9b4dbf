//! The HTTP server. It only reads.

use std::sync::Arc;

use axum::{
    Router, extract::State, http::header::CONTENT_TYPE, response::IntoResponse, routing::get,
};
use closedts_wire::limits;
use tokio::net::TcpListener;

use super::{Sidecar, listener::Limited, page};

/// Everything else is bound before this serves, so answering at all means ready.
pub async fn serve(sidecar: Arc<Sidecar>, listener: TcpListener) {
    let routes = Router::new()
        .route("/", get(page::status))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"));
    _ = axum::serve(Limited::new(listener, Some(limits::HTTP_IDLE)), routes.with_state(sidecar))
        .await;
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    let text = sidecar.metrics.render(&sidecar.status());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
