//! The gRPC server. Protobuf messages become plain values here, and go no further.

mod attach;
mod binding;
mod check;
mod follow;
mod on_request;
mod publish;
mod relay;
mod report;
mod sets;
mod socket;
mod waiters;

use std::{convert::Infallible, sync::Arc};

use axum::serve::Listener;
use closedts_wire::{
    api::{
        self, node_server::NodeServer, receiver_server::ReceiverServer, sender_server::SenderServer,
    },
    limits,
};
use futures_util::stream;
use parking_lot::Mutex;
use tonic::Status;
use tracing::error;

pub(crate) use self::{
    socket::{ApiSocket, SocketFile},
    waiters::Waiters,
};
use crate::{
    admin::{self, admin_server::AdminServer},
    bulk::OneAtATime,
    limited::Limited,
    transport::Parts,
};

/// Serves every call.
#[derive(Clone)]
struct Api {
    parts: Arc<Parts>,
    /// For calls that name many ranges.
    bulk: OneAtATime,
    refused_stores: Arc<Mutex<attach::RefusalLog>>,
    /// A permit for each `Follow` call.
    follow_calls: Arc<tokio::sync::Semaphore>,
}

pub(crate) async fn serve(parts: Arc<Parts>, listener: ApiSocket) {
    let connections = stream::unfold(Limited::refusing(listener), |mut listener| async {
        Some((Ok::<_, Infallible>(listener.accept().await.0), listener))
    });
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<SenderServer<Api>>().await;
    health.set_serving::<ReceiverServer<Api>>().await;
    let follow_calls = Arc::new(tokio::sync::Semaphore::new(limits::FOLLOW_STREAMS));
    let api =
        Api { parts, bulk: OneAtATime::default(), refused_stores: Arc::default(), follow_calls };
    let server = closedts_wire::grpc::server()
        .add_service(NodeServer::new(api.clone()))
        .add_service(health_service)
        .add_service(reflection().build_v1().expect("the descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are valid"))
        .add_service(
            SenderServer::new(api.clone()).max_decoding_message_size(limits::MESSAGE_BYTES),
        )
        .add_service(
            ReceiverServer::new(api.clone()).max_decoding_message_size(limits::MESSAGE_BYTES),
        )
        .add_service(AdminServer::new(api));
    if let Err(error) = server.serve_with_incoming(connections).await {
        error!(%error, "the gRPC server failed");
    }
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    let descriptors = [api::DESCRIPTORS, admin::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
    descriptors.into_iter().fold(tonic_reflection::server::Builder::configure(), |builder, set| {
        builder.register_encoded_file_descriptor_set(set)
    })
}

/// What a second store is told, which would otherwise replace the one that the transport runs in.
const EMBEDDED: &str = "this transport is embedded in its store, and takes no other";

fn replaced(call: &str) -> Status {
    Status::aborted(format!("a newer {call} call began"))
}
