//! Applies entries and snapshots. The library hears of each only after it is committed to disk.

use anyhow::{Context, Result, bail};
use closedts_node::{Applied, Command, NewRange, RangeId, Rejected, Settings};
use redb::WriteTransaction;

use super::{Data, Engine, Payload, locks::resolve, new_machine};
use crate::{
    disk::{Descriptor, Image, Machine, put_versions},
    protocol::{Response, Version},
};

impl Engine {
    pub(super) fn apply(
        &mut self,
        batch: &WriteTransaction,
        id: RangeId,
        entry: Payload,
    ) -> Result<()> {
        match entry {
            Payload::Lease(request) => {
                let record = &mut self.group(id).machine.leases[request.holder().0 as usize - 1];
                if record.apply(&request).is_ok() {
                    let record = *record;
                    self.tell(move |engine| engine.node.observe(&record));
                }
            }
            Payload::Command { id: proposal, command, data } => {
                let mut range =
                    self.group(id).machine.range.clone().context("a command without a range")?;
                let touched = data.touched();
                let response = self.apply_command(batch, &mut range, &command, data)?;
                self.group(id).machine.range = Some(range.clone());
                self.tell(move |engine| {
                    engine.tell_applied(&range, touched);
                    engine.answer(proposal, response);
                });
            }
        }
        Ok(())
    }

    fn apply_command(
        &mut self,
        batch: &WriteTransaction,
        range: &mut Descriptor,
        command: &Command,
        data: Data,
    ) -> Result<Response> {
        match (range.state.apply(command), data) {
            (Err(broken @ Rejected::BrokenPromise { .. }), _) => bail!(broken),
            (Err(rejected), _) => return Ok(Response::Refused(rejected.to_string())),
            (Ok(Applied::Write(timestamp)), Data::Put { key, value, local_timestamp }) => {
                put_versions(batch, &[Version { key, timestamp, value, local_timestamp }])?;
                self.node.audit(command);
                return Ok(Response::Written(timestamp));
            }
            (Ok(Applied::Write(_)), Data::Lock { account, .. })
                if range.locks.contains_key(&account) =>
            {
                return Ok(Response::Refused("the account is locked".into()));
            }
            (Ok(Applied::Write(timestamp)), Data::Lock { account, lock }) => {
                range.locks.insert(account, lock);
                self.node.audit(command);
                return Ok(Response::Written(timestamp));
            }
            (Ok(Applied::Other), Data::Resolve { account, transaction, step }) => {
                self.node.audit(command);
                return resolve(batch, range, (account, transaction), step);
            }
            (Ok(Applied::Split(new)), Data::Split { key }) => {
                self.split(batch, range, new, key)?;
                self.node.audit(command);
            }
            (Ok(Applied::Merge(merge)), Data::Merge(image)) => {
                let right = image.machine.range.context("a merge without a range")?;
                put_versions(batch, &image.versions)?;
                merge.absorb(&right.state)?;
                eprintln!("merged range {} away", right.id());
                (range.end, range.next) = (right.end, right.next);
                range.locks.extend(right.locks);
                self.make_room(batch, range)?;
            }
            (Ok(Applied::Other), Data::None) => {}
            _ => bail!("a command came with the wrong data"),
        }
        Ok(Response::Changed)
    }

    fn split(
        &mut self,
        batch: &WriteTransaction,
        left: &mut Descriptor,
        new: NewRange,
        key: String,
    ) -> Result<()> {
        let (state, locks) = (new.state().clone(), left.locks.split_off(&key));
        let right = Descriptor { start: key.clone(), state, locks, ..left.clone() };
        (left.end, left.next) = (key, Some(right.id()));
        self.add_group(batch, right.id(), new_machine(Some(right.clone())))?;
        let left = left.id();
        self.after_commit(move |engine| {
            engine.node.range(left).context("the left side is open")?.open_right(new)?;
            engine.tell_locks(&right);
            Ok(())
        });
        Ok(())
    }

    /// A snapshot may replace only ranges that have since been merged away.
    pub(super) fn may_install(&self, id: RangeId, image: &Image) -> bool {
        image.machine.range.as_ref().is_none_or(|new| {
            let mut overlapped =
                self.ranges().filter(|old| old.id() != id && old.overlaps(&new.start, &new.end));
            overlapped.all(|old| new.start <= old.start && new.state.is_newer_than(&old.state))
        })
    }

    pub(super) fn install(
        &mut self,
        batch: &WriteTransaction,
        id: RangeId,
        image: Image,
    ) -> Result<()> {
        put_versions(batch, &image.versions)?;
        if let Some(range) = &image.machine.range {
            self.make_room(batch, range)?;
        }
        match self.node.range(id).zip(image.machine.range.clone()) {
            Some((replica, range)) => {
                let snapshot = replica.begin_snapshot();
                self.tell(move |engine| {
                    snapshot.finish(&range.state);
                    engine.tell_locks(&range);
                });
            }
            None => self.announce(&image.machine),
        }
        self.group(id).machine = image.machine;
        eprintln!("installed a snapshot of group {id}");
        self.forget_clients(id);
        Ok(())
    }

    /// Tells the library of a machine that it has not seen.
    pub(super) fn announce(&mut self, machine: &Machine) {
        let Machine { leases, range, .. } = machine.clone();
        self.after_commit(move |engine| {
            leases.iter().for_each(|record| engine.node.observe(record));
            if let Some(range) = range {
                engine.node.open(&range.state, &Settings::policy(&range.policy))?;
                engine.tell_locks(&range);
            }
            Ok(())
        });
    }

    /// Removes the replicas whose keys a range has taken, and makes sure that its right neighbour
    /// has a group here, if only to be sent a snapshot.
    fn make_room(&mut self, batch: &WriteTransaction, range: &Descriptor) -> Result<()> {
        let taken = self.ranges().filter(|old| old.id() != range.id() && range.holds(&old.start));
        for id in taken.map(Descriptor::id).collect::<Vec<_>>() {
            self.groups.remove(&id).map(|group| group.delete(batch)).transpose()?;
            self.tell(move |engine| _ = engine.node.range(id).inspect(|range| range.remove()));
            self.forget_clients(id);
        }
        match range.next.filter(|next| !self.groups.contains_key(next)) {
            Some(next) => self.add_group(batch, next, Machine::default()),
            None => Ok(()),
        }
    }

    /// The range skipped entries, so its proposals' outcomes may never be seen.
    fn forget_clients(&mut self, range: RangeId) {
        let skipped = self.clients.extract_if(.., |_, (command, _)| command.range() == range);
        skipped.for_each(|(_, (_, reply))| _ = reply.try_send(Response::Unknown));
    }

    fn answer(&mut self, proposal: u64, response: Response) {
        if let Some((_, reply)) = self.clients.remove(&proposal) {
            _ = reply.try_send(response);
        }
    }

    fn tell(&mut self, step: impl FnOnce(&mut Self) + 'static) {
        self.after_commit(|engine| {
            step(engine);
            Ok(())
        });
    }
}
