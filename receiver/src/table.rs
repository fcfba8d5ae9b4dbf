//! Each range has an [`Entry`], under a lock of its own, and a [`Cell`] that publishes the result
//! to readers, who take no lock. A cell points at its group's timestamp and does not copy it, which
//! is why a tick need not visit it.
//!
//! Locks are taken in the order: a shard of the index, an entry, and then one group's alarms or one
//! watch's inbox. Wakers run after all of them are released.

mod cell;
mod entry;
#[cfg(all(test, loom))]
mod loom_tests;
mod negotiate;
mod wait;
mod watch;

use std::{collections::BTreeSet, sync::atomic::Ordering};

use closedts_wire::{
    Arena, Lai, Promise, RangeId, ReplicaReport, Timestamp, limits,
    sync::{AtomicU64, Mutex},
};
use dashmap::DashMap;

use self::cell::{Cell, Following, GROUP_SLOTS};
pub(crate) use self::{
    cell::MAX_GROUPS,
    entry::{Claim, Entry, GroupSlot},
};
pub use self::{negotiate::TooStale, wait::Wait, watch::WatchEnded};
use crate::{Read, Refusal, Woken, slots::SlotAllocator, table::entry::Presence};

/// Growing a shard blocks its readers, so each is kept small.
const SHARDS: usize = if cfg!(loom) { 2 } else { 128 };

/// Which timestamp each replica of one node can serve.
///
/// To serve a read, ask first, then take the storage snapshot, then check in that snapshot that
/// the keys belong to the range.
pub struct Table {
    index: DashMap<Key, u32, foldhash::fast::RandomState>,
    slots: parking_lot::Mutex<SlotAllocator>,
    capacity: usize,
    cells: Arena<Cell>,
    entries: Arena<Mutex<Entry>>,
    /// Each group's timestamp.
    groups: Box<[AtomicU64; GROUP_SLOTS]>,
    /// Each group's members with a waiting read, by the timestamp that would wake it.
    alarms: Arena<Mutex<BTreeSet<(Timestamp, u32)>>>,
    /// Tells waiters apart.
    tickets: AtomicU64,
}

/// Aligned like the slot beside it, so that the index has no padding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
struct Key(RangeId);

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
    /// The newest timestamp that it can serve.
    pub closed: Timestamp,
}

/// The table has as many ranges as it may, which is [`limits::TABLE_RANGES`] outside tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a table holds at most {0} ranges")]
pub struct TableFull(pub usize);

impl Table {
    pub(crate) fn new(capacity: usize) -> Self {
        let groups: Box<[_]> = vec![0; GROUP_SLOTS].into_iter().map(AtomicU64::new).collect();
        Self {
            index: DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS),
            slots: Default::default(),
            capacity: capacity.min(limits::TABLE_RANGES),
            cells: Arena::default(),
            entries: Arena::default(),
            groups: groups.try_into().expect("it has that length"),
            alarms: Arena::default(),
            tickets: AtomicU64::new(0),
        }
    }

    /// May the replica serve the read? If so, returns its closed timestamp.
    #[inline(always)]
    pub fn check(&self, replica: ReplicaId, read: &Read) -> Result<Timestamp, Refusal> {
        match self.published(replica) {
            Some(closed) if read.limit() <= closed && read.suits_a_follower() => Ok(closed),
            _ => self.check_locked(Some(replica), read),
        }
    }

    /// [`check`](Self::check), for the range's current replica.
    #[inline]
    pub fn check_range(&self, range: RangeId, read: &Read) -> Result<Timestamp, Refusal> {
        match self.replica(range) {
            Some(replica) => self.check(replica, read),
            None => self.check_locked(None, read),
        }
    }

    /// The newest timestamp that the replica can serve, unless it can serve nothing.
    #[inline]
    pub fn closed(&self, replica: ReplicaId) -> Option<Timestamp> {
        self.published(replica).or_else(|| Some(self.state(replica)?.closed))
    }

    /// What the replica has applied and can serve, unless it can serve nothing.
    pub fn state(&self, replica: ReplicaId) -> Option<Progress> {
        let entry = self.entries.get(replica.slot).lock();
        self.state_of(replica, &entry)
    }

    /// The range's replica, if this node has one.
    #[inline]
    pub fn replica(&self, range: RangeId) -> Option<ReplicaId> {
        // The guard keeps the slot from passing to another range meanwhile.
        let slot = self.index.get(&Key(range))?;
        self.replica_in(*slot)
    }

    /// Every replica. Ones that come or go meanwhile may be missed.
    pub fn replicas(&self) -> impl Iterator<Item = ReplicaId> {
        (0..self.slots_end()).filter_map(|slot| self.replica_in(slot))
    }

    /// How many ranges have a replica or a sender.
    pub fn ranges(&self) -> usize {
        self.index.len()
    }

    /// Gives the range a replica, or reports on the one that it has, as [`apply`](Self::apply) does.
    pub fn report(&self, range: RangeId, applied: Promise) -> Result<ReplicaId, TableFull> {
        self.upsert(range, |slot, entry| {
            entry.apply(applied.lai);
            self.cells.get(slot).admit(applied.closed);
            ReplicaId { slot, serial: self.cells.get(slot).serial() }
        })
    }

    /// Applies a store's report. Removals go first.
    pub fn handle_report(&self, report: &ReplicaReport) -> Result<(), TableFull> {
        let removed = report.removed.iter().filter_map(|&range| self.replica(range));
        removed.for_each(|replica| drop(self.remove(replica)));
        report
            .replicas
            .iter()
            .try_for_each(|&(range, applied)| self.report(range, applied).map(drop))
    }

    /// Reports what a storage snapshot taken now would see: the applied LAI, and the closed
    /// timestamp that the applied commands carried. Each keeps its maximum.
    #[inline]
    pub fn apply(&self, replica: ReplicaId, applied: Promise) -> Woken {
        let cell = self.cells.get(replica.slot);
        let (_, woken) = self.update_replica(replica, |entry| {
            entry.apply(applied.lai);
            cell.raise(applied.closed);
        });
        woken
    }

    /// Makes the replica serve nothing until the next [`apply`](Self::apply), and ends its watches.
    pub fn suspend(&self, replica: ReplicaId) -> Woken {
        self.update_replica(replica, Entry::suspend).1
    }

    /// Forgets the replica. Promises stay with their LAIs while a sender names the range.
    pub fn remove(&self, replica: ReplicaId) -> Woken {
        let (range, woken) = self.update_replica(replica, |entry| {
            entry.presence = Presence::Absent;
            entry.range
        });
        range.inspect(|&range| self.free_if_vacant(range));
        woken
    }

    #[inline(always)]
    fn published(&self, replica: ReplicaId) -> Option<Timestamp> {
        self.cells.peek(replica.slot)?.read(replica.serial, |group| self.group_closed(group))
    }

    #[cold]
    #[inline(never)]
    fn check_locked(&self, replica: Option<ReplicaId>, read: &Read) -> Result<Timestamp, Refusal> {
        if !read.suits_a_follower() {
            return Err(Refusal::LeaseholderOnly);
        }
        let replica = replica.ok_or(Refusal::NoReplica)?;
        let entry = self.entries.get(replica.slot).lock();
        let Progress { applied, closed } =
            self.state_of(replica, &entry).ok_or(Refusal::NoReplica)?;
        if read.limit() <= closed {
            return Ok(closed);
        }
        let reaching = self.promises(&entry).filter(|promise| promise.closed >= read.limit());
        match reaching.map(|promise| promise.lai).min() {
            Some(lai) if lai > applied => Err(Refusal::Behind { closed, lai }),
            _ => Err(Refusal::NotClosed { closed }),
        }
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

    pub(crate) fn slot(&self, range: RangeId) -> Option<u32> {
        self.index.get(&Key(range)).map(|slot| *slot)
    }

    pub(crate) fn slots_end(&self) -> u32 {
        self.slots.lock().end()
    }

    pub(crate) fn inspect_slot<T>(&self, slot: u32, look: impl FnOnce(&Entry) -> T) -> T {
        look(&self.entries.get(slot).lock())
    }

    pub(crate) fn inspect<T>(&self, range: RangeId, look: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.index.get(&Key(range)).map(|slot| self.inspect_slot(*slot, look))
    }

    /// Changes the range's entry, if it has one.
    pub(crate) fn update<T>(
        &self,
        range: RangeId,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let ((result, vacant), _woken_after_the_guard) = {
            let slot = self.index.get(&Key(range))?;
            self.update_slot(*slot, |entry| (change(entry), entry.is_vacant()))
        };
        if vacant {
            self.free_if_vacant(range);
        }
        Some(result)
    }

    /// Changes the range's entry, which is created if need be. The change must not leave it vacant.
    pub(crate) fn upsert<T>(
        &self,
        range: RangeId,
        change: impl FnOnce(u32, &mut Entry) -> T,
    ) -> Result<T, TableFull> {
        let slot = match self.index.get(&Key(range)) {
            Some(slot) => slot,
            None => self
                .index
                .entry(Key(range))
                .or_try_insert_with(|| self.allocate(range))?
                .downgrade(),
        };
        let (result, _woken_after_the_guard) =
            self.update_slot(*slot, |entry| change(*slot, entry));
        drop(slot);
        Ok(result)
    }
}

/// The one way to change an entry.
impl Table {
    #[inline]
    fn update_replica<T>(
        &self,
        replica: ReplicaId,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> (Option<T>, Woken) {
        let cell = self.cells.get(replica.slot);
        self.update_slot(replica.slot, |entry| {
            (cell.occupant() == Some(replica.serial)).then(|| change(entry))
        })
    }

    #[inline]
    fn update_slot<T>(&self, slot: u32, change: impl FnOnce(&mut Entry) -> T) -> (T, Woken) {
        let cell = self.cells.get(slot);
        let mut entry = self.entries.get(slot).lock();
        self.disarm(slot, &entry);
        let before = entry.waiters.is_some().then(|| cell.contents());
        let result = change(&mut entry);
        cell.raise(entry.prune());
        cell.follow(following(&entry));
        if before.is_some_and(|before| before != cell.contents()) {
            entry.tell_watches();
        }
        (
            result,
            if entry.waiters.is_some() { self.rearm(slot, &mut entry) } else { Woken::default() },
        )
    }

    fn allocate(&self, range: RangeId) -> Result<u32, TableFull> {
        let slot = self.slots.lock().allocate(self.capacity).ok_or(TableFull(self.capacity))?;
        self.entries.get(slot).lock().reuse_for(range);
        Ok(slot)
    }

    fn free_if_vacant(&self, range: RangeId) {
        let is_vacant = |_: &Key, slot: &u32| self.inspect_slot(*slot, Entry::is_vacant);
        if let Some((_, slot)) = self.index.remove_if(&Key(range), is_vacant) {
            self.entries.get(slot).lock().reuse_for(RangeId::default());
            if !self.cells.get(slot).is_worn_out() {
                self.slots.lock().free(slot);
            }
        }
    }
}

#[inline]
fn following(entry: &Entry) -> Following {
    let mut groups = entry.usable_groups();
    match (entry.presence, groups.next(), groups.next()) {
        (Presence::Absent, ..) => Following::ABSENT,
        (Presence::Suspended(_), ..) | (_, _, Some(_)) => Following::ASK_ENTRY,
        (_, group, None) => Following::group(group.unwrap_or(GroupSlot::NONE)),
    }
}
