//! Each range has a slot. There it has an [`Entry`], under a lock of its own, and while it has a
//! replica a [`Cell`] that publishes the result to readers, who take no lock. A cell points at its
//! group's timestamp and does not copy it, which is why a tick need not visit it.
//!
//! Locks are taken in the order: a shard of the index, an entry, and then one group's alarms, one
//! watch's inbox or the index's list of unused slots. Wakers run after all of them are released.

mod cell;
mod changes;
mod entry;
mod hints;
mod index;
mod locks;
#[cfg(all(test, loom))]
mod loom_tests;
mod negotiate;
mod row;
mod wait;
mod watch;

use std::{
    collections::BTreeSet,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use closedts_wire::{
    Arena, Lai, OldestLock, Promise, RangeId, ReplicaReport, Timestamp,
    sync::{AtomicU64, Mutex},
};

pub(crate) use self::{
    cell::MAX_GROUPS,
    entry::{Claim, Entry, GroupSlot},
    row::NextLai,
};
use self::{
    cell::{Cell, GROUP_SLOTS},
    index::Index,
    locks::OldestLocks,
    row::{Row, Stored},
};
pub use self::{entry::Keeping, negotiate::TooStale, wait::Wait, watch::WatchEnded};
use crate::{Basis, Read, Refusal, Woken};

/// Which timestamp each replica of one node can serve.
///
/// To serve a read, ask first, then take the storage snapshot, then check in that snapshot that
/// the keys belong to the range.
pub struct Table {
    index: Index,
    rows: Arena<Row>,
    /// A table with no replicas never allocates these.
    cells: Arena<Cell>,
    /// Nor does one with no locks allocate these.
    locks: OnceLock<OldestLocks>,
    expects_locks: AtomicBool,
    /// Each group's timestamp.
    groups: Box<[AtomicU64; GROUP_SLOTS]>,
    /// Each group's members with a waiting read, by the timestamp that would wake it.
    alarms: Arena<Mutex<BTreeSet<(Timestamp, u32)>>>,
    /// Tells waiters apart.
    tickets: AtomicU64,
    keeps_only_newest: AtomicBool,
}

/// A handle to a replica in the table that gave it out. Once the replica is removed the handle
/// refuses, even if the range gets a replica again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId {
    pub(crate) slot: u32,
    serial: u32,
}

impl ReplicaId {
    /// A small number that no other replica in the table has at the same time.
    #[inline]
    pub fn index(self) -> u32 {
        self.slot
    }

    /// Tells the replica from others that have had its index.
    #[inline]
    pub fn serial(self) -> u32 {
        self.serial
    }
}

/// Where a replica stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The LAI that it has applied.
    pub applied: Lai,
    /// The newest timestamp that it can serve, locks aside.
    pub closed: Timestamp,
}

/// The table has as many ranges as it may, which is [`TABLE_RANGES`](closedts_wire::limits::TABLE_RANGES) outside tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a table holds at most {0} ranges")]
pub struct TableFull(pub usize);

impl Table {
    pub(crate) fn new(capacity: usize) -> Self {
        let groups: Box<[_]> = vec![0; GROUP_SLOTS].into_iter().map(AtomicU64::new).collect();
        Self {
            index: Index::new(capacity),
            rows: Arena::default(),
            cells: Arena::default(),
            locks: OnceLock::new(),
            expects_locks: AtomicBool::new(false),
            groups: groups.try_into().expect("it has that length"),
            alarms: Arena::default(),
            tickets: AtomicU64::new(0),
            keeps_only_newest: AtomicBool::new(false),
        }
    }

    /// May the replica serve the read? If so, returns the newest timestamp that it can serve.
    #[inline(always)]
    pub fn check(
        &self,
        replica: ReplicaId,
        read: &Read,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        match self.published(replica, basis) {
            Some(servable) if read.is_served_by(servable) => Ok(servable),
            _ => self.check_locked(Some(replica), read, basis),
        }
    }

    /// [`check`](Self::check), for the range's current replica.
    #[inline]
    pub fn check_range(
        &self,
        range: RangeId,
        read: &Read,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        match self.published_by_hint(range, basis) {
            Some(servable) if read.is_served_by(servable) => Ok(servable),
            _ => self.check_by_index(range, read, basis),
        }
    }

    /// The replica's closed timestamp, unless it can serve nothing.
    #[inline]
    pub fn closed(&self, replica: ReplicaId) -> Option<Timestamp> {
        self.servable(replica, Basis::Closed)
    }

    /// The newest timestamp that the replica can serve, unless it can serve nothing.
    #[inline]
    pub fn servable(&self, replica: ReplicaId, basis: Basis) -> Option<Timestamp> {
        self.published(replica, basis).or_else(|| {
            self.inspect_slot(replica.slot, |entry| {
                Some(
                    self.state_of(replica, entry)?
                        .closed
                        .min(self.below_locks(replica.slot, basis)),
                )
            })
        })
    }

    /// What the replica has applied and can serve, unless it can serve nothing.
    pub fn state(&self, replica: ReplicaId) -> Option<Progress> {
        self.inspect_slot(replica.slot, |entry| self.state_of(replica, entry))
    }

    /// The range's replica, if this node has one.
    #[inline]
    pub fn replica(&self, range: RangeId) -> Option<ReplicaId> {
        let replica_of_range = |slot| {
            let replica = self.replica_in(slot)?;
            // The slot cannot pass to another range between two sights of one replica.
            (self.range_of(replica) == range && self.replica_in(slot) == Some(replica))
                .then_some(replica)
        };
        replica_of_range(self.index.guess(range))
            .or_else(|| replica_of_range(self.index.find(range)?))
    }

    /// The replica's range. Once the replica has been removed, it may be any.
    #[inline]
    pub fn range_of(&self, replica: ReplicaId) -> RangeId {
        self.rows.get(replica.slot).range()
    }

    /// Whether the replica is there, and no read waits on it and no watch has it.
    pub fn is_unawaited(&self, replica: ReplicaId) -> bool {
        let look = |entry: &Entry| {
            entry.waiters.is_none() && self.replica_in(replica.slot) == Some(replica)
        };
        self.inspect_slot(replica.slot, look)
    }

    /// Every replica. Ones that come or go meanwhile may be missed.
    pub fn replicas(&self) -> impl Iterator<Item = ReplicaId> {
        (0..self.slots_end()).filter_map(|slot| self.replica_in(slot))
    }

    /// How many ranges have a replica or a sender.
    pub fn ranges(&self) -> usize {
        self.index.len()
    }

    /// Says which promises to keep, from now on, for ranges that have no replica.
    pub fn set_keeping(&self, keeping: Keeping) {
        self.keeps_only_newest.store(keeping == Keeping::Newest, Ordering::Relaxed);
    }

    /// Gives the range a replica, or reports on the one that it has, as [`apply`](Self::apply) does.
    pub fn report(&self, range: RangeId, applied: Promise) -> Result<ReplicaId, TableFull> {
        let lock = self.expects_locks.load(Ordering::Acquire).then_some(OldestLock::UNKNOWN);
        self.report_with_lock(range, applied, lock)
    }

    /// Applies a store's report. Removals go first.
    pub fn handle_report(&self, report: &ReplicaReport) -> Result<(), TableFull> {
        let removed = report.removed.iter().filter_map(|&range| self.replica(range));
        removed.for_each(|replica| drop(self.remove(replica)));
        let apply = |(range, applied, lock): &(_, _, Option<Box<_>>)| match self.replica(*range) {
            Some(replica)
                if lock.is_none()
                    && !self.has_had_locks(replica)
                    && self.try_apply(replica, *applied) =>
            {
                Ok(())
            }
            _ => self.report_with_lock(*range, *applied, lock.as_deref().copied()).map(drop),
        };
        self.fetched(&report.replicas, |named| named.0).try_for_each(apply)?;
        for &(range, promise) in &report.promises {
            self.keep(range, promise);
        }
        Ok(())
    }

    /// Reports what a storage snapshot taken now would see: the applied LAI, and the closed
    /// timestamp that the applied commands carried. Each keeps its maximum.
    #[inline]
    pub fn apply(&self, replica: ReplicaId, applied: Promise) -> Woken {
        if self.try_apply(replica, applied) {
            Woken::default()
        } else {
            self.apply_to_entry(replica, applied)
        }
    }

    /// Starts to bring into the cache what [`apply`](Self::apply) changes.
    #[inline(always)]
    pub fn prefetch(&self, replica: ReplicaId) {
        self.rows.prefetch(replica.slot);
        self.cells.prefetch(replica.slot);
    }

    /// Makes the replica serve nothing until the next [`apply`](Self::apply), and ends its watches.
    pub fn suspend(&self, replica: ReplicaId) -> Woken {
        self.update_replica(replica, Entry::suspend).1
    }

    /// Forgets the replica. Promises stay with their LAIs while a sender names the range.
    pub fn remove(&self, replica: ReplicaId) -> Woken {
        self.update_replica(replica, Entry::remove_replica).1
    }

    fn report_with_lock(
        &self,
        range: RangeId,
        applied: Promise,
        lock: Option<OldestLock>,
    ) -> Result<ReplicaId, TableFull> {
        self.upsert(range, |slot, entry| {
            // First, since it counts before its LAI does.
            self.store_lock(slot, lock);
            entry.tell_watches();
            entry.apply(applied.lai);
            self.cells.get(slot).admit(applied.closed);
            ReplicaId { slot, serial: self.cells.get(slot).serial() }
        })
    }

    #[inline(always)]
    fn published(&self, replica: ReplicaId, basis: Basis) -> Option<Timestamp> {
        self.read_cell(replica.slot, basis, |serial| serial == replica.serial)
    }

    #[inline(always)]
    fn published_by_hint(&self, range: RangeId, basis: Basis) -> Option<Timestamp> {
        let slot = self.index.guess(range);
        self.read_cell(slot, basis, |_| {
            self.rows.peek(slot).is_some_and(|row| row.range() == range)
        })
    }

    #[inline(always)]
    fn read_cell(
        &self,
        slot: u32,
        basis: Basis,
        is_wanted: impl FnOnce(u32) -> bool,
    ) -> Option<Timestamp> {
        let below_locks = || self.below_stored_lock(slot, basis);
        self.cells.peek(slot)?.read(is_wanted, |group| self.group_closed(group), below_locks)
    }

    #[inline(never)]
    fn check_by_index(
        &self,
        range: RangeId,
        read: &Read,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        match self.replica(range) {
            Some(replica) => self.check(replica, read, basis),
            None => self.check_locked(None, read, basis),
        }
    }

    #[inline(always)]
    fn try_apply(&self, replica: ReplicaId, applied: Promise) -> bool {
        let (cell, mut stored) =
            (self.cells.get(replica.slot), self.rows.get(replica.slot).stored.lock());
        let Stored::Packed(packed) = &mut *stored else { return false };
        let is_done = cell.serial() == replica.serial && packed.try_apply(applied.lai);
        if is_done {
            cell.raise(applied.closed);
        }
        is_done
    }

    #[inline(never)]
    fn apply_to_entry(&self, replica: ReplicaId, applied: Promise) -> Woken {
        let (_, woken) = self.update_replica(replica, |entry| {
            entry.apply(applied.lai);
            self.cells.get(replica.slot).raise(applied.closed);
        });
        woken
    }

    #[cold]
    #[inline(never)]
    fn check_locked(
        &self,
        replica: Option<ReplicaId>,
        read: &Read,
        basis: Basis,
    ) -> Result<Timestamp, Refusal> {
        if !read.suits_a_follower() {
            return Err(Refusal::LeaseholderOnly);
        }
        let replica = replica.ok_or(Refusal::NoReplica)?;
        self.inspect_slot(replica.slot, |entry| {
            let Progress { applied, closed } =
                self.state_of(replica, entry).ok_or(Refusal::NoReplica)?;
            let servable = closed.min(self.below_locks(replica.slot, basis));
            if read.limit() <= servable {
                return Ok(servable);
            }
            if read.limit() <= closed {
                return Err(Refusal::Locked { resolved: servable });
            }
            let reaching = self.promises(entry).filter(|promise| promise.closed >= read.limit());
            match reaching.map(|promise| promise.lai).min() {
                Some(lai) if lai > applied => Err(Refusal::Behind { closed: servable, lai }),
                _ => Err(Refusal::NotClosed { closed: servable }),
            }
        })
    }

    fn state_of(&self, replica: ReplicaId, entry: &Entry) -> Option<Progress> {
        let cell = self.cells.get(replica.slot);
        let applied = entry.serving().filter(|_| cell.serial() == replica.serial)?;
        let groups = entry.usable_groups().map(|group| self.group_closed(group));
        Some(Progress { applied, closed: groups.fold(cell.settled(), Timestamp::max) })
    }

    fn promises(&self, entry: &Entry) -> impl Iterator<Item = Promise> {
        let memberships = entry.claims.iter().filter_map(|claim| self.promise_of(claim));
        entry.kept.iter().copied().chain(memberships)
    }

    #[inline]
    fn replica_in(&self, slot: u32) -> Option<ReplicaId> {
        Some(ReplicaId { slot, serial: self.cells.peek(slot)?.occupant()? })
    }
}

/// What [`Ingest`](crate::Ingest) needs.
impl Table {
    #[inline]
    pub(crate) fn group_closed(&self, group: GroupSlot) -> Timestamp {
        Timestamp(self.groups[group.0 as usize].load(Ordering::Acquire))
    }

    /// The caller has already moved every member that the timestamp is not promised for.
    pub(crate) fn set_group_closed(&self, group: GroupSlot, closed: Timestamp) {
        self.groups[group.0 as usize].store(closed.0, Ordering::Release);
        self.ring_alarms(group, closed);
    }

    /// What a member is promised as its group stands now.
    pub(crate) fn promise_of(&self, claim: &Claim) -> Option<Promise> {
        claim.lai().map(|lai| Promise { lai, closed: self.group_closed(claim.group) })
    }

    pub(crate) fn slots_end(&self) -> u32 {
        self.index.slots_end()
    }

    pub(crate) fn inspect_slot<T>(&self, slot: u32, look: impl FnOnce(&Entry) -> T) -> T {
        let row = self.rows.get(slot);
        let stored = row.stored.lock();
        stored.inspect(row.range(), look)
    }

    pub(crate) fn inspect<T>(&self, range: RangeId, look: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.inspect_slot(self.slot(range)?, |entry| (entry.range == range).then(|| look(entry)))
    }

    #[inline]
    pub(crate) fn keeping(&self) -> Keeping {
        if self.keeps_only_newest.load(Ordering::Relaxed) {
            Keeping::Newest
        } else {
            Keeping::Several
        }
    }
}
