//! What a store does in the background: lease records, transfers, splits, merges and settings.

use closedts_node::{
    Command, Lease, LeaseRecord, LeaseRequest, NodeId, Range, RangeId, RangeState, Timestamp,
};
use rand::RngExt;

use super::{Data, LONGEST_LEASE, World, take_any};

impl World {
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

    pub(super) fn transfer(&mut self, to: usize) {
        if let Some((host, range, _)) = self.any_leaseholder()
            && let Some(lease) = self.any_lease(host, to)
        {
            let command = range.transfer(Lease::decode(&lease.encode()).unwrap());
            self.submit(host, command.ok(), "transfer");
            if self.rng.random() {
                self.leaders.insert(range.id(), Some(to));
            }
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
            false => {
                let duration = self.millis(200..=LONGEST_LEASE.as_millis() as u64);
                Some(self.node(holder).range_lease(duration))
            }
        }
    }
}
