//! Decides what each range needs. It does no I/O, and reads only the node's own clock.
//!
//! A range is looked at when there is news of it, when its timer is due, or when a lease record that
//! it waits for has changed. A look goes by the replica as it is then, so no news needs an order,
//! and one look too many does no harm. An idle range under a shared lease is never looked at.
//!
//! No choice made here bears on safety: every command comes from the [`Range`], under its rules.

mod following;
mod leading;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use closedts_wire::{Lai, NodeId, RangeId, Timestamp};
use tracing::debug;

use super::{
    attempts::Attempts,
    inbox::News,
    leases::Terms,
    patience::Patience,
    records::{Awaited, Records},
};
use crate::{
    Command, LeaseRequest, Node, Range, StallCause,
    range::Standing,
    releases::{Release, ReleaseKey},
    stalls::Reporter,
    telemetry::Event,
};

/// How often a clock is asked whether it has passed its first check, and whether its fence has lifted.
const WHILE_CHECKING: Duration = Duration::from_millis(2);
const WHILE_FENCED: Duration = Duration::from_millis(50);

/// What the planner wants done.
pub(super) enum Order {
    /// A lease or its renewal. It goes ahead of the store's commands, so that no backlog of those
    /// keeps a range without one. What it may void is under a lease that is no use any more.
    Lease(Command),
    /// It goes behind the store's commands, which it would otherwise get rejected.
    Vacate(Command),
    /// It takes a LAI, so it is made only as it is queued.
    Supersede(Range),
    StepDown(RangeId),
    Record(LeaseRequest),
}

pub(super) struct Planner {
    round: Round,
    leaders: BTreeMap<RangeId, NodeId>,
    /// Only for the ranges that have something under way.
    work: BTreeMap<RangeId, Work>,
    /// The ranges to look at next.
    ready: BTreeSet<RangeId>,
    timers: BTreeSet<(Duration, RangeId)>,
    records: Records,
    /// Other nodes' releases, until this node has applied a later lease.
    releases: BTreeMap<ReleaseKey, (NodeId, Release)>,
    patience: Patience,
    /// The epoch of this node's shared lease, as of the last round.
    own_epoch: u64,
    is_fenced: bool,
    is_checking: bool,
    /// When a shutdown stops waiting for its releases.
    shutdown_ends: Option<Duration>,
    /// How many ranges have `owed_since`.
    owing: usize,
}

/// What all the looks of one round share.
pub(super) struct Round {
    pub(super) node: Node,
    pub(super) terms: Terms,
    /// The node's clock.
    pub(super) now: Timestamp,
    /// How far that has run forward. Timers go by this, since a wrong clock may be put back.
    pub(super) time: Duration,
    /// The node is fenced or shutting down, so it gives its leases up and takes none.
    pub(super) is_leaving: bool,
    /// The last length that was asked for, and its expiration. Asking takes the clock's lock.
    expiration: Option<(Duration, Timestamp)>,
    orders: Vec<Order>,
}

/// What is under way for one range.
#[derive(Default)]
struct Work {
    /// Its entry among the timers.
    due: Option<Duration>,
    awaits: Option<Awaited>,
    lease: Attempts<Goal>,
    /// The lease sequence and applied LAI at which proposals were last found waiting.
    unapplied: Attempts<(u64, Lai)>,
    /// A command is out that would replace the lease of this sequence with this epoch of the shared one.
    asked: Option<(u64, u64)>,
    /// Since when this node has had a lease that it should give up.
    owed_since: Option<Duration>,
    /// This node leads the range, and cannot write to it.
    lacks_lease: bool,
}

/// What is being tried with the lease that has this sequence or expiration.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Acquire(u64),
    Renew(Timestamp),
    Release(u64),
    Vacate(u64),
}

/// One look at one range.
struct Look {
    range: Range,
    standing: Standing,
    work: Work,
}

impl Planner {
    pub(super) fn new(node: Node, terms: Terms) -> Self {
        let (now, time, orders) = (node.clock().now(), Duration::ZERO, Vec::new());
        let mut records = Records::default();
        records.due = Some(time);
        Self {
            round: Round { node, terms, now, time, is_leaving: false, expiration: None, orders },
            leaders: BTreeMap::new(),
            work: BTreeMap::new(),
            ready: BTreeSet::new(),
            timers: BTreeSet::new(),
            records,
            releases: BTreeMap::new(),
            patience: Patience::default(),
            own_epoch: 0,
            is_fenced: false,
            is_checking: false,
            shutdown_ends: None,
            owing: 0,
        }
    }

    /// Takes the news, and looks at up to so many ranges whose timer is due, and as many others.
    pub(super) fn plan(&mut self, news: News, looks: usize) -> impl Iterator<Item = Order> {
        self.round.begin();
        self.handle_news(news);
        self.follow_node();
        // Such a node has no lease to renew or give up, and may ask for none.
        if !self.is_checking {
            let time = self.round.time;
            if self.records.due.is_some_and(|due| due <= time) {
                self.records.tend(&mut self.round, &mut self.ready);
            }
            for _ in 0..looks {
                let timer =
                    self.timers.first().filter(|&&(due, _)| due <= time).map(|timer| timer.1);
                let ranges = [timer, self.ready.pop_first()];
                if ranges == [None, None] {
                    break;
                }
                ranges.into_iter().flatten().for_each(|range| self.look_at(range));
            }
        }
        self.round.orders.drain(..)
    }

    pub(super) fn time(&self) -> Duration {
        self.round.time
    }

    /// When [`plan`](Self::plan) has something to do without news.
    pub(super) fn due(&self) -> Option<Duration> {
        let time = self.round.time;
        if self.is_checking {
            return Some(time + WHILE_CHECKING);
        }
        let dues = [
            (!self.ready.is_empty()).then_some(time),
            self.timers.first().map(|&(due, _)| due),
            self.records.due,
            self.is_fenced.then_some(time + WHILE_FENCED),
            self.shutdown_ends.filter(|&end| end > time),
        ];
        dues.into_iter().flatten().min()
    }

    pub(super) fn has_shut_down(&self) -> bool {
        let is_done = self.is_checking || (self.ready.is_empty() && self.owing == 0);
        self.shutdown_ends.is_some_and(|end| is_done || self.round.time >= end)
    }

    fn handle_news(&mut self, news: News) {
        for (range, leader) in news.leaders {
            let before = match leader {
                Some(leader) => self.leaders.insert(range, leader),
                None => self.leaders.remove(&range),
            };
            if before != leader {
                // What was sent under the last leader is likely to be lost.
                self.work.entry(range).and_modify(|work| work.lease = Attempts::default());
                self.ready.insert(range);
            }
        }
        self.ready.extend(news.releases.keys().map(|key| key.0).chain(news.ranges));
        self.releases.extend(news.releases);
        news.abandoned_epoch.inspect(|&epoch| self.records.replace(epoch));
        if news.has_new_record {
            self.records.due = Some(Duration::ZERO);
        }
        if news.is_shutting_down {
            self.shutdown_ends.get_or_insert(self.round.time + self.round.terms.length);
        }
    }

    /// Notices the rare changes that bear on every range that this node leads.
    fn follow_node(&mut self) {
        let node = &self.round.node.0;
        self.is_fenced = node.clock.guard.is_fenced();
        self.is_checking = !self.is_fenced && !node.clock.guard.may_request_lease();
        let now = (self.is_fenced || self.shutdown_ends.is_some(), node.leases.own().0);
        if now != (self.round.is_leaving, self.own_epoch) {
            (self.round.is_leaving, self.own_epoch) = now;
            let led = self.leaders.iter().filter(|&(_, &leader)| leader == node.id);
            self.ready.extend(led.map(|(range, _)| range).chain(self.work.keys()));
            self.records.due = Some(Duration::ZERO);
        }
    }

    fn look_at(&mut self, id: RangeId) {
        let mut work = self.work.remove(&id).unwrap_or_default();
        work.due.take().inspect(|&due| _ = self.timers.remove(&(due, id)));
        work.awaits.take().inspect(|&awaited| self.records.stop_waiting(awaited, id));
        self.owing -= usize::from(work.owed_since.is_some());
        let lacked_lease = std::mem::take(&mut work.lacks_lease);

        let replica = self.round.node.range(id).and_then(|range| Some((range.standing()?, range)));
        let work = match replica {
            Some((standing, range)) => self.decide(Look { range, standing, work }),
            None => self.forget(id, work),
        };

        if work.lacks_lease != lacked_lease {
            let cause = work.lacks_lease.then_some(StallCause::NoLease);
            self.round.node.0.stalls.set(id, Reporter::Keeper, cause, self.round.now);
        }
        work.due.inspect(|&due| _ = self.timers.insert((due, id)));
        work.awaits.inspect(|&awaited| self.records.wait(awaited, id));
        if work.due.is_some() || work.awaits.is_some() {
            self.owing += usize::from(work.owed_since.is_some());
            self.work.insert(id, work);
        }
    }

    fn decide(&mut self, mut look: Look) -> Work {
        let (id, sequence) = (look.range.id(), look.standing.sequence);
        look.work.asked.take_if(|(replaces, _)| *replaces != sequence);
        self.drop_releases(id, sequence);
        match self.leaders.get(&id).copied() {
            Some(leader) if leader == self.round.node.id() => match self.round.is_leaving {
                false => self.lead(&mut look),
                true => self.resign(&mut look),
            },
            leader => self.follow(&mut look, leader),
        }
        look.work
    }

    fn forget(&mut self, id: RangeId, work: Work) -> Work {
        self.leaders.remove(&id);
        self.drop_releases(id, u64::MAX);
        // That command may apply, and there is no replica left here to give the lease up.
        work.asked.inspect(|&(_, epoch)| self.records.replace(epoch));
        Work::default()
    }

    fn drop_releases(&mut self, id: RangeId, before: u64) {
        for key in [ReleaseKey::new(id, 0), ReleaseKey::new(id, 1)] {
            if self.releases.get(&key).is_some_and(|(_, release)| release.sequence < before) {
                self.releases.remove(&key);
            }
        }
    }
}

impl Round {
    fn begin(&mut self) {
        let now = self.node.clock().now();
        self.time += now.since(self.now);
        (self.now, self.expiration) = (now, None);
    }

    /// When the node's clock will read this.
    pub(super) fn time_at(&self, timestamp: Timestamp) -> Duration {
        self.time + timestamp.since(self.now)
    }

    pub(super) fn take(&mut self, event: Event, range: Option<RangeId>, order: Order) {
        self.note(event, range);
        self.orders.push(order);
    }

    fn note(&self, event: Event, range: Option<RangeId>) {
        self.node.0.telemetry.count(event);
        debug!(
            node = self.node.id().0,
            range = range.map(|id| id.0),
            step = event.name(),
            "keeper"
        );
    }

    /// For a per-range lease that is asked for now, unless the clock has just been fenced.
    fn expiration_in(&mut self, length: Duration) -> Option<Timestamp> {
        if self.expiration.is_none_or(|(known, _)| known != length) {
            self.expiration = Some((length, self.node.clock().expiration_in(length)?));
        }
        self.expiration.map(|(_, expiration)| expiration)
    }
}

impl Work {
    /// Has the range looked at again by then.
    fn wake_at(&mut self, time: Duration) {
        self.due = self.due.into_iter().chain([time]).min();
    }
}
