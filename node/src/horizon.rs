use std::{
    sync::atomic::{
        AtomicI64, AtomicU64,
        Ordering::{Acquire, Release},
    },
    time::Duration,
};

use closedts_wire::Timestamp;

/// How far into the future an honest request can reach.
///
/// The node that stamped it may be one maximum offset ahead, its uncertainty limit is one more, and
/// a range under a lead policy may have moved it by the lead.
#[derive(Default)]
pub(crate) struct Horizon {
    longest_lead_nanos: AtomicI64,
    /// Where longer leads have reached. Timestamps that were accepted then must stay acceptable.
    reached: AtomicU64,
}

impl Horizon {
    pub(crate) fn set_longest_lead(&self, nanos: i64, now: Timestamp) {
        self.reached.fetch_max(now.offset(self.longest_lead_nanos.load(Acquire)).0, Release);
        self.longest_lead_nanos.store(nanos.max(0), Release);
    }

    pub(crate) fn at(&self, now: Timestamp, max_offset: Duration) -> Timestamp {
        let lead = now.offset(self.longest_lead_nanos.load(Acquire));
        lead.max(Timestamp(self.reached.load(Acquire))) + max_offset + max_offset
    }
}
