use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use closedts_receiver::Refusal;
use closedts_wire::RefusalCounts;

/// Refused follower reads that the transport has not been told of. Served reads touch nothing here.
#[derive(Default)]
#[repr(align(128))] // Apart from the fields that served reads use.
pub(crate) struct Refusals([AtomicU64; 6]);

impl Refusals {
    #[cold]
    pub(crate) fn count(&self, refusal: &Refusal) {
        let [not_closed, behind, no_replica, leaseholder_only, clock_not_trusted, locked] = &self.0;
        let counter = match refusal {
            Refusal::NotClosed { .. } => not_closed,
            Refusal::Behind { .. } => behind,
            Refusal::LeaseholderOnly => leaseholder_only,
            Refusal::ClockNotTrusted => clock_not_trusted,
            Refusal::Locked { .. } => locked,
            _ => no_replica,
        };
        counter.fetch_add(1, Relaxed);
    }

    pub(crate) fn take(&self) -> Option<RefusalCounts> {
        let counts @ [not_closed, behind, no_replica, leaseholder_only, clock_not_trusted, locked] =
            self.0.each_ref().map(|count| count.swap(0, Relaxed));
        (counts != [0; 6]).then_some(RefusalCounts {
            not_closed,
            behind,
            no_replica,
            leaseholder_only,
            clock_not_trusted,
            locked,
        })
    }
}
