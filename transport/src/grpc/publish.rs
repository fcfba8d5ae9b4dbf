//! The `Publish` call.

use closedts_wire::{Interner, api};
use futures_util::Stream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use tracing::info;

use super::{Api, EMBEDDED, replaced};
use crate::{bulk, sending::Publishing};

type Ticks = mpsc::Sender<Result<api::Tick, Status>>;

impl Api {
    pub(super) fn publish(
        &self,
        promises: Streaming<api::Promise>,
    ) -> Result<impl Stream<Item = Result<api::Tick, Status>> + use<>, Status> {
        if self.parts.is_embedded() {
            return Err(Status::failed_precondition(EMBEDDED));
        }
        let publishing = Publishing::begin(&self.parts.sending);
        let (ticks, stream) = mpsc::channel(2);
        tokio::spawn(async move {
            info!("store attached");
            match serve(publishing, promises, &ticks).await {
                Ok(()) => info!("store detached"),
                Err(status) => {
                    info!(reason = status.message(), "store detached");
                    _ = ticks.try_send(Err(status));
                }
            }
        });
        Ok(ReceiverStream::new(stream))
    }
}

async fn serve(
    mut publishing: Publishing,
    mut promises: Streaming<api::Promise>,
    ticks: &Ticks,
) -> Result<(), Status> {
    let mut settings = Interner::default();
    loop {
        tokio::select! {
            biased;
            tick = publishing.next_tick() => {
                let tick = tick.ok_or_else(|| replaced("Publish"))?;
                // One place stays free for the status that ends the call.
                if ticks.capacity() <= 1 || ticks.try_send(Ok(tick.into())).is_err() {
                    publishing.skip_tick();
                }
            }
            promise = promises.message() => {
                let Some(promise) = promise? else { return Ok(()) };
                let reply = bulk::work(promise.ranges.len(), || promise.into_reply(&mut settings));
                publishing.publish(reply).map_err(|error| Status::invalid_argument(error.to_string()))?;
            }
        }
    }
}
