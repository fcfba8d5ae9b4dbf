//! What the transport has been told of the range, and a tick's visit, which brings that up to date.
//!
//! Silence closes an inactive range again at its old LAI. So a visit adds to the reply whatever
//! silence would get wrong, and no more.

use std::mem;

use closedts_receiver::ReplicaId;
use closedts_wire::{
    ActiveRange, Declaration, LeaseId, Promise, RangeId, Reason, TickReply, Timestamp,
};

use super::{LeaseState, Replica};
use crate::{StallCause, queue::Visit, replicated::LeaseKind};

/// What the transport was last told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Published {
    /// It does not have the range.
    Nothing,
    /// Nothing, because it does not know the policy. The range is in the node's list of those.
    Withheld,
    /// It has the range under an old lease, policy or followers.
    Outdated,
    /// The range follows its policy's timestamp.
    Inactive,
    /// The range has a promise of its own, just below its oldest unsettled write.
    WriteInFlight,
    /// Nothing closes, because of a merge.
    Frozen,
    /// Nothing closes, because the lease has been surrendered.
    Transferring,
}

/// When a tick will next visit the range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NextVisit {
    /// Once its policy's floor reaches `due`.
    WhenDue,
    /// In the next tick.
    Queued,
    /// In the next tick, which must also replace the driver's reminder: `due` has fallen below it.
    QueuedAndDueFell,
}

impl Published {
    pub(super) fn is_declared(self) -> bool {
        !matches!(self, Self::Nothing | Self::Withheld)
    }
}

/// Shared leases have the even ids.
pub(crate) fn shared_lease_id(epoch: u64) -> LeaseId {
    LeaseId(epoch << 1)
}

/// No two open replicas have one index, and a range is declared again for each lease.
fn range_lease_id(replica: ReplicaId) -> LeaseId {
    LeaseId(u64::from(replica.index()) << 1 | 1)
}

impl Replica {
    /// Whether the last visit found the range led here, under a policy that the transport does not know.
    pub(crate) fn is_withheld(&self) -> bool {
        self.published == Published::Withheld
    }

    /// Forgets what has been published, for a transport that has none of it. Follow with a visit.
    pub(crate) fn forget_published(&mut self) {
        (self.published, self.stall) = (Published::Nothing, None);
    }

    /// Why the last visit found that the range had closed no further, if it did.
    #[inline]
    pub(crate) fn stall(&self) -> Option<StallCause> {
        self.stall
    }

    /// `closing` is what the range's policy closes in this tick, if the transport knows the policy.
    /// Returns when to visit again, unless the range already has that reminder or needs none.
    pub(crate) fn visit(
        &mut self,
        Visit { range, replica: id }: Visit,
        closing: Option<Timestamp>,
        reply: &mut TickReply,
    ) -> Option<Timestamp> {
        let due_fell =
            mem::replace(&mut self.next_visit, NextVisit::WhenDue) == NextVisit::QueuedAndDueFell;
        self.stall = None;
        let Some(closing) = closing.filter(|_| self.is_led_here()) else {
            self.withdraw(range, reply);
            return self.set_due(Timestamp::MAX);
        };
        self.declare(range, id, reply);
        if let Some((published, reason, cause)) = self.why_stopped() {
            self.stall = Some(cause);
            // No promise: the command that stopped it carries a floor, and nothing may pass that.
            if mem::replace(&mut self.published, published) != published {
                reply.active.push(ActiveRange { range, reason, promise: Promise::default() });
            }
            // Whatever ends the stop asks for a visit.
            return self.set_due(Timestamp::MAX);
        }
        if self.published == Published::Inactive && closing < self.due {
            // The published LAI is still true. A renewal must not leave a second reminder.
            return due_fell.then_some(self.due);
        }
        let oldest = self.oldest_unsettled();
        if closing < oldest {
            // Every write at or below `closing` has applied, and the floor keeps new ones above it.
            self.published = Published::Inactive;
            reply.inactive.push((range, self.applied.lai));
        } else {
            self.publish_below(range, oldest, reply);
        }
        self.set_due(oldest)
    }

    /// Has the next visit declare the range again.
    pub(super) fn require_declaration(&mut self) {
        if self.published.is_declared() {
            self.published = Published::Outdated;
        }
    }

    /// Why nothing at all may be closed.
    fn why_stopped(&self) -> Option<(Published, Reason, StallCause)> {
        if self.lease_state == LeaseState::Surrendered {
            return Some((
                Published::Transferring,
                Reason::LeaseTransfer,
                StallCause::LeaseChanging,
            ));
        }
        self.is_frozen().then_some((Published::Frozen, Reason::Frozen, StallCause::Frozen))
    }

    fn withdraw(&mut self, range: RangeId, reply: &mut TickReply) {
        if self.published.is_declared() {
            reply.dropped.push(range);
        }
        self.published = if self.is_led_here() { Published::Withheld } else { Published::Nothing };
    }

    /// Tells the transport the range's lease and settings, as far as it lacks them.
    fn declare(&mut self, range: RangeId, id: ReplicaId, reply: &mut TickReply) {
        let undeclared = !self.published.is_declared() || self.published == Published::Outdated;
        if !mem::take(&mut self.renewed) && !undeclared {
            return;
        }
        let lease = match self.lease_kind() {
            LeaseKind::Shared { epoch } => shared_lease_id(epoch),
            LeaseKind::PerRange(expiration) => {
                reply.leases.push((range_lease_id(id), expiration));
                range_lease_id(id)
            }
        };
        if undeclared {
            let settings = self.settings.declared.clone();
            reply.declared.push(Declaration { range, lease, settings });
        }
    }

    /// Without a promise of its own, a lead range that is always being written would never close.
    fn publish_below(&mut self, range: RangeId, oldest: Timestamp, reply: &mut TickReply) {
        let promise = Promise { lai: self.applied.lai, closed: oldest.previous() };
        let published = mem::replace(&mut self.published, Published::WriteInFlight);
        let promised = mem::replace(&mut self.activity().promised, promise);
        if (published, promised) != (Published::WriteInFlight, promise) {
            reply.active.push(ActiveRange { range, reason: Reason::WriteInFlight, promise });
        }
        if (published, promised.closed) == (Published::WriteInFlight, promise.closed) {
            self.stall = Some(match self.activity().evaluating.bound() == oldest {
                true => StallCause::WriteEvaluating,
                false => StallCause::CommandUnapplied,
            });
        }
    }

    fn set_due(&mut self, due: Timestamp) -> Option<Timestamp> {
        self.due = due;
        Some(due).filter(|&due| due != Timestamp::MAX)
    }
}
