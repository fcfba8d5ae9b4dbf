//! What the keeper asks of a range: how its lease stands, and the ways to give that up.

use std::{collections::btree_map::Entry, time::Duration};

use closedts_receiver::Woken;
use closedts_wire::{Lai, NodeId, Timestamp};

use super::Range;
use crate::{
    Command, Lease,
    releases::Release,
    replica::{LeaseState, Replica},
    replicated::{Action, LeaseKind},
};

/// A replica's latest lease, and what else the keeper goes by.
pub(crate) struct Standing {
    pub(crate) state: LeaseState,
    pub(crate) sequence: u64,
    pub(crate) holder: NodeId,
    pub(crate) kind: LeaseKind,
    pub(crate) applied: Lai,
    pub(crate) has_proposals: bool,
    /// How far ahead of the clock its policy closes.
    pub(crate) lead: Duration,
}

impl Range {
    /// None once the replica is removed.
    pub(crate) fn standing(&self) -> Option<Standing> {
        self.with_any(|replica| Standing {
            state: replica.lease_state(),
            sequence: replica.lease_sequence(),
            holder: replica.holder(self.node.id),
            kind: replica.lease_kind(),
            applied: replica.applied().lai,
            has_proposals: replica.last_proposed_lai() != replica.applied().lai,
            lead: replica.policy().lead(self.node.clock.last()),
        })
    }

    /// Stops using the lease for good, if it is this incarnation's.
    pub(crate) fn release(&self) -> Option<Release> {
        self.with_any(|replica| {
            let floor = match replica.lease_state() {
                LeaseState::NeverLeased | LeaseState::HeldByOther => return None,
                LeaseState::NotResumable => self.unresumed_floor(replica),
                LeaseState::Held | LeaseState::Surrendered => {
                    replica.surrender_lease(self.served(), self.queue())
                }
            };
            // Under the lock, the last reading covers every write's local timestamp, and no fenced one.
            let (sequence, clock) = (replica.lease_sequence(), self.node.clock.last());
            Some(Release { range: self.id, sequence, floor, clock, declined_epoch: None })
        })?
    }

    /// The same, as a command that leaves the range with a lease that has already expired. Any node
    /// can then take it over at once, and the replicated floor covers all that this one promised.
    pub(crate) fn vacate(&self) -> Option<Command> {
        Some(self.release()?.transfer_to(self.node.lease_until(Timestamp::NONE)))
    }

    /// Gives up the lease that follows `sequence` before seeing it, in case that is the one that this
    /// node has asked for under `epoch`. A replica that applies nothing can still do so.
    pub(crate) fn decline(&self, sequence: u64, epoch: u64) -> Option<Release> {
        // No other incarnation has the epoch, and no earlier replica got this far. So such a lease
        // has never been used, and there is no floor to carry.
        let declined = self.with_any(|replica| {
            (replica.lease_sequence() == sequence)
                .then(|| self.node.declined.lock().insert(self.id, sequence + 1))
        });
        declined?.is_some().then_some(Release {
            range: self.id,
            sequence: sequence + 1,
            floor: Timestamp::NONE,
            clock: Timestamp::NONE,
            declined_epoch: Some(epoch),
        })
    }

    /// Call this under the lock that a new lease was adopted under, so that nothing uses it in between.
    #[cold]
    pub(super) fn handle_new_lease(&self, replica: &mut Replica) -> Woken {
        let sequence = replica.lease_sequence();
        let declined = match self.node.declined.lock().entry(self.id) {
            Entry::Occupied(declined) if *declined.get() <= sequence => Some(declined.remove()),
            _ => None,
        };
        if declined == Some(sequence) && replica.lease_state() == LeaseState::Held {
            replica.surrender_lease(self.served(), self.queue());
        }
        self.node.keeper.nudge(self.id)
    }

    /// The transfer that `from` would have proposed, if its release is of the latest lease.
    pub(crate) fn accept_release(
        &self,
        from: NodeId,
        release: &Release,
        to: Lease,
    ) -> Option<Command> {
        let Standing { state, sequence, holder, kind, .. } = self.standing()?;
        let is_of_latest = (state, sequence, holder)
            == (LeaseState::HeldByOther, release.sequence, from)
            && release.declined_epoch.is_none_or(|epoch| kind == LeaseKind::Shared { epoch });
        is_of_latest.then(|| release.transfer_to(to))
    }
}

impl Release {
    fn transfer_to(&self, lease: Lease) -> Command {
        let action =
            Action::NewLease { lease, floor: self.floor, start: self.clock, takeover: false };
        Command { range: self.range, lease_sequence: self.sequence, action }
    }
}
