use std::mem;

use closedts_receiver::Replica;
use closedts_wire::{Promise, Reason, Timestamp, api};

use crate::{
    live::{Live, Told},
    replicated::Term,
};

/// A tick's look at one range, which adds to the Promise whatever silence would get wrong.
pub(super) struct Visit<'a> {
    pub(super) replica: Replica,
    pub(super) live: &'a mut Live,
    pub(super) promise: &'a mut api::Promise,
}

pub(super) fn shared_lease_id(epoch: u64) -> u64 {
    epoch << 1
}

impl Visit<'_> {
    /// `closing` is what the range's policy closes in this tick, if the sidecar knows the policy.
    /// Returns when to look again, unless the range already has that reminder or needs none.
    pub(super) fn run(mut self, closing: Option<Timestamp>) -> Option<Timestamp> {
        self.live.urgent = false;
        let due_fell = self.live.busy.as_mut().is_some_and(|busy| mem::take(&mut busy.due_fell));
        let Some(closing) = closing.filter(|_| self.live.is_led_here()) else {
            if mem::replace(&mut self.live.told, Told::Nothing) != Told::Nothing {
                self.promise.dropped.push(self.live.id.0);
            }
            return self.rest(Timestamp::MAX);
        };
        self.declare();
        if let Some((told, reason)) = self.live.stopped() {
            if mem::replace(&mut self.live.told, told) != told {
                self.active(reason, Promise::default());
            }
            return self.rest(Timestamp::MAX);
        }
        if self.live.told == Told::Inactive && closing < self.live.due {
            // The published LAI is still true. A renewal must not leave a second reminder.
            return due_fell.then_some(self.live.due);
        }
        let oldest = self.live.oldest_unapplied();
        if closing < oldest {
            self.inactive()
        } else {
            self.held_back(oldest)
        }
        self.rest(oldest)
    }

    fn declare(&mut self) {
        let live = &mut *self.live;
        let undeclared = matches!(live.told, Told::Nothing | Told::Outdated);
        if !mem::take(&mut live.renewed) && !undeclared {
            return;
        }
        let lease_id = match live.term() {
            Term::Shared { epoch } => shared_lease_id(epoch),
            Term::Until(expiration) => {
                // No two open replicas have one index, and a range is declared again for each lease.
                let lease_id = u64::from(self.replica.index()) << 1 | 1;
                self.promise.leases.push(api::Lease { lease_id, expiration: expiration.0 });
                lease_id
            }
        };
        if undeclared {
            let (policy, followers) =
                (live.policy().name.clone(), live.placement.followers.clone());
            self.promise.ranges.push(api::Range {
                range_id: live.id.0,
                policy,
                lease_id,
                followers,
            });
        }
    }

    fn inactive(&mut self) {
        self.live.told = Told::Inactive;
        let (range_id, lai) = (self.live.id.0, self.live.applied.lai.0);
        self.promise.inactive.push(api::InactiveRange { range_id, lai });
    }

    /// Without a promise of its own, a lead range that is always being written would never close.
    fn held_back(&mut self, oldest: Timestamp) {
        let own = Promise { lai: self.live.applied.lai, closed: oldest.previous() };
        let told = mem::replace(&mut self.live.told, Told::WriteInFlight);
        if mem::replace(&mut self.live.busy().promised, own) != own || told != Told::WriteInFlight {
            self.active(Reason::WriteInFlight, own);
        }
    }

    fn active(&mut self, reason: Reason, Promise { lai, closed }: Promise) {
        let (range_id, reason) = (self.live.id.0, reason.into());
        self.promise.active.push(api::ActiveRange {
            range_id,
            reason,
            lai: lai.0,
            closed: closed.0,
        });
    }

    fn rest(self, due: Timestamp) -> Option<Timestamp> {
        self.live.due = due;
        Some(due).filter(|&due| due != Timestamp::MAX)
    }
}
