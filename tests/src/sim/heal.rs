//! The faults end, and every follower must be fresh again. Only the keepers look after leases and
//! lost commands.

use std::time::Duration;

use closedts_node::Settings;

use super::{MAX_OFFSET, World, clients::Reader};

const ROUNDS: usize = 600;
/// Long enough for each lease to be renewed once, to the length that its policy needs now.
const CALM_ROUNDS: usize = 14;
const ROUND: Duration = Duration::from_millis(100);
/// Followers must be fresh after so many. No lease is renewed meanwhile.
const LAST_TICKS: u32 = 3;

impl World {
    pub(super) fn heal(&mut self) {
        self.stores.iter_mut().for_each(|store| store.evaluating.clear());
        for host in 0..self.stores.len() {
            if self.keeping(host).is_shutting_down {
                self.restart_node(host);
            }
        }
        self.put_clocks_right();
        self.network.reconnect_all();
        let mut calm = 0;
        let has_caught_up = (0..ROUNDS).any(|_| {
            calm = if self.catch_up() { calm + 1 } else { 0 };
            calm == CALM_ROUNDS
        });
        assert!(has_caught_up, "the stores did not catch up");

        // A node in holdover may still be this far behind.
        let healed = self.now - MAX_OFFSET / 2;
        for _ in 0..LAST_TICKS {
            self.now = self.now + ROUND / 2;
            self.set_clocks();
            self.network.tick_all();
            self.network.check_invariants();
        }
        for host in 0..self.stores.len() {
            let checks: Vec<_> = (0..self.stores.len())
                .map(|host| (self.network.clock_check(host), self.node(host).status().clock))
                .collect();
            assert!(
                self.node(host).clock().stamp().is_ok(),
                "node {host} is still not trusted: {checks:?}"
            );
            self.read_at_the_edge(host);
            self.audit(host);
            *self.counts.entry("write audited").or_default() += self.network.audit(host).checked;
            assert!(
                !self.stores[host].readers.iter().any(Reader::waits_for_writes),
                "a read waits for ever"
            );
            for (id, data) in &self.latest {
                let holder = &self.stores[data.state.lease().unwrap().holder().0 as usize];
                let fresh = healed.offset(self.network.offsets[holder.replicas[id].policy].1);
                let closed = self.stores[host].replicas[id].range.resolved();
                assert!(
                    closed >= fresh,
                    "range {id} on node {host} is stuck at {closed}, below {fresh}"
                );
            }
        }
    }

    /// One round of duties. Returns whether there was nothing left to do.
    fn catch_up(&mut self) -> bool {
        let hosts = 0..self.stores.len();
        self.now = self.now + ROUND;
        self.set_clocks();
        self.network.reconnect_all();
        self.network.compare_all_clocks();
        self.network.tick_all();
        self.leaders.retain(|_, leader| leader.is_some());
        for host in hosts.clone() {
            self.stores[host].paused_until = self.now;
            self.hear_of_leaders(host);
            self.do_duties(host);
        }
        for (from, message) in std::mem::take(&mut self.messages) {
            self.network.deliver_message(from, message);
        }
        while !self.proposals.is_empty() {
            self.commit_next(0);
        }
        while !self.lease_requests.is_empty() {
            self.commit_lease_request(0);
        }
        let mut done = true;
        for host in hosts.clone() {
            self.observe_leases(host);
            done &= self.catch_up_replicas(host);
            self.stores[host].evaluating.clear();
        }
        if !done {
            return false;
        }
        done &= self.end_transactions();
        for host in hosts {
            self.tend_ranges(host);
            self.forget_settled(host);
            // A clock that has been far ahead stands still until the time has caught up with it.
            done &= self.node(host).clock().now() < self.now + MAX_OFFSET;
            done &= self.stores[host].proposed.iter().all(|entry| entry.command.lai().is_none());
        }
        done && self.latest.keys().all(|id| {
            let Some(&Some(leader)) = self.leaders.get(id) else { return false };
            let replica = &self.stores[leader].replicas[id];
            let last_tick = self.node(leader).clock().now() + ROUND / 2 * LAST_TICKS;
            let closing = last_tick.offset(self.network.offsets[replica.policy].1);
            replica.range.lease_status().is_ok_and(|expiration| expiration > closing)
        })
    }

    fn catch_up_replicas(&mut self, host: usize) -> bool {
        let mut current = true;
        for id in self.latest.keys().copied().collect::<Vec<_>>() {
            if !self.apply(host, id, usize::MAX) {
                self.install(host, id);
                current = false;
            }
        }
        current
    }

    fn tend_ranges(&mut self, host: usize) {
        for data in self.latest.values().cloned().collect::<Vec<_>>() {
            let range = self.stores[host].replicas[&data.state.id()].range.clone();
            self.set_locks(host, range.id(), true);
            let left = data.span.start.checked_sub(1).and_then(|key| self.replica_with(host, key));
            if let (Some(_), Some((left_range, left))) = (data.state.frozen_for(), left) {
                let command = range
                    .thaw(&data.state, &left.state)
                    .ok()
                    .or_else(|| left_range.abort_merge().ok());
                self.submit(host, command, "merge called off while healing");
            }
            if self.partial_followers {
                let policy = self.stores[host].replicas[&range.id()].policy;
                range.configure(&Settings::policy(self.network.offsets[policy].0));
            }
        }
    }
}
