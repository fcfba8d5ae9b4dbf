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

use super::page;
use crate::{bulk, limited::Limited, transport::Parts};

pub(crate) async fn serve_pages(parts: Arc<Parts>, listener: TcpListener) {
    let routes = Router::new()
        .route("/", get(page::status))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready));
    _ = axum::serve(Limited::evicting(listener), routes.with_state(parts)).await;
}

/// Everything else is bound before this serves, and only the socket's file can be lost after that.
async fn ready(State(parts): State<Arc<Parts>>) -> impl IntoResponse {
    match parts.socket.as_ref().is_none_or(|socket| socket.is_in_place()) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the file of api_socket is gone, so no store can attach\n",
        ),
    }
}

async fn metrics(State(parts): State<Arc<Parts>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], bulk::aside(|| parts.metrics()))
}
