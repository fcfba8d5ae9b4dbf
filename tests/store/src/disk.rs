//! What is kept in redb. Versions are only ever added.

use std::{collections::BTreeMap, ops::Bound};

use anyhow::Result;
use closedts_node::{LeaseRecord, RangeId, RangeState, Timestamp};
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};
use serde::{Deserialize, Serialize};

use crate::protocol::Version;

/// Each Raft group's [`Machine`].
pub const MACHINES: TableDefinition<u64, &[u8]> = TableDefinition::new("machines");
/// Each group's term, vote and commit index.
pub const HARD_STATES: TableDefinition<u64, (u64, u64, u64)> = TableDefinition::new("hard states");
/// By group and index.
pub const LOGS: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("logs");
/// From (key, timestamp, value) to the local timestamp.
const VERSIONS: TableDefinition<(&str, u64, &str), u64> = TableDefinition::new("versions");

/// Above every key.
pub const END: &str = "\u{10ffff}";

/// What a Raft group has applied, apart from its versions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Machine {
    pub index: u64,
    pub term: u64,
    /// Only the first group has these.
    pub leases: Vec<LeaseRecord>,
    /// Every other group has this, once it has been created by a split or sent a snapshot.
    pub range: Option<Descriptor>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Descriptor {
    pub start: String,
    pub end: String,
    /// The range that starts at `end`.
    pub next: Option<RangeId>,
    pub policy: String,
    pub state: RangeState,
    /// By account.
    pub locks: BTreeMap<String, Lock>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Lock {
    pub transaction: u64,
    pub primary: String,
    pub amount: i64,
    /// The transaction commits here or above.
    pub timestamp: Timestamp,
    pub local_timestamp: Timestamp,
}

/// A group's whole state.
#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub machine: Machine,
    pub versions: Vec<Version>,
}

impl Descriptor {
    pub fn id(&self) -> RangeId {
        self.state.id()
    }

    pub fn holds(&self, key: &str) -> bool {
        *self.start <= *key && *key < *self.end
    }

    pub fn overlaps(&self, start: &str, end: &str) -> bool {
        *self.start < *end && *start < *self.end
    }
}

pub fn create_tables(batch: &WriteTransaction) -> Result<()> {
    batch.open_table(MACHINES)?;
    batch.open_table(HARD_STATES)?;
    batch.open_table(LOGS)?;
    batch.open_table(VERSIONS)?;
    Ok(())
}

pub fn put_versions(batch: &WriteTransaction, versions: &[Version]) -> Result<()> {
    let mut table = batch.open_table(VERSIONS)?;
    for Version { key, timestamp, value, local_timestamp } in versions {
        table.insert((&**key, timestamp.0, &**value), local_timestamp.0)?;
    }
    Ok(())
}

/// A storage snapshot.
pub struct View(pub ReadTransaction);

impl View {
    pub fn of(database: &Database) -> Result<Self> {
        Ok(Self(database.begin_read()?))
    }

    pub fn machines(&self) -> Result<Vec<(RangeId, Machine)>> {
        let mut machines = Vec::new();
        for row in self.0.open_table(MACHINES)?.iter()? {
            let (id, machine) = row?;
            machines.push((RangeId(id.value()), postcard::from_bytes(machine.value())?));
        }
        Ok(machines)
    }

    /// In key order. A node that is catching up may have gaps.
    pub fn ranges(&self) -> Result<Vec<Descriptor>> {
        let mut ranges: Vec<_> =
            self.machines()?.into_iter().filter_map(|(_, machine)| machine.range).collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        Ok(ranges)
    }

    pub fn range_of(&self, key: &str) -> Result<Option<Descriptor>> {
        Ok(self.ranges()?.into_iter().find(|range| range.holds(key)))
    }

    pub fn image(&self, id: RangeId) -> Result<Option<Image>> {
        let Some((_, machine)) = self.machines()?.into_iter().find(|found| found.0 == id) else {
            return Ok(None);
        };
        let versions = machine.range.as_ref().map(|range| self.versions(&range.start, &range.end));
        Ok(Some(Image { versions: versions.transpose()?.unwrap_or_default(), machine }))
    }

    /// Every version of the keys in `start..end`.
    pub fn versions(&self, start: &str, end: &str) -> Result<Vec<Version>> {
        self.between((start, 0), (end, 0))?.collect()
    }

    /// The key's versions with timestamps in `after + 1 ..= until`, oldest first.
    pub fn history(
        &self,
        key: &str,
        after: Timestamp,
        until: Timestamp,
    ) -> Result<impl DoubleEndedIterator<Item = Result<Version>>> {
        self.between((key, after.next().0), (key, until.max(after).next().0))
    }

    /// The newest version at or below `at` of each key in `start..end`.
    pub fn rows(&self, start: &str, end: &str, at: Timestamp) -> Result<Vec<Version>> {
        let (mut rows, mut from) = (Vec::new(), start.to_owned());
        while let Some(Version { key, .. }) =
            self.between((&from, 0), (end, 0))?.next().transpose()?
        {
            rows.extend(self.history(&key, Timestamp::NONE, at)?.next_back().transpose()?);
            from = key + "\0";
        }
        Ok(rows)
    }

    fn between(
        &self,
        from: (&str, u64),
        to: (&str, u64),
    ) -> Result<impl DoubleEndedIterator<Item = Result<Version>> + use<>> {
        let bounds = (Bound::Included((from.0, from.1, "")), Bound::Excluded((to.0, to.1, "")));
        Ok(self.0.open_table(VERSIONS)?.range_owned(bounds)?.map(|row| {
            let (stored, local) = row?;
            let ((key, timestamp, value), local_timestamp) =
                (stored.value(), Timestamp(local.value()));
            Ok(Version {
                key: key.into(),
                timestamp: Timestamp(timestamp),
                value: value.into(),
                local_timestamp,
            })
        }))
    }
}
