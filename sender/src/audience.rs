use std::sync::Arc;

use closedts_wire::NodeId;
use foldhash::HashMap;
use slab::Slab;

/// Names a set of followers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AudienceId(u32);

/// The distinct sets of followers. Many ranges share each one.
#[derive(Default)]
pub(crate) struct Audiences {
    sets: Slab<Audience>,
    ids: HashMap<Arc<[u64]>, AudienceId>,
    /// Sets that lost their last range. They stay until the removal has been routed to them.
    unused: Vec<AudienceId>,
}

struct Audience {
    /// Sorted. Empty means every peer.
    followers: Arc<[u64]>,
    ranges: usize,
}

impl Audiences {
    pub(crate) fn acquire(&mut self, mut followers: Vec<u64>) -> AudienceId {
        followers.sort_unstable();
        followers.dedup();
        let id = self.ids.get(&*followers).copied().unwrap_or_else(|| {
            let followers = Arc::<[u64]>::from(followers);
            let slot = self.sets.insert(Audience { followers: followers.clone(), ranges: 0 });
            self.ids.insert(followers, AudienceId(slot as u32));
            AudienceId(slot as u32)
        });
        self.sets[id.0 as usize].ranges += 1;
        id
    }

    pub(crate) fn release(&mut self, id: AudienceId) {
        let audience = &mut self.sets[id.0 as usize];
        audience.ranges -= 1;
        if audience.ranges == 0 {
            self.unused.push(id);
        }
    }

    pub(crate) fn forget_unused(&mut self) {
        for AudienceId(slot) in self.unused.drain(..) {
            if self.sets.get(slot as usize).is_some_and(|audience| audience.ranges == 0) {
                self.ids.remove(&self.sets.remove(slot as usize).followers);
            }
        }
    }

    /// The followers, or `None` for every peer.
    pub(crate) fn followers(&self, id: AudienceId) -> Option<impl Iterator<Item = NodeId>> {
        let followers = &self.sets[id.0 as usize].followers;
        (!followers.is_empty()).then(|| followers.iter().copied().map(NodeId))
    }

    pub(crate) fn includes(&self, id: AudienceId, node: NodeId) -> bool {
        let followers = &self.sets[id.0 as usize].followers;
        followers.is_empty() || followers.binary_search(&node.0).is_ok()
    }
}
