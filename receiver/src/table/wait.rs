//! Reads that wait for their timestamp, for a LAI, or for locks to end.
//!
//! A range's waiters live in its entry. The one that needs the least closed sets an alarm on each group
//! that the replica follows, so a tick visits only the ranges where it wakes someone.

use std::{
    collections::BTreeMap,
    ops::{Deref, RangeInclusive},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use closedts_wire::{Closed, Lai, Timestamp};
use slab::Slab;

use super::{Entry, GroupSlot, ReplicaId, Table, watch::Inbox};
use crate::{Basis, Woken};

#[derive(Default)]
pub(super) struct Waiters {
    /// By what is awaited, then by ticket.
    wakers: BTreeMap<(Awaited, u64), Waker>,
    /// Each with the range's position in it.
    pub(super) watches: Slab<(Arc<Inbox>, u32)>,
}

/// Something that a replica must reach.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    Closed(Timestamp),
    Applied(Lai),
    /// No lock is at or below this.
    Unlocked(Timestamp),
}

/// Resolves to true once a replica can serve a read, or to false once it has been removed. Dropping it
/// cancels it.
#[must_use = "futures do nothing unless polled"]
pub struct Wait<T: Deref<Target = Table>> {
    table: T,
    replica: ReplicaId,
    /// What is closed or applied, and then the locks.
    conditions: [Awaited; 2],
    /// Its place among the entry's waiters.
    place: Option<(Awaited, u64)>,
}

impl Table {
    /// Waits for the event, and not by polling. It needs no particular runtime.
    pub fn wait(&self, replica: ReplicaId, timestamp: Timestamp, basis: Basis) -> Wait<&Self> {
        let conditions = [Awaited::Closed(timestamp), Awaited::unlocked(timestamp, basis)];
        Wait { table: self, replica, conditions, place: None }
    }

    /// Keeps the promise in a leaseholder's answer, and waits until the replica can serve that read.
    pub fn follow_answer(
        self: &Arc<Self>,
        replica: ReplicaId,
        answer: &Closed,
        basis: Basis,
    ) -> Wait<Arc<Self>> {
        self.update_replica(replica, |entry| entry.keep(answer.promise, self.keeping()));
        // Later locks are concurrent with the read, and a busy range always has some below its limit.
        // But only the leaseholder can tell them from the earlier ones.
        let limit = if answer.awaited_locks { Timestamp::NONE } else { answer.uncertainty_limit };
        let unlocked = Awaited::unlocked(answer.promise.closed.max(limit), basis);
        // The LAI, and not the timestamp: a lead may have closed that without the writes just above it.
        let conditions = [Awaited::Applied(answer.promise.lai), unlocked];
        Wait { table: self.clone(), replica, conditions, place: None }
    }

    pub(super) fn ring_alarms(&self, group: GroupSlot, closed: Timestamp) {
        let alarms = self.alarms.get(group.0.into());
        let rung: Vec<_> = alarms.lock().extract_if(..=(closed, u32::MAX), |_| true).collect();
        for (_, slot) in rung {
            self.update_slot(slot, |_| true, |_| ());
        }
    }

    /// Takes the entry's alarms back before it changes.
    #[inline]
    pub(super) fn disarm(&self, slot: u32, entry: &Entry) {
        if let Some(awaited) = entry.least_awaited() {
            for group in entry.usable_groups() {
                self.alarms.get(group.0.into()).lock().remove(&(awaited, slot));
            }
        }
    }

    /// Takes out the waiters that are done, and sets alarms for the rest.
    #[cold]
    pub(super) fn rearm(&self, slot: u32, entry: &mut Entry) -> Woken {
        // A replica that is gone or takes a snapshot does not apply the writes that a feed expects.
        let mut woken =
            if entry.serving().is_some() { Woken::default() } else { entry.end_watches() };
        loop {
            if let Some(awaited) = entry.least_awaited() {
                for group in entry.usable_groups() {
                    self.alarms.get(group.0.into()).lock().insert((awaited, slot));
                }
            }
            // Read after the alarm is set: a tick is either seen here, or sees the alarm.
            let reached = match self.replica_in(slot) {
                Some(replica) => self.reached(replica, entry),
                None => Some(Awaited::EVERYTHING),
            };
            let (Some(reached), Some(waiters)) = (reached, &entry.waiters) else { break };
            if reached
                .iter()
                .all(|reached| waiters.wakers.range(reached.and_less()).next().is_none())
            {
                break;
            }
            self.disarm(slot, entry);
            let wakers = &mut entry.waiters.get_or_insert_default().wakers;
            for reached in reached {
                woken.extend(
                    wakers.extract_if(reached.and_less(), |_, _| true).map(|(_, waker)| waker),
                );
            }
        }
        entry.waiters.take_if(|waiters| waiters.wakers.is_empty() && waiters.watches.is_empty());
        woken
    }

    /// The most of each kind that the replica has reached, unless it can serve nothing.
    fn reached(&self, replica: ReplicaId, entry: &Entry) -> Option<[Awaited; 3]> {
        let state = self.state_of(replica, entry)?;
        let unlocked = Awaited::Unlocked(self.below_locks(replica.slot, Basis::Resolved));
        Some([Awaited::Closed(state.closed), Awaited::Applied(state.applied), unlocked])
    }
}

impl Awaited {
    const EVERYTHING: [Self; 3] = [
        Self::Closed(Timestamp::MAX),
        Self::Applied(Lai(u64::MAX)),
        Self::Unlocked(Timestamp::MAX),
    ];

    fn unlocked(timestamp: Timestamp, basis: Basis) -> Self {
        Self::Unlocked(if basis == Basis::Resolved { timestamp } else { Timestamp::NONE })
    }

    /// The places of those who await this, or less of its kind.
    fn and_less(self) -> RangeInclusive<(Self, u64)> {
        let least = match self {
            Self::Closed(_) => Self::Closed(Timestamp::NONE),
            Self::Applied(_) => Self::Applied(Lai(0)),
            Self::Unlocked(_) => Self::Unlocked(Timestamp::NONE),
        };
        (least, 0)..=(self, u64::MAX)
    }
}

impl Entry {
    #[inline]
    fn least_awaited(&self) -> Option<Timestamp> {
        match self.waiters.as_ref()?.wakers.first_key_value()? {
            ((Awaited::Closed(timestamp), _), _) => Some(*timestamp),
            _ => None,
        }
    }
}

impl<T: Deref<Target = Table>> Wait<T> {
    /// The first condition that does not hold.
    fn unmet(&self, entry: &Entry) -> Option<Awaited> {
        let reached = self.table.reached(self.replica, entry);
        let is_met = |awaited: Awaited| {
            reached.iter().flatten().any(|reached| reached.and_less().contains(&(awaited, 0)))
        };
        self.conditions.into_iter().find(|&awaited| !is_met(awaited))
    }

    fn leave(&mut self) {
        if let Some(place) = self.place.take() {
            // The waker is returned, and so dropped outside the lock.
            self.table.update_replica(self.replica, |entry| {
                entry.waiters.as_mut()?.wakers.remove(&place)
            });
        }
    }
}

impl<T: Deref<Target = Table> + Unpin> Future for Wait<T> {
    type Output = bool;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<bool> {
        self.leave();
        let Some(unmet) = self.table.inspect_slot(self.replica.slot, |entry| self.unmet(entry))
        else {
            return Poll::Ready(true);
        };
        let place = (unmet, self.table.tickets.fetch_add(1, Relaxed));
        self.place = Some(place);
        // Cloning a waker runs its caller's code too. If the condition has come to hold since the look
        // above, this wakes it at once.
        let mut waker = Some(context.waker().clone());
        let (registered, _) = self.table.update_replica(self.replica, |entry| {
            entry.waiters.get_or_insert_default().wakers.insert(place, waker.take()?)
        });
        if registered.is_some() { Poll::Pending } else { Poll::Ready(false) }
    }
}

impl<T: Deref<Target = Table>> Drop for Wait<T> {
    fn drop(&mut self) {
        self.leave();
    }
}
