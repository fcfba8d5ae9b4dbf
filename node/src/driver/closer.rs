use std::{hint::black_box, mem, sync::Arc, time::Duration};

use closedts_receiver::Replica;
use closedts_wire::{RangeId, Timestamp, api, limits};
use tracing::warn;

use super::{
    BATCH,
    calendar::Calendar,
    take_last,
    visit::{Visit, shared_lease_id},
};
use crate::{
    live::{Busy, Told},
    node::Shared,
    settings::{Placements, Policy},
};

const PREFETCH: usize = 64;

/// Answers the ticks of one `Publish` call.
pub(crate) struct Closer {
    node: Arc<Shared>,
    /// By policy index.
    lanes: Vec<Lane>,
    /// The ranges that this tick has yet to look at, the next one last.
    work: Vec<Replica>,
    dropped: Vec<RangeId>,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Busy>>,
    /// The tick's timestamps have not been sent.
    unanswered: bool,
    /// The work is every range, and the sidecar knows none of them.
    starting: bool,
    /// The shared lease as the sidecar knows it.
    told_lease: (u64, Timestamp),
}

struct Lane {
    policy: Arc<Policy>,
    calendar: Calendar,
    /// What this tick closes, if the sidecar knows the policy.
    closing: Option<Timestamp>,
    has_withheld: bool,
}

impl Closer {
    pub(super) fn new(node: Arc<Shared>) -> Self {
        Self {
            node,
            lanes: Vec::new(),
            work: Vec::new(),
            dropped: Vec::new(),
            spare: Vec::new(),
            unanswered: false,
            starting: true,
            told_lease: Default::default(),
        }
    }

    pub(super) fn start(&mut self, replicas: Vec<Replica>) {
        self.work = replicas;
    }

    pub(crate) fn handle_tick(&mut self, tick: &api::Tick) {
        if self.unanswered {
            return;
        }
        let node = self.node.clone();
        let now = node.clock.now();

        let mut agenda = node.agenda.lock();
        self.raise_floors(tick, now);
        let (due, urgent) = (mem::take(&mut agenda.due), mem::take(&mut agenda.urgent));
        self.dropped.append(&mut agenda.dropped);
        drop(agenda);

        self.work.extend(urgent);
        for due in due {
            let lane = &mut self.lanes[due.policy];
            match lane.closing {
                Some(floor) if floor < due.at => lane.calendar.remind(due.at, due.replica),
                // The calendar of a policy that the sidecar does not know would never be emptied.
                _ => self.work.push(due.replica),
            }
        }
        for lane in &mut self.lanes {
            if let Some(floor) = lane.closing {
                lane.calendar.take(floor, &mut self.work);
                if mem::take(&mut lane.has_withheld) {
                    self.work.extend(node.withheld.lock().values().map(|&(replica, _)| replica));
                }
            }
        }
        // A range must not be named twice, and memory order is the fastest to visit in.
        radsort::sort_by_key(&mut self.work, |replica| (!replica.index(), replica.generation()));
        self.work.dedup();
        self.unanswered = true;
        let mut status = node.status.lock();
        (status.interval, status.error) = (Some(Duration::from_nanos(tick.interval_nanos)), None);
    }

    pub(crate) fn poll_promise(&mut self) -> Option<api::Promise> {
        if !self.unanswered {
            return None;
        }
        let dropped = take_last(&mut self.dropped, BATCH).into_iter();
        let mut promise =
            api::Promise { dropped: dropped.map(|id| id.0).collect(), ..Default::default() };
        self.tell_shared_lease(&mut promise);
        if self.dropped.is_empty() && !self.work.is_empty() {
            let batch = take_last(&mut self.work, BATCH);
            promise.inactive.reserve(batch.len());
            for replicas in batch.rchunks(PREFETCH) {
                self.prefetch(replicas);
                replicas.iter().rev().for_each(|&replica| self.visit(replica, &mut promise));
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
        add_lanes(&mut self.lanes, &placements);
        let ceiling = match self.node.clock.guard.is_fenced() {
            true => Timestamp::NONE,
            false => self.node.latest_expiration().previous(),
        };
        let longest_lead = tick.targets.values().map(|target| target.offset_nanos).max();
        let longest_lead = longest_lead.unwrap_or(0).min(limits::LEAD.as_nanos() as i64);
        self.node.horizon.set_longest_lead(longest_lead, self.node.clock.last());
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

    /// Taking a lock makes the processor wait for that range's memory. Peeking at many first lets
    /// it fetch them all at once.
    fn prefetch(&self, replicas: &[Replica]) {
        let places = replicas.iter().flat_map(|&replica| self.node.replicas.around(replica));
        black_box(places.filter(|place| place.is_locked()).count());
    }

    fn visit(&mut self, replica: Replica, promise: &mut api::Promise) {
        let mut place = self.node.replicas.get(replica).lock();
        let Some(live) = place.as_mut().filter(|live| live.is_of(replica)) else { return };
        if live.told == Told::Withheld {
            self.node.withheld.lock().remove(&live.id);
        }
        if self.starting || live.told == Told::Withheld {
            live.told = Told::Nothing;
        }
        // The range may have been given a new policy since the tick began.
        if live.policy().index >= self.lanes.len() {
            add_lanes(&mut self.lanes, &self.node.placements.lock());
        }
        let lane = &mut self.lanes[live.policy().index];
        let reminder = Visit { replica, live, promise }.run(lane.closing);
        if live.unsettled == 0 && live.due == Timestamp::MAX {
            self.spare.extend(live.busy.take_if(|busy| busy.snapshots.is_none()));
        }
        reminder.inspect(|&at| lane.calendar.remind(at, replica));
        if lane.closing.is_none() && live.is_led_here() {
            live.told = Told::Withheld;
            self.node.withheld.lock().insert(live.id, (replica, lane.policy.clone()));
            drop(place);
            if !mem::replace(&mut lane.has_withheld, true) {
                warn!(
                    policy = lane.policy.name,
                    "the sidecar does not know this policy, so its ranges do not close"
                );
            }
        }
    }

    fn finish(&mut self, promise: &mut api::Promise) {
        let closing = self.lanes.iter().filter_map(|lane| Some((&lane.policy.name, lane.closing?)));
        let closing = closing.filter(|&(_, floor)| floor != Timestamp::NONE);
        promise.closed = closing.map(|(name, floor)| (name.clone(), floor.0)).collect();
        (self.unanswered, self.starting) = (false, false);
        self.restock();
    }

    /// Hands this tick's spares to the write path. An eighth of those that it left unused are freed,
    /// so the stock follows the write rate.
    fn restock(&mut self) {
        let mut agenda = self.node.agenda.lock();
        let kept = agenda.spare.len() * 7 / 8;
        let _freed_after_unlocking = agenda.spare.split_off(kept);
        agenda.spare.append(&mut self.spare);
        drop(agenda);
    }
}

fn add_lanes(lanes: &mut Vec<Lane>, placements: &Placements) {
    let new = placements.policies[lanes.len()..].iter().cloned();
    lanes.extend(new.map(|policy| Lane {
        policy,
        calendar: Calendar::default(),
        closing: None,
        has_withheld: false,
    }));
}
