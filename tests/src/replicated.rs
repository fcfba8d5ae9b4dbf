//! One range with a replica on each of some nodes, and a log that the test applies by hand.

use std::{ops::RangeBounds, time::Duration};

use closedts_node::{
    Applied, Command, Lock, LockChange, Locks, Node, Range, RangeId, RangeState, Settings,
    Timestamp,
};

pub const LEASE: Duration = Duration::from_secs(600);

pub struct Replicated {
    pub replicas: Vec<Range>,
    /// With the whole log applied.
    pub state: RangeState,
    /// Each node's, if they have any.
    pub locks: Vec<Locks>,
    leader: Node,
    leader_position: usize,
}

impl Replicated {
    /// The node at position `leader` has the lease.
    pub fn led_by(leader: usize, id: u64, policy: &str, nodes: &[Node]) -> Self {
        let state = RangeState::new(RangeId(id));
        let replicas = nodes
            .iter()
            .map(|node| node.open(&state, &Settings::policy(policy)).unwrap())
            .collect();
        let mut range = Self {
            replicas,
            state,
            locks: Vec::new(),
            leader: nodes[leader].clone(),
            leader_position: leader,
        };
        range.commit(&range.leaseholder().acquire(range.leader.range_lease(LEASE)).unwrap(), &[]);
        range
    }

    /// The same, on nodes that are told of locks.
    pub fn with_locks(leader: usize, id: u64, policy: &str, nodes: &[Node]) -> Self {
        let locks = nodes.iter().map(Locks::new).collect();
        let range = Self { locks, ..Self::led_by(leader, id, policy, nodes) };
        range.set_locks(&[]);
        range
    }

    pub fn leaseholder(&self) -> &Range {
        &self.replicas[self.leader_position]
    }

    pub fn set_locks(&self, all: &[Lock<'_>]) {
        self.locks
            .iter()
            .zip(&self.replicas)
            .for_each(|(locks, range)| locks.set(range, &self.state, all));
    }

    /// Applies a command on every node.
    pub fn commit(&mut self, command: &Command, changes: &[LockChange<'_>]) {
        self.commit_on(.., command, changes);
    }

    pub fn commit_on(
        &mut self,
        nodes: impl RangeBounds<usize>,
        command: &Command,
        changes: &[LockChange<'_>],
    ) {
        _ = self.state.apply(command).unwrap();
        self.tell(nodes, changes);
    }

    /// Has the nodes apply the whole log.
    pub fn tell(&self, nodes: impl RangeBounds<usize>, changes: &[LockChange<'_>]) {
        for (node, range) in
            self.replicas.iter().enumerate().filter(|(node, _)| nodes.contains(node))
        {
            match self.locks.get(node) {
                Some(locks) => _ = locks.applied(range, &self.state, changes),
                None => range.applied(&self.state),
            }
        }
    }

    /// A write at the leaseholder's present, which leaves closing to the transport.
    pub fn propose(&self) -> (Timestamp, Command) {
        let write = self.leaseholder().write(self.leader.clock().now()).unwrap();
        (write.timestamp(), write.propose_without_closing().unwrap())
    }

    /// Returns the lock's timestamp.
    pub fn lock(&mut self, key: &[u8], transaction: u128) -> Timestamp {
        let (timestamp, command) = self.propose();
        self.commit(&command, &[LockChange::Taken(Lock { key, transaction, timestamp })]);
        timestamp
    }

    pub fn resolve(&mut self, change: LockChange<'_>) {
        self.commit(&self.leaseholder().resolve_locks().unwrap(), &[change]);
    }

    /// Returns the right side. Neither side has been given its locks.
    pub fn split(&mut self, right: u64) -> Self {
        let (command, before) =
            (self.leaseholder().split(RangeId(right)).unwrap(), self.state.clone());
        let open = |left: &Range| {
            let mut state = before.clone();
            let Ok(Applied::Split(new)) = state.apply(&command) else { panic!("it is a split") };
            (new.state().clone(), left.open_right(new).unwrap())
        };
        let (mut states, replicas): (Vec<_>, _) = self.replicas.iter().map(open).unzip();
        self.commit(&command, &[]);
        Self {
            replicas,
            state: states.remove(0),
            locks: self.locks.clone(),
            leader: self.leader.clone(),
            ..*self
        }
    }

    /// The merged range has not been given its locks.
    pub fn absorb(&mut self, mut right: Self) {
        right.commit(&right.leaseholder().freeze(&self.state).unwrap(), &[]);
        let command = self.leaseholder().merge(&right.state).unwrap();
        let Ok(Applied::Merge(merge)) = self.state.apply(&command) else { panic!("it is a merge") };
        merge.absorb(&right.state).unwrap();
        right.replicas.iter().for_each(Range::remove);
        self.tell(.., &[]);
    }
}
