//! Starts the changes that clients ask for, finishes merges and transactions, and answers clients whose command was lost.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use closedts_node::{Range, RangeId, Unavailable};

use super::{Data, Engine, Entry, Reply};
use crate::{
    disk::{Descriptor, View},
    protocol::{Change, Response},
};

const CHORES_EVERY: Duration = Duration::from_millis(250);

impl Engine {
    pub(super) fn do_chores(&mut self) -> Result<()> {
        if Instant::now() < self.next_chores {
            return Ok(());
        }
        self.next_chores = Instant::now() + CHORES_EVERY;
        self.clients.retain(|_, (command, reply)| {
            let is_pending =
                self.node.range(command.range()).is_some_and(|range| range.is_pending(command));
            if !is_pending {
                _ = reply.try_send(Response::Refused("the command was overtaken".into()));
            }
            is_pending
        });
        for descriptor in self.ranges() {
            let Some(range) = self.node.range(descriptor.id()) else { continue };
            match range.lease_status() {
                Ok(_) => {
                    self.end_abandoned_locks(&range, descriptor)?;
                    self.absorb_frozen_neighbour(&range, descriptor)?;
                }
                Err(Unavailable::Frozen) => self.thaw(&range, descriptor),
                Err(_) => {}
            }
        }
        // An idle group does not tick, so only a lease that nobody takes up tells it that its leader may be dead.
        let lacks_lease = |id| {
            self.node.range(id).is_some_and(|range| {
                matches!(
                    range.lease_status(),
                    Err(Unavailable::NoLease | Unavailable::LeaseChanging)
                )
            })
        };
        self.groups
            .iter_mut()
            .filter(|(id, _)| lacks_lease(**id))
            .for_each(|(_, group)| group.wake());
        Ok(())
    }

    pub(super) fn change(&mut self, key: String, change: Change, reply: Reply) -> Result<()> {
        let descriptor =
            self.ranges().find(|range| range.holds(&key)).ok_or(Unavailable::NoReplica)?;
        let range = self.node.range(descriptor.id()).ok_or(Unavailable::NoReplica)?;
        match change {
            Change::Split => {
                ensure!(key != descriptor.start, "a range already starts there");
                let entry = Entry { data: Data::Split { key }, reply: Some(reply) };
                let right = RangeId(rand::random_range(4..1 << 48));
                self.keeper.propose_with(&range, entry, |range| range.split(right))?;
            }
            Change::Merge => {
                let left = self.left_of(descriptor).filter(|left| left.policy == descriptor.policy);
                let left = left.context("the range has no left neighbour with its policy")?;
                let entry = Entry { data: Data::None, reply: Some(reply) };
                self.keeper.propose_with(&range, entry, |range| range.freeze(&left.state))?;
            }
            // The lease follows the leader.
            Change::Transfer(to) => {
                range.lease_status()?;
                ensure!(self.node.shared_lease(to).is_some(), "that node has no valid lease");
                self.group(range.id()).transfer_leader(to);
                _ = reply.try_send(Response::Changed);
            }
        }
        Ok(())
    }

    /// The range refuses while the merge may still apply.
    fn thaw(&self, range: &Range, descriptor: &Descriptor) {
        if let Some(left) = self.left_of(descriptor) {
            _ = self.keeper.propose_with(range, Entry::default(), |range| {
                range.thaw(&descriptor.state, &left.state)
            });
        }
    }

    fn absorb_frozen_neighbour(&self, range: &Range, descriptor: &Descriptor) -> Result<()> {
        let is_frozen_neighbour = |right: &&Descriptor| {
            Some(right.id()) == descriptor.next && right.state.frozen_for() == Some(range.id())
        };
        if let Some(right) = self.ranges().find(is_frozen_neighbour) {
            let image = View::of(&self.database)?
                .image(right.id())?
                .context("the right side is on disk")?;
            let entry = Entry { data: Data::Merge(image.into()), reply: None };
            _ = self.keeper.propose_with(range, entry, |range| range.merge(&right.state));
        }
        Ok(())
    }

    fn left_of(&self, right: &Descriptor) -> Option<&Descriptor> {
        self.ranges().find(|left| left.next == Some(right.id()))
    }
}
