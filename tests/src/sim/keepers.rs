//! Each host's keeper, with leaders that change and are heard of late, and messages that go astray.

use std::{collections::BTreeSet, time::Duration};

use closedts_node::{Duties, Duty, Keeper, Leases, NodeId, RangeId, Timestamp};
use closedts_wire::Body;
use rand::RngExt;

use super::{LONGEST_LEAD, LONGEST_LEASE, MAX_OFFSET, Put, World, pick, take_any};

const MESSAGES_UNDER_WAY: usize = 16;

pub struct Keeping {
    pub keeper: Keeper<Put>,
    duties: Duties<Put>,
    pub is_shutting_down: bool,
}

impl World {
    pub(super) fn start_keeper(&mut self, host: usize) {
        let longest = LONGEST_LEASE - LONGEST_LEAD + MAX_OFFSET;
        let leases = if self.rng.random() { Leases::shared() } else { Leases::per_range() };
        let length = self.rng.random_range(Duration::ZERO..longest);
        let (keeper, duties) = Keeper::with_leases(&self.node(host), leases.lasting(length));
        self.stores[host].keeping = Some(Keeping { keeper, duties, is_shutting_down: false });
    }

    pub(super) fn keeping(&mut self, host: usize) -> &mut Keeping {
        self.stores[host].keeping.as_mut().expect("it starts with its node")
    }

    pub(super) fn do_duties(&mut self, host: usize) {
        if self.stores[host].paused_until > self.now {
            return;
        }
        let mut stepped_down = BTreeSet::new();
        while let Some(duty) = self.keeping(host).duties.try_next() {
            match duty {
                Duty::Propose(command, Some(Put { key, local_timestamp, moved })) => {
                    self.propose(host, &command, key, local_timestamp).moved = moved;
                }
                Duty::Propose(command, None) => {
                    let event = if command.lai().is_some() {
                        "keeper superseded"
                    } else {
                        "keeper's lease command"
                    };
                    self.propose(host, &command, 0, Timestamp::NONE).event = Some(event);
                }
                Duty::Record(request) => {
                    let is_own = request.holder() == NodeId(host as u64);
                    self.count(if is_own { "heartbeat" } else { "revocation requested" });
                    self.lease_requests.push(request);
                }
                Duty::StepDown(range) => _ = stepped_down.insert(range),
            }
        }
        for range in stepped_down {
            if self.leaders.get(&range) == Some(&Some(host)) {
                self.leaders.insert(range, Some((host + 1) % self.stores.len()));
                self.count("leader stepped down");
            }
        }
        let sent = self.network.take_messages(host).into_iter().map(|message| (host, message));
        self.messages.extend(sent);
        self.messages.drain(..self.messages.len().saturating_sub(MESSAGES_UNDER_WAY));
        if self.keeping(host).duties.have_ended() {
            self.count("node shut down cleanly");
            self.restart_node(host);
        }
    }

    pub(super) fn shut_down(&mut self, host: usize) {
        let keeping = self.keeping(host);
        keeping.keeper.shut_down();
        keeping.is_shutting_down = true;
    }

    pub(super) fn elect(&mut self, host: usize) {
        let index = pick(&mut self.rng, self.latest.len()).expect("there is a range");
        let range = *self.latest.keys().nth(index).expect("it was picked from these");
        self.leaders.insert(range, self.rng.random_ratio(7, 8).then_some(host));
        self.count("leader changed");
    }

    pub(super) fn hear_of_leaders(&mut self, host: usize) {
        let keeper = self.keeping(host).keeper.clone();
        let ranges: Vec<RangeId> = self.stores[host].replicas.keys().copied().collect();
        for id in ranges {
            let leader = *self.leaders.entry(id).or_insert(Some(host));
            let range = &self.stores[host].replicas[&id].range;
            keeper.set_leader(range, leader.map(|leader| NodeId(leader as u64)));
        }
    }

    /// Any message that is under way arrives or is lost, and may come again.
    pub(super) fn relay_message(&mut self, _: usize) {
        let Some((from, message)) = take_any(&mut self.rng, &mut self.messages) else { return };
        if self.rng.random_ratio(1, 8) {
            self.messages.push((from, message.clone()));
        }
        let is_release = matches!(message.body, Body::Bytes(_));
        if self.rng.random_ratio(7, 8) && self.network.deliver_message(from, message) && is_release
        {
            self.count("release delivered");
        }
    }
}
