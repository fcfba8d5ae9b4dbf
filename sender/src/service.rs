//! The `Publish` call.

use std::time::Instant;

use closedts_wire::{api, api::sender_server::SenderServer, limits};
use metrics::{counter, histogram};
use tokio::{
    sync::{mpsc, watch},
    time::{Interval, MissedTickBehavior},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::{info, warn};

use crate::{Policies, Sender};

type Ticks = mpsc::Sender<Result<api::Tick, Status>>;

impl Sender {
    /// The gRPC service for the store.
    pub fn service(&self) -> SenderServer<Self> {
        SenderServer::new(self.clone()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }

    async fn serve_call(
        &self,
        mut call: watch::Receiver<u64>,
        mut promises: Streaming<api::Promise>,
        ticks: &Ticks,
    ) -> Result<(), Status> {
        let tick_seconds = histogram!("closedts_tick_duration_seconds");
        let mut policies = self.0.policies.subscribe();
        let mut interval = interval(&policies.borrow());
        let mut answered = false;
        offer(ticks, self.tick());
        loop {
            tokio::select! {
                biased;
                _ = call.changed() => return Err(Status::aborted("a newer Publish call began")),
                Ok(()) = policies.changed() => interval = self::interval(&policies.borrow()),
                _ = interval.tick() => answered = answered && !offer(ticks, self.tick()),
                promise = promises.message() => {
                    let Some(promise) = promise? else { return Ok(()) };
                    let start = Instant::now();
                    self.publish(&call, promise).map_err(|error| {
                        counter!("closedts_promises_refused_total").increment(1);
                        warn!(%error, "refused a Promise");
                        Status::invalid_argument(error.to_string())
                    })?;
                    tick_seconds.record(start.elapsed());
                    answered = true;
                }
            }
        }
    }
}

#[tonic::async_trait]
impl api::sender_server::Sender for Sender {
    type PublishStream = ReceiverStream<Result<api::Tick, Status>>;

    async fn publish(
        &self,
        request: Request<Streaming<api::Promise>>,
    ) -> Result<Response<Self::PublishStream>, Status> {
        let (sender, call) = (self.clone(), self.begin_call());
        let (ticks, stream) = mpsc::channel(2);
        tokio::spawn(async move {
            info!("store attached");
            match sender.serve_call(call, request.into_inner(), &ticks).await {
                Ok(()) => info!("store detached"),
                Err(status) => {
                    info!(reason = status.message(), "store detached");
                    _ = ticks.try_send(Err(status));
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

/// Sends a tick unless the store has not read the last one. One place stays free for the status
/// that ends the call.
fn offer(ticks: &Ticks, tick: api::Tick) -> bool {
    ticks.capacity() > 1 && ticks.try_send(Ok(tick)).is_ok()
}

fn interval(policies: &Policies) -> Interval {
    let period = policies.interval();
    let mut interval = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
    interval
}
