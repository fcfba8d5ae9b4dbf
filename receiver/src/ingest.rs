mod describe;
mod groups;

use std::sync::Arc;

use closedts_wire::{
    Delta, GroupDelta, GroupId, GroupTimestamp, Lai, NodeId, RangeId, Timestamp, Update, limits,
};

pub use self::describe::{Origin, PolicyStatus, Statement};
use self::groups::Groups;
use crate::{
    Table, TableFull,
    table::{Claim, Entry, GroupSlot, NextLai},
};

/// Entries that one call of [`Ingest::sweep`] looks at.
const SWEEP_BATCH: u32 = 4096;

/// Applies senders' deltas to a [`Table`].
///
/// Give it each sender's deltas in order, and [`Delta::restart`] when a sender's stream ends or one
/// of its deltas is refused. After a restart, call [`sweep`](Self::sweep) until it is done.
pub struct Ingest {
    table: Arc<Table>,
    groups: Groups,
    /// The slot that the sweep looks at next.
    cursor: u32,
}

/// Why a delta was refused. The part before the fault has been applied, which is safe.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum BadDelta {
    #[error("group {0} was not created")]
    UnknownGroup(GroupId),
    #[error("range {range} is not a member of group {group}")]
    NotAMember { range: RangeId, group: GroupId },
    #[error("the LAI of range {0} overflows")]
    LaiOverflow(RangeId),
    #[error("the timestamp of group {0} goes down")]
    TimestampWentDown(GroupId),
    #[error("a sender may have at most {} groups", limits::SENDER_GROUPS)]
    TooManyGroups,
    #[error("a sender may name at most {} ranges", limits::RANGES_PER_SENDER)]
    TooManyRanges,
    #[error(transparent)]
    TableFull(#[from] TableFull),
}

impl Default for Ingest {
    /// The writer of a new, empty table.
    fn default() -> Self {
        Self::with_capacity(limits::TABLE_RANGES)
    }
}

impl Ingest {
    /// The writer of a new table that holds at most so many ranges.
    pub fn with_capacity(ranges: usize) -> Self {
        Self { table: Arc::new(Table::new(ranges)), groups: Groups::default(), cursor: 0 }
    }

    /// The table that this writes to.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Applies a sender's delta, and returns it with absolute LAIs.
    pub fn handle_delta(&mut self, sender: NodeId, mut delta: Delta) -> Result<Delta, BadDelta> {
        if delta.restart {
            self.groups.end(sender);
        }
        let Self { table, groups, .. } = self;
        for &range in table.fetched(&delta.removed, |&range| range) {
            table.update(range, |entry| withdraw(table, groups, entry, sender));
        }
        for &(range, reason) in table.fetched(&delta.active, |named| named.0) {
            let group = groups.of_active(sender, table)?;
            claim(table, groups, range, Claim::active(group, reason))?;
        }
        for group in delta.groups.iter_mut().filter(|group| !group.only_ticks()) {
            self.handle_members(sender, group)?;
        }
        for &(range, promise) in self.table.fetched(&delta.promises, |named| named.0) {
            self.table.keep(range, promise);
        }
        // Last: each member that is not promised the new timestamp has now kept the pair that it had.
        for group in delta.groups.iter().filter(|group| group.closed != Timestamp::NONE) {
            self.handle_timestamp(GroupTimestamp {
                sender,
                group: group.id,
                closed: group.closed,
            })?;
        }
        if delta.entries() > 0 && self.groups.claims(sender) > limits::RANGES_PER_SENDER {
            return Err(BadDelta::TooManyRanges);
        }
        Ok(delta)
    }

    /// Applies one item of another table's feed.
    pub fn handle_update(&mut self, update: Update) -> Result<(), BadDelta> {
        if update.restart_all {
            self.restart_all();
        }
        self.handle_delta(update.sender, update.delta).map(drop)
    }

    /// Moves a group's timestamp, and nothing else.
    pub fn handle_timestamp(
        &mut self,
        GroupTimestamp { sender, group: id, closed }: GroupTimestamp,
    ) -> Result<(), BadDelta> {
        let group = self.groups.find(sender, id)?;
        if closed < self.table.group_closed(group) {
            return Err(BadDelta::TimestampWentDown(id));
        }
        self.table.set_group_closed(group, closed);
        Ok(())
    }

    /// Restarts every sender, for when the feed that this table copies has ended.
    pub fn restart_all(&mut self) {
        self.groups.end_all();
    }

    /// Whether entries still belong to ended groups.
    pub fn needs_sweep(&self) -> bool {
        self.groups.any_ended()
    }

    /// Takes one batch of entries out of ended groups. They keep their promises, or become vacant if
    /// they have no replica.
    pub fn sweep(&mut self) {
        let Self { table, groups, cursor } = self;
        let end = table.slots_end();
        let batch = *cursor..end.min(*cursor + SWEEP_BATCH);
        *cursor = if batch.end < end { batch.end } else { 0 };
        for slot in batch {
            let ended = |entry: &Entry| {
                let claim = entry.claims.iter().find(|claim| groups.has_ended(claim.group))?;
                Some((entry.range, groups.sender(claim.group)))
            };
            if let Some((range, sender)) = table.inspect_slot(slot, ended) {
                table.update(range, |entry| withdraw(table, groups, entry, sender));
            }
        }
    }

    fn handle_members(&mut self, sender: NodeId, delta: &mut GroupDelta) -> Result<(), BadDelta> {
        let Self { table, groups, .. } = self;
        let group = match &delta.create {
            Some(policy) => groups.create(sender, delta.id, policy, table)?,
            None => groups.find(sender, delta.id)?,
        };
        delta.lease_expired.inspect(|&expired| groups.set_lease_expired(group, expired));
        for &(range, lai) in table.fetched(&delta.added, |named| named.0) {
            if table.try_advance(range, group, NextLai::Absolute(lai)).is_none() {
                claim(table, groups, range, Claim::member(group, lai))?;
            }
        }
        let advanced = std::mem::take(&mut delta.advanced);
        delta.added.reserve(advanced.len());
        for &(range, growth) in table.fetched(&advanced, |named| named.0) {
            let next = NextLai::Growth(growth);
            let lai = match table.try_advance(range, group, next) {
                Some(lai) => lai,
                None => table
                    .update(range, |entry| advance(table, entry, group, next))
                    .flatten()
                    .ok_or(BadDelta::NotAMember { range, group: delta.id })??,
            };
            delta.added.push((range, lai));
        }
        Ok(())
    }
}

/// Replaces what the claim's sender says about the range.
fn claim(
    table: &Table,
    groups: &mut Groups,
    range: RangeId,
    claim: Claim,
) -> Result<(), TableFull> {
    table.upsert(range, |_, entry| {
        withdraw(table, groups, entry, groups.sender(claim.group));
        groups.join(claim.group);
        entry.claims.insert(0, claim);
    })
}

/// Ends the sender's claim, and no one else's.
fn withdraw(table: &Table, groups: &mut Groups, entry: &mut Entry, sender: NodeId) {
    if let Some(index) = entry.claims.iter().position(|claim| groups.sender(claim.group) == sender)
    {
        groups.leave(end_claim(table, entry, index).group);
    }
}

/// Gives a member a new LAI. Returns `None` if the range is not a member.
fn advance(
    table: &Table,
    entry: &mut Entry,
    group: GroupSlot,
    next: NextLai,
) -> Option<Result<Lai, BadDelta>> {
    let index = entry.claims.iter().position(|claim| claim.group == group)?;
    let Some(lai) = next.after(entry.claims[index].lai()?) else {
        return Some(Err(BadDelta::LaiOverflow(entry.range)));
    };
    end_claim(table, entry, index);
    entry.claims.insert(0, Claim::member(group, lai));
    Some(Ok(lai))
}

/// A member keeps the pair that it had, before its group's timestamp moves on.
fn end_claim(table: &Table, entry: &mut Entry, index: usize) -> Claim {
    let claim = entry.claims.remove(index);
    if let Some(promise) = table.promise_of(&claim) {
        entry.keep(promise, table.keeping());
    }
    claim
}
