//! Judges a recorded history. It uses nothing of closedts or of the store.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    time::Instant,
};

#[derive(Default)]
pub struct History {
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub healings: Vec<Healing>,
    /// What each node held at the end.
    pub stored: Vec<Vec<Version>>,
}

/// Ordered from oldest to newest within a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub key: String,
    pub timestamp: u64,
    pub value: String,
}

/// No two writes have one value.
pub struct Write {
    pub key: String,
    pub value: String,
    pub began: Instant,
    pub outcome: Outcome,
}

pub enum Outcome {
    Acknowledged { timestamp: u64, when: Instant },
    Refused,
    Unknown,
}

#[derive(Debug)]
pub struct Read {
    pub node: u64,
    pub keys: Range<String>,
    pub timestamp: u64,
    pub rows: Vec<Version>,
    pub began: Instant,
    pub wants_present: bool,
    pub by_follower: bool,
    pub as_leaseholder: bool,
}

pub struct Healing {
    /// The true time at which the faults ended.
    pub timestamp: u64,
    /// From then until the next fault.
    pub quiet: Range<Instant>,
}

impl Write {
    fn acknowledged(&self) -> Option<(Version, Instant)> {
        let Outcome::Acknowledged { timestamp, when } = self.outcome else { return None };
        Some((Version { key: self.key.clone(), timestamp, value: self.value.clone() }, when))
    }
}

impl History {
    pub fn check(&self) -> Vec<String> {
        let mut truth = BTreeMap::<_, Vec<_>>::new();
        for version in self.stored.iter().flatten().collect::<BTreeSet<_>>() {
            truth.entry(version.key.clone()).or_default().push(version);
        }
        let inexact = self.reads.iter().filter_map(|read| inexact(read, &truth));
        inexact
            .chain(self.missed_writes())
            .chain(self.lost_writes())
            .chain(self.invented_writes())
            .chain(self.stalls())
            .collect()
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        let reads = |counted: fn(&Read) -> bool| {
            self.reads.iter().filter(|read| counted(read)).count() as u64
        };
        BTreeMap::from([
            ("writes acknowledged", self.acknowledged().count() as u64),
            ("reads", reads(|_| true)),
            ("reads served by followers", reads(|read| read.by_follower)),
            ("present-time reads", reads(|read| read.wants_present)),
            (
                "present-time reads served by followers",
                reads(|read| read.wants_present && read.by_follower),
            ),
        ])
    }

    pub fn newest_timestamp(&self) -> u64 {
        let written = self.acknowledged().map(|(version, _)| version.timestamp);
        written.chain(self.reads.iter().map(|read| read.timestamp)).max().unwrap_or(0)
    }

    fn acknowledged(&self) -> impl Iterator<Item = (Version, Instant)> {
        self.writes.iter().filter_map(Write::acknowledged)
    }

    /// A present-time read returns a version at least as new as each write that was acknowledged
    /// before it began, and a write lands above each.
    fn missed_writes(&self) -> Vec<String> {
        let reads = self.reads.iter().filter(|read| read.wants_present);
        let reads = reads.map(|read| {
            (read.began, "a present-time read", &read.keys.start, read.rows.first().cloned())
        });
        let writes = self.writes.iter().filter_map(|write| {
            Some((write.began, "a write", &write.key, Some(write.acknowledged()?.0)))
        });
        let mut requests: Vec<_> = reads.chain(writes).collect();
        requests.sort();
        let mut acknowledged: Vec<_> = self.acknowledged().collect();
        acknowledged.sort_by_key(|(_, when)| std::cmp::Reverse(*when));
        let mut newest = HashMap::<String, Version>::new();
        let missed = requests.into_iter().filter_map(|(began, what, key, result)| {
            while let Some((write, _)) = acknowledged.pop_if(|(_, when)| *when < began) {
                let known = newest.entry(write.key.clone()).or_insert(write.clone());
                *known = write.max(known.clone());
            }
            let write = newest.get(key).filter(|write| result.as_ref() < Some(write))?;
            Some(format!("{what} missed the acknowledged {write:?}, and gave {result:?}"))
        });
        missed.collect()
    }

    fn lost_writes(&self) -> Vec<String> {
        let lost = (1..).zip(&self.stored).flat_map(|(node, stored)| {
            let stored: BTreeSet<_> = stored.iter().collect();
            let lost = self.acknowledged().filter(move |(write, _)| !stored.contains(write));
            lost.map(move |(write, _)| format!("node {node} lost the acknowledged {write:?}"))
        });
        lost.collect()
    }

    /// Each stored version comes from one write that was not refused.
    fn invented_writes(&self) -> Vec<String> {
        let possible =
            self.writes.iter().filter(|write| !matches!(write.outcome, Outcome::Refused));
        let mut possible: BTreeSet<_> = possible.map(|write| (&write.key, &write.value)).collect();
        let stored: BTreeSet<_> = self.stored.iter().flatten().collect();
        let invented =
            stored.into_iter().filter(|version| !possible.remove(&(&version.key, &version.value)));
        invented
            .map(|version| format!("{version:?} was refused, repeated or never written"))
            .collect()
    }

    /// After each healing, each node serves all keys without a lease, at a time after the healing.
    fn stalls(&self) -> Vec<String> {
        let whole: Vec<_> = self
            .reads
            .iter()
            .filter(|read| read.keys.start.is_empty() && !read.as_leaseholder)
            .collect();
        let mut stalls = Vec::new();
        for (round, healing) in self.healings.iter().enumerate() {
            let fresh = whole.iter().filter(|read| {
                healing.quiet.contains(&read.began) && read.timestamp >= healing.timestamp
            });
            let resumed: BTreeSet<_> = fresh.map(|read| read.node).collect();
            let stalled = (1..=self.stored.len() as u64).filter(|node| !resumed.contains(node));
            stalls.extend(stalled.map(|node| {
                format!("follower reads did not resume on node {node} after round {round}")
            }));
        }
        stalls
    }
}

/// A read returns exactly the newest version at or below its timestamp, of each of its keys.
fn inexact(read: &Read, truth: &BTreeMap<String, Vec<&Version>>) -> Option<String> {
    let newest = truth.range(read.keys.clone()).filter_map(|(_, versions)| {
        versions[..versions.partition_point(|version| version.timestamp <= read.timestamp)]
            .last()
            .copied()
    });
    let expected: Vec<_> = newest.collect();
    (!read.rows.iter().eq(expected.iter().copied()))
        .then(|| format!("a read was not exact: expected {expected:?}, got {read:?}"))
}
