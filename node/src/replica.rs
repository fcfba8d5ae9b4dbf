//! What the library remembers about one replica, and every way in which that changes.
//!
//! All of it is under the replica's lock, and private to this module and its children:
//!
//! - [`lease`]: who holds the lease, and whether the range is frozen;
//! - [`writes`]: the floor, and writes from their start until they are settled;
//! - [`own`]: what differs for a store with a log format of its own;
//! - [`reads`]: leaseholder reads, which wait for those writes;
//! - [`publish`]: what the transport has been told, and a tick's visit;
//! - [`reports`]: what a sidecar is told of the applied LAI;
//! - [`activity`]: the part that a replica has only while writes or snapshots are under way;
//! - [`snapshots`]: snapshots that are being installed;
//! - [`invariants`]: what holds between any two transitions.

mod activity;
mod invariants;
mod lease;
mod own;
mod publish;
mod reads;
mod reports;
mod snapshots;
mod writes;

use std::sync::Arc;

use closedts_receiver::ReplicaId;
use closedts_wire::{NodeId, Promise, RangeId, Timestamp};

pub(crate) use self::{activity::Activity, lease::LeaseState, publish::shared_lease_id};
use self::{
    lease::FreezeState,
    publish::{NextVisit, Published},
    reports::Reports,
    writes::Proposal,
};
use crate::{
    Command, RangeState, StallCause,
    policies::{Policy, ResolvedSettings},
    queue::QueueHandle,
    replicated::Action,
};

/// One replica. An idle one is no more than this, so what only writes need is in [`Activity`].
pub(crate) struct Replica {
    /// Tells this replica from the others that have had its slot, so that an old handle refuses.
    serial: u32,
    /// Its policy and followers.
    settings: Arc<ResolvedSettings>,

    /// The applied LAI, and the closed timestamp that the applied commands carried.
    applied: Promise,
    /// Rises when the range's shape changes. A write that started in an earlier one is refused.
    generation: u64,
    /// Counts the range's leases. A write that started under an earlier one is refused.
    lease_sequence: u64,
    /// Who has the latest lease if it is held by another, and otherwise when it started.
    holder_or_start: u64,
    /// With `lease_is_shared`, a `LeaseKind` without that type's padding.
    epoch_or_expiration: u64,
    /// Which of the two `epoch_or_expiration` is.
    lease_is_shared: bool,
    /// Whether the latest lease is this incarnation's to use.
    lease_state: LeaseState,
    /// Whether the range is, or may be about to be, frozen for a merge.
    freeze: FreezeState,
    /// A snapshot has begun to replace the data, and none has finished since. Nothing is served.
    installing: bool,

    /// The range's own floor. It never goes down.
    floor: Timestamp,
    /// No write after the published LAI is below this, so ticks below it need not visit the range.
    /// The queue or the driver holds a reminder for it, unless it is `MAX`. A write may lower it,
    /// and only a visit raises it.
    due: Timestamp,
    /// What the transport was last told.
    published: Published,
    /// Whether the next tick will visit the range, so that it need not be queued again.
    next_visit: NextVisit,
    /// The transport has not been told this per-range lease's expiration.
    renewed: bool,
    /// Why the last visit found that the range had closed no further, if it did.
    stall: Option<StallCause>,
    /// What a sidecar knows of `applied`.
    reports: Reports,
    /// How often the range has borrowed an `activity` since a visit last found it idle.
    borrowings: u8,
    /// Present while any write is unsettled, and perhaps for longer.
    activity: Option<Box<Activity>>,
}

const _: () = assert!(size_of::<Option<Replica>>() <= 96, "there is one for each replica");

impl Replica {
    /// A replica with no lease. Follow with [`adopt`](Self::adopt).
    pub(crate) fn new(id: ReplicaId, settings: Arc<ResolvedSettings>) -> Self {
        Self {
            serial: id.serial(),
            settings,
            applied: Promise::default(),
            generation: 0,
            lease_sequence: 0,
            holder_or_start: 0,
            epoch_or_expiration: 0,
            lease_is_shared: false,
            lease_state: LeaseState::NeverLeased,
            freeze: FreezeState::No,
            installing: false,
            floor: Timestamp::NONE,
            due: Timestamp::MAX,
            published: Published::Nothing,
            next_visit: NextVisit::WhenDue,
            renewed: false,
            stall: None,
            reports: Reports::Unwanted,
            borrowings: 0,
            activity: None,
        }
    }

    /// Whether this is the replica that was looked for in its slot, and not a later one.
    #[inline]
    pub(crate) fn is(&self, id: ReplicaId) -> bool {
        self.serial == id.serial()
    }

    pub(crate) fn settings(&self) -> &Arc<ResolvedSettings> {
        &self.settings
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        &self.settings.policy
    }

    #[inline]
    pub(crate) fn applied(&self) -> Promise {
        self.applied
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    /// A command that can apply only under the latest lease.
    #[inline]
    pub(crate) fn command(&self, range: RangeId, action: Action) -> Command {
        Command { range, lease_sequence: self.lease_sequence, action }
    }

    /// Whether the state is no older than the last one adopted.
    #[inline]
    pub(crate) fn precedes(&self, state: &RangeState) -> bool {
        (self.lease_sequence, self.applied.lai) <= (state.lease_sequence, state.lai)
    }

    /// Takes on a state that it [precedes](Self::precedes). Returns whether there is news of the
    /// lease or the shape, which the next tick will tell the transport.
    ///
    /// Proposals are settled by the state alone: each one that it has passed either applied or
    /// never can. So a command, a batch and a snapshot are all the same here.
    #[inline]
    pub(crate) fn adopt(
        &mut self,
        state: &RangeState,
        me: (NodeId, u64),
        queue: QueueHandle<'_>,
    ) -> bool {
        let is_new_lease = self.lease_sequence != state.lease_sequence;
        let is_new_shape = self.generation != state.shape.generation;
        self.applied = state.applied();
        // Before any write can start under a new lease, so that it lands above what the old one closed.
        self.floor = self.floor.max(state.write_floor());
        if let Some(activity) = &mut self.activity {
            // A command applies only under the lease and the generation that it was proposed in. A
            // store with its own log format vouches only for the lease.
            let is_settled = |proposal: &Proposal| {
                proposal.lai <= state.lai
                    || is_new_lease
                    || (is_new_shape && !proposal.is_own_format)
            };
            while activity.proposed.front().is_some_and(is_settled) {
                activity.proposed.pop_front();
            }
            self.return_activity_unless_busy(queue.queue);
        }
        let renewed = state.lease.is_some_and(|lease| lease.kind != self.lease_kind());
        // A proposed freeze that was superseded changes nothing in the state, but must still end.
        (is_new_lease || is_new_shape || renewed || self.freeze == FreezeState::Proposed)
            && self.adopt_lease_and_shape(state, me, queue)
    }

    /// Changes the policy or the followers.
    pub(crate) fn configure(&mut self, settings: Arc<ResolvedSettings>, queue: QueueHandle<'_>) {
        if !Arc::ptr_eq(&self.settings, &settings) {
            // First, so that the old policy closes nothing for the range above the floor kept below.
            self.request_visit(queue);
            self.floor = self.write_floor();
            self.settings = settings;
            self.require_declaration();
        }
    }

    /// Tells the transport that the replica, which has left its slot, is gone.
    pub(crate) fn announce_removal(&mut self, queue: QueueHandle<'_>) {
        self.end_reports(queue);
        // Left in its group, the range would go on closing with nobody to watch its writes.
        if self.published.is_declared() {
            queue.queue.events().push_dropped(queue.visit.range);
        }
    }

    /// Makes the next tick visit the range. A floor that is read after this is at least every
    /// timestamp that is closed without a visit; see [`queue`](crate::queue).
    fn request_visit(&mut self, queue: QueueHandle<'_>) {
        // If one is queued, that visit is still to come, and no tick is answered in full before that.
        if self.next_visit == NextVisit::WhenDue {
            self.next_visit = NextVisit::Queued;
            queue.queue.events().push_urgent(queue.visit);
        }
    }
}
