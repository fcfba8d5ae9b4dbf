//! A replica's life: opening, applying, snapshots and removal.

mod lease;
mod read;
mod reshape;
mod write;

use std::{fmt, sync::Arc};

use closedts_receiver::{Replica, Woken};
use closedts_wire::{RangeId, Timestamp};

pub use self::{
    read::{LeaseholderRead, Permit, Route},
    write::Write,
};
use crate::{
    OpenError, RangeState, Settings, Unavailable,
    live::{Live, Tenure, Told},
    node::Shared,
    replicated::Term,
    settings::Placement,
};

/// A handle to this node's replica of a range. It refuses everything once the replica is removed.
#[derive(Clone)]
pub struct Range {
    node: Arc<Shared>,
    id: RangeId,
    replica: Replica,
}

/// A snapshot that is being installed. The replica serves nothing until the newest one is finished,
/// and each earlier one is finished or dropped.
#[must_use = "the replica serves nothing until the snapshot is finished"]
pub struct Snapshot {
    range: Range,
    /// Its place among the snapshots that overlap. Taken when it ends.
    number: Option<u32>,
}

impl Range {
    pub(crate) fn new(node: Arc<Shared>, id: RangeId, replica: Replica) -> Self {
        Self { node, id, replica }
    }

    /// Only a range that has never existed before may use the lease that it opens with.
    pub(crate) fn open(
        node: &Arc<Shared>,
        state: &RangeState,
        placement: Arc<Placement>,
        may_use_lease: bool,
    ) -> Result<Self, OpenError> {
        if node.table.replica(state.id()).is_some() {
            return Err(OpenError::AlreadyOpen(state.id()));
        }
        let replica = node.table.report(state.id(), state.applied())?;
        let range = Self::new(node.clone(), state.id(), replica);
        let mut place = node.replicas.get(replica).lock();
        if place.as_ref().is_some_and(|live| live.is_of(replica)) {
            return Err(OpenError::AlreadyOpen(state.id()));
        }
        let live = place.insert(Live::new(replica, state.id(), placement));
        let _woken_after_unlocking = range.adopt(live, state);
        if !may_use_lease {
            live.disown();
        }
        drop(place);
        Ok(range)
    }

    /// The range's id.
    pub fn id(&self) -> RangeId {
        self.id
    }

    /// Reports the replica's state after one or more commands. Call it once a storage snapshot
    /// would see their effects, and not before. Follower reads can use the new LAI at once.
    ///
    /// # Panics
    ///
    /// If the state is another range's.
    #[inline]
    pub fn applied(&self, state: &RangeState) {
        self.with_any(|live| (!live.installing).then(|| self.adopt(live, state)));
    }

    /// Call this before a snapshot starts to replace the replica's data.
    pub fn begin_snapshot(&self) -> Snapshot {
        let begun = self.with_any(|live| {
            live.installing = true;
            let snapshots = live.busy().snapshots.get_or_insert_default();
            (snapshots.begun, snapshots.open, snapshots.newest) =
                (snapshots.begun + 1, snapshots.open + 1, None);
            let number = snapshots.begun;
            let mut woken = self.node.table.suspend(self.replica);
            live.wake_readers(&mut woken);
            self.node.agenda.lock().add(|agenda| &mut agenda.removed, self.id);
            (number, woken)
        });
        Snapshot { range: self.clone(), number: begun.map(|(number, _woken)| number) }
    }

    /// Changes the range's policy or followers. Its floor stays where the old policy left it.
    pub fn configure(&self, settings: &Settings) {
        let placement = self.node.placements.lock().get(settings);
        self.with_any(|live| {
            if !Arc::ptr_eq(&live.placement, &placement) {
                self.look_again(live);
                live.floor = live.write_floor();
                live.placement = placement;
                live.outdate();
            }
        });
    }

    /// Forgets the replica. Call it before the data is deleted, or after a merge took the data over.
    /// Unless the range was merged away, transfer its lease first: no other node can take a shared
    /// lease that is still being renewed.
    pub fn remove(&self) {
        let mut place = self.node.replicas.get(self.replica).lock();
        let Some(mut live) = place.take_if(|live| live.is_of(self.replica)) else { return };
        let mut agenda = self.node.agenda.lock();
        agenda.add(|agenda| &mut agenda.removed, self.id);
        if live.told.is_declared() {
            agenda.add(|agenda| &mut agenda.dropped, self.id);
        }
        drop(agenda);
        if live.told == Told::Withheld {
            self.node.withheld.lock().remove(&self.id);
        }
        let mut woken = self.node.table.remove(self.replica);
        live.wake_readers(&mut woken);
        drop(place);
    }

    #[inline]
    fn adopt(&self, live: &mut Live, state: &RangeState) -> Woken {
        assert_eq!(state.id(), self.id, "the state is another range's");
        let mut woken = Woken::default();
        if !live.precedes(state) {
            return woken;
        }
        if live.generation != state.shape.generation {
            woken = self.node.table.end_watches(self.replica);
        }
        live.wake_readers(&mut woken);
        if live.adopt(state, self.node.identity()) {
            self.look_again(live);
            if let (Tenure::Held, Term::Until(expiration)) = (live.tenure, live.term()) {
                self.node.note_expiration(expiration);
            }
        }
        woken.append(self.node.table.apply(self.replica, live.applied));
        if !live.unreported {
            live.unreported = true;
            self.node.agenda.lock().add(|agenda| &mut agenda.unreported, self.replica);
        }
        woken
    }

    /// Makes the next tick look at the range. A floor that is read after this is at least every
    /// timestamp that is closed without looking.
    fn look_again(&self, live: &mut Live) {
        if !live.urgent {
            live.urgent = true;
            self.node.agenda.lock().add(|agenda| &mut agenda.urgent, self.replica);
        }
    }

    /// Runs `act` under the replica's lock, unless it is removed or installing a snapshot.
    #[inline]
    fn with<T, E: From<Unavailable>>(
        &self,
        act: impl FnOnce(&mut Live) -> Result<T, E>,
    ) -> Result<T, E> {
        match &mut *self.node.replicas.get(self.replica).lock() {
            Some(live) if live.is_of(self.replica) && !live.installing => act(live),
            _ => Err(Unavailable::NoReplica.into()),
        }
    }

    /// Like `with`, and gives `act` a reading of the clock from just before.
    fn with_now<T, E: From<Unavailable>>(
        &self,
        act: impl FnOnce(&mut Live, Timestamp) -> Result<T, E>,
    ) -> Result<T, E> {
        let now = self.node.clock.now();
        self.with(|live| act(live, now))
    }

    /// Runs `act` under the replica's lock, unless it is removed. What it returns outlives the lock.
    #[inline]
    fn with_any<T>(&self, act: impl FnOnce(&mut Live) -> T) -> Option<T> {
        let mut place = self.node.replicas.get(self.replica).lock();
        place.as_mut().filter(|live| live.is_of(self.replica)).map(act)
    }
}

impl Snapshot {
    /// Call this once the snapshot's data and state are visible.
    /// If it skips a merge, first remove each replica whose keys it covers.
    pub fn finish(mut self, state: &RangeState) {
        self.end(Some(state));
    }

    fn end(&mut self, state: Option<&RangeState>) {
        let (range, Some(number)) = (&self.range, self.number.take()) else { return };
        range.with_any(|live| {
            let snapshots = live.busy().snapshots.as_mut()?;
            snapshots.open -= 1;
            if number == snapshots.begun {
                snapshots.newest = state.cloned();
            }
            // While another is open, it may be replacing the data.
            let newest = live.busy().snapshots.take_if(|snapshots| snapshots.open == 0)?.newest?;
            (live.installing, live.unreported) = (false, false);
            let was_blank = live.tenure == Tenure::Vacant;
            // The one that was finished last wrote the data last.
            let woken = range.adopt(live, state.unwrap_or(&newest));
            if was_blank {
                live.disown();
            }
            Some(woken)
        });
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.end(None);
    }
}

impl fmt::Debug for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Range").field(&self.id.0).finish()
    }
}
