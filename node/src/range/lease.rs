//! Taking, renewing and handing over a range's lease.

use std::time::Duration;

use closedts_wire::Timestamp;

use super::Range;
use crate::{
    AcquireError, Command, Lease, Unavailable,
    replica::{LeaseState, Replica},
    replicated::{Action, LeaseKind},
};

impl Range {
    /// The lease's expiration, if this node could start a write now.
    pub fn lease_status(&self) -> Result<Timestamp, Unavailable> {
        self.with_now(|replica, now| self.leads(replica, now, now))
    }

    /// A command that gives this node the lease: the range's first, one taken over from a node or
    /// an earlier incarnation whose lease has expired, or a new one in place of its own.
    pub fn acquire(&self, lease: Lease) -> Result<Command, AcquireError> {
        let now = self.node.clock.now();
        // A wrong clock takes a valid lease for an expired one.
        if !self.node.clock.guard.may_request_lease() {
            return Err(AcquireError::ClockNotTrusted);
        }
        let acquire = |replica: &mut Replica| {
            let floor = match replica.lease_state() {
                _ if replica.is_installing() => return Err(AcquireError::NoReplica),
                LeaseState::Held | LeaseState::Surrendered => {
                    return Ok(self.surrender(replica, lease));
                }
                LeaseState::NeverLeased => Timestamp::NONE,
                LeaseState::NotResumable => self.unresumed_floor(replica),
                LeaseState::HeldByOther => self.final_expiration(replica, now)?,
            };
            Ok(self.new_lease(replica, lease, floor, true))
        };
        self.with_any(acquire).unwrap_or(Err(AcquireError::NoReplica))
    }

    /// A command that hands the lease to another node. From this call on, this node neither closes
    /// nor serves under its lease. If the command does not apply, [`acquire`](Self::acquire) anew.
    ///
    /// Where the node has a [`Keeper`](crate::Keeper), the lease comes back unless leadership follows it.
    pub fn transfer(&self, mut to: Lease) -> Result<Command, Unavailable> {
        // A shared lease would last for ever on a node that never applies this. One that does apply
        // it moves the range under its shared lease by itself.
        if let (Some(length), LeaseKind::Shared { .. }) = (self.node.keeper.lease(), to.kind) {
            let expiration = self.node.clock.expiration_in(length);
            to.kind = LeaseKind::PerRange(expiration.ok_or(Unavailable::ClockNotTrusted)?);
        }
        let command = self.with_now(|replica, now| {
            self.holds(replica, now)?;
            Ok(self.surrender(replica, to))
        });
        self.watch_for_loss(command)
    }

    /// A command that extends this node's per-range lease to `duration` from now. It does nothing
    /// to a shared lease, which [`Node::heartbeat`](crate::Node::heartbeat) renews.
    pub fn renew(&self, duration: Duration) -> Result<Command, Unavailable> {
        let until = self.node.clock.expiration_in(duration).ok_or(Unavailable::ClockNotTrusted)?;
        self.renew_until(until, until - duration)
    }

    pub(crate) fn renew_until(
        &self,
        until: Timestamp,
        now: Timestamp,
    ) -> Result<Command, Unavailable> {
        self.with(|replica| {
            self.holds(replica, now)?;
            let expiration = match replica.lease_kind() {
                LeaseKind::PerRange(_) => until,
                LeaseKind::Shared { .. } => Timestamp::NONE,
            };
            Ok(replica.command(self.id, Action::Renew { expiration }))
        })
    }

    /// The lease's expiration, if this node may write and serve reads at `at`.
    #[inline]
    pub(super) fn leads(
        &self,
        replica: &Replica,
        at: Timestamp,
        now: Timestamp,
    ) -> Result<Timestamp, Unavailable> {
        // First, so that a fenced node sends no request on with its stamp.
        if self.node.clock.guard.is_fenced() {
            return Err(Unavailable::ClockNotTrusted);
        }
        self.holds(replica, now)?;
        // Before the expiration is looked at, or the store would replace a healthy lease.
        if at > now {
            self.check_horizon(replica, at, now)?;
        }
        let expiration = self.node.expiration(replica.lease_kind());
        if at.max(now) >= expiration {
            return Err(Unavailable::NoLease);
        }
        self.leads_anytime(replica, now).map(|()| expiration)
    }

    /// Later writes land above a request, and wait that out. What is at the floor moves them no further.
    pub(super) fn check_horizon(
        &self,
        replica: &Replica,
        at: Timestamp,
        now: Timestamp,
    ) -> Result<(), Unavailable> {
        let horizon = self.node.horizon.at(now, self.node.clock.max_offset());
        let furthest = horizon.max(replica.write_floor().next());
        if at > furthest { Err(Unavailable::TooFarAhead(furthest)) } else { Ok(()) }
    }

    /// Like `leads`, for what the lease's expiration does not limit.
    #[inline]
    pub(super) fn leads_anytime(
        &self,
        replica: &Replica,
        now: Timestamp,
    ) -> Result<(), Unavailable> {
        self.holds(replica, now)?;
        if replica.is_frozen() { Err(Unavailable::Frozen) } else { Ok(()) }
    }

    /// Whether the latest lease is this node's to propose under, expired or not.
    #[inline]
    pub(super) fn holds(&self, replica: &Replica, now: Timestamp) -> Result<(), Unavailable> {
        if replica.lease_state() == LeaseState::Held {
            Ok(())
        } else {
            Err(self.why_not_held(replica, now))
        }
    }

    #[cold]
    fn why_not_held(&self, replica: &Replica, now: Timestamp) -> Unavailable {
        match replica.lease_state() {
            LeaseState::Surrendered => Unavailable::LeaseChanging,
            LeaseState::HeldByOther if replica.holder(self.node.id) != self.node.id => {
                match self.final_expiration(replica, now) {
                    Err(AcquireError::StillValid(holder) | AcquireError::UnknownRecord(holder)) => {
                        Unavailable::LeaseholderIs(holder)
                    }
                    _ => Unavailable::NoLease,
                }
            }
            _ => Unavailable::NoLease,
        }
    }

    /// Where another incarnation's lease ended, if it has.
    fn final_expiration(
        &self,
        replica: &Replica,
        now: Timestamp,
    ) -> Result<Timestamp, AcquireError> {
        let expiration = match replica.lease_kind() {
            LeaseKind::PerRange(expiration) => Some(expiration),
            LeaseKind::Shared { epoch } => {
                let record = self.node.leases.record(replica.holder(self.node.id));
                if record.epoch < epoch {
                    return Err(AcquireError::UnknownRecord(replica.holder(self.node.id)));
                }
                // Until it is revoked, a renewal that is on its way could still extend it.
                if record.epoch == epoch && !record.revoked && record.expiration <= now {
                    return Err(AcquireError::RevokeFirst(record.revocation(now)));
                }
                record.final_expiration(epoch)
            }
        };
        expiration
            .filter(|&end| end <= now)
            .ok_or(AcquireError::StillValid(replica.holder(self.node.id)))
    }

    /// Whatever an earlier replica closed or served under the lease is below its expiration.
    pub(super) fn unresumed_floor(&self, replica: &Replica) -> Timestamp {
        match replica.lease_kind() {
            LeaseKind::PerRange(expiration) => expiration,
            LeaseKind::Shared { .. } => self.node.leases.own().1,
        }
    }

    fn surrender(&self, replica: &mut Replica, to: Lease) -> Command {
        let floor = replica.surrender_lease(self.served(), self.queue());
        self.new_lease(replica, to, floor, false)
    }

    fn new_lease(
        &self,
        replica: &Replica,
        lease: Lease,
        floor: Timestamp,
        takeover: bool,
    ) -> Command {
        // Under the lock, the last reading covers every write's local timestamp, and no fenced one.
        replica.command(
            self.id,
            Action::NewLease { lease, floor, start: self.node.clock.last(), takeover },
        )
    }
}
