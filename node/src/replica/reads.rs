//! Leaseholder reads, which wait for earlier writes.

use std::{mem, task::Waker};

use closedts_receiver::{Read, Woken};

use super::{Activity, Replica};

impl Replica {
    /// Every proposal that is unsettled now has this number or a lower one.
    pub(crate) fn proposals_so_far(&self) -> u64 {
        self.activity.as_ref().map_or(0, |activity| activity.proposals)
    }

    /// Whether an unsettled write could change what the read sees. `proposed_before` is what
    /// [`proposals_so_far`](Self::proposals_so_far) gave when the read was accepted.
    pub(crate) fn blocks_read(&self, read: &Read, proposed_before: u64) -> bool {
        self.activity.as_ref().is_some_and(|activity| {
            activity.evaluating.bound() <= read.timestamp
                || activity.proposed.iter().any(|write| {
                    // Such a write may have applied on another replica, and been seen there, before
                    // the read began. One proposed later is concurrent with the read.
                    let could_see = write.reshapes || write.at <= read.limit();
                    write.at <= read.timestamp || (write.number <= proposed_before && could_see)
                })
        })
    }

    /// Has a blocked read woken when a write leaves. Drop the waker that this returns after unlocking.
    pub(crate) fn add_reader(&mut self, ticket: u64, waker: Waker) -> Option<Waker> {
        self.activity().readers.insert(ticket, waker)
    }

    /// Forgets a read that has stopped waiting. Drop the waker that this returns after unlocking.
    pub(crate) fn remove_reader(&mut self, ticket: u64) -> Option<Waker> {
        self.activity.as_mut()?.readers.remove(&ticket)
    }

    /// Takes out the waiting reads, for them to look again.
    #[inline(always)]
    pub(crate) fn wake_readers(&mut self, woken: &mut Woken) {
        if let Some(activity) =
            self.activity.as_mut().filter(|activity| !activity.readers.is_empty())
        {
            activity.wake_readers(woken);
        }
    }
}

impl Activity {
    #[cold]
    #[inline(never)]
    fn wake_readers(&mut self, woken: &mut Woken) {
        woken.extend(mem::take(&mut self.readers).into_values());
    }
}
