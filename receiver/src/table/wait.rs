//! Reads that wait for their timestamp.
//!
//! A range's waiters live in its entry. The one that needs the least sets an alarm on each group
//! that the replica follows, so a tick visits only the ranges where it wakes someone.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use closedts_wire::Timestamp;
use slab::Slab;

use super::{Entry, GroupSlot, ReplicaId, Table, watch::Inbox};
use crate::Woken;

#[derive(Default)]
pub(super) struct Waiters {
    /// By the timestamp awaited, then by ticket.
    wakers: BTreeMap<(Timestamp, u64), Waker>,
    /// Each with the range's position in it.
    pub(super) watches: Slab<(Arc<Inbox>, u32)>,
}

/// Resolves once a replica has closed a timestamp, or has been removed. Dropping it cancels it.
#[must_use = "futures do nothing unless polled"]
pub struct Wait<'a> {
    table: &'a Table,
    replica: ReplicaId,
    timestamp: Timestamp,
    ticket: Option<u64>,
}

impl Table {
    /// Waits for the event, and not by polling. It needs no particular runtime.
    pub fn wait(&self, replica: ReplicaId, timestamp: Timestamp) -> Wait<'_> {
        Wait { table: self, replica, timestamp, ticket: None }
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
        while let Some(awaited) = entry.least_awaited() {
            for group in entry.usable_groups() {
                self.alarms.get(group.0.into()).lock().insert((awaited, slot));
            }
            // Read after the alarm is set: a tick is either seen here, or sees the alarm.
            let reached = match self.replica_in(slot) {
                Some(replica) => self.state_of(replica, entry).map(|state| state.closed),
                None => Some(Timestamp::MAX),
            };
            let Some(reached) = reached.filter(|&reached| reached >= awaited) else { return woken };
            self.disarm(slot, entry);
            let wakers = &mut entry.waiters.get_or_insert_default().wakers;
            woken.extend(
                wakers.extract_if(..=(reached, u64::MAX), |_, _| true).map(|(_, waker)| waker),
            );
        }
        entry.waiters.take_if(|waiters| waiters.watches.is_empty());
        woken
    }
}

impl Entry {
    #[inline]
    fn least_awaited(&self) -> Option<Timestamp> {
        Some(self.waiters.as_ref()?.wakers.first_key_value()?.0.0)
    }
}

impl Future for Wait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { table, replica, timestamp, .. } = *self;
        if table.closed(replica).is_some_and(|closed| closed >= timestamp) {
            return Poll::Ready(());
        }
        let ticket = *self.ticket.get_or_insert_with(|| table.tickets.fetch_add(1, Relaxed));
        // Cloning and dropping a waker run its caller's code too, so both happen outside the lock.
        let mut waker = Some(context.waker().clone());
        let (registered, _) = table.update_replica(replica, |entry| {
            let wakers = &mut entry.waiters.get_or_insert_default().wakers;
            wakers.insert((timestamp, ticket), waker.take()?)
        });
        if registered.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.table.update_replica(self.replica, |entry| {
                entry.waiters.as_mut()?.wakers.remove(&(self.timestamp, ticket))
            });
        }
    }
}
