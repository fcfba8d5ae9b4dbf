//! The one thread that runs every Raft group, and commits all their writes together.

mod apply;
mod chores;
mod duties;
mod group;
mod locks;
mod log;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use closedts_node::{
    ClockStatus, Command, Duty, Keeper, LeaseRecord, LeaseRequest, Locks, Node, NodeId, RangeId,
    RangeState, Timestamp,
};
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use redb::{Database, WriteTransaction};
use serde::{Deserialize, Serialize};

use self::group::Group;
use crate::{
    disk::{self, Descriptor, END, Image, Lock, Machine, View},
    protocol::{Change, RangeStatus, Request, Response, Status, TransactionStep},
    requests::refusal,
    transport::Transport,
};

/// The Raft group that holds every node's lease record.
const LEASES: RangeId = RangeId(0);
const TICK: Duration = Duration::from_millis(25);
const EVENTS_PER_COMMIT: usize = 1024;

pub type Reply = SyncSender<Response>;

pub enum Event {
    Raft(RangeId, Message),
    Duty(Duty<Entry>),
    Change(String, Change, Reply),
    Status(Reply),
}

/// What a Raft entry holds.
#[derive(Serialize, Deserialize)]
enum Payload {
    Lease(LeaseRequest),
    Command { id: u64, command: Command, data: Data },
}

/// The store's own part of a command.
#[derive(Default, Serialize, Deserialize)]
pub enum Data {
    Put {
        key: String,
        value: String,
        local_timestamp: Timestamp,
    },
    Lock {
        account: String,
        lock: Lock,
    },
    Resolve {
        account: String,
        transaction: u64,
        step: TransactionStep,
    },
    Split {
        key: String,
    },
    /// The frozen right side, whole. Each replica catches up on it from here.
    Merge(Box<Image>),
    #[default]
    None,
}

/// What the store gives its keeper with a command, and gets back to propose.
#[derive(Default)]
pub struct Entry {
    pub data: Data,
    /// The engine's own proposals have no client.
    pub reply: Option<Reply>,
}

/// Runs once the batch is durable and visible.
type AfterCommit = Box<dyn FnOnce(&mut Engine) -> Result<()>>;

pub struct Engine {
    node: Node,
    database: Arc<Database>,
    transport: Transport,
    size: u64,
    keeper: Keeper<Entry>,
    /// None only to show that the checker notices.
    locks: Option<Locks>,
    next_chores: Instant,
    groups: BTreeMap<RangeId, Group>,
    /// Who waits for each proposal.
    clients: BTreeMap<u64, (Command, Reply)>,
    after_commit: Vec<AfterCommit>,
    range_messages: u64,
}

impl Engine {
    pub fn open(
        node: Node,
        database: Arc<Database>,
        nodes: &[SocketAddr],
        keeper: Keeper<Entry>,
        locks: Option<Locks>,
    ) -> Result<Self> {
        let mut engine = Self {
            node,
            database,
            transport: Transport::new(nodes),
            size: nodes.len() as u64,
            keeper,
            locks,
            next_chores: Instant::now(),
            groups: BTreeMap::new(),
            clients: BTreeMap::new(),
            after_commit: Vec::new(),
            range_messages: 0,
        };
        engine.commit(|_, batch| disk::create_tables(batch))?;
        let stored = View::of(&engine.database)?.machines()?;
        let machines = if stored.is_empty() { first_machines(engine.size) } else { stored };
        engine.commit(|engine, batch| {
            for (id, machine) in machines {
                engine.announce(&machine);
                engine.add_group(batch, id, machine)?;
            }
            Ok(())
        })?;
        Ok(engine)
    }

    pub fn run(mut self, events: Receiver<Event>) -> Result<()> {
        let mut next_tick = Instant::now();
        loop {
            let first = events.recv_timeout(next_tick.saturating_duration_since(Instant::now()));
            for event in first.into_iter().chain(events.try_iter().take(EVENTS_PER_COMMIT)) {
                self.handle(event)?;
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.tick()?;
            }
            self.run_ready_groups()?;
            self.tell_leaders();
        }
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Raft(id, message) if message.msg_type == MessageType::MsgSnapshot => {
                // It is installed before any other range can change shape.
                if self.may_install(id, &postcard::from_bytes(&message.get_snapshot().data)?) {
                    self.groups.entry(id).and_modify(|group| group.step(message));
                    self.commit(|engine, batch| engine.run_group(batch, id))?;
                }
            }
            Event::Raft(id, message) => {
                _ = self.groups.entry(id).and_modify(|group| group.step(message))
            }
            Event::Duty(duty) => self.do_duty(duty)?,
            Event::Change(key, change, reply) => {
                if let Err(error) = self.change(key, change, reply.clone()) {
                    _ = reply.try_send(refusal(error));
                }
            }
            Event::Status(reply) => _ = reply.try_send(Response::Status(self.status())),
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.do_chores()?;
        self.groups.values_mut().for_each(Group::tick);
        Ok(())
    }

    fn run_ready_groups(&mut self) -> Result<()> {
        while self.groups.values().any(Group::has_ready) {
            let ids: Vec<_> = self.groups.keys().copied().collect();
            self.commit(|engine, batch| {
                ids.into_iter().try_for_each(|id| engine.run_group(batch, id))
            })?;
        }
        Ok(())
    }

    fn run_group(&mut self, batch: &WriteTransaction, id: RangeId) -> Result<()> {
        let Some(mut ready) = self.groups.get_mut(&id).and_then(Group::ready) else {
            return Ok(());
        };
        self.send(id, ready.take_messages())?;
        if !ready.snapshot().is_empty() {
            self.install(batch, id, postcard::from_bytes(&ready.snapshot().data)?)?;
        }
        for entry in ready.take_committed_entries() {
            if !entry.data.is_empty() {
                self.apply(batch, id, postcard::from_bytes(&entry.data)?)?;
            }
            let machine = &mut self.group(id).machine;
            (machine.index, machine.term) = (entry.index, entry.term);
        }
        self.group(id).save(batch, &ready)?;
        self.after_commit(move |engine| {
            engine.send(id, ready.take_persisted_messages())?;
            engine.groups.entry(id).and_modify(|group| group.advance(ready));
            Ok(())
        });
        Ok(())
    }

    fn commit(
        &mut self,
        fill: impl FnOnce(&mut Self, &WriteTransaction) -> Result<()>,
    ) -> Result<()> {
        let batch = self.database.begin_write()?;
        fill(self, &batch)?;
        batch.commit()?;
        std::mem::take(&mut self.after_commit).into_iter().try_for_each(|step| step(self))
    }

    fn after_commit(&mut self, step: impl FnOnce(&mut Self) -> Result<()> + 'static) {
        self.after_commit.push(Box::new(step));
    }

    fn send(&mut self, range: RangeId, messages: Vec<Message>) -> Result<()> {
        for message in messages {
            self.range_messages += u64::from(range != LEASES);
            let (clock, bytes) = (self.node.clock().now(), message.write_to_bytes()?);
            self.transport.send(message.to, Request::Raft { range, clock, message: bytes });
        }
        Ok(())
    }

    fn add_group(&mut self, batch: &WriteTransaction, id: RangeId, machine: Machine) -> Result<()> {
        let group =
            Group::open(batch, self.database.clone(), (self.node.id(), self.size), id, machine)?;
        self.groups.insert(id, group);
        Ok(())
    }

    fn group(&mut self, id: RangeId) -> &mut Group {
        self.groups.get_mut(&id).expect("the group is running")
    }

    fn ranges(&self) -> impl Iterator<Item = &Descriptor> {
        self.groups.values().filter_map(|group| group.machine.range.as_ref())
    }

    fn status(&self) -> Status {
        let describe = |range: &Descriptor| RangeStatus {
            id: range.id(),
            start: range.start.clone(),
            policy: range.policy.clone(),
            leaseholder: range.state.lease().map(|lease| lease.holder()),
            closed: self.node.range(range.id()).map(|range| range.closed()).unwrap_or_default(),
        };
        let mut ranges: Vec<_> = self.ranges().map(describe).collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        let clock_is_sound = self.node.status().clock == ClockStatus::default();
        Status { ranges, range_messages: self.range_messages, clock_is_sound }
    }
}

/// Keys that start with `global/` have the lead policy, and all others the lag policy.
fn first_machines(size: u64) -> Vec<(RangeId, Machine)> {
    let spans = [
        ("", "global/", "regional"),
        ("global/", "global0", "global"),
        ("global0", END, "regional"),
    ];
    let ranges = (1..).zip(spans).map(|(id, (start, end, policy))| {
        let (next, state) = ((end != END).then_some(RangeId(id + 1)), RangeState::new(RangeId(id)));
        let range = Descriptor {
            start: start.into(),
            end: end.into(),
            next,
            policy: policy.into(),
            state,
            locks: BTreeMap::new(),
        };
        (RangeId(id), new_machine(Some(range)))
    });
    let leases = (1..=size).map(|node| LeaseRecord::new(NodeId(node))).collect();
    ranges.chain([(LEASES, Machine { leases, ..new_machine(None) })]).collect()
}

/// A group's log starts after index 1, so a node that lacks the group is sent a snapshot.
fn new_machine(range: Option<Descriptor>) -> Machine {
    Machine { index: 1, term: 1, leases: Vec::new(), range }
}
