//! Who holds the range's lease, and whether the range is frozen.

use closedts_wire::{NodeId, Timestamp};

use super::{Published, Replica};
use crate::{
    Command, RangeState,
    queue::QueueHandle,
    replicated::{LeaseKind, Operation, Shape},
};

/// Whether the range's latest lease is this incarnation's to use. Any of them may have expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState {
    /// The range has had no lease, as far as this replica has applied.
    NeverLeased,
    /// It is another node's, or an earlier incarnation's of this one.
    HeldByOther,
    /// It names this incarnation, but was there when the replica was opened. What was closed or
    /// proposed under it is not known, so it is never resumed.
    NotResumable,
    /// This replica saw it begin, and may use it.
    Held,
    /// It has been released, or a command that replaces it has been proposed, which may apply at any time.
    Surrendered,
}

/// A proposed freeze binds as an applied one does, since its command already carries the floor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FreezeState {
    No,
    Proposed,
    Applied,
}

impl Replica {
    #[inline]
    pub(crate) fn lease_state(&self) -> LeaseState {
        self.lease_state
    }

    #[inline]
    pub(crate) fn lease_kind(&self) -> LeaseKind {
        match self.lease_is_shared {
            true => LeaseKind::Shared { epoch: self.epoch_or_expiration },
            false => LeaseKind::PerRange(Timestamp(self.epoch_or_expiration)),
        }
    }

    #[inline]
    pub(crate) fn lease_sequence(&self) -> u64 {
        self.lease_sequence
    }

    /// At least the local timestamp of every value that another holder or another range wrote.
    /// Only the holder knows it, so for any other it is the end of time.
    pub(crate) fn lease_start(&self) -> Timestamp {
        if self.is_held_by_other() { Timestamp::MAX } else { Timestamp(self.holder_or_start) }
    }

    /// Who has the latest lease, if there is one. `me` is this node.
    pub(crate) fn holder(&self, me: NodeId) -> NodeId {
        if self.is_held_by_other() { NodeId(self.holder_or_start) } else { me }
    }

    fn is_held_by_other(&self) -> bool {
        self.lease_state == LeaseState::HeldByOther
    }

    #[inline]
    pub(crate) fn is_frozen(&self) -> bool {
        self.freeze != FreezeState::No
    }

    /// For a replica that arrived whole, and cannot know what an earlier one did under the lease.
    pub(crate) fn forbid_resuming_lease(&mut self) {
        if self.lease_state == LeaseState::Held {
            self.lease_state = LeaseState::NotResumable;
        }
    }

    /// Stops using the lease for good. Returns the floor for the command that replaces it.
    pub(crate) fn surrender_lease(
        &mut self,
        served: Timestamp,
        queue: QueueHandle<'_>,
    ) -> Timestamp {
        debug_assert!(!self.is_held_by_other(), "`holder_or_start` would change its meaning");
        self.lease_state = LeaseState::Surrendered;
        self.raise_floor(served);
        // Closing stops before the floor is read, so that the floor covers all that was ever closed.
        self.request_visit(queue);
        self.write_floor()
    }

    /// For a replica that is removed: the epoch of this node's shared lease that it leaves its range
    /// under. A frozen one is taken to be merged away.
    pub(crate) fn abandoned_epoch(&self) -> Option<u64> {
        let is_own = self.lease_is_shared && !self.is_held_by_other();
        (is_own && !self.is_frozen()).then_some(self.epoch_or_expiration)
    }

    /// Freezes the range, to be merged into `left`. `time` is the clock's last reading.
    pub(crate) fn propose_freeze(
        &mut self,
        left: Shape,
        time: Timestamp,
        served: Timestamp,
        queue: QueueHandle<'_>,
    ) -> Command {
        let freeze = Operation::Freeze { left, floor: self.begin_freeze(served, queue), time };
        self.propose(queue.visit.range, freeze, Timestamp::MAX, Timestamp::NONE)
    }

    /// Returns the floor for the freeze, which must be proposed under the same lock.
    pub(crate) fn begin_freeze(&mut self, served: Timestamp, queue: QueueHandle<'_>) -> Timestamp {
        self.freeze = FreezeState::Proposed;
        self.raise_floor(served);
        // Closing stops before the floor is read, so that the floor covers all that was ever closed.
        self.request_visit(queue);
        self.write_floor()
    }

    /// Whether the transport should have the range.
    pub(super) fn is_led_here(&self) -> bool {
        matches!(self.lease_state, LeaseState::Held | LeaseState::Surrendered)
    }

    /// The rare part of [`adopt`](Self::adopt), with the same result.
    #[cold]
    pub(super) fn adopt_lease_and_shape(
        &mut self,
        state: &RangeState,
        me: (NodeId, u64),
        queue: QueueHandle<'_>,
    ) -> bool {
        if let Some(lease) = state.lease {
            // Only a new lease changes the state: a renewal must not revive a surrendered one.
            if state.lease_sequence != self.lease_sequence {
                let is_mine = (lease.holder, lease.incarnation) == me;
                self.lease_state = if is_mine { LeaseState::Held } else { LeaseState::HeldByOther };
                self.require_declaration();
            }
            self.renewed |= lease.kind != self.lease_kind();
            self.holder_or_start =
                if self.is_held_by_other() { lease.holder.0 } else { state.lease_start.0 };
            (self.lease_is_shared, self.epoch_or_expiration) = match lease.kind {
                LeaseKind::Shared { epoch } => (true, epoch),
                LeaseKind::PerRange(expiration) => (false, expiration.0),
            };
        }
        (self.lease_sequence, self.generation) = (state.lease_sequence, state.shape.generation);
        self.freeze = match self.freeze {
            _ if state.freeze.is_some() => FreezeState::Applied,
            // Any proposal that is left may be the freeze.
            FreezeState::Proposed if self.proposals().next().is_some() => FreezeState::Proposed,
            _ => FreezeState::No,
        };
        let is_news = self.is_led_here() || self.published != Published::Nothing;
        if is_news {
            self.request_visit(queue);
        }
        is_news
    }
}
