use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use crate::NodeId;

/// How a range closes, and who hears of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    policy: String,
    followers: BTreeSet<NodeId>,
}

impl Settings {
    /// A policy from the transport's config. Every peer hears of the range.
    pub fn policy(name: impl Into<String>) -> Self {
        Self { policy: name.into(), followers: BTreeSet::new() }
    }

    /// Only the nodes with a replica hear of the range.
    pub fn followers(self, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        Self { followers: nodes.into_iter().collect(), ..self }
    }

    /// The policy's name.
    pub fn policy_name(&self) -> &str {
        &self.policy
    }

    /// The nodes that hear of the range. None means every peer.
    pub fn named_followers(&self) -> &BTreeSet<NodeId> {
        &self.followers
    }
}

/// One value for each distinct [`Settings`] in use, so that a range holds only a pointer to it.
pub struct Interner<T>(HashMap<Settings, Arc<T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> Interner<T> {
    /// The value for these settings, which `make` gives if they are new.
    pub fn get(&mut self, settings: &Settings, make: impl FnOnce() -> T) -> Arc<T> {
        if let Some(value) = self.0.get(settings) {
            return value.clone();
        }
        // Unused ones go when the map would otherwise grow, which keeps the cost constant on average.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| Arc::strong_count(value) > 1);
            self.0.reserve(self.0.len());
        }
        self.0.entry(settings.clone()).or_insert(Arc::new(make())).clone()
    }
}
