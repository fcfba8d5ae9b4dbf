use closedts_wire::{NodeId, Settings, feed::Slots};
use foldhash::HashMap;

/// The ranges that each peer follows, so that its snapshot costs those and no others.
#[derive(Default)]
pub(crate) struct Followers {
    /// The ranges that name no followers.
    everyone: Slots,
    by_peer: HashMap<NodeId, Slots>,
}

impl Followers {
    pub(crate) fn add(&mut self, slot: u32, settings: &Settings) {
        if settings.named_followers().is_empty() {
            self.everyone.insert(slot);
        }
        for &node in settings.named_followers() {
            self.by_peer.entry(node).or_default().insert(slot);
        }
    }

    pub(crate) fn remove(&mut self, slot: u32, settings: &Settings) {
        self.everyone.remove(slot);
        for node in settings.named_followers() {
            let slots = self.by_peer.get_mut(node).expect("it was added");
            if slots.remove(slot) && slots.is_empty() {
                self.by_peer.remove(node);
            }
        }
    }

    pub(crate) fn slots(&self, peer: NodeId) -> Slots {
        self.by_peer.get(&peer).map_or_else(|| self.everyone.clone(), |own| own | &self.everyone)
    }
}

pub(crate) fn follows(peer: NodeId, settings: &Settings) -> bool {
    settings.named_followers().is_empty() || settings.named_followers().contains(&peer)
}
