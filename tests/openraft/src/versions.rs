//! The data: every value that each key has had.

use std::collections::BTreeMap;

use closedts_node::Timestamp;

/// A key, when it was written, and the value.
pub type Version = (String, Timestamp, String);

#[derive(Clone, Default)]
pub struct Versions(BTreeMap<(String, Timestamp), String>);

impl Versions {
    /// Returns `at`.
    pub fn put(&mut self, key: String, at: Timestamp, value: String) -> Timestamp {
        self.0.insert((key, at), value);
        at
    }

    pub fn get(&self, key: &str, at: Timestamp) -> Option<String> {
        self.newest_until(key, at).map(|(_, value)| value.clone())
    }

    /// When the key was last written.
    pub fn newest(&self, key: &str) -> Timestamp {
        self.newest_until(key, Timestamp::MAX).map_or(Timestamp::NONE, |((_, at), _)| *at)
    }

    /// A real store would keep an index by time.
    pub fn between(&self, after: Timestamp, until: Timestamp) -> Vec<Version> {
        let versions = self.0.iter().filter(|((_, at), _)| after < *at && *at <= until);
        versions.map(|((key, at), value)| (key.clone(), *at, value.clone())).collect()
    }

    fn newest_until(&self, key: &str, at: Timestamp) -> Option<(&(String, Timestamp), &String)> {
        self.0.range((key.into(), Timestamp::NONE)..=(key.into(), at)).next_back()
    }
}
