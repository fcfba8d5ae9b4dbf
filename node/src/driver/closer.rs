use std::{mem, sync::Arc};

use closedts_wire::{RangeId, Tick, TickReply, Timestamp, fetch_ahead, limits};
use tracing::warn;

use super::{reminders::Reminders, take_last};
use crate::{
    StallCause,
    node::NodeState,
    policies::{Policies, Policy},
    queue::{Due, Visit},
    replica::shared_lease_id,
    stalls::Reporter,
};

/// Answers the ticks of one attachment.
pub(super) struct Closer {
    node: Arc<NodeState>,
    /// By policy index.
    schedules: Vec<PolicySchedule>,
    /// The ranges that this tick has yet to visit, the next one last.
    to_visit: Vec<Visit>,
    /// Removed ranges that this tick has yet to name.
    dropped: Vec<RangeId>,
    /// The tick's timestamps have not been sent.
    unanswered: bool,
    /// Every range is to be visited, and the transport knows none of them.
    starting: bool,
    /// The shared lease's epoch and expiration, as the transport knows them.
    published_lease: (u64, Timestamp),
}

/// What one policy closes now, and when its ranges are next visited.
struct PolicySchedule {
    policy: Arc<Policy>,
    reminders: Reminders,
    /// What this tick closes, if the transport knows the policy.
    closing: Option<Timestamp>,
    /// Some range awaits the transport's learning of the policy.
    has_withheld: bool,
}

impl Closer {
    pub(super) fn new(node: Arc<NodeState>) -> Self {
        Self {
            node,
            schedules: Vec::new(),
            to_visit: Vec::new(),
            dropped: Vec::new(),
            unanswered: false,
            starting: true,
            published_lease: Default::default(),
        }
    }

    pub(super) fn start(&mut self, replicas: Vec<Visit>) {
        self.to_visit = replicas;
    }

    pub(super) fn handle_tick(&mut self, tick: &Tick) {
        // The ranges that have been visited were judged against the floors as they are.
        if self.unanswered {
            return;
        }
        let node = self.node.clone();
        // Before any lock is taken, since the wall clock is the caller's code.
        let now = node.clock.now();

        // The floors first: a write then sees the new one, or its range is among those taken.
        self.raise_floors(tick, now);
        self.to_visit.extend(node.queue.take_urgent());
        node.queue.move_dropped_to(&mut self.dropped);
        for Due { policy, at, visit } in node.queue.take_due().flatten() {
            match self.schedules.get_mut(policy) {
                Some(PolicySchedule { closing: Some(floor), reminders, .. }) if *floor < at => {
                    reminders.add(at, visit);
                }
                // The reminders of a policy that the transport does not know would never be taken.
                _ => self.to_visit.push(visit),
            }
        }
        for schedule in &mut self.schedules {
            if let Some(floor) = schedule.closing {
                schedule.reminders.take(floor, &mut self.to_visit);
                if mem::take(&mut schedule.has_withheld) {
                    let withheld = node.withheld.lock();
                    let visit = |(&range, &(replica, _))| Visit { range, replica };
                    self.to_visit.extend(withheld.iter().map(visit));
                }
            }
        }
        // In id order, which is the one that compresses, and the one that a snapshot then has too.
        radsort::sort_by_key(&mut self.to_visit, |visit| !visit.range.0);
        // A range must not be named twice. Its removed replicas may lie between its repeats.
        self.to_visit.chunk_by_mut(|a, b| a.range == b.range).for_each(<[_]>::sort_unstable);
        self.to_visit.dedup();
        self.unanswered = true;
        node.telemetry.count_tick(self.to_visit.len());
        let mut status = node.status.lock();
        (status.interval, status.error) = (Some(tick.interval), None);
    }

    pub(super) fn poll_reply(&mut self, batch: usize) -> Option<TickReply> {
        if !self.unanswered {
            return None;
        }
        let mut reply =
            TickReply { dropped: take_last(&mut self.dropped, batch), ..Default::default() };
        self.publish_shared_lease(&mut reply);
        // Drops go first, or one could undo the declaration of a range that has been opened again.
        if self.dropped.is_empty() && !self.to_visit.is_empty() {
            let (node, mut batch) = (self.node.clone(), take_last(&mut self.to_visit, batch));
            batch.reverse();
            reply.inactive.reserve(batch.len());
            fetch_ahead(&batch, |_| (), |visit| node.replicas.prefetch(visit.replica.index()))
                .for_each(|&visit| self.visit(&node, visit, &mut reply));
            // A range that was removed before its visit may have had a write below the new floor.
            self.node.queue.move_dropped_to(&mut self.dropped);
        }
        // The timestamps go last, since they close every range that has not been named by then.
        if self.to_visit.is_empty() && self.dropped.is_empty() {
            self.finish(&mut reply);
        }
        Some(reply)
    }

    /// The transport is trusted with little: only its offsets are used, and only up to a lease.
    fn raise_floors(&mut self, tick: &Tick, now: Timestamp) {
        let mut policies = self.node.policies.lock();
        for name in tick.targets.keys().take(limits::POLICIES) {
            policies.add(name);
        }
        add_schedules(&mut self.schedules, &policies);
        // A floor never comes down again, so a clock that may be wrong must not raise one.
        let ceiling = match self.node.clock.guard.is_fenced() {
            true => Timestamp::NONE,
            false => self.node.latest_expiration().previous(),
        };
        let longest_lead = tick.targets.values().map(|target| target.offset_nanos).max();
        let longest_lead = longest_lead.unwrap_or(0).min(limits::LEAD.as_nanos() as i64);
        self.node.horizon.set_longest_lead(longest_lead, self.node.clock.last());
        for PolicySchedule { policy, closing, .. } in &mut self.schedules {
            *closing = tick.targets.get(&policy.name).map(|target| {
                policy.set_offset(target.offset_nanos);
                policy.raise_floor(policy.target(now).min(ceiling))
            });
        }
    }

    fn publish_shared_lease(&mut self, reply: &mut TickReply) {
        let lease @ (epoch, expiration) = self.node.leases.own();
        if mem::replace(&mut self.published_lease, lease) != lease {
            reply.leases.push((shared_lease_id(epoch), expiration));
        }
    }

    fn visit(&mut self, node: &NodeState, visit: Visit, reply: &mut TickReply) {
        let Visit { range, replica: id } = visit;
        let mut slot = node.replicas.get(id.index()).lock();
        let Some(replica) = slot.as_mut().filter(|replica| replica.is(id)) else { return };
        // The list changes only under the replica's lock, so that a removal leaves nothing in it.
        if replica.is_withheld() {
            node.withheld.lock().remove(&range);
        }
        if self.starting {
            replica.forget_published();
        }
        // The range may have been given a new policy since the tick began.
        if replica.policy().index >= self.schedules.len() {
            add_schedules(&mut self.schedules, &node.policies.lock());
        }
        let schedule = &mut self.schedules[replica.policy().index];
        let stalled_before = replica.stall();
        if let Some(at) = replica.visit(visit, schedule.closing, reply) {
            schedule.reminders.add(at, visit);
        }
        replica.return_idle_activity(&node.queue);
        if replica.stall() != stalled_before {
            node.stalls.set(range, Reporter::Ticks, replica.stall(), node.clock.last());
        }
        if replica.stall() == Some(StallCause::CommandUnapplied) {
            // A waker is the caller's code.
            drop(slot);
            node.keeper.nudge(range);
        } else if replica.is_withheld() {
            node.withheld.lock().insert(range, (id, schedule.policy.clone()));
            // A logger is the caller's code.
            drop(slot);
            if !mem::replace(&mut schedule.has_withheld, true) {
                warn!(
                    node = node.id.0,
                    policy = schedule.policy.name,
                    "the sidecar does not know this policy, so its ranges do not close"
                );
            }
        }
    }

    fn finish(&mut self, reply: &mut TickReply) {
        let closed =
            self.schedules.iter().filter_map(|PolicySchedule { policy, closing, .. }| {
                closing
                    .filter(|&floor| floor != Timestamp::NONE)
                    .map(|floor| (policy.name.clone(), floor))
            });
        reply.closed = closed.collect();
        (self.unanswered, self.starting) = (false, false);
    }
}

fn add_schedules(schedules: &mut Vec<PolicySchedule>, policies: &Policies) {
    let new = policies.all()[schedules.len()..].iter().cloned();
    schedules.extend(new.map(|policy| PolicySchedule {
        policy,
        reminders: Reminders::default(),
        closing: None,
        has_withheld: false,
    }));
}
