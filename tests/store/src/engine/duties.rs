//! Keeps leases alive, proposals moving and merges finishing, and starts the changes that clients ask for.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use closedts_node::{AcquireError, Command, LeaseRequest, Range, RangeId, Unavailable};

use super::{Data, Engine, LEASES, Payload, RESEND};
use crate::{
    disk::{Descriptor, View},
    protocol::{Change, Response},
};

const HEARTBEATS_PER_LEASE: u32 = 8;

impl Engine {
    pub(super) fn do_duties(&mut self) -> Result<()> {
        if Instant::now() < self.next_heartbeat {
            return Ok(());
        }
        self.next_heartbeat = Instant::now() + self.lease / HEARTBEATS_PER_LEASE;
        self.request(self.node.heartbeat(self.lease))?;
        for descriptor in self.ranges().cloned().collect::<Vec<_>>() {
            let busy = self
                .proposals
                .values()
                .any(|p| p.command.range() == descriptor.id() && p.reply.is_none());
            if let Some(range) = self.node.range(descriptor.id()).filter(|_| !busy) {
                self.tend(&range, &descriptor)?;
            }
        }
        Ok(())
    }

    /// A proposal is sent until the library says that it has applied or never can.
    pub(super) fn resend(&mut self) {
        let mut overtaken = Vec::new();
        for (&id, proposal) in self.proposals.iter_mut().filter(|(_, p)| p.sent.elapsed() >= RESEND)
        {
            let range = proposal.command.range();
            proposal.sent = Instant::now();
            if self.node.range(range).is_some_and(|range| range.is_pending(&proposal.command)) {
                self.groups.entry(range).and_modify(|group| group.propose(proposal.entry.clone()));
            } else {
                overtaken.push(id);
            }
        }
        overtaken
            .into_iter()
            .for_each(|id| self.answer(id, Response::Refused("the command was overtaken".into())));
    }

    pub(super) fn change(&self, key: String, change: Change) -> Result<(Command, Data)> {
        let descriptor =
            self.ranges().find(|range| range.holds(&key)).ok_or(Unavailable::NoReplica)?;
        let range = self.node.range(descriptor.id()).ok_or(Unavailable::NoReplica)?;
        Ok(match change {
            Change::Split => {
                ensure!(key != descriptor.start, "a range already starts there");
                (range.split(RangeId(rand::random_range(4..1 << 48)))?, Data::Split { key })
            }
            Change::Merge => {
                let left = self.left_of(descriptor).filter(|left| left.policy == descriptor.policy);
                (
                    range.freeze(
                        &left.context("the range has no left neighbour with its policy")?.state,
                    )?,
                    Data::None,
                )
            }
            Change::Transfer(to) => (
                range.transfer(
                    self.node.shared_lease(to).context("that node has no valid lease")?,
                )?,
                Data::None,
            ),
        })
    }

    fn tend(&mut self, range: &Range, descriptor: &Descriptor) -> Result<()> {
        let proposal = match range.lease_status() {
            Err(Unavailable::NoLease) => self.acquire(range)?.map(|command| (command, Data::None)),
            Err(Unavailable::Frozen) => {
                let thaw = self
                    .left_of(descriptor)
                    .and_then(|left| range.thaw(&descriptor.state, &left.state).ok());
                thaw.map(|command| (command, Data::None))
            }
            Ok(_) => self.absorb_frozen_neighbour(range, descriptor)?,
            Err(_) => None,
        };
        proposal.map_or(Ok(()), |(command, data)| self.propose(command, data, None))
    }

    fn acquire(&mut self, range: &Range) -> Result<Option<Command>> {
        match self.node.shared_lease(self.node.id()).map(|lease| range.acquire(lease)) {
            Some(Err(AcquireError::RevokeFirst(request))) => self.request(request).map(|()| None),
            acquired => Ok(acquired.and_then(Result::ok)),
        }
    }

    fn absorb_frozen_neighbour(
        &self,
        range: &Range,
        descriptor: &Descriptor,
    ) -> Result<Option<(Command, Data)>> {
        let Some(right) = self.ranges().find(|right| Some(right.id()) == descriptor.next) else {
            return Ok(None);
        };
        let Ok(command) = range.merge(&right.state) else { return Ok(None) };
        let image =
            View::of(&self.database)?.image(right.id())?.context("the right side is on disk")?;
        Ok(Some((command, Data::Merge(image.into()))))
    }

    fn left_of(&self, right: &Descriptor) -> Option<&Descriptor> {
        self.ranges().find(|left| left.next == Some(right.id()))
    }

    fn request(&mut self, request: LeaseRequest) -> Result<()> {
        self.group(LEASES).propose(postcard::to_stdvec(&Payload::Lease(request))?);
        Ok(())
    }
}
