//! What differs for a store with leases and a log format of its own.
//!
//! Its log index is the LAI, and an entry gets that only after it has left the library. Until then
//! its proposal has the last LAI, which nothing but a new lease settles.

use closedts_receiver::Woken;
use closedts_wire::{Lai, NodeId, RangeId, Timestamp};

use super::{FreezeState, LeaseState, Proposal, Replica};
use crate::{Lease, RangeState, queue::WorkQueue};

const UNPLACED: Lai = Lai(u64::MAX);

impl Replica {
    /// A state that changes nothing when it is [adopted](Self::adopt).
    pub(crate) fn state(&self, range: RangeId, (me, incarnation): (NodeId, u64)) -> RangeState {
        let mut state = RangeState::at(range, self.applied.lai);
        // A split opens a replica from this, which must not take an earlier run's lease for its own.
        let is_own = self.lease_state != LeaseState::HeldByOther;
        let incarnation = if is_own { incarnation } else { !incarnation };
        let lease = Lease { holder: self.holder(me), incarnation, kind: self.lease_kind() };
        state.lease = (self.lease_state != LeaseState::NeverLeased).then_some(lease);
        (state.shape.generation, state.lease_sequence) = (self.generation, self.lease_sequence);
        // Only the holder keeps the start, and the floor covers it.
        state.floor = self.floor;
        state.lease_start = self.lease_start().min(self.floor);
        state.set_frozen(self.freeze == FreezeState::Applied);
        state
    }

    /// Whether a split or a merge is unsettled.
    pub(crate) fn may_reshape(&self) -> bool {
        self.proposals().any(|proposal| proposal.reshapes)
    }

    /// Like [`propose`](Self::propose), for an entry that is [placed](Self::place) later.
    pub(crate) fn submit(&mut self, at: Timestamp, reshapes: bool) {
        let activity = self.activity();
        if at != Timestamp::MAX {
            activity.newest_proposed = activity.newest_proposed.max(at);
        }
        activity.proposals += 1;
        activity.proposed.push_back(Proposal {
            lai: UNPLACED,
            number: activity.proposals,
            at,
            reshapes,
            supersedes: false,
            is_own_format: true,
        });
    }

    /// Gives a submitted entry its index, or settles one that has none. Entries that were submitted
    /// alike hold closing back alike. The newest is taken, so that a read goes on waiting for the oldest.
    pub(crate) fn place(
        &mut self,
        (at, reshapes): (Timestamp, bool),
        index: Option<Lai>,
        queue: &WorkQueue,
        woken: &mut Woken,
    ) {
        let index = index.filter(|&index| index > self.applied.lai);
        let proposed = &mut self.activity().proposed;
        let first = proposed.partition_point(|proposal| proposal.lai < UNPLACED);
        let found = proposed
            .range(first..)
            .rposition(|proposal| (proposal.at, proposal.reshapes) == (at, reshapes));
        if let (Some(proposal), Some(lai)) =
            (found.and_then(|found| proposed.remove(first + found)), index)
        {
            proposed.insert(
                proposed.partition_point(|other| other.lai <= lai),
                Proposal { lai, ..proposal },
            );
        }
        self.wake_readers(woken);
        self.return_activity_unless_busy(queue);
    }
}
