use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release},
};

use closedts_wire::{NodeId, Timestamp};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::LeaseRecord;

/// The newest record seen of each node's shared lease. This node's own is read without a lock.
#[derive(Default)]
pub(crate) struct SharedLeases {
    records: Mutex<HashMap<NodeId, LeaseRecord>>,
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
                self.own_epoch.store(record.epoch, Release);
                self.own_expiration.store(record.expiration.0, Release);
            }
        }
    }

    pub(crate) fn record(&self, holder: NodeId) -> LeaseRecord {
        self.records.lock().get(&holder).copied().unwrap_or(LeaseRecord::new(holder))
    }

    /// This incarnation's latest epoch, and its expiration. Read in this order, the expiration is
    /// that epoch's or an earlier one's, which is no later.
    #[inline]
    pub(crate) fn own(&self) -> (u64, Timestamp) {
        let expiration = Timestamp(self.own_expiration.load(Acquire));
        (self.own_epoch.load(Acquire), expiration)
    }
}
