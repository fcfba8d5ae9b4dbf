//! The `Negotiate` and `Watch` calls.

use std::pin::pin;

use closedts_wire::{RangeId, Timestamp, api, runtime};
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tonic::Status;

use super::{Receiver, check::limit_batch};
use crate::{Refusal, TooStale, WatchEnded};

impl Receiver {
    pub(super) fn negotiate(
        &self,
        request: api::NegotiateRequest,
    ) -> Result<api::NegotiateResponse, Status> {
        let ranges = range_set(request.range_ids)?;
        let table = self.table().ok_or(TooStale { range: ranges[0], refusal: Refusal::NoReplica });
        let negotiated =
            runtime::work(ranges.len(), || table?.negotiate(&ranges, Timestamp(request.oldest)));
        Ok(match negotiated {
            Ok(timestamp) => {
                api::NegotiateResponse { timestamp: timestamp.0, ..Default::default() }
            }
            Err(TooStale { range, refusal }) => api::NegotiateResponse {
                timestamp: 0,
                stale_range_id: range.0,
                verdict: Some(refusal.into()),
            },
        })
    }

    pub(super) fn watch(
        self,
        request: api::WatchRequest,
    ) -> Result<impl Stream<Item = Result<api::Watermark, Status>>, Status> {
        let (ranges, permit) = (range_set(request.range_ids)?, self.admit_waiter()?);
        let (watermarks, mut stream) = mpsc::channel(1);
        tokio::spawn(async move {
            let _permit = permit;
            tokio::select! {
                () = watermarks.closed() => {}
                () = self.send_watermarks(&ranges, &watermarks) => {}
            }
        });
        Ok(futures_util::stream::poll_fn(move |context| stream.poll_recv(context)))
    }

    /// The next one is read only once there is room for it, so a slow store gets the newest.
    async fn send_watermarks(
        &self,
        ranges: &[RangeId],
        watermarks: &mpsc::Sender<Result<api::Watermark, Status>>,
    ) {
        let no_replica =
            |range: RangeId| Status::not_found(format!("range {range} has no replica here"));
        let mut lowest = pin!(runtime::work(ranges.len(), || self.0.table.watch(ranges)));
        while let Ok(room) = watermarks.reserve().await
            && let Some(lowest) = lowest.next().await
        {
            room.send(match (lowest, self.table()) {
                (Ok(closed), Some(_)) => Ok(api::Watermark { closed: closed.0 }),
                (Ok(_), None) => Err(no_replica(ranges[0])),
                (Err(WatchEnded(range)), _) => Err(no_replica(range)),
            });
        }
    }
}

fn range_set(ids: Vec<u64>) -> Result<Vec<RangeId>, Status> {
    limit_batch(ids.len())?;
    if ids.is_empty() {
        return Err(Status::invalid_argument("name at least one range"));
    }
    Ok(ids.into_iter().map(RangeId).collect())
}
