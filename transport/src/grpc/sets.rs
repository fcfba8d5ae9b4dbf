//! The `Negotiate` and `Watch` calls.

use closedts_receiver::{Basis, Refusal, TooStale, WatchEnded};
use closedts_wire::{RangeId, Timestamp, api};
use futures_util::{Stream, StreamExt, stream};
use tonic::Status;

use super::{
    Api,
    check::{limit_batch, refused},
};

impl Api {
    pub(super) async fn negotiate(
        &self,
        request: api::NegotiateRequest,
    ) -> Result<api::NegotiateResponse, Status> {
        let (ranges, basis) =
            (range_set(request.range_ids)?, Basis::ignoring_locks_if(request.ignore_locks));
        // If the store is silent, the refusal is NO_REPLICA.
        _ = self.parts.receiving.ask_store(ranges.iter().copied()).await;
        let (size, receiving) = (ranges.len(), self.parts.receiving.clone());
        let negotiate = move || match receiving.replicas() {
            Some(table) => table.negotiate(&ranges, Timestamp(request.oldest), basis),
            None => Err(TooStale { range: ranges[0], refusal: Refusal::NoReplica }),
        };
        let negotiated = self.bulk.work(size, negotiate).await;
        Ok(match negotiated {
            Ok(timestamp) => {
                api::NegotiateResponse { timestamp: timestamp.0, ..Default::default() }
            }
            Err(TooStale { range, refusal }) => api::NegotiateResponse {
                timestamp: 0,
                stale_range_id: range.0,
                verdict: Some(refused(refusal)),
            },
        })
    }

    /// The next item is read only once the store can take it, so a slow one gets the newest.
    pub(super) async fn watch(
        self,
        request: api::WatchRequest,
    ) -> Result<impl Stream<Item = Result<api::Watermark, Status>>, Status> {
        let (ranges, basis) =
            (range_set(request.range_ids)?, Basis::ignoring_locks_if(request.ignore_locks));
        let permit = self.parts.waiters.admit(ranges.len())?;
        let asked = self.parts.receiving.ask_store(ranges.iter().copied()).await;
        asked.map_err(|unanswered| Status::unavailable(unanswered.to_string()))?;
        let (size, first, table) = (ranges.len(), ranges[0], self.parts.receiving.table.clone());
        // Starting and ending a watch each visit every range.
        let watch =
            self.bulk.work(size, move || (Box::pin(table.watch(&ranges, basis)), permit)).await;
        let mut watch = self.bulk.dropped_in_turn(size, watch);
        let lowest = stream::poll_fn(move |context| watch.get().0.poll_next_unpin(context));
        let no_replica =
            |range: RangeId| Status::not_found(format!("range {range} has no replica here"));
        Ok(lowest.map(move |lowest| match (lowest, self.parts.receiving.replicas()) {
            (Ok(closed), Some(_)) => Ok(api::Watermark { closed: closed.0 }),
            (Ok(_), None) => Err(no_replica(first)),
            (Err(WatchEnded(range)), _) => Err(no_replica(range)),
        }))
    }
}

fn range_set(ids: Vec<u64>) -> Result<Vec<RangeId>, Status> {
    limit_batch(ids.len())?;
    if ids.is_empty() {
        return Err(Status::invalid_argument("name at least one range"));
    }
    Ok(ids.into_iter().map(RangeId).collect())
}
