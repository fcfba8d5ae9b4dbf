//! A replica's life: opening, applying, snapshots and removal.

mod handover;
mod lease;
pub mod own;
mod read;
mod reshape;
mod write;

use std::{fmt, sync::Arc};

use closedts_receiver::{ReplicaId, Woken};
use closedts_wire::{RangeId, Timestamp};

pub(crate) use self::handover::Standing;
pub use self::{
    read::{LeaseholderRead, Permit, Route},
    write::Write,
};
use crate::{
    OpenError, RangeState, Settings, Unavailable,
    node::NodeState,
    policies::ResolvedSettings,
    queue::{QueueHandle, Visit},
    replica::{LeaseState, Replica},
    replicated::LeaseKind,
    stalls::Reporter,
};

/// A handle to this node's replica of a range. It refuses everything once the replica is removed.
#[derive(Clone)]
pub struct Range {
    pub(crate) node: Arc<NodeState>,
    id: RangeId,
    pub(crate) replica_id: ReplicaId,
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
    pub(crate) fn new(node: Arc<NodeState>, id: RangeId, replica_id: ReplicaId) -> Self {
        Self { node, id, replica_id }
    }

    /// Only a range that has never existed before may use the lease that it opens with.
    pub(crate) fn open(
        node: &Arc<NodeState>,
        state: &RangeState,
        settings: Arc<ResolvedSettings>,
        may_use_lease: bool,
    ) -> Result<Self, OpenError> {
        if node.table.replica(state.id()).is_some() {
            return Err(OpenError::AlreadyOpen(state.id()));
        }
        let id = node.table.report(state.id(), state.applied())?;
        let range = Self::new(node.clone(), state.id(), id);
        let mut slot = node.replicas.get(id.index()).lock();
        // Another thread may have opened the range since the check above.
        if slot.as_ref().is_some_and(|replica| replica.is(id)) {
            return Err(OpenError::AlreadyOpen(state.id()));
        }
        let replica = slot.insert(Replica::new(id, settings));
        let _woken_after_unlocking = range.adopt(replica, state);
        // Before unlocking, so that no write or visit finds the lease held.
        if !may_use_lease {
            replica.forbid_resuming_lease();
        }
        drop(slot);
        Ok(range)
    }

    /// The range's id.
    pub fn id(&self) -> RangeId {
        self.id
    }

    /// Rises with each split and merge that the replica has been told of. A store with
    /// [`Locks`](crate::Locks) reads it before it asks about a read, and serves that only from a storage
    /// snapshot with [the same](RangeState::generation): a merge may bring older locks.
    pub fn generation(&self) -> u64 {
        self.with_any(|replica| replica.generation()).unwrap_or(u64::MAX)
    }

    /// Reports the replica's state after one or more commands. Call it once a storage snapshot
    /// would see their effects, and not before. Follower reads can use the new LAI at once.
    ///
    /// # Panics
    ///
    /// If the state is another range's.
    #[inline]
    pub fn applied(&self, state: &RangeState) {
        self.prefetch();
        self.node.table.prefetch(self.replica_id);
        // During a snapshot the data is not that state's, and adopting it would resume serving.
        self.with_any(|replica| (!replica.is_installing()).then(|| self.adopt(replica, state)));
    }

    /// Call this before a snapshot starts to replace the replica's data.
    pub fn begin_snapshot(&self) -> Snapshot {
        let begun = self.with_any(|replica| {
            let number = replica.begin_snapshot(self.queue());
            let mut woken = self.node.table.suspend(self.replica_id);
            woken.append(self.node.forget_locks(self.replica_id));
            replica.wake_readers(&mut woken);
            (number, woken)
        });
        Snapshot { range: self.clone(), number: begun.map(|(number, _woken)| number) }
    }

    /// Changes the range's policy or followers. Its floor stays where the old policy left it.
    pub fn configure(&self, settings: &Settings) {
        let settings = self.node.policies.lock().resolve(settings);
        self.with_any(|replica| replica.configure(settings, self.queue()));
    }

    /// Forgets the replica. Call it before the data is deleted, or after a merge took the data over.
    /// Unless the range was merged away, transfer its lease first: no other node can take a shared
    /// lease that is still being renewed. If that is left undone, a [`Keeper`](crate::Keeper)
    /// replaces the shared lease.
    pub fn remove(&self) {
        let mut slot = self.node.replicas.get(self.replica_id.index()).lock();
        let Some(mut replica) = slot.take_if(|replica| replica.is(self.replica_id)) else { return };
        // Under the lock: a visit that finds the slot empty must also find the range among the dropped.
        replica.announce_removal(self.queue());
        if replica.is_withheld() {
            self.node.withheld.lock().remove(&self.id);
        }
        if replica.stall().is_some() {
            self.node.stalls.set(self.id, Reporter::Ticks, None, Timestamp::NONE);
        }
        // Before the table gives the index to another replica.
        let _locks = self.node.take_locks(self.replica_id);
        let mut woken = self.node.table.remove(self.replica_id);
        woken.append(self.node.keeper.push(|news| {
            news.ranges.insert(self.id);
            news.abandoned_epoch = news.abandoned_epoch.max(replica.abandoned_epoch());
        }));
        replica.wake_readers(&mut woken);
        drop(slot);
    }

    #[inline]
    pub(crate) fn adopt(&self, replica: &mut Replica, state: &RangeState) -> Woken {
        assert_eq!(state.id(), self.id, "the state is another range's");
        let mut woken = Woken::default();
        if !replica.precedes(state) {
            return woken;
        }
        // Before the table has the new LAI, so that no watch gives a timestamp for the new keys.
        if replica.generation() != state.shape.generation {
            woken = self.node.table.end_watches(self.replica_id);
            // Locks follow their keys, and only the store knows where those have gone.
            woken.append(self.node.forget_locks(self.replica_id));
        }
        replica.wake_readers(&mut woken);
        let is_new_lease = replica.lease_sequence() != state.lease_sequence;
        if replica.adopt(state, self.node.identity(), self.queue())
            && replica.lease_state() == LeaseState::Held
            && let LeaseKind::PerRange(expiration) = replica.lease_kind()
        {
            self.node.note_expiration(expiration);
        }
        if is_new_lease {
            woken.append(self.handle_new_lease(replica));
        }
        // Under the replica's lock, so that it cannot undo the suspension of a snapshot that begins.
        woken.append(self.node.table.apply(self.replica_id, replica.applied()));
        replica.report_change(self.queue());
        woken
    }

    /// All of the replica at once, or the rest would be fetched only after the lock's part.
    #[inline(always)]
    fn prefetch(&self) {
        self.node.replicas.prefetch(self.replica_id.index());
    }

    #[inline]
    fn queue(&self) -> QueueHandle<'_> {
        self.node.queue_handle(Visit { range: self.id, replica: self.replica_id })
    }

    /// Runs `act` under the replica's lock, unless it is removed or installing a snapshot.
    #[inline(always)]
    pub(crate) fn with<T, E: From<Unavailable>>(
        &self,
        act: impl FnOnce(&mut Replica) -> Result<T, E>,
    ) -> Result<T, E> {
        match &mut *self.node.replicas.get(self.replica_id.index()).lock() {
            Some(replica) if replica.is(self.replica_id) && !replica.is_installing() => {
                act(replica)
            }
            _ => Err(Unavailable::NoReplica.into()),
        }
    }

    /// Like `with`, and gives `act` a reading of the clock from just before.
    fn with_now<T, E: From<Unavailable>>(
        &self,
        act: impl FnOnce(&mut Replica, Timestamp) -> Result<T, E>,
    ) -> Result<T, E> {
        // Not under the lock, since the wall clock is the caller's code.
        let now = self.node.clock.now();
        self.with(|replica| act(replica, now))
    }

    /// Like `with`, during a snapshot too.
    #[inline]
    pub(crate) fn with_any<T>(&self, act: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        self.node.with_replica(self.replica_id, act)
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
        range.with_any(|replica| {
            let state = replica.end_snapshot(number, state)?;
            let was_blank = replica.lease_state() == LeaseState::NeverLeased;
            let woken = range.adopt(replica, &state);
            // A blank replica may stand in for a removed one that used the snapshot's lease.
            if was_blank {
                replica.forbid_resuming_lease();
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
