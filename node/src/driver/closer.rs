use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use closedts_receiver::Replica;
use closedts_wire::{RangeId, Timestamp, api, limits};
use tracing::warn;

use super::{
    BATCH,
    calendar::Calendar,
    visit::{Visit, shared_lease_id},
};
use crate::{live::Told, node::Shared, settings::Policy};

/// Answers the ticks of one `Publish` call.
pub(crate) struct Closer {
    node: Arc<Shared>,
    /// By policy index.
    lanes: Vec<Lane>,
    /// The ranges that this tick has yet to look at, the next one last.
    work: Vec<Replica>,
    dropped: Vec<RangeId>,
    /// The tick's timestamps have not been sent.
    unanswered: bool,
    /// The work is every range, and the sidecar knows none of them.
    starting: bool,
    /// The shared lease as the sidecar knows it.
    told_lease: (u64, Timestamp),
    withheld: BTreeMap<Replica, (RangeId, Arc<Policy>)>,
    withheld_changed: bool,
}

struct Lane {
    policy: Arc<Policy>,
    calendar: Calendar,
    /// What this tick closes, if the sidecar knows the policy.
    closing: Option<Timestamp>,
}

impl Closer {
    pub(super) fn new(node: Arc<Shared>) -> Self {
        Self {
            node,
            lanes: Vec::new(),
            work: Vec::new(),
            dropped: Vec::new(),
            unanswered: false,
            starting: true,
            told_lease: Default::default(),
            withheld: BTreeMap::new(),
            withheld_changed: true,
        }
    }

    pub(super) fn start(&mut self, replicas: Vec<Replica>) {
        self.work = replicas;
    }

    pub(crate) fn handle_tick(&mut self, tick: &api::Tick) {
        let node = self.node.clone();
        let now = node.clock.now();
        let was_known: Vec<_> = self.lanes.iter().map(|lane| lane.closing.is_some()).collect();

        let mut agenda = node.agenda.lock();
        self.raise_floors(tick, now);
        let (due, urgent) = (mem::take(&mut agenda.due), mem::take(&mut agenda.urgent));
        self.dropped.append(&mut agenda.dropped);
        drop(agenda);

        self.work.extend(urgent);
        for due in due {
            let lane = &mut self.lanes[due.policy];
            match lane.closing {
                Some(floor) if due.at <= floor => self.work.push(due.replica),
                _ => lane.calendar.remind(due.at, due.replica),
            }
        }
        for lane in &mut self.lanes {
            lane.closing.inspect(|&floor| lane.calendar.take(floor, &mut self.work));
        }
        if self.lanes.iter().map(|lane| lane.closing.is_some()).ne(was_known)
            || !self.dropped.is_empty()
        {
            self.withheld_changed |= !self.withheld.is_empty();
            self.work.extend(mem::take(&mut self.withheld).into_keys());
        }
        // A range must not be named twice, and memory order is the fastest to visit in.
        self.work.sort_unstable_by(|a, b| b.cmp(a));
        self.work.dedup();
        self.unanswered = true;
        let mut status = node.status.lock();
        (status.interval, status.error) = (Some(Duration::from_nanos(tick.interval_nanos)), None);
    }

    pub(crate) fn poll_promise(&mut self) -> Option<api::Promise> {
        if !self.unanswered {
            return None;
        }
        let dropped = self.dropped.drain(self.dropped.len().saturating_sub(BATCH)..);
        let mut promise =
            api::Promise { dropped: dropped.map(|id| id.0).collect(), ..Default::default() };
        self.tell_shared_lease(&mut promise);
        if self.dropped.is_empty() && !self.work.is_empty() {
            for replica in
                self.work.split_off(self.work.len().saturating_sub(BATCH)).into_iter().rev()
            {
                self.visit(replica, &mut promise);
            }
            // A range that was removed before its visit may have had a write below the new floor.
            self.dropped.append(&mut self.node.agenda.lock().dropped);
        }
        if self.work.is_empty() && self.dropped.is_empty() {
            self.finish(&mut promise);
        }
        Some(promise)
    }

    /// The sidecar is trusted with little: only its offsets are used, and only up to a lease.
    fn raise_floors(&mut self, tick: &api::Tick, now: Timestamp) {
        let mut placements = self.node.placements.lock();
        for name in tick.targets.keys().take(limits::POLICIES) {
            placements.policy(name);
        }
        let new = placements.policies[self.lanes.len()..].iter().cloned();
        self.lanes.extend(new.map(|policy| Lane {
            policy,
            calendar: Calendar::default(),
            closing: None,
        }));
        let ceiling = self.node.latest_expiration().previous();
        for Lane { policy, closing, .. } in &mut self.lanes {
            *closing = tick.targets.get(&policy.name).map(|target| {
                policy.set_offset(target.offset_nanos);
                policy.raise_floor(policy.target(now).min(ceiling))
            });
        }
    }

    fn tell_shared_lease(&mut self, promise: &mut api::Promise) {
        let (epoch, expiration) = self.node.leases.own();
        if mem::replace(&mut self.told_lease, (epoch, expiration)) != (epoch, expiration) {
            promise
                .leases
                .push(api::Lease { lease_id: shared_lease_id(epoch), expiration: expiration.0 });
        }
    }

    fn visit(&mut self, replica: Replica, promise: &mut api::Promise) {
        let mut place = self.node.replicas.get(replica).lock();
        let Some(live) = place.as_mut().filter(|live| live.replica == replica) else { return };
        if self.starting {
            live.told = Told::Nothing;
        }
        let lane = self.lanes.get_mut(live.policy().index);
        let closing = lane.as_ref().and_then(|lane| lane.closing);
        if closing.is_none() && live.is_led_here() {
            self.withheld.insert(replica, (live.id, live.placement.policy.clone()));
            self.withheld_changed = true;
        } else if !self.withheld.is_empty() {
            self.withheld_changed |= self.withheld.remove(&replica).is_some();
        }
        if let (Some(at), Some(lane)) = (Visit { live, promise }.run(closing), lane) {
            lane.calendar.remind(at, replica);
        }
    }

    fn finish(&mut self, promise: &mut api::Promise) {
        let closing = self.lanes.iter().filter_map(|lane| Some((&lane.policy.name, lane.closing?)));
        let closing = closing.filter(|&(_, floor)| floor != Timestamp::NONE);
        promise.closed = closing.map(|(name, floor)| (name.clone(), floor.0)).collect();
        (self.unanswered, self.starting) = (false, false);
        self.work.shrink_to(BATCH);
        if mem::take(&mut self.withheld_changed) {
            self.report_withheld();
        }
    }

    fn report_withheld(&self) {
        let withheld = self.withheld.values().map(|(range, policy)| (*range, policy.name.clone()));
        let withheld: BTreeMap<_, _> = withheld.collect();
        let mut status = self.node.status.lock();
        if let (true, Some((range, policy))) =
            (status.withheld.is_empty(), withheld.first_key_value())
        {
            warn!(
                range = range.0,
                policy, "the sidecar does not know this policy, so its ranges do not close"
            );
        }
        status.withheld = withheld;
    }
}
