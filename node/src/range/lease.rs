//! Taking, renewing and handing over a range's lease.

use std::time::Duration;

use closedts_wire::Timestamp;

use super::Range;
use crate::{
    AcquireError, Command, Lease, Unavailable,
    live::{Freeze, Live, Tenure},
    replicated::{Action, Term},
};

impl Range {
    /// The lease's expiration, if this node could start a write now.
    pub fn lease_status(&self) -> Result<Timestamp, Unavailable> {
        self.with_now(|live, now| self.leads(live, now, now))
    }

    /// A command that gives this node the lease: the range's first, one taken over from a node or
    /// an earlier incarnation whose lease has expired, or a new one in place of its own.
    pub fn acquire(&self, lease: Lease) -> Result<Command, AcquireError> {
        let now = self.node.clock.now();
        // A wrong clock takes a valid lease for an expired one.
        if !self.node.clock.guard.may_request_lease() {
            return Err(AcquireError::ClockNotTrusted);
        }
        let acquire = |live: &mut Live| {
            let floor = match live.tenure {
                _ if live.installing => return Err(AcquireError::NoReplica),
                Tenure::Held | Tenure::Surrendered => return Ok(self.surrender(live, lease)),
                Tenure::Vacant => Timestamp::NONE,
                Tenure::Found => match live.term() {
                    Term::Until(expiration) => expiration,
                    Term::Shared { .. } => self.node.leases.own().1,
                },
                Tenure::Foreign => self.final_expiration(live, now)?,
            };
            Ok(self.new_lease(live, lease, floor, true))
        };
        self.with_any(acquire).unwrap_or(Err(AcquireError::NoReplica))
    }

    /// A command that hands the lease to another node. From this call on, this node neither closes
    /// nor serves under its lease. If the command does not apply, [`acquire`](Self::acquire) anew.
    pub fn transfer(&self, to: Lease) -> Result<Command, Unavailable> {
        self.with_now(|live, now| {
            self.holds(live, now)?;
            Ok(self.surrender(live, to))
        })
    }

    /// A command that extends this node's per-range lease to `duration` from now. It does nothing
    /// to a shared lease, which [`Node::heartbeat`](crate::Node::heartbeat) renews.
    pub fn renew(&self, duration: Duration) -> Result<Command, Unavailable> {
        let until = self.node.clock.expiration_in(duration).ok_or(Unavailable::ClockNotTrusted)?;
        self.with(|live| {
            self.holds(live, until - duration)?;
            let expiration = match live.term() {
                Term::Until(_) => until,
                Term::Shared { .. } => Timestamp::NONE,
            };
            let action = Action::Renew { expiration };
            Ok(Command { range: self.id, lease_sequence: live.lease_sequence, action })
        })
    }

    /// The lease's expiration, if this node may write and serve reads at `at`.
    #[inline]
    pub(super) fn leads(
        &self,
        live: &Live,
        at: Timestamp,
        now: Timestamp,
    ) -> Result<Timestamp, Unavailable> {
        // First, so that a fenced node sends no request on with its stamp.
        if self.node.clock.guard.is_fenced() {
            return Err(Unavailable::ClockNotTrusted);
        }
        self.holds(live, now)?;
        // Before the expiration is looked at, or the store would replace a healthy lease.
        if at > now {
            self.check_horizon(live, at, now)?;
        }
        let expiration = self.node.expiration(live.term());
        if at.max(now) >= expiration {
            return Err(Unavailable::NoLease);
        }
        self.leads_anytime(live, now).map(|()| expiration)
    }

    /// Later writes land above a request, and wait that out. What is at the floor moves them no further.
    pub(super) fn check_horizon(
        &self,
        live: &Live,
        at: Timestamp,
        now: Timestamp,
    ) -> Result<(), Unavailable> {
        let horizon = self.node.horizon.at(now, self.node.clock.max_offset());
        let furthest = horizon.max(live.write_floor().next());
        if at > furthest { Err(Unavailable::TooFarAhead(furthest)) } else { Ok(()) }
    }

    /// Like `leads`, for what the lease's expiration does not limit.
    #[inline]
    pub(super) fn leads_anytime(&self, live: &Live, now: Timestamp) -> Result<(), Unavailable> {
        self.holds(live, now)?;
        if live.freeze == Freeze::No { Ok(()) } else { Err(Unavailable::Frozen) }
    }

    /// Whether the latest lease is this node's to propose under, expired or not.
    #[inline]
    pub(super) fn holds(&self, live: &Live, now: Timestamp) -> Result<(), Unavailable> {
        if live.tenure == Tenure::Held { Ok(()) } else { Err(self.why_not_held(live, now)) }
    }

    #[cold]
    fn why_not_held(&self, live: &Live, now: Timestamp) -> Unavailable {
        match live.tenure {
            Tenure::Surrendered => Unavailable::LeaseChanging,
            Tenure::Foreign if live.holder != self.node.id => {
                match self.final_expiration(live, now) {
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
    fn final_expiration(&self, live: &Live, now: Timestamp) -> Result<Timestamp, AcquireError> {
        let expiration = match live.term() {
            Term::Until(expiration) => Some(expiration),
            Term::Shared { epoch } => {
                let record = self.node.leases.record(live.holder);
                if record.epoch < epoch {
                    return Err(AcquireError::UnknownRecord(live.holder));
                }
                if record.epoch == epoch && !record.revoked && record.expiration <= now {
                    return Err(AcquireError::RevokeFirst(record.revocation(now)));
                }
                record.final_expiration(epoch)
            }
        };
        expiration.filter(|&end| end <= now).ok_or(AcquireError::StillValid(live.holder))
    }

    /// Stops closing first, so that the floor in the command covers all that was ever closed.
    fn surrender(&self, live: &mut Live, to: Lease) -> Command {
        live.tenure = Tenure::Surrendered;
        self.look_again(live);
        self.new_lease(live, to, live.write_floor(), false)
    }

    fn new_lease(&self, live: &Live, lease: Lease, floor: Timestamp, takeover: bool) -> Command {
        // Under the lock, the last reading covers every write's local timestamp, and no fenced one.
        let action = Action::NewLease { lease, floor, start: self.node.clock.last(), takeover };
        Command { range: self.id, lease_sequence: live.lease_sequence, action }
    }
}
