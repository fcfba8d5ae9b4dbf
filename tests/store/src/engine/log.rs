//! A group's Raft log: in memory for Raft to read, and in redb for the next start.

use std::sync::Arc;

use anyhow::Result;
use closedts_node::RangeId;
use protobuf::Message;
use raft::{
    GetEntriesContext, RaftState, Ready, Storage, StorageError,
    eraftpb::{ConfState, Entry, HardState, Snapshot},
};
use redb::{Database, ReadableTable, WriteTransaction};

use crate::disk::{HARD_STATES, LOGS, Machine, View};

/// Applied entries that are kept. It is small so that snapshots are common.
const KEPT_ENTRIES: u64 = 32;

pub struct Log {
    database: Arc<Database>,
    id: RangeId,
    size: u64,
    initial: RaftState,
    /// The first one has been compacted, and stands only for its index and term.
    entries: Vec<Entry>,
}

impl Log {
    pub fn load(
        batch: &WriteTransaction,
        database: Arc<Database>,
        id: RangeId,
        size: u64,
        machine: &Machine,
    ) -> Result<Self> {
        let saved = batch.open_table(HARD_STATES)?.get(id.0)?.map(|saved| saved.value());
        let (term, vote, commit) = saved.unwrap_or((machine.term, 0, machine.index));
        let hard_state = HardState { term, vote, commit, ..HardState::default() };
        // A group that awaits its first snapshot is no voter yet, so it cannot campaign.
        let initial = RaftState::new(hard_state, voters(if machine.index == 0 { 0 } else { size }));
        let mut entries = vec![marker(machine.index, machine.term)];
        for row in batch.open_table(LOGS)?.range((id.0, machine.index + 1)..=(id.0, u64::MAX))? {
            entries.push(Entry::parse_from_bytes(row?.1.value())?);
        }
        Ok(Self { database, id, size, initial, entries })
    }

    pub fn save(&mut self, batch: &WriteTransaction, ready: &Ready, applied: u64) -> Result<()> {
        let (id, mut table) = (self.id.0, batch.open_table(LOGS)?);
        if let Some(state) = ready.hs() {
            batch.open_table(HARD_STATES)?.insert(id, (state.term, state.vote, state.commit))?;
        }
        if !ready.snapshot().is_empty() {
            let snapshot = ready.snapshot().get_metadata();
            self.entries = vec![marker(snapshot.index, snapshot.term)];
        }
        if let Some(first) = ready.entries().first() {
            self.entries.truncate((first.index - self.compacted()) as usize);
        }
        table.retain_in((id, self.last() + 1)..=(id, u64::MAX), |_, _| false)?;
        for entry in ready.entries() {
            table.insert((id, entry.index), &*entry.write_to_bytes()?)?;
            self.entries.push(entry.clone());
        }
        self.entries.drain(..applied.saturating_sub(self.compacted() + KEPT_ENTRIES) as usize);
        Ok(table.retain_in((id, 0)..=(id, applied), |_, _| false)?)
    }

    pub fn delete(&self, batch: &WriteTransaction) -> Result<()> {
        batch.open_table(HARD_STATES)?.remove(self.id.0)?;
        Ok(batch
            .open_table(LOGS)?
            .retain_in((self.id.0, 0)..=(self.id.0, u64::MAX), |_, _| false)?)
    }

    fn compacted(&self) -> u64 {
        self.entries[0].index
    }

    fn last(&self) -> u64 {
        self.compacted() + self.entries.len() as u64 - 1
    }

    fn position(&self, index: u64) -> Result<usize, StorageError> {
        Ok(index.checked_sub(self.compacted()).ok_or(StorageError::Compacted)? as usize)
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let mut entries = self.entries[self.position(low - 1)? + 1..self.position(high)?].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        Ok(self.entries.get(self.position(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.compacted() + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let image = View::of(&self.database).and_then(|view| view.image(self.id)).ok().flatten();
        let image = image.ok_or(StorageError::SnapshotTemporarilyUnavailable)?;
        let data =
            postcard::to_stdvec(&image).map_err(|error| StorageError::Other(error.into()))?;
        let mut snapshot = Snapshot { data: data.into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (image.machine.index, image.machine.term);
        metadata.set_conf_state(voters(self.size));
        Ok(snapshot)
    }
}

fn marker(index: u64, term: u64) -> Entry {
    Entry { index, term, ..Entry::default() }
}

fn voters(size: u64) -> ConfState {
    ConfState { voters: (1..=size).collect(), ..ConfState::default() }
}
