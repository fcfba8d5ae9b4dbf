//! What a consumer that is behind is owed.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::{Change, Consumer, Slots, Source};
use crate::{Delta, GroupId, NodeId, RangeId, Sizes, Timestamp, Update};

/// The lists are shared, but each consumer pays for its place in them.
const REMOVAL_LISTS: usize = 1 << 14;

/// It is sent in the order of the fields, each with the state as it stands at the time.
#[derive(Default)]
pub(super) struct Missed {
    everything: bool,
    restarts: BTreeSet<NodeId>,
    /// These have no slot to be found by. One that has come back since is also among the slots.
    removals: Removals,
    round: Option<Round>,
    /// The ranges that have changed since the round began.
    slots: Slots,
}

/// What had been missed at one moment, and the groups' timestamps at that moment.
///
/// The timestamps go last, or one could meet an LAI from before it. A newer LAI does no harm, so the
/// round need not wait for later changes, and a consumer that never quite catches up still advances.
struct Round {
    slots: Slots,
    closed: BTreeMap<(NodeId, GroupId), Timestamp>,
}

/// Each change's list, which all the consumers that missed it share.
#[derive(Default)]
struct Removals {
    /// With how many of each are left to send.
    lists: VecDeque<(NodeId, Arc<[RangeId]>, usize)>,
    len: usize,
}

/// One frame of a catch-up, as it is filled.
#[derive(Default)]
pub struct Frame(BTreeMap<NodeId, Delta>);

impl Frame {
    /// What one sender says. Promises that belong to no sender go to node 0's.
    pub fn of(&mut self, sender: NodeId) -> &mut Delta {
        self.0.entry(sender).or_default()
    }
}

impl Removals {
    fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn push(&mut self, sender: NodeId, ranges: Arc<[RangeId]>) {
        let len = ranges.len();
        self.lists.push_back((sender, ranges, len));
        self.len += len;
    }

    /// Returns the room that is left, which is none unless every removal has gone.
    fn move_to(&mut self, frame: &mut Frame, mut room: usize) -> usize {
        while let Some((sender, ranges, left)) = self.lists.front_mut().filter(|_| room > 0) {
            let count = room.min(*left);
            frame.of(*sender).removed.extend(&ranges[ranges.len() - *left..][..count]);
            (*left, self.len, room) = (*left - count, self.len - count, room - count);
            if *left == 0 {
                self.lists.pop_front();
            }
        }
        room
    }
}

impl Missed {
    pub(super) fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        let Self { everything, restarts, removals, round, slots } = self;
        !everything
            && restarts.is_empty()
            && removals.is_empty()
            && round.is_none()
            && slots.is_empty()
    }

    pub(super) fn add<S: Source>(&mut self, change: &Change, source: &S, sizes: Sizes) {
        let Update { restart_all, sender, delta } = change.update();
        if self.everything
            || *restart_all
            || self.removals.len + delta.removed.len() > sizes.missed_removals
            || self.removals.lists.len() >= REMOVAL_LISTS
        {
            *self = Self::everything();
            return;
        }
        if delta.restart {
            self.restarts.insert(*sender);
            if S::ONLY_SENDER.is_none() {
                // A table keeps what the ended groups last promised, which the consumer may have missed.
                self.slots |= source.slots(Consumer::Local);
            }
            // Its new groups have the old ids, and members that were never promised the old timestamps.
            self.round
                .iter_mut()
                .for_each(|round| round.closed.retain(|(node, _), _| node != sender));
        }
        if !delta.removed.is_empty() {
            self.removals.push(*sender, change.removed());
        }
        self.slots |= change.slots(source);
    }

    pub(super) fn next_frame<S: Source>(
        &mut self,
        consumer: Consumer,
        source: &S,
        size: usize,
    ) -> Vec<Update> {
        let mut updates = Vec::new();
        if std::mem::take(&mut self.everything) {
            self.slots = source.slots(consumer);
            self.restarts.extend(S::ONLY_SENDER);
            updates.extend(
                S::ONLY_SENDER.is_none().then(|| Update { restart_all: true, ..Update::default() }),
            );
        }
        let mut frame = Frame::default();
        std::mem::take(&mut self.restarts)
            .into_iter()
            .for_each(|sender| frame.of(sender).restart = true);
        let room = self.removals.move_to(&mut frame, size);
        let round = self.round.get_or_insert_with(|| Round {
            slots: std::mem::take(&mut self.slots),
            closed: source
                .groups()
                .map(|(sender, group)| ((sender, group.id), group.closed))
                .collect(),
        });
        for slot in round.slots.iter().take(room) {
            source.describe(slot, consumer, &mut frame);
            self.slots.remove(slot);
        }
        round.slots.remove_smallest(room as u64);

        // A removal may have taken the place of a slot in the round, so all of them go before its end.
        let ended = self.round.take_if(|round| round.slots.is_empty() && self.removals.is_empty());
        let is_current = self.is_empty();
        for (sender, group) in source.groups() {
            if ended.is_some() || frame.0.contains_key(&sender) {
                let at_start =
                    ended.as_ref().and_then(|round| round.closed.get(&(sender, group.id)));
                let described = frame.of(sender).group_mut(group.id);
                (described.create, described.lease_expired) = (group.create, group.lease_expired);
                described.closed =
                    if is_current { group.closed } else { at_start.copied().unwrap_or_default() };
            }
        }
        // Node 0's comes last, since a table keeps a promise only for a range that it knows.
        let deltas = frame.0.into_iter().rev();
        updates.extend(deltas.map(|(sender, delta)| Update { restart_all: false, sender, delta }));
        updates
    }
}
