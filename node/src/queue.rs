//! What the store's threads leave for the driver.
//!
//! A tick raises the policy floors, and only then takes each list under its lock. So a thread that
//! adds a range under one of these locks, and reads a floor then or later, either sees the new floor
//! or is seen by the tick.
//!
//! A range adds itself a bounded number of times between ticks, and nothing is added while no
//! transport is attached, since attaching visits every range anyway.

use std::{
    mem,
    ops::DerefMut,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use closedts_receiver::ReplicaId;
use closedts_wire::{RangeId, Timestamp, sync::Mutex};
use crossbeam_utils::CachePadded;

use crate::replica::Activity;

/// More threads than this share lanes.
const LANES: usize = if cfg!(loom) { 1 } else { 32 };
/// A lane frees the spares beyond these, which only a burst leaves.
const SPARES: usize = 1024;

#[derive(Default)]
pub(crate) struct WorkQueue {
    /// What writes leave. Each thread has a lane, so that writes to different ranges share no lock.
    lanes: [CachePadded<Mutex<Lane>>; LANES],
    events: Mutex<Events>,
}

#[derive(Default)]
pub(crate) struct Lane {
    attached: bool,
    due: Vec<Due>,
    /// For the next writes, which then need not allocate. The last one returned is still in the cache.
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spares: Vec<Box<Activity>>,
}

/// What leases, removals and reports leave, which is far less.
#[derive(Default)]
pub(crate) struct Events {
    attached: bool,
    /// Ranges to visit in the next tick.
    urgent: Vec<Visit>,
    /// Declared ranges whose replica is gone.
    dropped: Vec<RangeId>,
    /// Replicas that the sidecar has asked about, and that have news for it.
    unreported: Vec<Visit>,
    /// Those that it is to forget.
    removed: Vec<RangeId>,
}

/// A replica to look at. It may be gone by then.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Visit {
    pub(crate) range: RangeId,
    pub(crate) replica: ReplicaId,
}

/// Asks for a visit once the floor of the policy with this index reaches `at`.
pub(crate) struct Due {
    pub(crate) policy: usize,
    pub(crate) at: Timestamp,
    pub(crate) visit: Visit,
}

/// What a replica needs to add itself to the queue. It is passed in, to keep each replica small.
#[derive(Clone, Copy)]
pub(crate) struct QueueHandle<'a> {
    pub(crate) queue: &'a WorkQueue,
    pub(crate) visit: Visit,
}

/// Which lane lent an [`Activity`]. It goes back there, since writes may start on other threads than
/// the ones that apply them.
#[derive(Clone, Copy, Default)]
pub(crate) struct LaneId(usize);

impl LaneId {
    #[inline]
    pub(crate) fn of_this_thread() -> Self {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        Self(NUMBER.with(|&number| number))
    }
}

/// For the store's threads.
impl WorkQueue {
    #[inline]
    pub(crate) fn lane(&self, LaneId(lane): LaneId) -> impl DerefMut<Target = Lane> {
        self.lanes[lane % LANES].lock()
    }

    #[inline]
    pub(crate) fn events(&self) -> impl DerefMut<Target = Events> {
        self.events.lock()
    }
}

impl Lane {
    #[inline]
    pub(crate) fn push_due(&mut self, due: Due) {
        push_if(self.attached, &mut self.due, due);
    }

    #[inline]
    pub(crate) fn pop_spare(&mut self) -> Option<Box<Activity>> {
        self.spares.pop()
    }

    #[inline]
    pub(crate) fn push_spare(&mut self, spare: Box<Activity>) {
        push_if(self.spares.len() < SPARES, &mut self.spares, spare);
    }
}

impl Events {
    pub(crate) fn push_urgent(&mut self, visit: Visit) {
        push_if(self.attached, &mut self.urgent, visit);
    }

    pub(crate) fn push_dropped(&mut self, range: RangeId) {
        push_if(self.attached, &mut self.dropped, range);
    }

    pub(crate) fn push_unreported(&mut self, visit: Visit) {
        push_if(self.attached, &mut self.unreported, visit);
    }

    pub(crate) fn push_removed(&mut self, range: RangeId) {
        push_if(self.attached, &mut self.removed, range);
    }
}

/// For the driver.
impl WorkQueue {
    /// Forgets all that is queued, and says whether to collect more.
    pub(crate) fn reset(&self, attached: bool) {
        for lane in &self.lanes {
            let _freed_after_unlocking =
                mem::replace(&mut *lane.lock(), Lane { attached, ..Lane::default() });
        }
        let _freed_after_unlocking =
            mem::replace(&mut *self.events.lock(), Events { attached, ..Events::default() });
    }

    /// Each lane's requests for a later visit.
    pub(crate) fn take_due(&self) -> impl Iterator<Item = Vec<Due>> {
        self.lanes.iter().map(|lane| {
            let due = &mut lane.lock().due;
            // With room for as many again, so that writes seldom have to grow it.
            let room = Vec::with_capacity(due.len());
            mem::replace(due, room)
        })
    }

    pub(crate) fn take_urgent(&self) -> Vec<Visit> {
        mem::take(&mut self.events.lock().urgent)
    }

    pub(crate) fn move_dropped_to(&self, dropped: &mut Vec<RangeId>) {
        dropped.append(&mut self.events.lock().dropped);
    }

    /// The removed replicas and the changed ones. They are taken together, so that no removal is
    /// reported after the replica that followed it.
    pub(crate) fn take_reports(&self) -> (Vec<RangeId>, Vec<Visit>) {
        let Events { removed, unreported, .. } = &mut *self.events.lock();
        (mem::take(removed), mem::take(unreported))
    }
}

#[inline]
fn push_if<T>(wanted: bool, list: &mut Vec<T>, item: T) {
    if wanted {
        list.push(item);
    }
}
