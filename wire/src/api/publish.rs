//! The `Publish` call's messages.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    ActiveRange, Declaration, Interner, Lai, LeaseId, NodeId, Promise, RangeId, Reason, Settings,
    Target, Tick, TickReply, Timestamp, api, clock::ClockStatus, limits, types::nanos,
};

impl From<Tick> for api::Tick {
    fn from(Tick { targets, interval, clock }: Tick) -> Self {
        let targets = targets.into_iter().map(|(name, Target { timestamp, offset_nanos })| {
            (name, api::Target { timestamp: timestamp.0, offset_nanos })
        });
        Self {
            targets: targets.collect(),
            interval_nanos: nanos(interval),
            clock: (clock != ClockStatus::default()).then(|| clock.into()),
        }
    }
}

impl From<api::Tick> for Tick {
    fn from(api::Tick { targets, interval_nanos, clock }: api::Tick) -> Self {
        let targets = targets.into_iter().map(|(name, api::Target { timestamp, offset_nanos })| {
            (name, Target { timestamp: Timestamp(timestamp), offset_nanos })
        });
        Self {
            targets: targets.collect(),
            interval: Duration::from_nanos(interval_nanos),
            clock: clock.unwrap_or_default().into(),
        }
    }
}

impl From<TickReply> for api::Promise {
    fn from(TickReply { leases, dropped, declared, active, inactive, closed }: TickReply) -> Self {
        let lease = |(id, expiration): (LeaseId, Timestamp)| api::Lease {
            lease_id: id.0,
            expiration: expiration.0,
        };
        let range = |Declaration { range, lease, settings }| api::Range {
            range_id: range.0,
            policy: settings.policy_name().into(),
            lease_id: lease.0,
            followers: settings.named_followers().iter().map(|node| node.0).collect(),
        };
        let held = |ActiveRange { range, reason, promise }| api::ActiveRange {
            range_id: range.0,
            reason: reason as i32,
            lai: promise.lai.0,
            closed: promise.closed.0,
        };
        let member =
            |(range, lai): (RangeId, Lai)| api::InactiveRange { range_id: range.0, lai: lai.0 };
        Self {
            leases: leases.into_iter().map(lease).collect(),
            dropped: dropped.into_iter().map(|range| range.0).collect(),
            ranges: declared.into_iter().map(range).collect(),
            active: active.into_iter().map(held).collect(),
            inactive: inactive.into_iter().map(member).collect(),
            closed: closed.into_iter().map(|(policy, closed)| (policy, closed.0)).collect(),
        }
    }
}

impl api::Promise {
    /// The plain form. One interner serves a whole call.
    pub fn into_reply(self, interner: &mut Interner<Settings>) -> TickReply {
        let lease = |lease: api::Lease| (LeaseId(lease.lease_id), Timestamp(lease.expiration));
        let range = |api::Range { range_id, policy, lease_id, followers }| {
            let settings = Settings::policy(policy).followers(follower_set(followers));
            let settings = interner.get(&settings, || settings.clone());
            Declaration { range: RangeId(range_id), lease: LeaseId(lease_id), settings }
        };
        let held = |api::ActiveRange { range_id, reason, lai, closed }| ActiveRange {
            range: RangeId(range_id),
            reason: Reason::from_number(reason),
            promise: Promise { lai: Lai(lai), closed: Timestamp(closed) },
        };
        let member = |member: api::InactiveRange| (RangeId(member.range_id), Lai(member.lai));
        TickReply {
            leases: self.leases.into_iter().map(lease).collect(),
            dropped: self.dropped.into_iter().map(RangeId).collect(),
            declared: self.ranges.into_iter().map(range).collect(),
            active: self.active.into_iter().map(held).collect(),
            inactive: self.inactive.into_iter().map(member).collect(),
            closed: self
                .closed
                .into_iter()
                .map(|(policy, closed)| (policy, Timestamp(closed)))
                .collect(),
        }
    }
}

/// Stops at one too many, which the sender refuses. A set of millions would take long to build.
fn follower_set(followers: Vec<u64>) -> BTreeSet<NodeId> {
    let mut set = BTreeSet::new();
    for node in followers {
        set.insert(NodeId(node));
        if set.len() > limits::FOLLOWERS {
            break;
        }
    }
    set
}
