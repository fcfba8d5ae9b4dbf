use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use closedts_wire::{NodeId, Timestamp, limits};
use foldhash::HashMap;

use crate::sync::AtomicU64;

/// How a range closes, and who hears of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    policy: String,
    followers: BTreeSet<NodeId>,
}

impl Settings {
    /// A policy from the sidecar's config. Every peer hears of the range.
    pub fn policy(name: impl Into<String>) -> Self {
        Self { policy: name.into(), followers: BTreeSet::new() }
    }

    /// Only the nodes with a replica hear of the range.
    pub fn followers(self, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        Self { followers: nodes.into_iter().collect(), ..self }
    }
}

/// What the node knows of one policy.
pub(crate) struct Policy {
    pub(crate) name: String,
    /// Its position among the node's policies.
    pub(crate) index: usize,
    /// Never goes down. It rises only under the agenda's lock.
    floor: AtomicU64,
    /// The last tick's offset, or `i64::MIN` before the first.
    offset: AtomicI64,
}

impl Policy {
    #[inline]
    pub(crate) fn floor(&self) -> Timestamp {
        Timestamp(self.floor.load(Ordering::Acquire))
    }

    /// Returns the floor, which may already be higher.
    pub(crate) fn raise_floor(&self, to: Timestamp) -> Timestamp {
        Timestamp(self.floor.fetch_max(to.0, Ordering::AcqRel)).max(to)
    }

    pub(crate) fn set_offset(&self, nanos: i64) {
        self.offset.store(nanos.min(limits::LEAD.as_nanos() as i64), Ordering::Relaxed);
    }

    /// What the policy closes when the clock reads `now`. It is none before the first tick.
    #[inline]
    pub(crate) fn target(&self, now: Timestamp) -> Timestamp {
        now.offset(self.offset.load(Ordering::Relaxed))
    }
}

/// [`Settings`] in the form that ranges share.
pub(crate) struct Placement {
    pub(crate) policy: Arc<Policy>,
    /// Empty means every peer.
    pub(crate) followers: Vec<u64>,
}

/// One [`Placement`] for each distinct [`Settings`] in use.
#[derive(Default)]
pub(crate) struct Placements {
    pub(crate) policies: Vec<Arc<Policy>>,
    by_settings: HashMap<Settings, Arc<Placement>>,
}

impl Placements {
    pub(crate) fn get(&mut self, settings: &Settings) -> Arc<Placement> {
        if let Some(placement) = self.by_settings.get(settings) {
            return placement.clone();
        }
        if self.by_settings.len() == self.by_settings.capacity() {
            self.by_settings.retain(|_, placement| Arc::strong_count(placement) > 1);
            self.by_settings.reserve(self.by_settings.len());
        }
        // The sidecar would refuse a longer list, and telling every peer is always right.
        let fits = settings.followers.len() <= limits::FOLLOWERS;
        let followers = settings.followers.iter().filter(|_| fits).map(|node| node.0).collect();
        let placement = Arc::new(Placement { policy: self.policy(&settings.policy), followers });
        self.by_settings.insert(settings.clone(), placement.clone());
        placement
    }

    pub(crate) fn policy(&mut self, name: &str) -> Arc<Policy> {
        let index =
            self.policies.iter().position(|policy| policy.name == name).unwrap_or_else(|| {
                let (name, index) = (name.to_owned(), self.policies.len());
                let (floor, offset) = (AtomicU64::new(0), AtomicI64::new(i64::MIN));
                self.policies.push(Arc::new(Policy { name, index, floor, offset }));
                index
            });
        self.policies[index].clone()
    }
}
