//! One description of the transport, which every view of it is made from.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use closedts_receiver::Findings;
use closedts_wire::{NodeId, Reason, Target, Timestamp};
use rustix::time::{ClockId, clock_gettime};

use crate::{admin, sending::SenderStatus, transport::Parts};

impl Parts {
    pub(crate) fn status(&self) -> admin::Status {
        let (sender, receiver) = (self.sending.status(), self.receiving.status());
        let (now, clock, offsets) = {
            let clock = self.clock.now();
            (clock.time(), clock.status(), clock.peer_offsets().collect::<BTreeMap<_, _>>())
        };
        let peers = self.peers(&offsets);
        let config = self.config.borrow();
        let groups = receiver.policies.into_iter().map(|group| admin::Group {
            sender: group.sender.0,
            lag_seconds: lag(sender.tick.targets.get(&group.policy), group.closed),
            policy: group.policy,
            members: group.members as u64,
            closed: group.closed.0,
        });
        let active = |reason: Reason| {
            (reason.name().into(), *sender.active.get(&reason).unwrap_or(&0) as u64)
        };
        admin::Status {
            node_id: config.node.0,
            cluster: config.cluster.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            store_publishing: sender.store_attached,
            store_reporting: receiver.store_attached,
            interval_seconds: config.interval.as_secs_f64(),
            max_clock_offset_seconds: config.max_clock_offset.as_secs_f64(),
            certificate_expires: self.endpoint.membership().borrow().credentials.expires().0,
            unheard_ranges: if peers.is_empty() {
                sender.ranges_without_followers as u64
            } else {
                0
            },
            peers,
            policies: policies(&sender),
            groups: groups.collect(),
            active_ranges: Reason::ALL.map(active).into(),
            longest_active: longest_active(&sender, now),
            leases: sender.leases as u64,
            table_ranges: receiver.ranges as u64,
            waiters: self.waiters.count() as u64,
            follow_streams: receiver.follow_calls as u64,
            process: Some(process(&self.runtime)),
            audit: Some(audit(receiver.auditing, &receiver.findings)),
            clock: Some(admin::Clock {
                holdover_seconds: clock.holdover_nanos.map(seconds),
                fenced: clock.fenced,
                unconfirmed: clock.unconfirmed,
            }),
            store_contested: sender.store_contested || receiver.store_contested,
            log_lines_dropped: self.dropped_log_lines.get().map_or(0, |count| count()),
        }
    }

    /// Those that are listed, wanted or linked.
    fn peers(&self, clock_offsets: &BTreeMap<NodeId, i64>) -> Vec<admin::Peer> {
        let (mut links, membership) = (self.mesh.links(), self.endpoint.membership());
        let membership = membership.borrow();
        let nodes: BTreeSet<_> = membership.listed.keys().chain(links.keys()).copied().collect();
        let peer = |node| {
            let (wanted, link) =
                (links.contains_key(&node), links.remove(&node).unwrap_or_default());
            admin::Peer {
                node_id: node.0,
                address: membership.address(node).unwrap_or_default(),
                sending: link.connected,
                receiving: link.connected,
                round_trip_seconds: link.round_trip.map(|time| time.as_secs_f64()),
                clock_offset_seconds: clock_offsets.get(&node).copied().map(seconds),
                last_message_age_seconds: link.last_heard.map(|at| at.elapsed().as_secs_f64()),
                last_error: link.last_error,
                reconnects: link.connects.saturating_sub(1),
                bytes_sent: link.bytes_sent,
                bytes_received: link.bytes_received,
                entries_sent: link.entries_sent,
                wanted,
                denied: membership.denied.nodes.contains(&node),
                key: link.key.map(|key| key.to_string()),
            }
        };
        nodes.into_iter().map(peer).collect()
    }
}

fn policies(sender: &SenderStatus) -> Vec<admin::Policy> {
    let policies = sender.policies.iter().filter_map(|group| {
        let target = sender.tick.targets.get(&group.policy)?;
        Some(admin::Policy {
            name: group.policy.clone(),
            offset_seconds: seconds(target.offset_nanos),
            members: group.members as u64,
            closed: group.closed.0,
            lag_seconds: lag(Some(target), group.closed),
        })
    });
    policies.collect()
}

fn longest_active(sender: &SenderStatus, now: Timestamp) -> Vec<admin::ActiveRange> {
    let ranges = sender.longest_active.iter().map(|active| admin::ActiveRange {
        range_id: active.range.0,
        reason: active.reason.name().into(),
        active_seconds: now.since(active.since).as_secs_f64(),
    });
    ranges.collect()
}

fn audit(on: bool, findings: &Findings) -> admin::Audit {
    let recent = findings.recent.iter().map(|violation| admin::Violation {
        range_id: violation.write.range.0,
        sender: violation.sender.map(|node| node.0),
        promise_lai: violation.promise.lai.0,
        promise_closed: violation.promise.closed.0,
        write_lai: violation.write.lai.0,
        write_timestamp: violation.write.timestamp.0,
        sentence: violation.to_string(),
    });
    let Findings { checked, unchecked, pending, violations, .. } = *findings;
    admin::Audit {
        on,
        checked,
        unchecked,
        pending: pending as u64,
        violations,
        recent: recent.collect(),
    }
}

fn lag(target: Option<&Target>, closed: Timestamp) -> Option<f64> {
    (closed != Timestamp::NONE).then_some(target?.timestamp.since(closed).as_secs_f64())
}

fn process(runtime: &tokio::runtime::Handle) -> admin::Process {
    // The collector's CPU time moves in steps of 10 ms, which is too coarse to plot.
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let usage = metrics_process::collector::collect();
    admin::Process {
        cpu_seconds: cpu.as_secs_f64(),
        resident_bytes: usage.resident_memory_bytes.unwrap_or_default(),
        open_files: usage.open_fds.unwrap_or_default(),
        tasks: runtime.metrics().num_alive_tasks() as u64,
    }
}

fn seconds(nanos: i64) -> f64 {
    nanos as f64 / 1e9
}
