//! The lowest timestamp that a set of ranges can serve, as it rises.
//!
//! A watch sorts its ranges into those that only follow a group, and stragglers. An item then costs
//! a look at each group and each straggler. The watch is listed in each range's entry, which tells
//! it when that range changes, or ends it.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    mem,
    pin::pin,
    sync::{Arc, OnceLock},
    task::{Poll, Wake, Waker},
};

use closedts_wire::{RangeId, Timestamp, feed::Slots};
use futures_util::{Stream, stream, task::AtomicWaker};
use parking_lot::Mutex;

use super::{Entry, GroupSlot, ReplicaId, Table};
use crate::{Basis, Woken};

/// A watched range has no replica here, has begun a snapshot, or has taken part in a split or a
/// merge. Find the keys' ranges again, catch up from storage, and watch those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("range {0} was removed, skipped commands or changed its keys")]
pub struct WatchEnded(pub RangeId);

/// Ranges that a watch looks at before it lets its executor's other tasks run.
const RANGES_PER_POLL: usize = 1024;

/// How a watch's ranges reach it.
#[derive(Default)]
pub(super) struct Inbox {
    /// The positions of the members whose cell has changed. Taken after an entry's lock.
    changed: Mutex<Slots>,
    ended: OnceLock<WatchEnded>,
    task: AtomicWaker,
}

struct Watch {
    table: Arc<Table>,
    basis: Basis,
    inbox: Arc<Inbox>,
    members: Vec<Member>,
    /// The positions of the members whose closed timestamp is their group's.
    groups: BTreeMap<GroupSlot, Slots>,
    /// Those of all the others.
    stragglers: Slots,
    last: Timestamp,
}

struct Member {
    replica: ReplicaId,
    /// The watch's place in the replica's entry.
    place: u32,
    /// Where it is among `groups`, unless it is a straggler.
    group: GroupSlot,
}

impl Table {
    /// The lowest timestamp that the ranges can serve, each time that it rises. A slow reader gets
    /// the newest. A watch of no ranges ends at once.
    pub fn watch(
        self: &Arc<Self>,
        ranges: &[RangeId],
        basis: Basis,
    ) -> impl Stream<Item = Result<Timestamp, WatchEnded>> + use<> {
        let mut watch = Watch {
            table: self.clone(),
            basis,
            inbox: Arc::default(),
            members: Vec::with_capacity(ranges.len()),
            groups: BTreeMap::new(),
            stragglers: Slots::new(),
            last: Timestamp::NONE,
        };
        if let Some(&missing) = ranges.iter().find(|&&range| watch.join(range).is_none()) {
            _ = watch.inbox.ended.set(WatchEnded(missing));
        }
        stream::try_unfold(watch, Watch::next)
    }

    /// Ends the watches of a replica whose keys are changing. Call it before reporting the LAI that
    /// changed them, so that no watch gives a timestamp that holds only for the new keys.
    pub fn end_watches(&self, replica: ReplicaId) -> Woken {
        let (ended, mut woken) = self.update_replica(replica, Entry::end_watches);
        woken.append(ended.unwrap_or_default());
        woken
    }

    /// The group that alone gives the replica its timestamp, if there is one.
    fn sole_group(&self, replica: ReplicaId, basis: Basis) -> Option<GroupSlot> {
        let (group, settled) = self.cells.peek(replica.slot)?.group_and_settled(replica.serial)?;
        let is_unlocked = self.below_locks(replica.slot, basis) == Timestamp::MAX;
        (is_unlocked && group != GroupSlot::NONE && settled <= self.group_closed(group))
            .then_some(group)
    }
}

impl Entry {
    pub(super) fn end_watches(&mut self) -> Woken {
        let mut woken = Woken::default();
        for (inbox, _) in self.waiters.iter_mut().flat_map(|waiters| waiters.watches.drain()) {
            _ = inbox.ended.set(WatchEnded(self.range));
            woken.extend([Waker::from(inbox)]);
        }
        woken
    }

    /// It wakes no one: a watch waits only for the members that hold it back.
    #[cold]
    pub(super) fn tell_watches(&self) {
        for (_, (inbox, position)) in self.waiters.iter().flat_map(|waiters| &waiters.watches) {
            inbox.changed.lock().insert(*position);
        }
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.task.wake();
    }
}

impl Watch {
    fn join(&mut self, range: RangeId) -> Option<()> {
        let (replica, position) = (self.table.replica(range)?, self.members.len() as u32);
        let (place, _) = self.table.update_replica(replica, |entry| {
            entry.serving()?;
            Some(
                entry
                    .waiters
                    .get_or_insert_default()
                    .watches
                    .insert((self.inbox.clone(), position)),
            )
        });
        self.members.push(Member { replica, place: place?? as u32, group: GroupSlot::NONE });
        self.sort(position);
        Some(())
    }

    async fn next(mut self) -> Result<Option<(Timestamp, Self)>, WatchEnded> {
        let inbox = self.inbox.clone();
        let lowest = {
            let mut risen = pin!(self.risen());
            poll_fn(|context| {
                inbox.task.register(context.waker());
                let risen = risen.as_mut().poll(context);
                // Read last: whatever ends the watch does so before its timestamps can be read.
                inbox.ended.get().map_or(risen.map(Ok), |&ended| Poll::Ready(Err(ended)))
            })
            .await?
        };
        self.last = lowest.unwrap_or_default();
        Ok(lowest.map(|lowest| (lowest, self)))
    }

    async fn risen(&mut self) -> Option<Timestamp> {
        while self.last != Timestamp::MAX && self.inbox.ended.get().is_none() {
            let bounds = self.bounds().await;
            let lowest = bounds.iter().map(|&(closed, _)| closed).min()?;
            if lowest > self.last {
                return Some(lowest);
            }
            for (_, replica) in bounds.into_iter().filter(|&(closed, _)| closed <= self.last) {
                self.table.wait(replica, self.last.next(), self.basis).await;
            }
        }
        None
    }

    /// The timestamp of each straggler, and of each group with one of its members.
    async fn bounds(&mut self) -> Vec<(Timestamp, ReplicaId)> {
        // The groups first. A member that leaves or gets a lock says so before its group's timestamp
        // passes that, so one that is not among the changed ones afterwards can serve what was read here.
        let groups: Vec<_> =
            self.groups.keys().map(|&group| (group, self.table.group_closed(group))).collect();
        let changed = mem::take(&mut *self.inbox.changed.lock());
        for position in &changed {
            let group = mem::replace(&mut self.members[position as usize].group, GroupSlot::NONE);
            self.groups.get_mut(&group).map(|members| members.remove(position));
        }
        self.groups.retain(|_, members| !members.is_empty());
        let replica = |position: u32| self.members[position as usize].replica;
        let groups = groups
            .into_iter()
            .filter_map(|(group, closed)| Some((closed, replica(self.groups.get(&group)?.min()?))));
        let mut bounds: Vec<_> = groups.collect();
        for (count, position) in (1..).zip(mem::take(&mut self.stragglers) | changed) {
            let replica = self.members[position as usize].replica;
            bounds.push((self.table.servable(replica, self.basis).unwrap_or_default(), replica));
            self.sort(position);
            // A sender's reconnection makes stragglers of all its ranges at once.
            if count % RANGES_PER_POLL == 0 {
                yield_now().await;
            }
        }
        bounds
    }

    fn sort(&mut self, position: u32) {
        let member = &mut self.members[position as usize];
        match self.table.sole_group(member.replica, self.basis) {
            Some(group) => {
                member.group = group;
                self.groups.entry(group).or_default().insert(position)
            }
            None => self.stragglers.insert(position),
        };
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for &Member { replica, place, .. } in &self.members {
            self.table.update_replica(replica, |entry| {
                let watches = &mut entry.waiters.as_mut()?.watches;
                // If the entry has ended its watches, the place may be another's by now.
                let (inbox, _) = watches.get(place as usize)?;
                Arc::ptr_eq(inbox, &self.inbox).then(|| watches.remove(place as usize))
            });
        }
    }
}

/// Lets the executor's other tasks run, whichever executor that is.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| match mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}
