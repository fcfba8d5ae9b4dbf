use std::{hint::black_box, mem, sync::Arc};

use closedts_receiver::ReplicaId;
use closedts_wire::{RangeId, Tick, TickReply, Timestamp, limits};
use tracing::warn;

use super::{reminders::Reminders, take_last};
use crate::{
    node::NodeState,
    policies::{Policies, Policy},
    queue::Spares,
    replica::shared_lease_id,
};

/// Replicas whose memory is fetched at once.
const PREFETCH: usize = 64;

/// Answers the ticks of one attachment.
pub(super) struct Closer {
    node: Arc<NodeState>,
    /// By policy index.
    schedules: Vec<PolicySchedule>,
    /// The ranges that this tick has yet to visit, the next one last.
    to_visit: Vec<ReplicaId>,
    /// Removed ranges that this tick has yet to name.
    dropped: Vec<RangeId>,
    /// What this tick's visits took from idle ranges.
    spares: Spares,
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
            spares: Vec::new(),
            unanswered: false,
            starting: true,
            published_lease: Default::default(),
        }
    }

    pub(super) fn start(&mut self, replicas: Vec<ReplicaId>) {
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

        // One lock around both: a write sees the new floor, or its range is among those taken.
        let mut queue = node.queue.lock();
        self.raise_floors(tick, now);
        let (due, urgent) = queue.take_visits();
        queue.move_dropped_to(&mut self.dropped);
        drop(queue);

        self.to_visit.extend(urgent);
        for due in due {
            let schedule = &mut self.schedules[due.policy];
            match schedule.closing {
                Some(floor) if floor < due.at => schedule.reminders.add(due.at, due.replica),
                // The reminders of a policy that the transport does not know would never be taken.
                _ => self.to_visit.push(due.replica),
            }
        }
        for schedule in &mut self.schedules {
            if let Some(floor) = schedule.closing {
                schedule.reminders.take(floor, &mut self.to_visit);
                if mem::take(&mut schedule.has_withheld) {
                    self.to_visit.extend(node.withheld.lock().values().map(|&(id, _)| id));
                }
            }
        }
        // A range must not be named twice, and memory order is the fastest to visit in.
        radsort::sort_by_key(&mut self.to_visit, |id| (!id.index(), id.serial()));
        self.to_visit.dedup();
        self.unanswered = true;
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
            let batch = take_last(&mut self.to_visit, batch);
            reply.inactive.reserve(batch.len());
            for ids in batch.rchunks(PREFETCH) {
                self.prefetch(ids);
                ids.iter().rev().for_each(|&id| self.visit(id, &mut reply));
            }
            // A range that was removed before its visit may have had a write below the new floor.
            self.node.queue.lock().move_dropped_to(&mut self.dropped);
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

    /// Taking a lock makes the processor wait for that range's memory. Peeking at many first lets
    /// it fetch them all at once. A replica spans cache lines, and the next one's lock is in its last.
    fn prefetch(&self, ids: &[ReplicaId]) {
        let slots = ids.iter().flat_map(|id| [id.index(), id.index() + 1]);
        black_box(
            slots
                .filter_map(|slot| self.node.replicas.peek(slot))
                .filter(|slot| slot.is_locked())
                .count(),
        );
    }

    fn visit(&mut self, id: ReplicaId, reply: &mut TickReply) {
        let mut slot = self.node.replicas.get(id.index()).lock();
        let Some(replica) = slot.as_mut().filter(|replica| replica.is(id)) else { return };
        // The list changes only under the replica's lock, so that a removal leaves nothing in it.
        if replica.is_withheld() {
            self.node.withheld.lock().remove(&replica.range());
        }
        if self.starting {
            replica.forget_published();
        }
        // The range may have been given a new policy since the tick began.
        if replica.policy().index >= self.schedules.len() {
            add_schedules(&mut self.schedules, &self.node.policies.lock());
        }
        let schedule = &mut self.schedules[replica.policy().index];
        if let Some(at) = replica.visit(id, schedule.closing, reply) {
            schedule.reminders.add(at, id);
        }
        self.spares.extend(replica.take_idle_activity());
        if replica.is_withheld() {
            self.node.withheld.lock().insert(replica.range(), (id, schedule.policy.clone()));
            // A logger is the caller's code.
            drop(slot);
            if !mem::replace(&mut schedule.has_withheld, true) {
                warn!(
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
        let _freed_after_unlocking = self.node.queue.lock().restock(&mut self.spares);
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
