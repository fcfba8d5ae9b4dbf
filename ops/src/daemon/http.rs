//! The HTTP server. It only reads.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use super::{Sidecar, listener::Limited, page};

pub async fn serve(sidecar: Arc<Sidecar>, listener: TcpListener) {
    let routes = Router::new()
        .route("/", get(page::status))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready));
    _ = axum::serve(Limited::evicting(listener), routes.with_state(sidecar)).await;
}

/// Everything else is bound before this serves, and only the socket's file can be lost after that.
async fn ready(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    match sidecar.socket.is_in_place() {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the file of api_socket is gone, so no store can attach\n",
        ),
    }
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    let text = sidecar.metrics.render(&sidecar.status());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
