//! The read path.

use std::time::Instant;

use closedts_receiver::{Read, Refusal};
use closedts_wire::{Lai, NodeId, Timestamp};
use event_listener::EventListener;

use super::Range;
use crate::{Unavailable, blocking::block_on, live::Live};

/// Where a read is served. In either place here, take the storage snapshot next, and then check in
/// that snapshot that the keys belong to the range.
#[derive(Debug)]
#[must_use]
pub enum Route {
    /// Here, at once: the read's timestamp is closed.
    Follower,
    /// Here, as leaseholder, once it is ready.
    Leaseholder(LeaseholderRead),
    /// Not here, or not yet.
    Redirect {
        /// Why not as a follower.
        follower: Refusal,
        /// Why not as leaseholder, and who that is.
        leaseholder: Unavailable,
    },
}

/// A read that the leaseholder has accepted. Every later write lands above it, and it waits for the
/// earlier ones that it could see.
#[derive(Debug)]
#[must_use = "the read may not be served until it is ready"]
pub struct LeaseholderRead {
    range: Range,
    read: Read,
    /// The last LAI proposed when it was accepted. Later writes in its uncertainty interval are
    /// concurrent with it, so a busy range cannot starve it.
    proposed: Lai,
    generation: u64,
    permit: Permit,
}

/// Proof that the leaseholder may serve a read, for [`Uncertainty::limits`](crate::Uncertainty::limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permit {
    pub(crate) node: NodeId,
    pub(crate) lease_start: Timestamp,
}

enum Progress {
    Ready(Permit),
    Waiting(EventListener),
}

impl Range {
    /// Says whether a read is served here as follower, here as leaseholder, or elsewhere.
    pub fn route(&self, read: &Read) -> Route {
        let Err(follower) = self.node.table.check(self.replica, read) else {
            return Route::Follower;
        };
        match self.with(|live| self.accept(live, read)) {
            Ok(read) => Route::Leaseholder(read),
            Err(leaseholder) => {
                self.node.refusals.count(&follower);
                Route::Redirect { follower, leaseholder }
            }
        }
    }

    /// May this replica serve the read as a follower? If so, returns its closed timestamp.
    /// A read that is served takes no lock and allocates nothing.
    #[inline(always)]
    pub fn check(&self, read: &Read) -> Result<Timestamp, Refusal> {
        self.node
            .table
            .check(self.replica, read)
            .inspect_err(|refusal| self.node.refusals.count(refusal))
    }

    /// The newest timestamp that this replica can serve as a follower.
    #[inline]
    pub fn closed(&self) -> Timestamp {
        self.node.table.closed(self.replica).unwrap_or_default()
    }

    /// Like [`check`](Self::check), but waits until the deadline for the read's timestamp to close.
    /// It is cancel-safe, and needs tokio's timer.
    pub async fn wait(&self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        _ = tokio::time::timeout_at(deadline.into(), self.until_closed(read)).await;
        self.check(read)
    }

    /// [`wait`](Self::wait), for a plain thread.
    pub fn wait_blocking(&self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        block_on(self.until_closed(read), deadline);
        self.check(read)
    }

    async fn until_closed(&self, read: &Read) {
        if self.node.table.check(self.replica, read) != Err(Refusal::LeaseholderOnly) {
            self.node.table.wait(self.replica, read.limit()).await;
        }
    }

    fn accept(&self, live: &mut Live, read: &Read) -> Result<LeaseholderRead, Unavailable> {
        self.leads(live, read.limit())?;
        live.floor = live.floor.max(read.timestamp);
        let last_proposed = live.busy.as_ref().and_then(|busy| busy.proposed.back());
        Ok(LeaseholderRead {
            range: self.clone(),
            read: *read,
            proposed: last_proposed.map_or(live.applied.lai, |last| last.lai),
            generation: live.generation,
            permit: Permit { node: self.node.id, lease_start: live.lease_start },
        })
    }
}

impl LeaseholderRead {
    /// Waits for the writes that the read could see. It is cancel-safe, and needs no runtime.
    pub async fn ready(&self) -> Result<Permit, Unavailable> {
        loop {
            match self.progress()? {
                Progress::Ready(permit) => return Ok(permit),
                Progress::Waiting(settled) => settled.await,
            }
        }
    }

    /// [`ready`](Self::ready), for a plain thread.
    pub fn ready_blocking(&self, deadline: Instant) -> Result<Permit, Unavailable> {
        block_on(self.ready(), deadline).unwrap_or(Err(Unavailable::WritesInFlight))
    }

    /// [`ready`](Self::ready), for an event loop: fails with [`Unavailable::WritesInFlight`] until then.
    pub fn try_ready(&self) -> Result<Permit, Unavailable> {
        match self.progress()? {
            Progress::Ready(permit) => Ok(permit),
            Progress::Waiting(_) => Err(Unavailable::WritesInFlight),
        }
    }

    fn progress(&self) -> Result<Progress, Unavailable> {
        self.range.with(|live| {
            if live.generation != self.generation {
                return Err(Unavailable::RangeChanged);
            }
            let Some(busy) = &mut live.busy else { return Ok(Progress::Ready(self.permit)) };
            let Read { timestamp, .. } = self.read;
            let blocked = busy.evaluating.bound() <= timestamp
                || busy.proposed.iter().any(|write| {
                    let could_see = write.reshapes || write.at <= self.read.limit();
                    write.at <= timestamp || (write.lai <= self.proposed && could_see)
                });
            Ok(match blocked {
                true => Progress::Waiting(busy.settled.get_or_insert_default().listen()),
                false => Progress::Ready(self.permit),
            })
        })
    }
}
