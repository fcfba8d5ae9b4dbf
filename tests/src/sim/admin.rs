//! What a store does in the background: leases, splits, merges and settings.

use std::time::Duration;

use closedts_node::{
    AcquireError, Command, Lease, LeaseRecord, LeaseRequest, NodeId, Range, RangeId, RangeState,
    Timestamp, Unavailable,
};
use rand::RngExt;

use super::{Data, LONGEST_LEASE, World, take_any};

impl World {
    pub(super) fn heartbeat(&mut self, host: usize) {
        if self.stores[host].paused_until <= self.now {
            let request = self.node(host).heartbeat(self.lease_duration());
            self.lease_requests.push(request);
        }
    }

    pub(super) fn commit_lease_request(&mut self, _: usize) {
        while let Some(request) = take_any(&mut self.rng, &mut self.lease_requests) {
            let request = LeaseRequest::decode(&request.encode()).unwrap();
            let applied = self.records[request.holder().0 as usize].apply(&request);
            self.count(if applied.is_ok() {
                "lease record changed"
            } else {
                "lease request stale"
            });
            if self.rng.random_ratio(1, 3) {
                break;
            }
        }
    }

    pub(super) fn observe_leases(&mut self, host: usize) {
        let node = self.node(host);
        self.records
            .iter()
            .for_each(|record| node.observe(&LeaseRecord::decode(&record.encode()).unwrap()));
    }

    /// Renews a lease that this host holds, or tries for one that no one does.
    pub(super) fn keep_lease(&mut self, host: usize) {
        let Some((range, data)) = self.any_replica(host) else { return };
        let duration = self.lease_duration();
        match range.lease_status() {
            Ok(_) | Err(Unavailable::Frozen)
                if data.state.lease().is_some_and(|l| l.expiration().is_some()) =>
            {
                self.submit(host, range.renew(duration).ok(), "renewal");
            }
            Ok(_) | Err(Unavailable::Frozen) => {}
            Err(Unavailable::LeaseChanging) if self.rng.random_ratio(3, 4) => {}
            Err(_) => {
                if let Some(lease) = self.any_lease(host, host) {
                    self.acquire(host, &range, &data, lease);
                }
            }
        }
    }

    pub(super) fn acquire(&mut self, host: usize, range: &Range, data: &Data, lease: Lease) {
        let event = match (range.lease_status(), data.state.lease()) {
            (Err(Unavailable::LeaseChanging), _) => "new lease after a failed transfer",
            (_, Some(old)) if old.holder() != lease.holder() => "takeover",
            _ => "first or own lease",
        };
        match range.acquire(lease) {
            Err(AcquireError::RevokeFirst(request)) => {
                self.lease_requests.push(request);
                self.count("revocation requested");
            }
            result => self.submit(host, result.ok(), event),
        }
    }

    pub(super) fn transfer(&mut self, to: usize) {
        if let Some((host, range, _)) = self.any_leaseholder()
            && let Some(lease) = self.any_lease(host, to)
        {
            let command = range.transfer(Lease::decode(&lease.encode()).unwrap());
            self.submit(host, command.ok(), "transfer");
        }
    }

    pub(super) fn split(&mut self, _: usize) {
        let Some((host, range, data)) =
            self.any_leaseholder().filter(|found| found.2.span.len() > 1)
        else {
            return;
        };
        if let Ok(command) = range.split(RangeId(self.new_id())) {
            let key = self.rng.random_range(data.span.start + 1..data.span.end);
            self.propose(host, &command, key, Timestamp::NONE);
        }
    }

    /// Takes the next step of a merge, on whichever side this host leads.
    pub(super) fn merge(&mut self, host: usize) {
        let Some([(left_range, left), (right_range, right)]) = self.any_neighbours(host) else {
            return;
        };
        if let Ok(command) = left_range.merge(&right.state) {
            self.submit(host, Some(command), "merge");
        } else if let Ok(command) = right_range.thaw(&right.state, &left.state) {
            let thaws = |state: &RangeState| state.clone().apply(&command).is_ok();
            assert!(
                !self.merged.get(&right_range.id()).is_some_and(thaws),
                "a range that was merged away could thaw"
            );
            self.submit(host, Some(command), "thaw");
        } else if self.rng.random_ratio(1, 3) {
            self.submit(host, right_range.freeze(&left.state).ok(), "freeze");
        }
    }

    pub(super) fn call_off_merge(&mut self, host: usize) {
        if let Some([(left, _), (_, right)]) = self.any_neighbours(host)
            && right.state.frozen_for().is_some()
        {
            self.submit(host, left.abort_merge().ok(), "merge abort");
        }
    }

    pub(super) fn reconfigure(&mut self, _: usize) {
        if let Some((host, range, _)) = self.any_leaseholder() {
            let (policy, settings) = self.any_settings();
            range.configure(&settings);
            self.stores[host]
                .replicas
                .entry(range.id())
                .and_modify(|replica| replica.policy = policy);
            self.count("policy or followers changed");
        }
    }

    pub(super) fn submit(&mut self, host: usize, command: Option<Command>, event: &'static str) {
        if let Some(command) = command {
            self.propose(host, &command, 0, Timestamp::NONE).event = Some(event);
        }
    }

    fn any_neighbours(&mut self, host: usize) -> Option<[(Range, Data); 2]> {
        let right = self.any_replica(host)?;
        Some([self.replica_with(host, right.1.span.start.checked_sub(1)?)?, right])
    }

    /// A lease for `holder`, as `host` would come by it.
    fn any_lease(&mut self, host: usize, holder: usize) -> Option<Lease> {
        match self.rng.random() {
            true => self.node(host).shared_lease(NodeId(holder as u64)),
            false => Some(self.node(holder).range_lease(self.lease_duration())),
        }
    }

    fn lease_duration(&mut self) -> Duration {
        self.millis(200..=LONGEST_LEASE.as_millis() as u64)
    }
}
