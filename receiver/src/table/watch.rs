//! The lowest closed timestamp over a set of ranges, as it rises.
//!
//! A watch waits for one straggler at a time. It is also listed in the entry of each of its ranges,
//! so that any of them can end it meanwhile.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, OnceLock},
    task::{Poll, Wake, Waker},
};

use closedts_wire::{RangeId, Timestamp};
use futures_util::{Stream, stream, task::AtomicWaker};

use super::{Entry, Replica, Table};
use crate::Woken;

/// A watched range has no replica here, has begun a snapshot, or has taken part in a split or a
/// merge. Find the keys' ranges again, catch up from storage, and watch those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("range {0} was removed, skipped commands or changed its keys")]
pub struct WatchEnded(pub RangeId);

/// How a watch's ranges reach it.
#[derive(Default)]
pub(super) struct Ending {
    cause: OnceLock<WatchEnded>,
    task: AtomicWaker,
}

struct Watch {
    table: Arc<Table>,
    /// Each replica, and the watch's place in its entry.
    replicas: Vec<(Replica, usize)>,
    ending: Arc<Ending>,
    last: Timestamp,
}

impl Table {
    /// The lowest closed timestamp over the ranges, each time that it rises. A slow reader gets
    /// the newest. A watch of no ranges ends at once.
    pub fn watch(
        self: &Arc<Self>,
        ranges: &[RangeId],
    ) -> impl Stream<Item = Result<Timestamp, WatchEnded>> + use<> {
        let ending = Arc::<Ending>::default();
        let join = |&range: &RangeId| {
            let joined = self.join(range, &ending);
            joined.ok_or(WatchEnded(range)).inspect_err(|&gone| _ = ending.cause.set(gone)).ok()
        };
        let replicas = ranges.iter().map_while(join).collect();
        let watch = Watch { table: self.clone(), replicas, ending, last: Timestamp::NONE };
        stream::try_unfold(watch, Watch::next)
    }

    /// Ends the watches of a replica whose keys are changing. Call it before reporting the LAI that
    /// changed them, so that no watch gives a timestamp that holds only for the new keys.
    pub fn end_watches(&self, replica: Replica) -> Woken {
        let (ended, mut woken) = self.update_replica(replica, Entry::end_watches);
        woken.append(ended.unwrap_or_default());
        woken
    }

    fn join(&self, range: RangeId, ending: &Arc<Ending>) -> Option<(Replica, usize)> {
        let replica = self.replica(range)?;
        let (place, _) = self.update_replica(replica, |entry| {
            entry.serving()?;
            Some(entry.waiters.get_or_insert_default().watches.insert(ending.clone()))
        });
        Some((replica, place??))
    }
}

impl Entry {
    pub(super) fn end_watches(&mut self) -> Woken {
        let mut woken = Woken::default();
        for ending in self.waiters.iter_mut().flat_map(|waiters| waiters.watches.drain()) {
            _ = ending.cause.set(WatchEnded(self.range));
            woken.extend([Waker::from(ending)]);
        }
        woken
    }
}

impl Wake for Ending {
    fn wake(self: Arc<Self>) {
        self.task.wake();
    }
}

impl Watch {
    async fn next(mut self) -> Result<Option<(Timestamp, Self)>, WatchEnded> {
        let lowest = {
            let mut risen = pin!(self.risen());
            poll_fn(|context| {
                self.ending.task.register(context.waker());
                let risen = risen.as_mut().poll(context);
                // Read last: whatever ends the watch does so before its timestamps can be read.
                self.ending.cause.get().map_or(risen.map(Ok), |&ended| Poll::Ready(Err(ended)))
            })
            .await?
        };
        self.last = lowest.unwrap_or_default();
        Ok(lowest.map(|lowest| (lowest, self)))
    }

    async fn risen(&self) -> Option<Timestamp> {
        if self.last == Timestamp::MAX {
            return None;
        }
        for &(replica, _) in &self.replicas {
            self.table.wait(replica, self.last.next()).await;
        }
        // Read anew, since the first ones have moved on while the last were waited for.
        self.replicas.iter().map(|&(replica, _)| self.table.closed(replica)).min().flatten()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for &(replica, place) in &self.replicas {
            self.table.update_replica(replica, |entry| {
                let watches = &mut entry.waiters.as_mut()?.watches;
                // If the entry has ended its watches, the place may be another's by now.
                Arc::ptr_eq(watches.get(place)?, &self.ending).then(|| watches.remove(place))
            });
        }
    }
}
