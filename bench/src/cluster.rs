//! Stores with no data and a log that never loses a command. The leaseholder applies a command a
//! moment after proposing it, and the followers some time after that.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use closedts_node::{
    Applied, Command, Lease, LeaseRecord, Node, Range, RangeId, RangeState, Settings, Timestamp,
};
use rand::{Rng, distr::weighted::WeightedIndex, prelude::Distribution};

use crate::{Leases, LoadError, Workload, any_lai, checker::Checker, range_ids};

/// Longer than the longest lead.
const LEASE: Duration = Duration::from_secs(60);
const COMMIT_DELAY: Duration = Duration::from_millis(2);
/// Bounds the log's memory, whatever the rates and the followers' delay.
const MOST_IN_FLIGHT: usize = 1 << 20;

pub(crate) struct Cluster {
    pub(crate) nodes: Vec<Node>,
    records: Vec<LeaseRecord>,
    leases: Leases,
    follower_delay: Duration,
    /// Each range's replicas, side by side.
    replicas: Vec<Replica>,
    pub(crate) copies: usize,
    /// Each range's policy, as a position in the workload's list.
    pub(crate) policies: Vec<u8>,
    /// Which of each range's replicas was last given the lease. Asking the replicas would cost
    /// every request a cache miss for each.
    leaseholders: Vec<u16>,
    proposed: VecDeque<Proposal>,
    committed: VecDeque<Proposal>,
    pub(crate) checker: Checker,
}

pub(crate) struct Replica {
    pub(crate) node: usize,
    pub(crate) range: Range,
    state: RangeState,
    /// Stands in for the data: how many writes have applied.
    pub(crate) writes: u64,
}

struct Proposal {
    at: Instant,
    range: usize,
    proposer: usize,
    command: Command,
    /// Where the data lands, for a write.
    timestamp: Timestamp,
}

impl Cluster {
    /// Opens every replica, and spreads the leases evenly.
    pub(crate) fn new(
        nodes: Vec<Node>,
        workload: &Workload,
        rng: &mut impl Rng,
    ) -> Result<Self, LoadError> {
        let copies = workload.replicas.clamp(1, nodes.len());
        let mut cluster = Self {
            records: nodes.iter().map(|node| LeaseRecord::new(node.id())).collect(),
            nodes,
            leases: workload.leases,
            follower_delay: workload.follower_delay,
            replicas: Vec::with_capacity(workload.ranges * copies),
            copies,
            policies: Vec::with_capacity(workload.ranges),
            leaseholders: vec![0; workload.ranges],
            proposed: VecDeque::new(),
            committed: VecDeque::new(),
            checker: Checker::new(workload.ranges),
        };
        cluster.heartbeat();
        let weights = WeightedIndex::new(workload.policies.iter().map(|(_, weight)| weight))?;
        for id in range_ids(workload.ids, workload.ranges, rng) {
            let policy = weights.sample(rng);
            cluster
                .create(&RangeState::at(RangeId(id), any_lai(rng)), &workload.policies[policy].0)?;
            cluster.policies.push(policy as u8);
        }
        Ok(cluster)
    }

    pub(crate) fn ranges(&self) -> usize {
        self.policies.len()
    }

    pub(crate) fn replicas(&self, range: usize) -> &[Replica] {
        &self.replicas[range * self.copies..][..self.copies]
    }

    /// Which replica was last given the lease. It may not have applied it yet.
    pub(crate) fn leaseholder(&self, range: usize) -> usize {
        self.leaseholders[range].into()
    }

    /// Whether the log can take another command.
    pub(crate) fn has_room(&self) -> bool {
        self.proposed.len() + self.committed.len() < MOST_IN_FLIGHT
    }

    /// Renews every node's shared lease.
    pub(crate) fn heartbeat(&mut self) {
        for (node, record) in self.nodes.iter().zip(&mut self.records) {
            record.apply(&node.heartbeat(LEASE)).expect("nothing else changes the record");
            node.observe(record);
        }
    }

    /// Writes `age` before the leaseholder's clock. Returns whether the range took the write.
    pub(crate) fn write(
        &mut self,
        range: usize,
        age: Duration,
        ignore_floor: bool,
        at: Instant,
    ) -> bool {
        let proposer = self.leaseholder(range);
        let replica = &self.replicas(range)[proposer];
        let wanted = self.nodes[replica.node].clock().now() - age;
        let proposed = replica.range.write(wanted).and_then(|write| {
            let timestamp = if ignore_floor { wanted } else { write.timestamp() };
            // Only the side transport closes, because it is what is being measured.
            Ok((write.propose_without_closing()?, timestamp))
        });
        let Ok((command, timestamp)) = proposed else { return false };
        self.proposed.push_back(Proposal { at, range, proposer, command, timestamp });
        true
    }

    /// Returns whether the leaseholder proposed the renewal.
    pub(crate) fn renew(&mut self, range: usize, at: Instant) -> bool {
        let proposer = self.leaseholder(range);
        let Ok(command) = self.replicas(range)[proposer].range.renew(LEASE) else { return false };
        self.propose_lease(range, proposer, command, at);
        true
    }

    /// Hands the lease to the next replica. Returns whether the leaseholder gave it up.
    pub(crate) fn transfer(&mut self, range: usize, at: Instant) -> bool {
        let (proposer, replicas) = (self.leaseholder(range), self.replicas(range));
        let next = (proposer + 1) % self.copies;
        let lease = self.lease(replicas[next].node).filter(|_| next != proposer);
        let Some(Ok(command)) = lease.map(|lease| replicas[proposer].range.transfer(lease)) else {
            return false;
        };
        // This log loses and reorders nothing, so the transfer is sure to apply.
        self.leaseholders[range] = next as u16;
        self.propose_lease(range, proposer, command, at);
        true
    }

    fn propose_lease(&mut self, range: usize, proposer: usize, command: Command, at: Instant) {
        let timestamp = Timestamp::NONE;
        self.proposed.push_back(Proposal { at, range, proposer, command, timestamp });
    }

    /// Applies every command whose delay has passed.
    pub(crate) fn apply_due(&mut self, now: Instant) {
        while let Some(proposal) = pop_due(&mut self.proposed, COMMIT_DELAY, now) {
            if self.replicas[proposal.range * self.copies + proposal.proposer]
                .apply(&proposal.command)
            {
                self.checker.committed(proposal.range, proposal.timestamp.0);
            }
            self.committed.push_back(proposal);
        }
        let delay = COMMIT_DELAY + self.follower_delay;
        while let Some(proposal) = pop_due(&mut self.committed, delay, now) {
            for follower in (0..self.copies).filter(|&replica| replica != proposal.proposer) {
                self.replicas[proposal.range * self.copies + follower].apply(&proposal.command);
            }
            if proposal.timestamp != Timestamp::NONE {
                self.checker.replicated(proposal.range);
            }
        }
    }

    fn create(&mut self, state: &RangeState, policy: &str) -> Result<(), LoadError> {
        let first = self.ranges();
        let homes: Vec<_> = (first..first + self.copies).map(|n| n % self.nodes.len()).collect();
        let settings =
            Settings::policy(policy).followers(homes.iter().map(|&n| self.nodes[n].id()));
        // A lone store stands for a whole cluster, so its sidecar's peers all hear of its ranges.
        let settings = if self.nodes.len() == 1 { Settings::policy(policy) } else { settings };
        for &node in &homes {
            let state = state.clone();
            let range = self.nodes[node].open(&state, &settings)?;
            self.replicas.push(Replica { node, range, state, writes: 0 });
        }
        let lease = self.lease(homes[0]).ok_or(LoadError::TooSlow)?;
        let replicas = &mut self.replicas[first * self.copies..];
        let command = replicas[0].range.acquire(lease).expect("a new range has no lease");
        replicas.iter_mut().for_each(|replica| _ = replica.apply(&command));
        Ok(())
    }

    fn lease(&self, node: usize) -> Option<Lease> {
        let node = &self.nodes[node];
        match self.leases {
            Leases::Shared => node.shared_lease(node.id()),
            Leases::PerRange => Some(node.range_lease(LEASE)),
        }
    }
}

impl Replica {
    /// Returns whether the command wrote.
    fn apply(&mut self, command: &Command) -> bool {
        let wrote = matches!(self.state.apply(command), Ok(Applied::Write(_)));
        self.writes += u64::from(wrote);
        self.range.applied(&self.state);
        wrote
    }
}

fn pop_due(proposals: &mut VecDeque<Proposal>, delay: Duration, now: Instant) -> Option<Proposal> {
    (proposals.front()?.at + delay <= now).then(|| proposals.pop_front())?
}
