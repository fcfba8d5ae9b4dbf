//! What holds of a replica whenever its lock is free.

use super::{Activity, FreezeState, LeaseState, NextVisit, Published, Replica};

impl Replica {
    /// The first invariant that does not hold, if there is one.
    pub(crate) fn broken_invariant(&self, has_locks: bool) -> Option<&'static str> {
        let idle = Activity::default();
        let Activity { evaluating, proposed, carried, snapshots, readers, .. } =
            self.activity.as_deref().unwrap_or(&idle);
        // Entries in a store's own format may share an index, and do until they have one.
        let lais = proposed.iter().map(|proposal| (proposal.lai, proposal.is_own_format));
        let lais = [(self.applied.lai, false)].into_iter().chain(lais);
        let is_closing = matches!(self.published, Published::Inactive | Published::WriteInFlight);
        let may_close = self.lease_state == LeaseState::Held && !self.is_frozen();
        let invariants = [
            (
                "proposed LAIs rise, and are above the applied one",
                lais.is_sorted_by(|a, b| a.0 < b.0 || (a == b && a.1)),
            ),
            ("only the leaseholder has proposals", proposed.is_empty() || self.is_led_here()),
            (
                "no unsettled write is below the due time of a range that is closing",
                !is_closing || self.due <= self.oldest_unsettled(),
            ),
            (
                "a range that must stop closing is visited by the next tick",
                !is_closing || may_close || self.next_visit != NextVisit::WhenDue,
            ),
            (
                "the floor covers every closed timestamp that a command carried",
                self.floor >= self.applied.closed.max(*carried),
            ),
            (
                "a proposed freeze is among the proposals",
                self.freeze != FreezeState::Proposed || !proposed.is_empty() || self.installing,
            ),
            (
                "a read waits only while a write is unsettled, or for a lock",
                has_locks || readers.is_empty() || !evaluating.is_empty() || !proposed.is_empty(),
            ),
            (
                "nothing is served while a snapshot is open",
                snapshots.as_ref().is_none_or(|snapshots| {
                    self.installing && (1..=snapshots.begun).contains(&snapshots.open)
                }),
            ),
        ];
        invariants.into_iter().find(|&(_, holds)| !holds).map(|(invariant, _)| invariant)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use closedts_wire::{Lai, Timestamp};

    use super::*;
    use crate::fixture::Leaseholder;

    /// A range that is published as inactive, with one write proposed at 500.
    fn check_after(corrupt: fn(&mut Replica)) {
        let leaseholder = Leaseholder::new();
        _ = leaseholder.range.write(Timestamp(500)).unwrap().propose().unwrap();
        leaseholder.driver.check_invariants();
        let id = leaseholder.node.0.table.replica(leaseholder.range.id()).unwrap();
        corrupt(leaseholder.node.0.replicas.get(id.index()).lock().as_mut().unwrap());
        leaseholder.driver.check_invariants();
    }

    #[test]
    #[should_panic = "range 7 breaks an invariant: proposed LAIs rise"]
    fn a_proposal_that_outlives_its_lai_is_caught() {
        check_after(|replica| replica.applied.lai = Lai(1));
    }

    #[test]
    #[should_panic = "range 7 breaks an invariant: no unsettled write is below the due time"]
    fn a_write_that_no_tick_would_see_is_caught() {
        check_after(|replica| replica.due = Timestamp(501));
    }

    #[test]
    #[should_panic = "range 7 breaks an invariant: a range that must stop closing"]
    fn a_transfer_that_no_tick_would_see_is_caught() {
        check_after(|replica| replica.lease_state = LeaseState::Surrendered);
    }
}
