//! What the library remembers about one replica. It is all under that replica's lock.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    task::Waker,
};

use closedts_receiver::{Replica, Woken};
use closedts_wire::{Lai, NodeId, Promise, RangeId, Reason, Timestamp};

use crate::{
    RangeState,
    replicated::Term,
    settings::{Placement, Policy},
    tracker::Tracker,
};

pub(crate) struct Live {
    /// Whose this is. Replicas take turns in one place.
    occupant: u32,
    pub(crate) id: RangeId,
    pub(crate) placement: Arc<Placement>,
    pub(crate) applied: Promise,
    pub(crate) generation: u64,
    pub(crate) lease_sequence: u64,
    pub(crate) lease_start: Timestamp,
    pub(crate) holder: NodeId,
    /// A shared lease's epoch, or a per-range lease's expiration.
    term: u64,
    lease_is_shared: bool,
    pub(crate) tenure: Tenure,
    pub(crate) freeze: Freeze,
    pub(crate) installing: bool,
    /// The range's own floor. It never goes down.
    pub(crate) floor: Timestamp,
    /// The oldest write after the published LAI. The agenda or the driver holds a reminder for it.
    pub(crate) due: Timestamp,
    pub(crate) told: Told,
    /// The next tick will look at the range.
    pub(crate) urgent: bool,
    /// The sidecar has not been told this per-range lease's expiration.
    pub(crate) renewed: bool,
    pub(crate) unreported: bool,
    /// How many writes are evaluating or proposed. If none is, a tick need not load `busy`.
    pub(crate) unsettled: u32,
    pub(crate) busy: Option<Box<Busy>>,
}

const _: () = assert!(size_of::<Option<Live>>() <= 112, "there is one for each replica");

/// Whether the range's latest lease is this incarnation's to use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    Vacant,
    Foreign,
    /// It names this incarnation, but was there when the replica was opened. What was closed or
    /// proposed under it is not known, so it is never resumed.
    Found,
    Held,
    /// A command that replaces it has been proposed, and may apply at any time.
    Surrendered,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freeze {
    No,
    Proposed,
    Applied,
}

/// What the sidecar was last told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Told {
    Nothing,
    /// Nothing, because it does not know the policy. The range is in the node's list of those.
    Withheld,
    /// It has the range under an old lease, policy or followers.
    Outdated,
    Inactive,
    WriteInFlight,
    Frozen,
    Transferring,
}

impl Told {
    pub(crate) fn is_declared(self) -> bool {
        !matches!(self, Self::Nothing | Self::Withheld)
    }
}

/// The state of a range that has been written lately.
#[derive(Default)]
pub(crate) struct Busy {
    pub(crate) evaluating: Tracker,
    /// In LAI order.
    pub(crate) proposed: VecDeque<Proposed>,
    /// The last closed timestamp put on a command.
    pub(crate) carried: Timestamp,
    /// The last promise sent for the range alone.
    pub(crate) promised: Promise,
    /// No write has been proposed above this.
    pub(crate) newest_proposed: Timestamp,
    /// `due` has fallen below the reminder that the driver holds.
    pub(crate) due_fell: bool,
    pub(crate) snapshots: Option<Box<Snapshots>>,
    /// Leaseholder reads that wait for a write to leave, by ticket.
    pub(crate) readers: BTreeMap<u64, Waker>,
}

/// Snapshots that overlap in time.
#[derive(Default)]
pub(crate) struct Snapshots {
    pub(crate) begun: u32,
    /// Those that are neither finished nor dropped.
    pub(crate) open: u32,
    /// The state of the one that began last, once that is finished.
    pub(crate) newest: Option<RangeState>,
}

#[derive(Clone, Copy)]
pub(crate) struct Proposed {
    pub(crate) lai: Lai,
    /// Nothing at or above this may be closed at an earlier LAI.
    pub(crate) at: Timestamp,
    /// It changes which keys the range holds.
    pub(crate) reshapes: bool,
}

impl Live {
    /// A replica with no lease. Follow with `adopt`.
    pub(crate) fn new(replica: Replica, id: RangeId, placement: Arc<Placement>) -> Self {
        Self {
            occupant: replica.generation(),
            id,
            placement,
            applied: Promise::default(),
            generation: 0,
            lease_sequence: 0,
            lease_start: Timestamp::NONE,
            holder: NodeId::default(),
            term: 0,
            lease_is_shared: false,
            tenure: Tenure::Vacant,
            freeze: Freeze::No,
            installing: false,
            floor: Timestamp::NONE,
            due: Timestamp::MAX,
            told: Told::Nothing,
            urgent: false,
            renewed: false,
            unreported: false,
            unsettled: 0,
            busy: None,
        }
    }

    #[inline]
    pub(crate) fn is_of(&self, replica: Replica) -> bool {
        self.occupant == replica.generation()
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        &self.placement.policy
    }

    /// No new write may be at or below this.
    #[inline]
    pub(crate) fn write_floor(&self) -> Timestamp {
        self.floor.max(self.policy().floor())
    }

    #[inline]
    pub(crate) fn above_floor(&self, wanted: Timestamp) -> Timestamp {
        wanted.max(self.write_floor().next())
    }

    /// Gives a moved write the first timestamp from `at` on that no write in flight has. It becomes
    /// the floor, so no later write gets it, here or under a lease that inherits the floor.
    pub(crate) fn take_own_timestamp(&mut self, mut at: Timestamp) -> Timestamp {
        while let Some(taken) = self.busy.as_ref().and_then(|busy| busy.taken_up_to(at)) {
            at = taken.next();
        }
        self.floor = at;
        at
    }

    /// Takes out the waiting leaseholder reads, for them to look again.
    #[inline]
    pub(crate) fn wake_readers(&mut self, woken: &mut Woken) {
        if let Some(busy) = self.busy.as_mut().filter(|busy| !busy.readers.is_empty()) {
            woken.extend(mem::take(&mut busy.readers).into_values());
        }
    }

    #[inline]
    pub(crate) fn term(&self) -> Term {
        match self.lease_is_shared {
            true => Term::Shared { epoch: self.term },
            false => Term::Until(Timestamp(self.term)),
        }
    }

    #[inline]
    pub(crate) fn busy(&mut self) -> &mut Busy {
        self.busy.get_or_insert_default()
    }

    /// Whether the sidecar should have the range.
    pub(crate) fn is_led_here(&self) -> bool {
        matches!(self.tenure, Tenure::Held | Tenure::Surrendered)
    }

    /// Why nothing at all may be closed.
    pub(crate) fn stopped(&self) -> Option<(Told, Reason)> {
        match (self.tenure, self.freeze) {
            (Tenure::Surrendered, _) => Some((Told::Transferring, Reason::LeaseTransfer)),
            (_, Freeze::No) => None,
            _ => Some((Told::Frozen, Reason::Frozen)),
        }
    }

    /// No write that is evaluating, or proposed and not yet applied, is below this.
    pub(crate) fn oldest_unapplied(&self) -> Timestamp {
        self.busy.as_ref().filter(|_| self.unsettled > 0).map_or(Timestamp::MAX, |busy| {
            busy.proposed.iter().fold(busy.evaluating.bound(), |oldest, write| oldest.min(write.at))
        })
    }

    /// For a replica that arrived whole, and cannot know what an earlier one did under the lease.
    pub(crate) fn disown(&mut self) {
        if self.tenure == Tenure::Held {
            self.tenure = Tenure::Found;
        }
    }

    pub(crate) fn outdate(&mut self) {
        if self.told.is_declared() {
            self.told = Told::Outdated;
        }
    }

    /// Whether the state is no older than the last one adopted.
    #[inline]
    pub(crate) fn precedes(&self, state: &RangeState) -> bool {
        (self.lease_sequence, self.applied.lai) <= (state.lease_sequence, state.lai)
    }

    /// Takes on a newer state. Returns whether the sidecar should hear of it in the next tick.
    ///
    /// Proposals are settled by the state alone: each one that it has passed either applied or
    /// never can. So a command, a batch and a snapshot are all the same here.
    #[inline]
    pub(crate) fn adopt(&mut self, state: &RangeState, me: (NodeId, u64)) -> bool {
        let reshaped = (self.lease_sequence, self.generation)
            != (state.lease_sequence, state.shape.generation);
        self.applied = state.applied();
        self.floor = self.floor.max(state.write_floor());
        if let Some(busy) = &mut self.busy {
            while busy.proposed.pop_front_if(|write| reshaped || write.lai <= state.lai).is_some() {
                self.unsettled -= 1;
            }
        }
        let same_term = state.lease.is_none_or(|lease| lease.term == self.term());
        (reshaped || !same_term || self.freeze == Freeze::Proposed) && self.adopt_rare(state, me)
    }

    #[cold]
    fn adopt_rare(&mut self, state: &RangeState, me: (NodeId, u64)) -> bool {
        if let Some(lease) = state.lease {
            if state.lease_sequence != self.lease_sequence {
                let is_mine = (lease.holder, lease.incarnation) == me;
                self.tenure = if is_mine { Tenure::Held } else { Tenure::Foreign };
                self.outdate();
            }
            self.renewed |= lease.term != self.term();
            (self.holder, self.lease_is_shared, self.term) = match lease.term {
                Term::Shared { epoch } => (lease.holder, true, epoch),
                Term::Until(expiration) => (lease.holder, false, expiration.0),
            };
        }
        (self.lease_sequence, self.generation) = (state.lease_sequence, state.shape.generation);
        self.lease_start = state.lease_start;
        let may_freeze = self.busy.as_ref().is_some_and(|busy| !busy.proposed.is_empty());
        self.freeze = match self.freeze {
            _ if state.freeze.is_some() => Freeze::Applied,
            Freeze::Proposed if may_freeze => Freeze::Proposed,
            _ => Freeze::No,
        };
        self.is_led_here() || self.told != Told::Nothing
    }
}

impl Busy {
    /// If a write in flight may be at `at`, the last timestamp to skip for that.
    fn taken_up_to(&self, at: Timestamp) -> Option<Timestamp> {
        // Under a lead policy every write is moved, and none is above the floor to be searched for.
        let proposed =
            || at <= self.newest_proposed && self.proposed.iter().any(|write| write.at == at);
        self.evaluating
            .span_around(at)
            .or_else(|| proposed().then_some(at))
            .filter(|&taken| taken != Timestamp::MAX)
    }

    /// Readies one that another range has finished with.
    pub(crate) fn reuse(mut self: Box<Self>) -> Box<Self> {
        (self.carried, self.promised, self.newest_proposed, self.due_fell) = Default::default();
        self
    }
}
