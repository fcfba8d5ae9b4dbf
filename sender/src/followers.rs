use std::collections::BTreeSet;

use closedts_wire::{NodeId, Settings, feed::Slots};
use foldhash::HashMap;

/// The ranges that each peer follows, so that its snapshot costs those and no others.
#[derive(Default)]
pub(crate) struct Followers {
    /// The ranges that name no followers.
    everyone: Slots,
    by_peer: HashMap<NodeId, Slots>,
    /// The [`Demand`] is as it was last taken.
    is_demand_known: bool,
}

/// Whom a sender's ranges are for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Every node that a range names.
    pub followers: BTreeSet<NodeId>,
    /// Some range names no followers, and so is for every peer.
    pub everyone: bool,
}

impl Followers {
    pub(crate) fn add(&mut self, slot: u32, settings: &Settings) {
        if settings.named_followers().is_empty() {
            self.is_demand_known &= !self.everyone.is_empty();
            self.everyone.insert(slot);
        }
        for &node in settings.named_followers() {
            let slots = self.by_peer.entry(node).or_default();
            self.is_demand_known &= !slots.is_empty();
            slots.insert(slot);
        }
    }

    pub(crate) fn remove(&mut self, slot: u32, settings: &Settings) {
        self.is_demand_known &= !(self.everyone.remove(slot) && self.everyone.is_empty());
        for node in settings.named_followers() {
            let slots = self.by_peer.get_mut(node).expect("it was added");
            if slots.remove(slot) && slots.is_empty() {
                self.by_peer.remove(node);
                self.is_demand_known = false;
            }
        }
    }

    pub(crate) fn poll_demand(&mut self) -> Option<Demand> {
        (!std::mem::replace(&mut self.is_demand_known, true)).then(|| Demand {
            followers: self.by_peer.keys().copied().collect(),
            everyone: !self.everyone.is_empty(),
        })
    }

    /// The slots of the ranges that name no followers.
    pub(crate) fn unnamed(&self) -> &Slots {
        &self.everyone
    }

    pub(crate) fn slots(&self, peer: NodeId) -> Slots {
        self.by_peer.get(&peer).map_or_else(|| self.everyone.clone(), |own| own | &self.everyone)
    }
}

pub(crate) fn follows(peer: NodeId, settings: &Settings) -> bool {
    settings.named_followers().is_empty() || settings.named_followers().contains(&peer)
}
