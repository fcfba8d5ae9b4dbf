use closedts_wire::{NodeId, Timestamp};

use super::past_epochs::{EpochEnd, PastEpochs};

/// The right of one incarnation of a node to order a range's writes, until a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub(crate) holder: NodeId,
    pub(crate) incarnation: u64,
    pub(crate) kind: LeaseKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseKind {
    /// It lasts as long as this epoch of the holder's [`LeaseRecord`].
    Shared { epoch: u64 },
    /// It lasts until this expiration, and is renewed through the range's own log.
    PerRange(Timestamp),
}

impl Lease {
    /// The node that holds it.
    pub fn holder(&self) -> NodeId {
        self.holder
    }

    /// The expiration of a per-range lease. A shared lease's is in its holder's [`LeaseRecord`].
    pub fn expiration(&self) -> Option<Timestamp> {
        match self.kind {
            LeaseKind::Shared { .. } => None,
            LeaseKind::PerRange(expiration) => Some(expiration),
        }
    }
}

/// One node's shared lease, which covers any number of ranges for the price of one renewal.
///
/// The store replicates each node's record by applying [`LeaseRequest`]s to it in one order
/// everywhere, and passes each committed result to [`Node::observe`](crate::Node::observe).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseRecord {
    pub(crate) holder: NodeId,
    pub(crate) incarnation: u64,
    pub(crate) epoch: u64,
    /// Never goes down, even from one epoch to the next.
    pub(crate) expiration: Timestamp,
    pub(crate) revoked: bool,
    /// No earlier epoch lasted beyond this.
    pub(crate) earlier_expiration: Timestamp,
    /// Tighter bounds for the epochs before the last one. No request's fate depends on them.
    pub(crate) past_epochs: PastEpochs,
}

/// A change to one node's [`LeaseRecord`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "it does nothing until it is replicated"]
pub struct LeaseRequest {
    pub(crate) holder: NodeId,
    pub(crate) epoch: u64,
    pub(crate) incarnation: u64,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Acquire { expiration: Timestamp, expired_epoch: u64 },
    Renew { expiration: Timestamp },
    Revoke { now: Timestamp },
}

/// The record changed after the request was made. The request has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the lease record changed after the request was made")]
pub struct StaleRequest;

impl LeaseRequest {
    /// Whose record it changes.
    pub fn holder(&self) -> NodeId {
        self.holder
    }
}

impl LeaseRecord {
    /// The record of a node that has never had a shared lease.
    pub fn new(holder: NodeId) -> Self {
        let (expiration, earlier_expiration, past_epochs) = Default::default();
        Self {
            holder,
            incarnation: 0,
            epoch: 0,
            expiration,
            revoked: true,
            earlier_expiration,
            past_epochs,
        }
    }

    /// Whose record it is.
    pub fn holder(&self) -> NodeId {
        self.holder
    }

    /// Applies a request. Every replica reaches the same result.
    pub fn apply(&mut self, request: &LeaseRequest) -> Result<(), StaleRequest> {
        let LeaseRequest { holder, epoch, incarnation, change } = *request;
        let current = (epoch, incarnation) == (self.epoch, self.incarnation) && !self.revoked;
        match change {
            _ if holder != self.holder => return Err(StaleRequest),
            Change::Acquire { expiration, expired_epoch }
                if epoch.checked_sub(1) == Some(self.epoch) =>
            {
                let earlier = EpochEnd {
                    epoch: self.epoch.saturating_sub(1),
                    expiration: self.earlier_expiration,
                };
                let past_epochs = self.past_epochs.iter().chain([earlier]);
                let past_epochs =
                    past_epochs.filter(|end| end.epoch >= expired_epoch.max(1)).collect();
                let (earlier_expiration, expiration) =
                    (self.expiration, self.expiration.max(expiration));
                *self = Self {
                    holder,
                    incarnation,
                    epoch,
                    expiration,
                    revoked: false,
                    earlier_expiration,
                    past_epochs,
                };
            }
            Change::Renew { expiration } if current => {
                self.expiration = self.expiration.max(expiration)
            }
            Change::Revoke { now } if current && self.expiration <= now => self.revoked = true,
            _ => return Err(StaleRequest),
        }
        Ok(())
    }

    /// Renews this incarnation's lease, or else takes a new one.
    pub(crate) fn heartbeat(
        &self,
        incarnation: u64,
        now: Timestamp,
        expiration: Timestamp,
    ) -> LeaseRequest {
        if self.incarnation != incarnation || self.revoked {
            return self.acquisition(incarnation, now, expiration);
        }
        self.renewal(incarnation, expiration)
    }

    pub(crate) fn renewal(&self, incarnation: u64, expiration: Timestamp) -> LeaseRequest {
        LeaseRequest {
            holder: self.holder,
            epoch: self.epoch,
            incarnation,
            change: Change::Renew { expiration },
        }
    }

    pub(crate) fn acquisition(
        &self,
        incarnation: u64,
        now: Timestamp,
        expiration: Timestamp,
    ) -> LeaseRequest {
        LeaseRequest {
            holder: self.holder,
            epoch: self.epoch + 1,
            incarnation,
            change: Change::Acquire {
                expiration,
                expired_epoch: self.past_epochs.newest_expired(now),
            },
        }
    }

    pub(crate) fn revocation(&self, now: Timestamp) -> LeaseRequest {
        let Self { holder, epoch, incarnation, .. } = *self;
        LeaseRequest { holder, epoch, incarnation, change: Change::Revoke { now } }
    }

    /// The lease, if it is valid at `now`.
    pub(crate) fn lease(&self, now: Timestamp) -> Option<Lease> {
        let Self { holder, incarnation, epoch, .. } = *self;
        let valid = !self.revoked && now < self.expiration;
        valid.then_some(Lease { holder, incarnation, kind: LeaseKind::Shared { epoch } })
    }

    /// What an epoch's expiration can never pass, once it cannot be renewed.
    pub(crate) fn final_expiration(&self, epoch: u64) -> Option<Timestamp> {
        if epoch < self.epoch {
            return Some(self.past_epochs.end_of(epoch).unwrap_or(self.earlier_expiration));
        }
        (epoch == self.epoch && self.revoked).then_some(self.expiration)
    }

    /// Rises with every change.
    pub(crate) fn progress(&self) -> impl Ord + use<> {
        (self.epoch, self.expiration, self.revoked)
    }
}
