//! A toy store on the library's test cluster. Its logs commit at once, and its keepers hold the leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use closedts_node::{
    Command, Duties, Duty, Keeper, LeaseRecord, Leases, Node, NodeId, Range, RangeId, RangeState,
    Settings, Timestamp, Unavailable, testing::Cluster,
};

/// A message takes one step, and so does a commit.
const STEP: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(30);

/// Nodes 1 to 3, each with a replica of every range.
pub struct Toy {
    pub cluster: Cluster,
    /// The logs take no proposal.
    pub drops_proposals: bool,
    /// Nodes that apply nothing to their ranges.
    pub stuck: BTreeSet<u64>,
    /// How many commands and lease requests the keepers have handed out.
    pub proposals: usize,
    /// The nodes that have been asked to step down.
    pub stepped_down: Vec<u64>,
    leases: Leases,
    settings: Settings,
    hosts: BTreeMap<u64, Host>,
    /// Each range's leader and log.
    logs: BTreeMap<u64, (Option<u64>, Vec<Command>)>,
    records: Vec<LeaseRecord>,
}

struct Host {
    node: Node,
    keeper: Keeper<()>,
    duties: Duties<()>,
    /// Each with how much of the log it has applied.
    replicas: BTreeMap<u64, (Range, RangeState, usize)>,
}

impl Toy {
    /// Node 1 leads ranges 1 to `ranges`, and can write to them.
    pub fn new(leases: Leases, policy: &str, ranges: u64) -> Self {
        let mut toy = Self {
            cluster: Cluster::new(3),
            drops_proposals: false,
            stuck: BTreeSet::new(),
            proposals: 0,
            stepped_down: Vec::new(),
            leases,
            settings: Settings::policy(policy),
            hosts: BTreeMap::new(),
            logs: (1..=ranges).map(|range| (range, (Some(1), Vec::new()))).collect(),
            records: (1..=3).map(|id| LeaseRecord::new(NodeId(id))).collect(),
        };
        toy.cluster.nodes().into_iter().for_each(|node| toy.start(node));
        toy.until_writable(1);
        toy.run(Duration::from_secs(1));
        toy
    }

    pub fn node(&self, id: u64) -> &Node {
        &self.hosts[&id].node
    }

    pub fn keeper(&self, id: u64) -> &Keeper<()> {
        &self.hosts[&id].keeper
    }

    /// The node's replica of range 1.
    pub fn range(&self, id: u64) -> &Range {
        &self.hosts[&id].replicas[&1].0
    }

    pub fn state(&self, id: u64) -> &RangeState {
        &self.hosts[&id].replicas[&1].1
    }

    /// For range 1, as every node hears.
    pub fn elect(&mut self, leader: Option<u64>) {
        self.elect_for(1, leader);
    }

    pub fn elect_for(&mut self, range: u64, leader: Option<u64>) {
        self.logs.get_mut(&range).unwrap().0 = leader;
        for Host { keeper, replicas, .. } in self.hosts.values() {
            replicas
                .get(&range)
                .inspect(|replica| keeper.set_leader(&replica.0, leader.map(NodeId)));
        }
    }

    /// Writes to range 1 at the node's present.
    pub fn write(&self, id: u64) -> Result<Timestamp, Unavailable> {
        let write = self.range(id).write(self.node(id).clock().now())?;
        let timestamp = write.timestamp();
        self.keeper(id).propose(write, ()).map(|()| timestamp)
    }

    /// Puts a command of the store's own making in its log.
    pub fn commit(&mut self, command: Command) {
        self.logs.get_mut(&command.range().0).unwrap().1.push(command);
    }

    pub fn remove_replica(&mut self, id: u64) {
        self.hosts.get_mut(&id).unwrap().replicas.remove(&1).unwrap().0.remove();
    }

    pub fn crash(&mut self, id: u64) {
        self.hosts.remove(&id);
        self.cluster.crash(id);
    }

    /// Shuts the keeper down first. Returns how long that took.
    pub fn stop(&mut self, id: u64) -> Duration {
        self.keeper(id).shut_down();
        let took = self.until("the keeper ends", |toy| toy.hosts[&id].duties.have_ended());
        self.crash(id);
        took
    }

    /// It replays its logs from the start.
    pub fn restart(&mut self, id: u64) {
        self.start(self.cluster.restart(id));
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.cluster.now() + time;
        self.until("time passes", |toy| toy.cluster.now() >= end);
    }

    /// How long until the node can write to range 1.
    #[track_caller]
    pub fn until_writable(&mut self, id: u64) -> Duration {
        self.until("it is writable", |toy| toy.write(id).is_ok())
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) -> Duration {
        let start = self.cluster.now();
        while !condition(self) {
            assert!(self.cluster.now() < start + PATIENCE, "not within {PATIENCE:?}: {what}");
            self.step();
        }
        self.cluster.now().since(start)
    }

    fn start(&mut self, node: Node) {
        let (keeper, duties) = Keeper::with_leases(&node, self.leases);
        let open = |(&id, (leader, _)): (&u64, &(Option<u64>, _))| {
            let state = RangeState::new(RangeId(id));
            let range = node.open(&state, &self.settings).unwrap();
            keeper.set_leader(&range, leader.map(NodeId));
            (id, (range, state, 0))
        };
        let replicas = self.logs.iter().map(open).collect();
        self.hosts.insert(node.id().0, Host { node, keeper, duties, replicas });
    }

    fn step(&mut self) {
        self.apply();
        for id in Vec::from_iter(self.hosts.keys().copied()) {
            while let Some(duty) = self.hosts.get_mut(&id).unwrap().duties.try_next() {
                self.do_duty(id, duty);
            }
        }
        self.cluster.advance(STEP);
    }

    fn do_duty(&mut self, id: u64, duty: Duty<()>) {
        match duty {
            Duty::Propose(command, _) => {
                self.proposals += 1;
                if self.logs[&command.range().0].0 == Some(id) && !self.drops_proposals {
                    self.commit(command);
                }
            }
            Duty::Record(request) => {
                self.proposals += 1;
                _ = self.records[request.holder().0 as usize - 1].apply(&request);
            }
            Duty::StepDown(range) if self.logs[&range.0].0 == Some(id) => {
                self.stepped_down.push(id);
                self.elect_for(range.0, Some(id % 3 + 1));
            }
            Duty::StepDown(_) => {}
        }
    }

    fn apply(&mut self) {
        for (id, Host { node, replicas, .. }) in &mut self.hosts {
            self.records.iter().for_each(|record| node.observe(record));
            for (range, state, applied) in
                replicas.values_mut().filter(|_| !self.stuck.contains(id))
            {
                for command in &self.logs[&range.id().0].1[*applied..] {
                    if state.apply(command).is_ok() {
                        node.audit(command);
                    }
                    range.applied(state);
                    *applied += 1;
                }
            }
        }
    }
}
