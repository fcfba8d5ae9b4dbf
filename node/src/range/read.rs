//! The read path.

use std::{
    future::poll_fn,
    sync::atomic::Ordering::Relaxed,
    task::{Poll, Waker, ready},
    time::Instant,
};

use closedts_receiver::{Basis, Read, Refusal, Woken};
use closedts_wire::{Explanation, NodeId, Timestamp};
use futures_timer::Delay;
use futures_util::FutureExt;

use super::Range;
use crate::{Unavailable, blocking::block_on, clock::RECHECK, replica::Replica};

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
/// earlier ones that it could see. It does not wait for locks: the store checks its keys for those.
#[derive(Debug)]
#[must_use = "the read may not be served until it is ready"]
pub struct LeaseholderRead {
    pub(crate) range: Range,
    pub(crate) read: Read,
    /// The number of the last proposal when it was accepted. Later writes in its uncertainty interval are
    /// concurrent with it, so a busy range cannot starve it.
    proposed: u64,
    lease_sequence: u64,
    pub(crate) generation: u64,
    pub(crate) accepted: Timestamp,
    pub(crate) permit: Permit,
}

/// Proof that the leaseholder may serve a read, for [`Uncertainty::limits`](crate::Uncertainty::limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permit {
    pub(crate) node: NodeId,
    pub(crate) lease_start: Timestamp,
}

/// A read's place among those that wait. Dropping it gives the place up.
struct Waiting<'a> {
    range: &'a Range,
    ticket: u64,
}

impl Range {
    /// Says whether a read is served here as follower, here as leaseholder, or elsewhere.
    pub fn route(&self, read: &Read) -> Route {
        self.route_by(read, Basis::Resolved)
    }

    /// May this replica serve the read as a follower? If so, returns the newest timestamp that it can
    /// serve. A read that is served takes no lock and allocates nothing.
    #[inline(always)]
    pub fn check(&self, read: &Read) -> Result<Timestamp, Refusal> {
        self.check_by(read, Basis::Resolved)
    }

    /// The replica's closed timestamp. Unless the store has [`Locks`](crate::Locks), that is the newest
    /// that it can serve as a follower.
    #[inline]
    pub fn closed(&self) -> Timestamp {
        self.node.table.closed(self.replica_id).unwrap_or_default()
    }

    /// The closed timestamp, or just below the oldest of the store's [`Locks`](crate::Locks) if that is lower.
    #[inline]
    pub fn resolved(&self) -> Timestamp {
        self.node.table.servable(self.replica_id, Basis::Resolved).unwrap_or_default()
    }

    /// Why the replica has the closed timestamp that it has: the answer of `closedts explain`. It asks
    /// the transport, and so may block for a moment, or for 3 s if a sidecar hangs.
    pub fn explain(&self) -> Explanation {
        let explainer = self.node.explainer.lock().clone();
        explainer.and_then(|explain| explain(self.id)).unwrap_or_else(|| {
            let error = self.node.status.lock().error.clone();
            let why = error.map(|error| format!(": {error}")).unwrap_or_default();
            Explanation {
                applied: self.standing().map(|standing| standing.applied),
                closed: self.resolved(),
                source: "-".into(),
                cause: "no_transport".into(),
                sentence: format!(
                    "No transport answers this store, so only the log closes the range{why}."
                ),
                sender: None,
            }
        })
    }

    /// Like [`check`](Self::check), but waits until the deadline for the read's timestamp to close.
    /// It is cancel-safe, and needs tokio's timer.
    pub async fn wait(&self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        self.wait_by(read, deadline, Basis::Resolved).await
    }

    /// [`wait`](Self::wait), for a plain thread.
    pub fn wait_blocking(&self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        self.wait_blocking_by(read, deadline, Basis::Resolved)
    }

    /// [`wait`](Self::wait), with no deadline. It needs no runtime.
    pub async fn ready(&self, read: &Read) -> Result<Timestamp, Refusal> {
        self.ready_by(read, Basis::Resolved).await
    }

    pub(crate) async fn ready_by(&self, read: &Read, basis: Basis) -> Result<Timestamp, Refusal> {
        self.until_servable(read, basis).await;
        self.check_by(read, basis)
    }

    pub(crate) fn route_by(&self, read: &Read, basis: Basis) -> Route {
        let Err(follower) = self.check_uncounted(read, basis) else {
            return Route::Follower;
        };
        match self.with_now(|replica, now| self.accept(replica, read, now)) {
            Ok(read) => Route::Leaseholder(read),
            Err(leaseholder) => {
                self.node.refusals.count(&follower);
                Route::Redirect { follower, leaseholder }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn check_by(&self, read: &Read, basis: Basis) -> Result<Timestamp, Refusal> {
        self.check_uncounted(read, basis).inspect_err(|refusal| self.node.refusals.count(refusal))
    }

    pub(crate) async fn wait_by(
        &self,
        read: &Read,
        deadline: Instant,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        _ = tokio::time::timeout_at(deadline.into(), self.until_servable(read, basis)).await;
        self.check_by(read, basis)
    }

    pub(crate) fn wait_blocking_by(
        &self,
        read: &Read,
        deadline: Instant,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        block_on(self.until_servable(read, basis), deadline);
        self.check_by(read, basis)
    }

    #[inline(always)]
    pub(crate) fn check_uncounted(&self, read: &Read, basis: Basis) -> Result<Timestamp, Refusal> {
        self.node.check_clock(read)?;
        self.node.table.check(self.replica_id, read, basis)
    }

    /// The newest read that the store's own timestamp cache answers for. A floor that a command carries
    /// must cover it, since that cache does not go with the keys.
    pub(super) fn served(&self) -> Timestamp {
        let served = self.node.served.get().map(|served| served.get(self.replica_id.index()));
        served.map_or(Timestamp::NONE, |served| Timestamp(served.load(Relaxed)))
    }

    async fn until_servable(&self, read: &Read, basis: Basis) {
        // A clock that only awaits confirmation is likely to get it within the wait.
        let is_unconfirmed = || self.node.clock.with_timekeeper(|clock| clock.status().unconfirmed);
        while self.node.check_clock(read).is_err() && is_unconfirmed() {
            Delay::new(RECHECK).await;
        }
        if !matches!(
            self.check_uncounted(read, basis),
            Err(Refusal::LeaseholderOnly | Refusal::ClockNotTrusted)
        ) {
            self.node.table.wait(self.replica_id, read.limit(), basis).await;
        }
    }

    pub(crate) fn accept(
        &self,
        replica: &mut Replica,
        read: &Read,
        now: Timestamp,
    ) -> Result<LeaseholderRead, Unavailable> {
        let guard = &self.node.clock.guard;
        let has_bad_stamp = |lowest| read.has_uncertainty() && read.uncertainty_limit < lowest;
        let expiration =
            self.leads(replica, read.limit(), now).map_err(|unavailable| match unavailable {
                // The leaseholder would serve it at a stamp that may be wrong.
                Unavailable::LeaseholderIs(_) if has_bad_stamp(guard.lowest_served_limit()) => {
                    Unavailable::ClockNotTrusted
                }
                other => other,
            })?;
        // If the machine was paused, the lease may be another node's by now.
        let lowest = guard.lowest_served_limit_under(expiration);
        if lowest == Timestamp::MAX || has_bad_stamp(lowest) {
            return Err(Unavailable::ClockNotTrusted);
        }
        match self.node.served.get() {
            Some(served) => {
                _ = served.get(self.replica_id.index()).fetch_max(read.timestamp.0, Relaxed)
            }
            None => replica.raise_floor(read.timestamp),
        }
        Ok(LeaseholderRead {
            range: self.clone(),
            read: *read,
            proposed: replica.proposals_so_far(),
            lease_sequence: replica.lease_sequence(),
            generation: replica.generation(),
            accepted: now,
            permit: Permit { node: self.node.id, lease_start: replica.lease_start() },
        })
    }
}

impl LeaseholderRead {
    /// Waits for the writes that the read could see, for as long as the lease lasts. It is
    /// cancel-safe, and needs no runtime.
    pub async fn ready(&self) -> Result<Permit, Unavailable> {
        match self.try_ready() {
            Err(Unavailable::WritesInFlight) => {}
            done => return done,
        }
        let ticket = self.range.node.tickets.fetch_add(1, Relaxed);
        let _waiting = Waiting { range: &self.range, ticket };
        // No event marks the end of a lease on a node that is cut off.
        let mut recheck = Delay::new(RECHECK);
        poll_fn(|context| {
            loop {
                // It is swapped with the last one, so that neither is cloned or dropped under the lock.
                let mut waker = Some(context.waker().clone());
                match self.progress(Some((ticket, &mut waker)), |_| Some(self.permit)) {
                    Err(Unavailable::WritesInFlight) => ready!(recheck.poll_unpin(context)),
                    done => return Poll::Ready(done),
                }
                recheck = Delay::new(RECHECK);
            }
        })
        .await
    }

    /// [`ready`](Self::ready), for a plain thread.
    pub fn ready_blocking(&self, deadline: Instant) -> Result<Permit, Unavailable> {
        block_on(self.ready(), deadline).unwrap_or(Err(Unavailable::WritesInFlight))
    }

    /// [`ready`](Self::ready), for an event loop: fails with [`Unavailable::WritesInFlight`] until then.
    pub fn try_ready(&self) -> Result<Permit, Unavailable> {
        self.progress(None, |_| Some(self.permit))
    }

    /// Once no write is in the way, `finish` gives the result, unless it has more to wait for.
    pub(crate) fn progress<T>(
        &self,
        waiter: Option<(u64, &mut Option<Waker>)>,
        finish: impl FnOnce(&Replica) -> Option<T>,
    ) -> Result<T, Unavailable> {
        let mut woken_after_unlocking = Woken::default();
        self.range.with_now(|replica, now| {
            if replica.generation() != self.generation {
                return Err(Unavailable::RangeChanged);
            }
            let awaits_writes = replica.blocks_read(&self.read, self.proposed);
            if let Some(result) = (!awaits_writes).then(|| finish(replica)).flatten() {
                return Ok(result);
            }
            // Those writes may never apply here, and another node can serve the read by now.
            if replica.lease_sequence() != self.lease_sequence {
                return self.range.holds(replica, now).and(Err(Unavailable::RangeChanged));
            }
            if now >= self.range.node.expiration(replica.lease_kind()) {
                return Err(Unavailable::NoLease);
            }
            // Such a write may be lost, and no tick finds that out before its timestamp is due to close.
            if awaits_writes && now >= self.accepted + RECHECK {
                woken_after_unlocking = self.range.node.keeper.nudge(self.range.id);
            }
            // Under the same lock as the look above, so that no wake-up is lost in between.
            if let Some((ticket, waker)) = waiter {
                *waker = waker.take().and_then(|waker| replica.add_reader(ticket, waker));
            }
            Err(Unavailable::WritesInFlight)
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.range.with_any(|replica| replica.remove_reader(self.ticket));
    }
}
