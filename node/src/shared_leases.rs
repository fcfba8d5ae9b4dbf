use std::sync::atomic::Ordering::{Acquire, Release};

use closedts_wire::{
    NodeId, Timestamp,
    sync::{AtomicU64, Mutex},
};
use foldhash::HashMap;

use crate::{LeaseRecord, replicated::LeaseKind};

/// The newest record seen of each node's shared lease. This node's own is read without a lock.
#[derive(Default)]
pub(crate) struct SharedLeases {
    records: Mutex<HashMap<NodeId, LeaseRecord>>,
    /// This and the expiration only rise, and are stored only under the lock of `records`.
    own_epoch: AtomicU64,
    own_expiration: AtomicU64,
}

impl SharedLeases {
    pub(crate) fn observe(&self, record: &LeaseRecord, is_own: bool) {
        let mut records = self.records.lock();
        let known = records.entry(record.holder).or_insert(*record);
        if record.progress() >= known.progress() {
            *known = *record;
            if is_own {
                // The epoch first: an ended epoch with the next one's expiration would revive leases
                // that other nodes may have taken.
                self.own_epoch.store(record.epoch, Release);
                self.own_expiration.store(record.expiration.0, Release);
            }
        }
    }

    pub(crate) fn record(&self, holder: NodeId) -> LeaseRecord {
        self.records.lock().get(&holder).copied().unwrap_or(LeaseRecord::new(holder))
    }

    /// Where a lease ends, unless it is a shared one that may still be renewed.
    pub(crate) fn end_of(&self, holder: NodeId, lease: LeaseKind) -> Option<Timestamp> {
        match lease {
            LeaseKind::PerRange(expiration) => Some(expiration),
            LeaseKind::Shared { epoch } => self.record(holder).final_expiration(epoch),
        }
    }

    /// This incarnation's latest epoch, and its expiration.
    #[inline]
    pub(crate) fn own(&self) -> (u64, Timestamp) {
        // In the reverse order of the stores, so the expiration is that epoch's or an earlier one's,
        // which is no later.
        let expiration = Timestamp(self.own_expiration.load(Acquire));
        (self.own_epoch.load(Acquire), expiration)
    }
}
