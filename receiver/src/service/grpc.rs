//! Binds the calls to tonic.

use closedts_wire::{api, api::receiver_server::ReceiverServer, limits};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::Receiver;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

impl Receiver {
    /// The gRPC service for the store.
    pub fn service(&self) -> ReceiverServer<Self> {
        ReceiverServer::new(self.clone()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }
}

#[tonic::async_trait]
impl api::receiver_server::Receiver for Receiver {
    type ReportStream = Replies<api::ReportAck>;
    type CheckStreamStream = Replies<api::CheckResponse>;
    type WatchStream = Replies<api::Watermark>;
    type FollowStream = Replies<api::Update>;

    async fn report(
        &self,
        request: Request<Streaming<api::ReplicaReport>>,
    ) -> Reply<Self::ReportStream> {
        Ok(Response::new(Receiver::report(self.clone(), request.into_inner()).boxed()))
    }

    async fn check(&self, request: Request<api::CheckRequest>) -> Reply<api::CheckResponse> {
        Receiver::check(self, request.into_inner()).await.map(Response::new)
    }

    async fn check_stream(
        &self,
        requests: Request<Streaming<api::CheckRequest>>,
    ) -> Reply<Self::CheckStreamStream> {
        let receiver = self.clone();
        let responses = requests.into_inner().and_then(move |request| {
            let receiver = receiver.clone();
            async move { Receiver::check(&receiver, request).await }
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn negotiate(
        &self,
        request: Request<api::NegotiateRequest>,
    ) -> Reply<api::NegotiateResponse> {
        Receiver::negotiate(self, request.into_inner()).map(Response::new)
    }

    async fn watch(&self, request: Request<api::WatchRequest>) -> Reply<Self::WatchStream> {
        Ok(Response::new(Receiver::watch(self.clone(), request.into_inner())?.boxed()))
    }

    async fn audit(
        &self,
        request: Request<Streaming<api::AppliedWrites>>,
    ) -> Reply<api::AuditEnded> {
        Receiver::audit(self, request.into_inner())
            .await
            .map(|()| Response::new(api::AuditEnded {}))
    }

    async fn follow(&self, _: Request<api::FollowRequest>) -> Reply<Self::FollowStream> {
        Ok(Response::new(Receiver::follow(self.clone())?.boxed()))
    }
}
