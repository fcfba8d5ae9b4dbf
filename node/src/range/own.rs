//! For a store with leases and a log format of its own. It needs no [`RangeState`] and no
//! [`Command`](crate::Command), and gets the same closing and reads.
//!
//! Its log index serves as the LAI. It must see to three things:
//!
//! 1. A lease ends at a timestamp, and is never renewed once another node may have taken it.
//! 2. An entry applies only under the lease that it was [submitted](OwnWrite::submit) under.
//! 3. A write applies only to keys that the range still holds, and not to a frozen range.
//!
//! Whenever keys pass to another lease or range, a [`Floor`] goes with them. The calls that give keys
//! up return one, and those that take keys on need one.
//!
//! Use a [`Keeper`](crate::Keeper) or this on a node, and not both.

mod floor;
mod write;

use std::time::Instant;

use closedts_receiver::{Read, Refusal, Woken};
use closedts_wire::{AppliedSplit, AppliedWrite, Explanation, Lai, NodeId, RangeId, Timestamp};

pub use self::{
    floor::Floor,
    write::{OwnWrite, Submitted},
};
use super::{Range, Route, Snapshot};
use crate::{
    Lease, LeaseRecord, NewRange, Node, OpenError, RangeState, Settings, Unavailable,
    replica::Replica, replicated::LeaseKind,
};

/// One of the store's leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnLease {
    /// Rises with each new lease of the range, from 1. A Raft term will do.
    pub sequence: u64,
    /// The node that holds it.
    pub holder: NodeId,
    /// The [`Node::incarnation`] of the run that it is for. A run must never use an earlier one's
    /// lease, though replaying the log hands it that. If the log has no place for this, give the
    /// node's own only for a lease that was proposed after this run began, and otherwise any other.
    pub incarnation: u64,
    /// When it ends.
    pub term: Term,
}

/// When a lease ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// At this expiration, until that is [renewed](OwnRange::renewed).
    Until(Timestamp),
    /// With this epoch of the holder's, which [`Node::renew_epoch`] extends for all its ranges.
    Epoch(u64),
}

/// A replica as it stands on disk, or in a snapshot.
#[derive(Debug)]
pub struct OwnState {
    /// The last log index that it has applied.
    pub applied: Lai,
    /// The latest lease, which may have expired.
    pub lease: Option<OwnLease>,
    /// The greatest that its entries have carried.
    pub floor: Floor,
    /// Whether it is frozen for a merge.
    pub is_frozen: bool,
}

/// A handle to this node's replica of a range. Each report takes the log index that it is true at,
/// and must wait until a storage snapshot would see that index.
#[derive(Clone, Debug)]
pub struct OwnRange(pub(crate) Range);

/// A snapshot that is being installed. See [`Snapshot`].
#[must_use = "the replica serves nothing until the snapshot is finished"]
pub struct OwnSnapshot(Snapshot);

/// For a store with [leases of its own](self).
impl Node {
    /// Opens a replica. A lease in the state is never resumed.
    pub fn open_own(
        &self,
        range: RangeId,
        state: OwnState,
        settings: &Settings,
    ) -> Result<OwnRange, OpenError> {
        self.open(&state.into_state(range), settings).map(OwnRange)
    }

    /// Says that this run's [epoch](Term::Epoch) lasts until then, once the store has committed that.
    /// A new epoch counts only once it lasts as long as the one before.
    pub fn renew_epoch(&self, epoch: u64, expiration: Timestamp) {
        let (holder, incarnation) = self.0.identity();
        let known = self.0.leases.record(holder);
        if expiration >= known.expiration {
            let revoked = false;
            self.observe(&LeaseRecord { incarnation, epoch, expiration, revoked, ..known });
        }
    }
}

/// What the replica has applied.
impl OwnRange {
    /// Entries that changed neither the lease nor the range's keys. Follower reads can use the index at once.
    #[inline]
    pub fn applied(&self, index: Lai) {
        self.amend(index, |_| ());
    }

    /// Passes a write that applied to the auditor, as [`Node::audit`] does. Splits need no such call.
    pub fn audit(&self, index: Lai, timestamp: Timestamp) {
        self.0.node.audit.add_write(AppliedWrite { range: self.0.id, lai: index, timestamp });
    }

    /// A new lease. `floor` is the range's, with the one that this entry carried or
    /// [implies](Floor::after_expiry).
    pub fn leased(&self, index: Lai, lease: OwnLease, floor: Floor) {
        self.amend(index, |state| {
            // The replica's own floor too, since a follower keeps no record of earlier starts.
            let floor = floor.into_timestamp().max(state.floor);
            state.inherit(floor, floor);
            if lease.sequence > state.lease_sequence {
                (state.lease, state.lease_sequence) = (Some(lease.into_lease()), lease.sequence);
            }
        });
    }

    /// A later expiration for the latest lease.
    pub fn renewed(&self, index: Lai, expiration: Timestamp) {
        self.amend(index, |state| state.renew(expiration));
    }

    /// A [split](Self::split), with the floor that its entry carried. Returns the right side, which
    /// has this one's lease and settings. Its log starts at `right_index`, which a replica that lacks
    /// its data must not claim to have applied.
    pub fn split_off(
        &self,
        index: Lai,
        (right, right_index): (RangeId, Lai),
        floor: Floor,
    ) -> Result<Self, OpenError> {
        let Self(left) = self;
        let state = left.with_any(|replica| replica.state(right, left.node.identity()));
        let mut state = state.ok_or(OpenError::Removed(left.id))?;
        left.node.audit.add_split(AppliedSplit { parent: left.id, lai: index, right });
        state.lai = right_index;
        state.inherit(floor.into_timestamp(), Timestamp::NONE);
        let right = left.open_right(NewRange(state));
        self.amend(index, |state| state.shape.generation += 1);
        right.map(Self)
    }

    /// A [freeze](Self::freeze), with the floor that its entry carried. It binds every later holder
    /// until the range is thawed.
    pub fn frozen(&self, index: Lai, floor: Floor) {
        self.amend(index, |state| {
            state.inherit(floor.into_timestamp(), Timestamp::NONE);
            state.reshape_frozen(true);
        });
    }

    /// The end of a freeze, once its merge can no longer apply.
    pub fn thawed(&self, index: Lai) {
        self.amend(index, |state| state.reshape_frozen(false));
    }

    /// A [merge](Self::merge), with the right side's floor as of its freeze. This node's replica of
    /// the right side must have applied all of its log, and is removed.
    pub fn merged(&self, index: Lai, right: Self, floor: Floor) {
        right.remove();
        self.amend(index, |state| {
            let floor = floor.into_timestamp();
            state.inherit(floor, floor);
            state.shape.generation += 1;
        });
    }

    /// The last index that has been reported. A store with [`Locks`](crate::Locks) reads it before it asks
    /// about a read, and serves that only from a storage snapshot with no later merge.
    pub fn index(&self) -> Lai {
        self.0.with_any(|replica| replica.applied().lai).unwrap_or_default()
    }

    /// Call this before a snapshot starts to replace the replica's data.
    pub fn begin_snapshot(&self) -> OwnSnapshot {
        OwnSnapshot(self.0.begin_snapshot())
    }

    #[inline]
    fn amend(&self, index: Lai, change: impl FnOnce(&mut RangeState)) {
        self.0.with_any(|replica| self.0.amend(replica, index, change));
    }
}

impl Range {
    /// Adopts the replica's state with a change, as a [`Command`](crate::Command) would have made it.
    #[inline]
    pub(crate) fn amend(
        &self,
        replica: &mut Replica,
        index: Lai,
        change: impl FnOnce(&mut RangeState),
    ) -> Woken {
        let mut state = replica.state(self.id, self.node.identity());
        state.lai = state.lai.max(index);
        change(&mut state);
        if replica.is_installing() { Woken::default() } else { self.adopt(replica, &state) }
    }
}

/// What the leaseholder does before it proposes an entry. A split, a freeze or a merge is refused while
/// an earlier one is unsettled.
impl OwnRange {
    /// See [`Range::write`].
    #[inline]
    pub fn write(&self, timestamp: Timestamp) -> Result<OwnWrite<'_>, Unavailable> {
        self.0.write(timestamp).map(OwnWrite)
    }

    /// See [`Range::resolve_locks`]. The entry applies only under the lease whose sequence this returns,
    /// and like a write, not to a frozen range.
    pub fn resolve_locks(&self) -> Result<u64, Unavailable> {
        self.0.with_now(|replica, now| {
            self.0.leads_anytime(replica, now).map(|()| replica.lease_sequence())
        })
    }

    /// Stops closing and serving under this lease for good. The entry that starts the next lease
    /// carries the floor, whoever that is for, and this node too needs a new one to go on.
    pub fn transfer(&self) -> Result<Floor, Unavailable> {
        match self.0.release() {
            Some(release) => Ok(Floor::from_log(release.floor.max(release.clock))),
            None => Err(self.lease_status().err().unwrap_or(Unavailable::NoLease)),
        }
    }

    /// Holds closing back until the split's entry is settled. The entry carries the floor.
    pub fn split(&self) -> Result<(Floor, Submitted), Unavailable> {
        self.hold_at_floor().map(|(floor, entry)| (Floor::from_log(floor), entry))
    }

    /// For the right side of a merge. From this call on it closes, serves and writes nothing as
    /// leaseholder, unless the entry is settled and has not [frozen](Self::frozen) it. The entry
    /// carries the floor.
    pub fn freeze(&self) -> Result<(Floor, Submitted), Unavailable> {
        let Self(range) = self;
        range.with_now(|replica, now| {
            range.leads_anytime(replica, now)?;
            check_no_reshape(replica)?;
            // Under the lock, the last reading covers every write's local timestamp.
            let floor =
                replica.begin_freeze(range.served(), range.queue()).max(range.node.clock.last());
            Ok((Floor::from_log(floor), Submitted::new(range, replica, Timestamp::MAX, false)))
        })
    }

    /// For the left side of a merge: holds closing back until the merge's entry is settled.
    pub fn merge(&self) -> Result<Submitted, Unavailable> {
        self.hold_at_floor().map(|(_, entry)| entry)
    }

    fn hold_at_floor(&self) -> Result<(Timestamp, Submitted), Unavailable> {
        self.0.with_now(|replica, now| {
            check_no_reshape(replica)?;
            let floor = self.0.hold_at_floor(replica, now)?;
            Ok((floor, Submitted::new(&self.0, replica, floor.next(), true)))
        })
    }
}

/// A merge that may still apply would bring keys whose floor is not the range's yet.
fn check_no_reshape(replica: &Replica) -> Result<(), Unavailable> {
    if replica.may_reshape() { Err(Unavailable::RangeChanged) } else { Ok(()) }
}

macro_rules! as_for_any_range {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[doc = concat!("See [`Range::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(&self, $($argument: $type),*) $(-> $result)? {
            self.0.$name($($argument),*)
        }
    )*};
}

/// What is the same for every store. The node's own reads, such as [`Node::watch`], are too.
impl OwnRange {
    as_for_any_range! {
        id() -> RangeId;
        route(read: &Read) -> Route;
        check(read: &Read) -> Result<Timestamp, Refusal>;
        closed() -> Timestamp;
        resolved() -> Timestamp;
        wait_blocking(read: &Read, deadline: Instant) -> Result<Timestamp, Refusal>;
        explain() -> Explanation;
        lease_status() -> Result<Timestamp, Unavailable>;
        configure(settings: &Settings);
        remove();
    }

    /// See [`Range::wait`].
    pub async fn wait(&self, read: &Read, deadline: Instant) -> Result<Timestamp, Refusal> {
        self.0.wait(read, deadline).await
    }
}

impl OwnSnapshot {
    /// Call this once the snapshot's data is visible.
    pub fn finish(self, state: OwnState) {
        let range = &self.0.range;
        let mut state = state.into_state(range.id);
        // It may have skipped a split or a merge.
        state.shape.generation = range.with_any(|replica| replica.generation() + 1).unwrap_or(0);
        self.0.finish(&state);
    }
}

impl OwnState {
    fn into_state(self, range: RangeId) -> RangeState {
        let (mut state, floor) = (RangeState::at(range, self.applied), self.floor.into_timestamp());
        state.lease = self.lease.map(OwnLease::into_lease);
        state.lease_sequence = self.lease.map_or(0, |lease| lease.sequence);
        state.inherit(floor, floor);
        state.set_frozen(self.is_frozen);
        state
    }
}

impl OwnLease {
    fn into_lease(self) -> Lease {
        let Self { holder, incarnation, term, .. } = self;
        let kind = match term {
            Term::Until(expiration) => LeaseKind::PerRange(expiration),
            Term::Epoch(epoch) => LeaseKind::Shared { epoch },
        };
        Lease { holder, incarnation, kind }
    }
}

impl RangeState {
    /// A new generation, so that writes and reads that are under way look again.
    fn reshape_frozen(&mut self, is_frozen: bool) {
        self.shape.generation += 1;
        self.set_frozen(is_frozen);
    }
}
