//! For a store with transactions: its locks, which hold each replica's resolved timestamp back.

mod ignoring;
mod open;

use std::sync::Arc;

use closedts_receiver::{ReplicaId, Woken};
use closedts_wire::{Arena, Lai, OldestLock, RangeId, Timestamp};
use parking_lot::Mutex;

pub use self::ignoring::IgnoringLocks;
use self::open::OpenLocks;
use crate::{Node, Range, RangeState, node::NodeState, own::OwnRange, replica::Replica};

/// Tells a node of its store's locks, so that follower reads go by the *resolved* timestamp: the closed
/// one, or just below the oldest lock if that is lower. Clones share everything.
///
/// A transaction takes a lock with an ordinary [write](Range::write), and ends it later with a
/// [command](Range::resolve_locks) that may commit below what is closed by then.
///
/// A replica resolves nothing until it is [given its locks](Self::set): after it is opened, and after
/// a snapshot, a split or a merge.
#[derive(Clone)]
pub struct Locks(Arc<NodeState>);

/// A lock, or intent, whose transaction may still commit a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock<'a> {
    /// Tells it from the range's other locks.
    pub key: &'a [u8],
    /// The store's name for its transaction.
    pub transaction: u128,
    /// The transaction commits at or above this. A new lock's is that of its [`Write`](crate::Write).
    pub timestamp: Timestamp,
}

/// What an applied command did to a range's locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockChange<'a> {
    /// It replaces any lock that the key had.
    Taken(Lock<'a>),
    /// The transaction's record forbids it to commit below this timestamp, so its locks hold back no more than that.
    Raised {
        /// The transaction.
        transaction: u128,
        /// Its lowest commit timestamp.
        timestamp: Timestamp,
    },
    /// The key's lock, if it had one, was committed or aborted.
    Ended(&'a [u8]),
}

/// The replica resolves nothing until it is [given its locks](Locks::set).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the locks of range {0} are not known")]
pub struct LocksUnknown(pub RangeId);

/// Every replica's locks, by its index. Each is used only under that replica's lock.
#[derive(Default)]
pub(crate) struct LockTable(Arena<Mutex<ReplicaLocks>>);

#[derive(Default)]
pub(crate) struct ReplicaLocks {
    are_known: bool,
    open: OpenLocks,
}

impl Locks {
    /// Call this before the node opens any replica.
    ///
    /// # Panics
    ///
    /// If it has one, which may already have served a read past a lock.
    pub fn new(node: &Node) -> Self {
        node.0.locks.get_or_init(|| {
            assert!(
                node.0.table.replicas().next().is_none(),
                "make `Locks` before opening a replica"
            );
            node.0.table.expect_locks();
            LockTable::default()
        });
        Self(node.0.clone())
    }

    /// Takes the place of [`Range::applied`], with what the commands did to locks, in their order. After
    /// an error, call [`set`](Self::set) with the same state.
    #[inline]
    pub fn applied(
        &self,
        range: &Range,
        state: &RangeState,
        changes: &[LockChange<'_>],
    ) -> Result<(), LocksUnknown> {
        self.change(range, Progress::State(state), changes)
    }

    /// Gives a replica all of its locks, as they are in `state`. It reports that state too.
    pub fn set(&self, range: &Range, state: &RangeState, locks: &[Lock<'_>]) {
        self.replace(range, Progress::State(state), locks);
    }

    /// [`applied`](Self::applied), in place of [`OwnRange::applied`]. Call it before any other report
    /// with a later index, which would let reads pass these locks.
    #[inline]
    pub fn applied_own(
        &self,
        range: &OwnRange,
        index: Lai,
        changes: &[LockChange<'_>],
    ) -> Result<(), LocksUnknown> {
        self.change(&range.0, Progress::Index(index), changes)
    }

    /// [`set`](Self::set), for a store with its own log format. Call it after a freeze and a thaw too.
    pub fn set_own(&self, range: &OwnRange, index: Lai, locks: &[Lock<'_>]) {
        self.replace(&range.0, Progress::Index(index), locks);
    }

    #[inline]
    fn change(
        &self,
        range: &Range,
        progress: Progress<'_>,
        changes: &[LockChange<'_>],
    ) -> Result<(), LocksUnknown> {
        let (slot, mut woken) = (self.slot(range), Woken::default());
        let are_known = range.with_any(|replica| {
            let mut locks = slot.lock();
            if !changes.is_empty() && locks.are_known {
                // Out of order, an old end could undo a newer lock.
                locks.are_known = progress.follows(replica);
                let first_lai = Lai(replica.applied().lai.0 + 1).min(progress.lai());
                let before = locks.open.oldest();
                changes.iter().for_each(|change| locks.open.apply(change, first_lai));
                // Before the LAI, which may make a timestamp above a new lock usable. A split or a merge
                // among the commands makes the locks unknown before that, too.
                if locks.oldest() != before {
                    woken = self.0.table.set_oldest_lock(range.replica_id, locks.oldest());
                }
            }
            let (are_known, generation) = (locks.are_known, replica.generation());
            drop(locks);
            woken.append(progress.report(range, replica));
            are_known && generation == replica.generation()
        });
        if are_known == Some(false) { Err(LocksUnknown(range.id())) } else { Ok(()) }
    }

    fn replace(&self, range: &Range, progress: Progress<'_>, locks: &[Lock<'_>]) {
        // Made and dropped outside the replica's lock, since there may be millions.
        let (mut open, mut woken) = (OpenLocks::default(), Woken::default());
        locks.iter().for_each(|&lock| open.apply(&LockChange::Taken(lock), Lai(0)));
        range.with_any(|replica| {
            if !progress.follows(replica) {
                return;
            }
            // The state first, so that locks leave a split's left side only once its watches have ended.
            // Until the new ones count, nothing above them may be served.
            if !matches!(progress, Progress::State(state) if state.applied() == replica.applied()) {
                woken = self.0.forget_locks(range.replica_id);
            }
            woken.append(progress.report(range, replica));
            let mut slot = self.slot(range).lock();
            slot.are_known = true;
            std::mem::swap(&mut slot.open, &mut open);
            woken.append(self.0.table.set_oldest_lock(range.replica_id, slot.oldest()));
        });
    }

    #[inline]
    fn slot(&self, range: &Range) -> &Mutex<ReplicaLocks> {
        assert!(Arc::ptr_eq(&self.0, &range.node), "the range is another node's");
        self.0.locks.get().expect("`new` made it").0.get(range.replica_id.index())
    }
}

/// How far a store says that a replica has got.
#[derive(Clone, Copy)]
enum Progress<'a> {
    State(&'a RangeState),
    Index(Lai),
}

impl Progress<'_> {
    #[inline]
    fn lai(self) -> Lai {
        match self {
            Self::State(state) => state.applied().lai,
            Self::Index(index) => index,
        }
    }

    #[inline]
    fn follows(self, replica: &Replica) -> bool {
        !replica.is_installing()
            && match self {
                Self::State(state) => replica.precedes(state),
                Self::Index(index) => replica.applied().lai <= index,
            }
    }

    #[inline]
    fn report(self, range: &Range, replica: &mut Replica) -> Woken {
        match self {
            _ if replica.is_installing() => Woken::default(),
            Self::State(state) => range.adopt(replica, state),
            Self::Index(index) => range.amend(replica, index, |_| ()),
        }
    }
}

impl ReplicaLocks {
    #[inline]
    fn oldest(&self) -> Option<OldestLock> {
        if self.are_known { self.open.oldest() } else { Some(OldestLock::UNKNOWN) }
    }
}

/// Each of these needs the replica's lock, and does nothing on a node with no [`Locks`].
impl NodeState {
    /// For a replica whose keys or data change in a way that no [`LockChange`] tells of.
    #[cold]
    pub(crate) fn forget_locks(&self, replica: ReplicaId) -> Woken {
        let Some(LockTable(slots)) = self.locks.get() else { return Woken::default() };
        slots.get(replica.index()).lock().are_known = false;
        self.table.set_oldest_lock(replica, Some(OldestLock::UNKNOWN))
    }

    /// For a replica that is removed. Drop them after unlocking.
    pub(crate) fn take_locks(&self, replica: ReplicaId) -> Option<ReplicaLocks> {
        Some(std::mem::take(&mut self.locks.get()?.0.get(replica.index()).lock()))
    }

    /// Whether a lock could change what a read sees, if the node knows of locks at all. Locks that
    /// are taken after the LAI `earlier` were proposed after the read was accepted.
    pub(crate) fn is_locked(
        &self,
        replica: ReplicaId,
        read: &crate::Read,
        earlier: Lai,
    ) -> Option<bool> {
        let locks = self.locks.get()?.0.get(replica.index()).lock();
        Some(!locks.are_known || locks.open.blocks(read, earlier))
    }
}
