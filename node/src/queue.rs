//! What the store's threads leave for the driver.

use std::{mem, ops::DerefMut};

use closedts_receiver::ReplicaId;
use closedts_wire::{RangeId, Timestamp, sync::Mutex};

use crate::replica::Activity;

/// What the store's threads leave for the next tick.
///
/// A tick raises the policy floors and takes the queued visits under one lock. So a thread that
/// adds a range under that lock, and reads a floor then or later, either sees the new floor or is
/// seen by the tick.
///
/// A range adds itself a bounded number of times between ticks, and nothing is added while no
/// transport is attached, since attaching visits every range anyway.
#[derive(Default)]
pub(crate) struct WorkQueue {
    attached: bool,
    /// Whether the transport has a table of its own, and so needs reports.
    reporting: bool,
    /// Ranges to visit once their policy's floor reaches a timestamp.
    due: Vec<Due>,
    /// Ranges to visit in the next tick.
    urgent: Vec<ReplicaId>,
    /// Declared ranges whose replica is gone.
    dropped: Vec<RangeId>,
    /// Replicas that have applied something since they were last reported.
    unreported: Vec<ReplicaId>,
    /// Replicas that can no longer serve.
    removed: Vec<RangeId>,
    /// From ranges that went idle, for ranges that become busy: no tick frees, no write allocates.
    spares: Spares,
}

/// The boxes are what is reused.
pub(crate) type Spares = Vec<Box<Activity>>;

/// Asks for a visit once the floor of the policy with this index reaches `at`.
pub(crate) struct Due {
    pub(crate) policy: usize,
    pub(crate) at: Timestamp,
    pub(crate) replica: ReplicaId,
}

/// What a replica needs to add itself to the queue. It is passed in, to keep each replica small.
#[derive(Clone, Copy)]
pub(crate) struct QueueHandle<'a> {
    pub(crate) queue: &'a Mutex<WorkQueue>,
    pub(crate) replica: ReplicaId,
}

impl<'a> QueueHandle<'a> {
    #[inline]
    pub(crate) fn lock(self) -> impl DerefMut<Target = WorkQueue> + 'a {
        self.queue.lock()
    }
}

/// For the store's threads.
impl WorkQueue {
    pub(crate) fn push_due(&mut self, due: Due) {
        push_if(self.attached, &mut self.due, due);
    }

    pub(crate) fn push_urgent(&mut self, replica: ReplicaId) {
        push_if(self.attached, &mut self.urgent, replica);
    }

    pub(crate) fn push_dropped(&mut self, range: RangeId) {
        push_if(self.attached, &mut self.dropped, range);
    }

    pub(crate) fn push_unreported(&mut self, replica: ReplicaId) {
        push_if(self.reporting, &mut self.unreported, replica);
    }

    pub(crate) fn push_removed(&mut self, range: RangeId) {
        push_if(self.reporting, &mut self.removed, range);
    }

    pub(crate) fn pop_spare(&mut self) -> Option<Box<Activity>> {
        self.spares.pop()
    }
}

/// For the driver. It detaches by taking the whole queue.
impl WorkQueue {
    pub(crate) fn attach(&mut self, reporting: bool) {
        (self.attached, self.reporting) = (true, reporting);
    }

    pub(crate) fn stop_reporting(&mut self) {
        (self.reporting, self.removed, self.unreported) = Default::default();
    }

    /// The due ranges and the urgent ones.
    pub(crate) fn take_visits(&mut self) -> (Vec<Due>, Vec<ReplicaId>) {
        (mem::take(&mut self.due), mem::take(&mut self.urgent))
    }

    pub(crate) fn move_dropped_to(&mut self, dropped: &mut Vec<RangeId>) {
        dropped.append(&mut self.dropped);
    }

    /// The removed replicas and the changed ones. They are taken together, so that no removal is
    /// reported after the replica that followed it.
    pub(crate) fn take_reports(&mut self) -> (Vec<RangeId>, Vec<ReplicaId>) {
        (mem::take(&mut self.removed), mem::take(&mut self.unreported))
    }

    /// Takes in a tick's spares. It gives back an eighth of those that were left unused, to be freed
    /// after unlocking, so the stock follows the write rate.
    pub(crate) fn restock(&mut self, spares: &mut Spares) -> Spares {
        let surplus = self.spares.split_off(self.spares.len() * 7 / 8);
        self.spares.append(spares);
        surplus
    }
}

fn push_if<T>(wanted: bool, list: &mut Vec<T>, item: T) {
    if wanted {
        list.push(item);
    }
}
