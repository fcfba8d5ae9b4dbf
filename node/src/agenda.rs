use closedts_receiver::Replica;
use closedts_wire::{RangeId, Timestamp};

use crate::live::Busy;

/// What the store's threads leave for the next tick.
///
/// A tick raises the policy floors and takes the agenda under one lock. So a thread that reads a
/// floor and adds a range under that lock either sees the new floor, or is seen by the tick.
///
/// A range adds itself a bounded number of times between ticks, and nothing is added while no
/// sidecar is attached, since attaching visits every range anyway.
#[derive(Default)]
pub(crate) struct Agenda {
    pub(crate) attached: bool,
    /// Ranges to look at once their policy's floor reaches a timestamp.
    pub(crate) due: Vec<Due>,
    /// Ranges to look at in the next tick.
    pub(crate) urgent: Vec<Replica>,
    /// Declared ranges whose replica is gone.
    pub(crate) dropped: Vec<RangeId>,
    /// Replicas that have applied something since they were last reported.
    pub(crate) unreported: Vec<Replica>,
    /// Replicas that can no longer serve.
    pub(crate) removed: Vec<RangeId>,
    /// From ranges that went idle, for ranges that become busy: no tick frees, no write allocates.
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    pub(crate) spare: Vec<Box<Busy>>,
}

pub(crate) struct Due {
    pub(crate) policy: usize,
    pub(crate) at: Timestamp,
    pub(crate) replica: Replica,
}

impl Agenda {
    pub(crate) fn add<T>(&mut self, list: impl FnOnce(&mut Self) -> &mut Vec<T>, item: T) {
        if self.attached {
            list(self).push(item);
        }
    }
}
