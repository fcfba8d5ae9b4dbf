//! Questions about several ranges at once.

use closedts_wire::{RangeId, Timestamp};
use futures_util::{Stream, stream};

use super::{Replica, Table};
use crate::{Read, Refusal};

/// A range that keeps a set from being served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("range {range}: {refusal}")]
pub struct TooStale {
    /// The range.
    pub range: RangeId,
    /// Why it cannot serve.
    pub refusal: Refusal,
}

impl Table {
    /// The newest timestamp that every range can serve, which is not older than `oldest`.
    /// With no ranges, that is [`Timestamp::MAX`].
    pub fn negotiate(&self, ranges: &[RangeId], oldest: Timestamp) -> Result<Timestamp, TooStale> {
        let read = Read::at(oldest.max(Timestamp::NONE.next()));
        ranges.iter().try_fold(Timestamp::MAX, |lowest, &range| {
            let closed =
                self.check_range(range, &read).map_err(|refusal| TooStale { range, refusal });
            Ok(lowest.min(closed?))
        })
    }

    /// The lowest closed timestamp over the ranges, each time that it rises. A slow reader gets
    /// the newest. The stream ends with an error when one of the ranges has no replica.
    pub fn watch(
        &self,
        ranges: &[RangeId],
    ) -> impl Stream<Item = Result<Timestamp, TooStale>> + use<'_> {
        let replicas: Vec<_> = ranges.iter().map(|&range| (range, self.replica(range))).collect();
        stream::try_unfold((replicas, Timestamp::NONE), move |(replicas, last)| async move {
            if replicas.is_empty() || last == Timestamp::MAX {
                return Ok(None);
            }
            // The first pass may wait long, and what it read meanwhile is no longer the newest.
            self.lowest_above(&replicas, last).await?;
            let lowest = self.lowest_above(&replicas, last).await?;
            Ok(Some((lowest, (replicas, lowest))))
        })
    }

    async fn lowest_above(
        &self,
        replicas: &[(RangeId, Option<Replica>)],
        last: Timestamp,
    ) -> Result<Timestamp, TooStale> {
        let mut lowest = Timestamp::MAX;
        for &(range, replica) in replicas {
            let closed = self.closed_above(replica, last).await;
            lowest = lowest.min(closed.ok_or(TooStale { range, refusal: Refusal::NoReplica })?);
        }
        Ok(lowest)
    }

    async fn closed_above(&self, replica: Option<Replica>, last: Timestamp) -> Option<Timestamp> {
        let replica = replica?;
        while self.replica_in(replica.slot) == Some(replica) {
            match self.closed(replica) {
                Some(closed) if closed > last => return Some(closed),
                _ => self.wait(replica, last.next()).await,
            }
        }
        None
    }
}
