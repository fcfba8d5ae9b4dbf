//! A whole cluster in one thread, driven by one seed.
//!
//! The node library with its keeper, the sender, the codec and the table are the real ones. The store around them
//! is a toy: a range's log is a list, and a replica's data is how many of each key's writes it has.
//! Half of the seeds cut work into tiny batches and frames, and a third of the hosts embed their
//! transport. A failed check panics.

mod admin;
mod clients;
mod clocks;
mod heal;
mod keepers;
mod ledger;
mod log;
mod on_request;
mod oracle;
mod transactions;

use std::{
    collections::BTreeMap,
    ops::{Range as Span, RangeInclusive},
    time::Duration,
};

use closedts_node::{
    Command, LeaseRecord, LeaseRequest, Locks, Node, NodeId, Range, RangeId, RangeState, Read,
    Settings, Snapshot, Timestamp,
};
use closedts_wire::{PeerMessage, Sizes};
use rand::{RngExt, SeedableRng, distr::weighted::WeightedIndex, rngs::Xoshiro256PlusPlus};

use self::{
    clients::{Acknowledgement, Evaluating, Reader},
    clocks::{ClockError, ClockFaults},
    keepers::Keeping,
    ledger::Ledger,
    on_request::Asking,
    oracle::Oracle,
    transactions::{Account, Feed, Step, Sum, Transaction},
};
use crate::{
    network::{Mode, Network},
    pipeline::tiny_sizes,
    promise::{GLOBAL, REGIONAL},
};

const KEYS: usize = 6;
const STEPS: usize = 4200;
const MAX_OFFSET: Duration = Duration::from_millis(600);
const LONGEST_LEAD: Duration = Duration::from_millis(2500);
const LONGEST_LEASE: Duration = Duration::from_secs(7);

/// How often each event and fault really happened.
pub type Counts = BTreeMap<&'static str, u64>;

/// One host's move, its usual weight, and whether a seed may leave it out.
type Move = (fn(&mut World, usize), u32, bool);

const MOVES: &[Move] = &[
    (World::pass_time, 60, false),
    (World::commit_next, 30, true),
    (World::replicate_next, 100, false),
    (World::apply_some, 60, false),
    (World::tick, 70, false),
    (World::tick_in_part, 60, true),
    (World::do_duties, 120, false),
    (World::elect, 4, true),
    (World::hear_of_leaders, 40, false),
    (World::relay_message, 60, false),
    (World::shut_down, 1, true),
    (World::commit_lease_request, 30, false),
    (World::observe_leases, 40, false),
    (World::reconnect, 20, false),
    (World::start_write, 60, false),
    (World::finish_write, 90, false),
    (World::start_read, 50, true),
    (World::continue_read, 120, false),
    (World::start_request, 25, true),
    (World::continue_request, 70, false),
    (World::transact, 50, false),
    (World::resolve_lock, 60, false),
    (World::sum_accounts, 25, false),
    (World::follow_feed, 25, false),
    (World::snapshot, 10, false),
    (World::resend, 10, true),
    (World::audit, 20, false),
    (World::transfer, 8, true),
    (World::split, 8, true),
    (World::merge, 40, true),
    (World::call_off_merge, 6, true),
    (World::reconfigure, 6, true),
    (World::mangle_proposal, 15, true),
    (World::remove_replica, 2, true),
    (World::compare_clocks, 150, false),
    (World::skew_clock, 6, true),
    (World::upset_clock, 4, true),
    (World::ask_too_far_ahead, 3, true),
    (World::hear_clock, 3, true),
    (World::change_offsets, 2, true),
    (World::restart_node, 1, true),
    (World::break_something, 4, true),
    (World::stall, 3, true),
];

struct World {
    rng: Xoshiro256PlusPlus,
    now: Timestamp,
    clock_faults: ClockFaults,
    clock_errors: Vec<ClockError>,
    carry_closed: bool,
    /// Whether a range's followers may leave out a node that has a replica.
    partial_followers: bool,
    has_transactions: bool,
    /// Whether the stores have timestamp caches of their own.
    has_own_caches: bool,
    network: Network,
    stores: Vec<Store>,
    logs: BTreeMap<RangeId, Vec<LogEntry>>,
    /// Each range that exists, with all of its log applied.
    latest: BTreeMap<RangeId, Data>,
    /// The last state of each range that was merged away.
    merged: BTreeMap<RangeId, RangeState>,
    records: Vec<LeaseRecord>,
    proposals: Vec<LogEntry>,
    lease_requests: Vec<LeaseRequest>,
    /// The host that leads each range's log, if any does. The log takes proposals from all of them.
    leaders: BTreeMap<RangeId, Option<usize>>,
    /// Each with the host that sent it.
    messages: Vec<(usize, PeerMessage)>,
    next_id: u64,
    transactions: Vec<Transaction>,
    oracle: Oracle,
    ledger: Ledger,
    counts: Counts,
}

#[derive(Default)]
struct Store {
    keeping: Option<Keeping>,
    replicas: BTreeMap<RangeId, Replica>,
    evaluating: Vec<Evaluating>,
    proposed: Vec<LogEntry>,
    acknowledgements: Vec<Acknowledgement>,
    readers: Vec<Reader>,
    asking: Vec<Asking>,
    locks: Option<Locks>,
    sum: Option<Sum>,
    feed: Option<Feed>,
    /// The newest read of each key that it has served as leaseholder.
    cache: [Timestamp; KEYS],
    /// Until then it applies and renews nothing.
    paused_until: Timestamp,
    /// Until then it takes no frames from the other sidecars.
    stalled_until: Timestamp,
}

struct Replica {
    range: Range,
    data: Data,
    installing: Option<(Snapshot, Data)>,
    closed_before: Timestamp,
    /// A position among the network's offsets.
    policy: usize,
}

/// What a replica keeps on disk.
#[derive(Clone)]
struct Data {
    state: RangeState,
    span: Span<usize>,
    applied: usize,
    writes: [usize; KEYS],
    accounts: [Account; KEYS],
}

/// The store's part of a write that goes through the keeper.
struct Put {
    key: usize,
    local_timestamp: Timestamp,
    moved: bool,
}

#[derive(Clone)]
struct LogEntry {
    id: u64,
    command: Command,
    /// The key that it writes, or splits at.
    key: usize,
    local_timestamp: Timestamp,
    /// Whether it is a write that was moved, and so must have its timestamp to itself.
    moved: bool,
    step: Option<Step>,
    /// What to count if it applies.
    event: Option<&'static str>,
}

/// Runs one seed. Returns what happened, and a digest of every answer that a read got.
pub fn run(seed: u64) -> (Counts, u64) {
    let mut world = World::new(seed);
    let weight =
        |&(_, usual, optional): &Move| usual * world.rng.random_range(u32::from(!optional)..4);
    let weights = WeightedIndex::new(MOVES.iter().map(weight).collect::<Vec<_>>()).unwrap();
    for _ in 0..STEPS {
        let (host, (step, ..)) = (world.any_host(), MOVES[world.rng.sample(&weights)]);
        step(&mut world, host);
        world.read_at_the_edge(host);
        world.check_clock(host);
        world.network.check_invariants();
    }
    world.heal();
    world.counts.insert("group stopped by its lease", world.network.groups_stopped);
    (world.counts, world.oracle.digest)
}

/// Runs the seeds, and adds up their counts. A failure names its seed.
pub fn run_all(seeds: impl Iterator<Item = u64>) -> Counts {
    let mut total = Counts::new();
    for seed in seeds {
        let Ok((counts, _)) = std::panic::catch_unwind(|| run(seed)) else {
            panic!(
                "seed {seed} failed; replay it with `cargo run -p closedts-tests --bin sim -- 1 {seed}`"
            );
        };
        counts.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    total
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let size = rng.random_range(3..=5);
        let (id, mut records) = (RangeId(0), Vec::new());
        records.extend((0..size).map(|host| LeaseRecord::new(NodeId(host as u64))));
        let first = Data {
            state: RangeState::new(id),
            span: 0..KEYS,
            applied: 0,
            writes: [0; KEYS],
            accounts: Default::default(),
        };
        let now = Timestamp::NONE + Duration::from_secs(10_000);
        let clock_faults = match rng.random_range(0..4) {
            0 => ClockFaults::Undetected,
            1 => ClockFaults::Pauses,
            _ => ClockFaults::Steps,
        };
        let steady_from = (clock_faults != ClockFaults::Undetected).then_some(now);
        let is_tiny = rng.random();
        let sizes = if is_tiny { tiny_sizes(|| rng.random_range(1..=4)) } else { Sizes::default() };
        let mode = |_| if rng.random_ratio(1, 3) { Mode::Embedded } else { Mode::Sidecar };
        let modes: Vec<_> = (0..size).map(mode).collect();
        let mut world = Self {
            now,
            clock_faults,
            clock_errors: (0..size).map(|_| ClockError::default()).collect(),
            carry_closed: rng.random(),
            partial_followers: rng.random_ratio(1, 4),
            has_transactions: rng.random(),
            has_own_caches: rng.random_ratio(1, 3),
            network: Network::mixed(NodeId(0), &modes, sizes, MAX_OFFSET, steady_from),
            stores: (0..size).map(|_| Store::default()).collect(),
            logs: [(id, Vec::new())].into(),
            latest: [(id, first.clone())].into(),
            merged: BTreeMap::new(),
            records,
            proposals: Vec::new(),
            lease_requests: Vec::new(),
            leaders: BTreeMap::new(),
            messages: Vec::new(),
            next_id: 0,
            transactions: Vec::new(),
            oracle: Oracle::default(),
            ledger: Ledger::default(),
            counts: Counts::new(),
            rng,
        };
        world.change_offsets(0);
        world.pass_time(0);
        (0..size).for_each(|host| world.start_store(host));
        (0..size).for_each(|host| world.open(host, first.clone()));
        world
    }

    fn change_offsets(&mut self, _: usize) {
        let (lag, lead) = (
            self.millis(0..=2000).as_nanos() as i64,
            self.millis(0..=LONGEST_LEAD.as_millis() as u64).as_nanos() as i64,
        );
        self.network.offsets = vec![(REGIONAL, -lag), (GLOBAL, lead)];
        self.count("lag and lead changed");
    }

    fn tick(&mut self, host: usize) {
        let replies = self.network.close(host).len();
        self.count(if replies > 1 { "tick with several replies" } else { "tick" });
        for to in 0..self.stores.len() {
            if self.stores[to].stalled_until <= self.now && self.rng.random_ratio(3, 4) {
                self.deliver_some(host, to);
            }
        }
    }

    /// Mostly all that waits. Otherwise a few frames, so that the next tick falls within a catch-up.
    fn deliver_some(&mut self, from: usize, to: usize) {
        if self.rng.random_ratio(3, 4) {
            self.network.flush(from, to);
            return self.read_at_the_edge(to);
        }
        for _ in 0..self.rng.random_range(1..=4) {
            self.network.deliver(from, to);
            self.network.follow(to);
            self.read_at_the_edge(to);
        }
    }

    /// One stage of a tick, so that anything can happen between two stages.
    fn tick_in_part(&mut self, host: usize) {
        let from = self.any_host();
        match self.rng.random_range(0..7) {
            0 => self.network.begin_tick(host),
            1 => _ = self.network.answer(host),
            2 => self.network.publish(host),
            3 if self.stores[host].stalled_until <= self.now => {
                _ = self.network.deliver(from, host)
            }
            4 if self.network.catch_up_stream(from, host) => self.count("catch-up frame, stream"),
            5 if self.network.catch_up_follow(host) => self.count("catch-up frame, Follow"),
            _ => _ = self.network.follow(host),
        }
    }

    /// No promise is ever broken here, so any alarm is a false one.
    fn audit(&mut self, host: usize) {
        assert_eq!(self.network.audit(host).recent.front(), None, "the auditor raised an alarm");
    }

    fn stall(&mut self, host: usize) {
        let until = self.now + self.millis(1000..=10_000);
        if self.rng.random() {
            self.stores[host].stalled_until = until;
            self.count("streams stalled");
        } else {
            self.stores[host].paused_until = until;
            self.count("node paused");
        }
    }

    fn break_something(&mut self, host: usize) {
        let (to, what) = (self.any_host(), self.rng.random_range(0..3));
        let happened = match what {
            0 => self.network.disconnect(host, to),
            1 => self.network.detach(host),
            _ => {
                self.audit(host);
                self.network.restart_sidecar(host)
            }
        };
        if happened {
            self.count(["stream broken", "store detached", "sidecar restarted"][what]);
        }
    }

    fn reconnect(&mut self, host: usize) {
        self.network.attach(host);
        (0..self.stores.len()).for_each(|to| self.network.connect(host, to));
    }

    fn restart_node(&mut self, host: usize) {
        self.audit(host);
        let Store { replicas, .. } = std::mem::take(&mut self.stores[host]);
        self.start_node_anew(host);
        self.start_store(host);
        for replica in replicas.into_values() {
            self.open(host, replica.installing.map_or(replica.data, |(_, whole)| whole));
        }
        self.count("node restarted");
    }

    fn start_store(&mut self, host: usize) {
        self.start_keeper(host);
        self.stores[host].locks = self.has_transactions.then(|| Locks::new(&self.node(host)));
        if self.has_own_caches {
            self.node(host).use_own_timestamp_cache();
        }
    }

    /// Reads every key at the newest timestamp that the host says it can serve.
    fn read_at_the_edge(&mut self, host: usize) {
        let mut served = 0;
        for Replica { range, data, installing, closed_before, .. } in
            self.stores[host].replicas.values_mut()
        {
            let closed = range.closed();
            assert!(
                installing.is_some() || closed >= *closed_before,
                "the closed timestamp of {range:?} went down"
            );
            *closed_before = closed.max(*closed_before);
            if let Ok(resolved) = range.check(&Read::at(Timestamp(1))) {
                data.span
                    .clone()
                    .for_each(|key| _ = self.ledger.passed(key, resolved, data.accounts[key].rows));
            }
            if range.ignoring_locks().check(&Read::at(closed)).is_ok() {
                data.span.clone().for_each(|key| self.oracle.served(key, closed, data.writes[key]));
                served += data.span.len() as u64;
            }
        }
        let event = match self.network.hosts[host].mode {
            Mode::Sidecar => "follower read",
            Mode::Embedded => "follower read, embedded",
        };
        *self.counts.entry(event).or_default() += served;
    }

    fn open(&mut self, host: usize, data: Data) {
        let (policy, settings) = self.any_settings();
        let range = self.node(host).open(&data.state, &settings).unwrap();
        let id = range.id();
        self.stores[host].replicas.insert(id, Replica::new(range, data, policy));
        self.set_locks(host, id, false);
    }

    fn any_settings(&mut self) -> (usize, Settings) {
        let policy = usize::from(self.rng.random_ratio(1, 3));
        let nodes = (0..self.stores.len() as u64).map(NodeId);
        let followers = nodes.filter(|_| !self.partial_followers || self.rng.random());
        (policy, Settings::policy(self.network.offsets[policy].0).followers(followers))
    }

    /// One of the host's replicas, unless it is paused or has none.
    fn any_replica(&mut self, host: usize) -> Option<(Range, Data)> {
        let store = Some(&self.stores[host]).filter(|store| store.paused_until <= self.now)?;
        let replica = store.replicas.values().nth(pick(&mut self.rng, store.replicas.len())?)?;
        Some((replica.range.clone(), replica.data.clone()))
    }

    /// A replica that holds its lease, on any host.
    fn any_leaseholder(&mut self) -> Option<(usize, Range, Data)> {
        let id = *self.latest.keys().nth(pick(&mut self.rng, self.latest.len())?)?;
        let host = self.latest[&id].state.lease()?.holder().0 as usize;
        let Replica { range, data, .. } = self.stores[host].replicas.get(&id)?;
        Some((host, range.clone(), data.clone()))
    }

    /// A host that has this kind of work, if any has.
    fn busy_host(&mut self, has_work: fn(&Store) -> bool) -> usize {
        let (first, size) = (self.any_host(), self.stores.len());
        (first..first + size)
            .map(|host| host % size)
            .find(|&host| has_work(&self.stores[host]))
            .unwrap_or(first)
    }

    fn any_host(&mut self) -> usize {
        self.rng.random_range(0..self.stores.len())
    }

    fn node(&self, host: usize) -> Node {
        self.network.hosts[host].node.clone()
    }

    fn millis(&mut self, span: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.rng.random_range(span))
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }
}

impl Replica {
    fn new(range: Range, data: Data, policy: usize) -> Self {
        Self { range, data, installing: None, closed_before: Timestamp::NONE, policy }
    }
}

fn pick(rng: &mut impl RngExt, count: usize) -> Option<usize> {
    (count > 0).then(|| rng.random_range(0..count))
}

fn take_any<T>(rng: &mut impl RngExt, items: &mut Vec<T>) -> Option<T> {
    pick(rng, items.len()).map(|index| items.remove(index))
}
