//! The gRPC server.

use std::{convert::Infallible, sync::Arc};

use axum::serve::Listener;
use closedts_receiver::Receiver;
use closedts_sender::Sender;
use closedts_wire::api::{self, receiver_server::ReceiverServer, sender_server::SenderServer};
use closedts_wire::{RangeId, socket};
use futures_util::stream;
use tonic::{Request, Response};
use tracing::error;

use super::{Sidecar, listener::Limited, socket::ApiSocket};
use crate::admin::{self, admin_server::AdminServer};

pub async fn serve(sidecar: Arc<Sidecar>, listener: ApiSocket) {
    let connections = stream::unfold(Limited::refusing(listener), |mut listener| async {
        Some((Ok::<_, Infallible>(listener.accept().await.0), listener))
    });
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<SenderServer<Sender>>().await;
    health.set_serving::<ReceiverServer<Receiver>>().await;
    let attach = {
        let config = sidecar.config.borrow();
        sidecar.sender.attach_service(config.node, config.cluster.clone())
    };
    let server = socket::server()
        .add_service(attach)
        .add_service(health_service)
        .add_service(reflection().build_v1().expect("the descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are valid"))
        .add_service(sidecar.sender.service())
        .add_service(sidecar.receiver.service())
        .add_service(AdminServer::from_arc(sidecar));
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

#[tonic::async_trait]
impl admin::admin_server::Admin for Sidecar {
    async fn get_status(
        &self,
        _: Request<admin::StatusRequest>,
    ) -> tonic::Result<Response<admin::Status>> {
        Ok(Response::new(self.status()))
    }

    async fn explain(
        &self,
        request: Request<admin::ExplainRequest>,
    ) -> tonic::Result<Response<admin::Explanation>> {
        Ok(Response::new(self.explain_range(RangeId(request.get_ref().range_id), &self.status())))
    }
}
