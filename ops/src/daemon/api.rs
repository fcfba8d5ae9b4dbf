//! The gRPC server.

use std::{convert::Infallible, sync::Arc, time::Duration};

use closedts_receiver::Receiver;
use closedts_sender::Sender;
use closedts_wire::RangeId;
use closedts_wire::api::{self, receiver_server::ReceiverServer, sender_server::SenderServer};
use futures_util::stream;
use tokio::net::UnixListener;
use tonic::{Request, Response, transport::Server};
use tracing::error;

use super::Sidecar;
use crate::admin::{self, admin_server::AdminServer};

/// After an error such as running out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(sidecar: Arc<Sidecar>, listener: UnixListener) {
    let connections = stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok((connection, _)) => return Some((Ok::<_, Infallible>(connection), listener)),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    });
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<SenderServer<Sender>>().await;
    health.set_serving::<ReceiverServer<Receiver>>().await;
    let server = Server::builder()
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
