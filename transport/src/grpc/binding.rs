//! Binds the calls to tonic. Those that need more than a few lines have a file each.

use closedts_wire::{RangeId, api};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use crate::{admin, receiving::Auditing};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl api::node_server::Node for Api {
    type AttachStream = Replies<api::PeerClocks>;
    type RelayStream = Replies<api::PeerMessage>;

    async fn attach(
        &self,
        request: Request<Streaming<api::AttachRequest>>,
    ) -> Reply<Self::AttachStream> {
        Ok(Response::new(Api::attach(self.clone(), request.into_inner()).boxed()))
    }

    async fn relay(
        &self,
        request: Request<Streaming<api::PeerMessage>>,
    ) -> Reply<Self::RelayStream> {
        Ok(Response::new(Api::relay(self, request.into_inner())?.boxed()))
    }

    async fn explain(&self, request: Request<api::ExplainRequest>) -> Reply<api::Explanation> {
        Ok(Response::new(self.parts.explain(RangeId(request.get_ref().range_id)).await.into()))
    }
}

#[tonic::async_trait]
impl api::sender_server::Sender for Api {
    type PublishStream = Replies<api::Tick>;

    async fn publish(
        &self,
        request: Request<Streaming<api::Promise>>,
    ) -> Reply<Self::PublishStream> {
        Ok(Response::new(Api::publish(self, request.into_inner())?.boxed()))
    }
}

#[tonic::async_trait]
impl api::receiver_server::Receiver for Api {
    type ReportStream = Replies<api::ReportAck>;
    type CheckStreamStream = Replies<api::CheckResponse>;
    type WatchStream = Replies<api::Watermark>;
    type FollowStream = Replies<api::Update>;

    async fn report(
        &self,
        request: Request<Streaming<api::ReplicaReport>>,
    ) -> Reply<Self::ReportStream> {
        Ok(Response::new(Api::report(self.clone(), request.into_inner())?.boxed()))
    }

    async fn check(&self, request: Request<api::CheckRequest>) -> Reply<api::CheckResponse> {
        Api::check(self, request.into_inner()).await.map(Response::new)
    }

    async fn check_stream(
        &self,
        requests: Request<Streaming<api::CheckRequest>>,
    ) -> Reply<Self::CheckStreamStream> {
        let api = self.clone();
        let responses = requests.into_inner().and_then(move |request| {
            let api = api.clone();
            async move { Api::check(&api, request).await }
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn negotiate(
        &self,
        request: Request<api::NegotiateRequest>,
    ) -> Reply<api::NegotiateResponse> {
        Api::negotiate(self, request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<api::WatchRequest>) -> Reply<Self::WatchStream> {
        Ok(Response::new(Api::watch(self.clone(), request.into_inner()).await?.boxed()))
    }

    async fn audit(
        &self,
        request: Request<Streaming<api::AppliedWrites>>,
    ) -> Reply<api::AuditEnded> {
        let (auditing, mut batches) =
            (Auditing::start(&self.parts.receiving), request.into_inner());
        while let Some(batch) = batches.message().await? {
            auditing.audit(batch.into());
        }
        Ok(Response::new(api::AuditEnded {}))
    }

    async fn follow(&self, request: Request<api::FollowRequest>) -> Reply<Self::FollowStream> {
        Ok(Response::new(Api::follow(self, request.into_inner())?.boxed()))
    }
}

#[tonic::async_trait]
impl admin::admin_server::Admin for Api {
    async fn get_status(&self, _: Request<admin::StatusRequest>) -> Reply<admin::Status> {
        Ok(Response::new(self.parts.status()))
    }

    async fn explain(&self, request: Request<admin::ExplainRequest>) -> Reply<admin::Explanation> {
        let range = RangeId(request.get_ref().range_id);
        Ok(Response::new(self.parts.explain_to_operator(range).await))
    }
}
