use std::{
    sync::atomic::Ordering::Relaxed,
    task::{Poll, Waker},
};

use closedts_receiver::{Basis, Read};
use closedts_wire::{Closed, Declined, Lai, Promise, Timestamp};

use crate::{LeaseholderRead, Range, Unavailable, Uncertainty, replica::Replica};

/// A request that this node has accepted as leaseholder. It waits for the writes and the locks that the
/// read could see.
pub(super) struct Accepted {
    read: LeaseholderRead,
    basis: Basis,
    /// Every earlier write that it could see has applied by this LAI, once that is known.
    settled: Option<Lai>,
    /// Its place among the replica's waiting reads, once it has had to wait.
    ticket: Option<u64>,
}

impl Accepted {
    /// A read with no timestamp is of `now`, which was read after the request came.
    pub(super) fn new(
        range: &Range,
        read: &Read,
        basis: Basis,
        now: Timestamp,
    ) -> Result<Self, Declined> {
        let node = &range.node;
        let read = match read.timestamp {
            Timestamp::NONE => {
                let present =
                    Uncertainty::server_stamped(node.id, now, node.clock.max_offset()).read_at(now);
                // A renewal is not enough here: the stamp may be used for other leaseholders' ranges too.
                node.check_clock(&present).map(|()| present).or(Err(Declined::NoLease))?
            }
            _ => *read,
        };
        let read = range.with(|replica| {
            let accepted = range.accept(replica, &read, now)?;
            // Even if the store has a timestamp cache, since that never hears of this read.
            replica.raise_floor(read.timestamp);
            Ok(accepted)
        });
        Ok(Self { read: read.map_err(declined)?, basis, settled: None, ticket: None })
    }

    pub(super) fn accepted_at(&self) -> Timestamp {
        self.read.accepted
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Result<Closed, Declined>> {
        let Self { read, basis, settled, ticket } = self;
        let LeaseholderRead { range, generation, accepted, permit, .. } = &*read;
        // Under the replica's lock, so the locks are those at the applied LAI.
        let mut answer = |replica: &Replica| {
            let earlier = *settled.get_or_insert(replica.applied().lai);
            let is_locked = (*basis == Basis::Resolved)
                .then(|| range.node.is_locked(range.replica_id, &read.read, earlier))
                .flatten();
            (is_locked != Some(true)).then(|| Closed {
                promise: Promise { lai: replica.applied().lai, closed: read.read.timestamp },
                uncertainty_limit: read.read.uncertainty_limit,
                generation: *generation,
                clock: *accepted,
                lease_start: permit.lease_start,
                awaited_locks: is_locked.is_some(),
            })
        };
        let mut outcome = read.progress(None, &mut answer);
        if outcome == Err(Unavailable::WritesInFlight) {
            let ticket = *ticket.get_or_insert_with(|| range.node.tickets.fetch_add(1, Relaxed));
            outcome = read.progress(Some((ticket, &mut Some(waker.clone()))), answer);
        }
        match outcome {
            Err(Unavailable::WritesInFlight) => Poll::Pending,
            done => Poll::Ready(done.map_err(declined)),
        }
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.read.range.with_any(|replica| replica.remove_reader(ticket));
        }
    }
}

fn declined(unavailable: Unavailable) -> Declined {
    match unavailable {
        Unavailable::LeaseholderIs(node) => Declined::LeaseholderIs(node),
        Unavailable::RangeChanged => Declined::RangeChanged,
        Unavailable::TooFarAhead(_) => Declined::TooFarAhead,
        _ => Declined::NoLease,
    }
}
