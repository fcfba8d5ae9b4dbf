//! Keeps each range's lease with its Raft leader, so that a store has no lease code of its own.
//!
//! The store's threads and the library leave news in the [`Inbox`], and commands in the [`Outbox`].
//! [`Duties`] runs the [`Planner`](planner::Planner) on that news, and hands out what is to be proposed.

mod attempts;
mod duties;
mod inbox;
mod leases;
mod outbox;
mod patience;
mod planner;
mod records;

use std::sync::Arc;

use closedts_receiver::Woken;
use closedts_wire::{NodeId, RangeId};

pub(crate) use self::inbox::Inbox;
use self::outbox::Outbox;
pub use self::{duties::Duties, leases::Leases};
use crate::{Command, LeaseRequest, Node, Range, Unavailable, Write};

/// Keeps the lease of each range with its Raft leader. Clones share everything.
///
/// The store [says who leads](Self::set_leader), and proposes what its [`Duties`] hand it. The
/// keeper acquires, renews, takes over and hands off leases, and gets a range past a lost command.
/// `T` is the store's own part of a log entry, such as a key and a value.
pub struct Keeper<T> {
    node: Node,
    outbox: Arc<Outbox<T>>,
}

/// Something for the store to do. Do them in order. One that fails needs no retry and no report.
#[derive(Debug)]
#[must_use]
pub enum Duty<T> {
    /// Propose this to the log of [the command's range](Command::range). It has the store's part,
    /// unless it is the keeper's own. Wait only until Raft has queued it, not until it commits.
    Propose(Command, Option<T>),
    /// Have Raft pick another leader for the range, since this node cannot hold its lease.
    StepDown(RangeId),
    /// Replicate this change to a [`LeaseRecord`](crate::LeaseRecord). It comes only where some
    /// node uses [shared leases](Leases::shared).
    Record(LeaseRequest),
}

impl<T> Keeper<T> {
    /// A keeper with [per-range leases](Leases::per_range).
    ///
    /// # Panics
    ///
    /// If the node has one already.
    pub fn new(node: &Node) -> (Self, Duties<T>) {
        Self::with_leases(node, Leases::per_range())
    }

    /// Like [`new`](Self::new), with shared leases or another length.
    pub fn with_leases(node: &Node, leases: Leases) -> (Self, Duties<T>) {
        let terms = leases.terms(node.clock().max_offset());
        node.0.keeper.open(terms.length);
        let keeper = Self { node: node.clone(), outbox: Arc::default() };
        (keeper.clone(), Duties::new(keeper, terms))
    }

    /// Says who leads the range's Raft group, as far as this node knows. Call it on every node, once
    /// the replica is open and after each change. Wrong or late news costs time, and never safety.
    pub fn set_leader(&self, range: &Range, leader: Option<NodeId>) {
        self.node.0.keeper.push(|news| _ = news.leaders.insert(range.id(), leader));
    }

    /// [Proposes](Write::propose) a write, which then comes out of [`Duties`] with `data`. Any number
    /// of tasks may do so at once: a range's commands come out in the order of their LAIs.
    pub fn propose(&self, write: Write<'_>, data: T) -> Result<(), Unavailable> {
        self.queue_write(write, true, data)
    }

    /// Like [`propose`](Self::propose), but leaves all closing to the side transport.
    pub fn propose_without_closing(&self, write: Write<'_>, data: T) -> Result<(), Unavailable> {
        self.queue_write(write, false, data)
    }

    /// Like [`propose`](Self::propose), for a split or a step of a merge. `command` must make it
    /// with one call to the range, since the range's other proposals wait meanwhile.
    pub fn propose_with<E: From<Unavailable>>(
        &self,
        range: &Range,
        data: T,
        command: impl FnOnce(&Range) -> Result<Command, E>,
    ) -> Result<(), E> {
        self.queue(range.id(), data, || command(range))
    }

    /// Gives up every lease, so that another node or this one's next run need not wait for it.
    /// Keep Raft running until the [`Duties`] end, which takes at most one lease's length.
    pub fn shut_down(&self) {
        self.node.0.keeper.push(|news| news.is_shutting_down = true);
    }

    fn queue_write(&self, mut write: Write<'_>, carry: bool, data: T) -> Result<(), Unavailable> {
        let mut woken_after_unlocking = Woken::default();
        self.queue(write.range_id(), data, || write.finish(carry, &mut woken_after_unlocking))
    }

    fn queue<E: From<Unavailable>>(
        &self,
        range: RangeId,
        data: T,
        command: impl FnOnce() -> Result<Command, E>,
    ) -> Result<(), E> {
        // Under the lane's lock, so that no later LAI gets into the lane first.
        let lane = self.outbox.lane_with_room(range)?;
        if lane.push(Duty::Propose(command()?, Some(data))) {
            self.node.0.keeper.wake();
        }
        Ok(())
    }
}

impl<T> Clone for Keeper<T> {
    fn clone(&self) -> Self {
        Self { node: self.node.clone(), outbox: self.outbox.clone() }
    }
}
