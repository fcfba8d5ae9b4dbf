//! The toy consensus: proposals get lost, repeated and reordered on their way into a log, and each
//! replica applies the log at its own pace, or skips ahead by snapshot.

use closedts_node::{
    Applied, Command, LockChange, NewRange, RangeId, RangeState, Rejected, Timestamp,
};
use rand::RngExt;

use super::{
    Data, LogEntry, MAX_OFFSET, Replica, World,
    oracle::Version,
    pick, take_any,
    transactions::{HeldLock, Step},
};

enum Effect {
    Wrote(Timestamp),
    Split(NewRange, Box<Data>),
    Merged(RangeId),
    Stepped(Step, LockChange<'static>, HeldLock),
    Other,
    Rejected(Rejected),
}

impl Data {
    /// Returns `None` if the entry is a merge whose right side is missing or behind.
    fn apply<'a>(
        &mut self,
        entry: &LogEntry,
        find: impl FnOnce(RangeId) -> Option<&'a Data>,
    ) -> Option<Effect> {
        let effect = match self.state.apply(&entry.command) {
            Err(broken @ Rejected::BrokenPromise { .. }) => panic!("{broken}"),
            Err(rejected) => Effect::Rejected(rejected),
            Ok(Applied::Other | Applied::Write(_)) if entry.step.is_some() => {
                let step = entry.step?;
                let done = self.apply_step(entry.key, step);
                done.map_or(Effect::Other, |(change, lock)| Effect::Stepped(step, change, lock))
            }
            Ok(Applied::Other) => Effect::Other,
            Ok(Applied::Write(timestamp)) => {
                assert!(
                    self.span.contains(&entry.key),
                    "a write applied to a range without its key"
                );
                self.writes[entry.key] += 1;
                Effect::Wrote(timestamp)
            }
            Ok(Applied::Split(new)) => {
                let span = entry.key..std::mem::replace(&mut self.span.end, entry.key);
                let right = Data { state: new.state().clone(), span, applied: 0, ..self.clone() };
                Effect::Split(new, Box::new(right))
            }
            Ok(Applied::Merge(merge)) => {
                let right = find(merge.right())?;
                merge.absorb(&right.state).ok()?;
                assert_eq!(self.span.end, right.span.start, "ranges that are not adjacent merged");
                self.span.end = right.span.end;
                self.writes[right.span.clone()].copy_from_slice(&right.writes[right.span.clone()]);
                self.accounts[right.span.clone()]
                    .copy_from_slice(&right.accounts[right.span.clone()]);
                Effect::Merged(right.state.id())
            }
        };
        self.applied += 1;
        Some(effect)
    }
}

impl World {
    pub(super) fn propose(
        &mut self,
        host: usize,
        command: &Command,
        key: usize,
        local_timestamp: Timestamp,
    ) -> &mut LogEntry {
        let command = Command::decode(&command.encode()).unwrap();
        let entry = LogEntry {
            id: self.new_id(),
            command,
            key,
            local_timestamp,
            moved: false,
            step: None,
            event: None,
        };
        self.stores[host].proposed.push(entry.clone());
        self.proposals.push(entry);
        self.proposals.last_mut().expect("it has just been pushed")
    }

    pub(super) fn propose_step(&mut self, host: usize, command: &Command, key: usize, step: Step) {
        self.propose(host, command, key, Timestamp::NONE).step = Some(step);
        // The copy that may be sent again.
        self.stores[host].proposed.last_mut().expect("it has just been pushed").step = Some(step);
    }

    pub(super) fn mangle_proposal(&mut self, _: usize) {
        let Some(entry) = take_any(&mut self.rng, &mut self.proposals) else { return };
        match self.rng.random_range(0..3) {
            0 => self.count("proposal lost"),
            1 => {
                self.proposals.extend([entry.clone(), entry]);
                self.count("proposal repeated");
            }
            _ => {
                self.proposals.push(entry);
                self.count("proposal delayed");
            }
        }
    }

    /// A store may send a proposal again itself, however often.
    pub(super) fn resend(&mut self, host: usize) {
        self.forget_settled(host);
        let proposed = &self.stores[host].proposed;
        if let Some(index) = pick(&mut self.rng, proposed.len()) {
            self.proposals.push(proposed[index].clone());
            self.count("proposal sent again");
        }
    }

    pub(super) fn forget_settled(&mut self, host: usize) {
        let store = &mut self.stores[host];
        let range = |entry: &LogEntry| Some(&store.replicas.get(&entry.command.range())?.range);
        store
            .proposed
            .retain(|entry| range(entry).is_some_and(|range| range.is_pending(&entry.command)));
    }

    pub(super) fn commit_next(&mut self, _: usize) {
        if self.proposals.is_empty() {
            return;
        }
        let entry = self.proposals.remove(0);
        let id = entry.command.range();
        let Some(mut data) = self.latest.get(&id).cloned() else { return };
        let before = data.state.clone();
        let effect =
            data.apply(&entry, |right| self.latest.get(&right)).expect("the right side is frozen");
        self.count(describe(&effect, &before, &data.state));
        if let (Effect::Other, Some(old), Some(new)) = (&effect, before.lease(), data.state.lease())
            && old.holder() != new.holder()
            && entry.event != Some("transfer")
        {
            let is_early = old.expiration() > Some(self.now + MAX_OFFSET);
            self.count(if is_early { "lease taken before its end" } else { "lease taken" });
        }
        if let (Some(event), Effect::Other) = (entry.event, &effect) {
            self.count(event);
        }
        match effect {
            Effect::Wrote(timestamp) => {
                self.oracle.committed(
                    entry.key,
                    Version {
                        timestamp,
                        local_timestamp: entry.local_timestamp,
                        moved: entry.moved,
                    },
                );
            }
            Effect::Split(_, right) => {
                self.logs.insert(right.state.id(), Vec::new());
                self.latest.insert(right.state.id(), *right);
            }
            Effect::Merged(right) => {
                let right = self.latest.remove(&right).unwrap();
                assert_eq!(
                    right.state.frozen_for(),
                    Some(id),
                    "a range that had thawed was merged"
                );
                self.merged.insert(right.state.id(), right.state);
            }
            Effect::Stepped(step, _, lock) => self.record_step(entry.key, step, lock),
            Effect::Other | Effect::Rejected(_) => {}
        }
        self.logs.get_mut(&id).unwrap().push(entry);
        self.latest.insert(id, data);
    }

    /// The common case: an entry commits, and most nodes apply it at once.
    pub(super) fn replicate_next(&mut self, _: usize) {
        let Some(id) = self.proposals.first().map(|entry| entry.command.range()) else { return };
        self.commit_next(0);
        for host in 0..self.stores.len() {
            if self.stores[host].paused_until <= self.now && self.rng.random_ratio(3, 4) {
                self.apply(host, id, usize::MAX);
            }
        }
    }

    pub(super) fn apply_some(&mut self, host: usize) {
        if let Some((range, _)) = self.any_replica(host) {
            let batch = self.rng.random_range(1..8);
            self.apply(host, range.id(), batch);
        }
    }

    /// Applies up to `batch` entries in one commit. Returns whether the replica is then current.
    pub(super) fn apply(&mut self, host: usize, id: RangeId, batch: usize) -> bool {
        let replicas = &mut self.stores[host].replicas;
        let Some(replica) = replicas.get(&id).filter(|replica| replica.installing.is_none()) else {
            return false;
        };
        let (range, mut data, policy) =
            (replica.range.clone(), replica.data.clone(), replica.policy);
        let (mut outcomes, mut changes, mut lacking_locks) = (Vec::new(), Vec::new(), Vec::new());
        for entry in self.logs[&id][data.applied..].iter().take(batch) {
            let whole =
                |right| replicas.get(&right).filter(|r| r.installing.is_none()).map(|r| &r.data);
            match data.apply(entry, whole) {
                None => break,
                Some(Effect::Split(new, right)) => {
                    self.network.hosts[host].node.audit(&entry.command);
                    lacking_locks.push(right.state.id());
                    replicas.insert(
                        right.state.id(),
                        Replica::new(range.open_right(new).unwrap(), *right, policy),
                    );
                }
                Some(Effect::Merged(right)) => replicas.remove(&right).unwrap().range.remove(),
                Some(Effect::Wrote(timestamp)) => {
                    self.network.hosts[host].node.audit(&entry.command);
                    outcomes.push((entry.clone(), Some(timestamp)));
                }
                Some(Effect::Rejected(_)) => outcomes.push((entry.clone(), None)),
                Some(Effect::Stepped(_, change, _)) => {
                    self.network.hosts[host].node.audit(&entry.command);
                    changes.push(change);
                }
                Some(Effect::Other) => {}
            }
        }
        let current = data.applied == self.logs[&id].len();
        let state = data.state.clone();
        replicas.get_mut(&id).unwrap().data = data;
        match &self.stores[host].locks {
            Some(locks) => {
                lacking_locks.extend(locks.applied(&range, &state, &changes).err().map(|_| id))
            }
            None => range.applied(&state),
        }
        lacking_locks.into_iter().for_each(|id| self.set_locks(host, id, false));
        outcomes.into_iter().for_each(|(entry, wrote)| self.settle(host, &entry, wrote));
        current
    }

    pub(super) fn snapshot(&mut self, host: usize) {
        let half_done =
            self.stores[host].replicas.iter().find(|(_, replica)| replica.installing.is_some());
        let any = self.latest.keys().nth(self.rng.random_range(0..self.latest.len())).unwrap();
        self.install(host, *half_done.map_or(any, |(id, _)| id));
    }

    /// Creates the replica, or begins or finishes a snapshot of it.
    pub(super) fn install(&mut self, host: usize, id: RangeId) {
        let replicas = &mut self.stores[host].replicas;
        if let Some(replica) = replicas.get_mut(&id)
            && let Some((snapshot, whole)) = replica.installing.take()
        {
            replica.data = whole;
            snapshot.finish(&replica.data.state);
            self.set_locks(host, id, false);
            return self.count("snapshot installed");
        }
        let mut whole = self.latest[&id].clone();
        whole.state = RangeState::decode(&whole.state.encode()).unwrap();
        let overlaps = |other: &RangeId, data: &Data| {
            *other != id && data.span.start < whole.span.end && whole.span.start < data.span.end
        };
        // A range that has yet to apply its split still has these keys.
        if replicas.iter().any(|(other, replica)| {
            overlaps(other, &replica.data) && self.latest.contains_key(other)
        }) {
            return;
        }
        replicas
            .extract_if(.., |other, replica| overlaps(other, &replica.data))
            .for_each(|(_, merged)| merged.range.remove());
        match replicas.get_mut(&id) {
            Some(replica) => {
                replica.data.span.end = replica.data.span.end.max(whole.span.end);
                replica.installing = Some((replica.range.begin_snapshot(), whole));
                (replica.data.writes, replica.data.accounts) = Default::default();
            }
            None => {
                self.open(host, whole);
                self.count("replica created");
            }
        }
    }

    pub(super) fn remove_replica(&mut self, host: usize) {
        if let Some((range, _)) = self.any_replica(host) {
            range.remove();
            self.stores[host].replicas.remove(&range.id());
            self.count("replica removed");
        }
    }
}

fn describe(effect: &Effect, before: &RangeState, after: &RangeState) -> &'static str {
    match (effect, before.lease(), after.lease()) {
        (Effect::Wrote(_), ..) => "write committed",
        (Effect::Split(..), ..) => "split",
        (Effect::Merged(_), ..) => "merge",
        (Effect::Rejected(Rejected::LeaseChanged), ..) => "rejected: lease changed",
        (Effect::Rejected(Rejected::LaiPassed), ..) => "rejected: LAI passed",
        (Effect::Rejected(_), ..) => "rejected: range changed",
        (_, Some(old), Some(new)) if old != new && new.expiration() == Some(Timestamp::NONE) => {
            "lease vacated"
        }
        (_, Some(old), Some(new)) if old.holder() != new.holder() => match new.expiration() {
            Some(end) if old.expiration().is_some_and(|old| end < old) => {
                "lease moved to a shorter one"
            }
            Some(_) => "lease moved, per-range",
            None => "lease moved, shared",
        },
        _ => "other command",
    }
}
