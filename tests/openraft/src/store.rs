//! One node of the store. Its one Raft group is range 1.

use std::{fmt, io, sync::Arc, time::Duration};

use anyhow::{Context, Result};
// closedts {
use closedts_node::{transport::*, *};
// }
use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, StoredMembership,
    async_runtime::WatchReceiver,
    impls::ProgressResponder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{
        LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, WriteResponderOf,
    },
};
use parking_lot::{Mutex, RwLock};
use rand::seq::IteratorRandom;
use tokio::task::JoinHandle;

use crate::{
    log::Log,
    network::Network,
    versions::{Version, Versions},
};

openraft::declare_raft_types!(pub Types: D = Entry, R = Option<Timestamp>);
pub type Raft = openraft::Raft<Types, Machine>;
pub type Backup = SnapshotOf<Types, Data>;
/// A key and a value, and who waits for them to apply.
type Put = ((String, String), WriteResponderOf<Types>);

/// What the log holds: a key and a value, unless the entry is only closedts's.
#[derive(Clone, Debug)]
pub struct Entry {
    put: Option<(String, String)>,
    // closedts {
    command: Command,
    // }
}

/// What a snapshot holds.
#[derive(Clone)]
pub struct Data {
    applied: Option<LogIdOf<Types>>,
    membership: StoredMembershipOf<Types>,
    versions: Versions,
    // closedts {
    state: RangeState,
    // }
}

/// What outlasts a crash.
#[derive(Clone, Default)]
pub struct Disk {
    log: Log,
    snapshot: Arc<Mutex<Option<Backup>>>,
}

#[derive(Clone)]
pub struct Machine {
    data: Arc<RwLock<Data>>,
    disk: Disk,
    // closedts {
    range: Range,
    // }
}

pub struct Store {
    pub raft: Raft,
    machine: Machine,
    // closedts {
    node: Node,
    keeper: Keeper<Put>,
    keeping: tokio::sync::Mutex<JoinHandle<Option<()>>>,
    _transport: Embedded,
    // }
}

impl Store {
    /// `config` is what a config file gives: this node's address and certificate, and its peers.
    pub async fn start(id: u64, config: Config, disk: Disk, network: Network) -> Result<Self> {
        let backup = disk.snapshot.lock().clone().map(|backup| backup.snapshot);
        let data = backup.unwrap_or_else(Data::new);

        // closedts {
        let (node, driver) = Node::new(NodeId(id), Clock::system(Duration::from_millis(500)));
        let _transport = driver.embed(config)?;
        let range = node.open(&data.state, &Settings::policy("recent"))?;
        let (keeper, duties) = Keeper::new(&node);
        // }

        let machine = Machine { data: Arc::new(RwLock::new(data)), disk: disk.clone(), range };
        let raft =
            Raft::new(id, Arc::new(raft_config()), network, disk.log, machine.clone()).await?;

        // closedts {
        let keeping = keep(keeper.clone(), duties, machine.range.clone(), raft.clone());
        Ok(Self { raft, machine, node, keeper, keeping: tokio::spawn(keeping).into(), _transport })
        // }
    }

    /// Only the leader takes a write. Returns its timestamp.
    pub async fn put(&self, key: &str, value: &str) -> Result<Timestamp> {
        let (responder, response) = ProgressResponder::complete_only();
        // closedts {
        let mut write = self.machine.range.write(self.node.clock().now())?;
        write.move_above(self.machine.data.read().versions.newest(key))?;
        self.keeper.propose(write, ((key.into(), value.into()), responder))?;
        // }
        let timestamp = response.await??.data.context("the lease changed hands")?;
        // closedts {
        self.node.clock().wait_until(timestamp).await;
        // }
        Ok(timestamp)
    }

    /// A follower read: any node serves it from its own data, or refuses.
    pub fn get_at(&self, key: &str, at: Timestamp) -> Result<Option<String>> {
        // closedts {
        self.machine.range.check(&Read::at(at))?;
        // }
        Ok(self.get_unchecked(key, at))
    }

    /// Bounded staleness: the newest that this node can serve, unless that is too old.
    pub fn get_fresh(&self, key: &str, staleness: Duration) -> Result<(Timestamp, Option<String>)> {
        // closedts {
        let at = self.node.negotiate(&[RangeId(1)], self.node.clock().now() - staleness)?;
        // }
        Ok((at, self.get_unchecked(key, at)))
    }

    /// What a store without closedts would answer. It may miss writes.
    pub fn get_unchecked(&self, key: &str, at: Timestamp) -> Option<String> {
        self.machine.data.read().versions.get(key, at)
    }

    /// Every version that this node has.
    pub fn dump(&self) -> Vec<Version> {
        self.machine.data.read().versions.between(Timestamp::NONE, Timestamp::MAX)
    }

    /// A change feed. Each item has a timestamp, and every write after the last item's up to that.
    /// It ends if this node installs a snapshot, and can be resumed.
    pub fn changes(&self, mut after: Timestamp) -> BoxStream<'static, (Timestamp, Vec<Version>)> {
        // closedts {
        let closed = self.node.watch(&[RangeId(1)]).filter_map(async |closed| closed.ok());
        // }
        let data = self.machine.data.clone();
        let batch = move |closed: Timestamp| {
            let until = closed.max(after);
            (until, data.read().versions.between(std::mem::replace(&mut after, until), until))
        };
        closed.map(batch).boxed()
    }

    /// A clean stop, after which no node has to wait for this one's lease.
    pub async fn stop(&self) -> Result<()> {
        // closedts {
        self.keeper.shut_down();
        (&mut *self.keeping.lock().await).await?;
        // }
        Ok(self.raft.shutdown().await?)
    }
}

/// Tells the keeper who leads, and does its duties, until it or Raft stops.
// closedts {
async fn keep(keeper: Keeper<Put>, mut todo: Duties<Put>, range: Range, raft: Raft) -> Option<()> {
    let (mut news, own) = (raft.server_metrics(), *raft.node_id());
    loop {
        keeper.set_leader(&range, news.borrow_watched().current_leader.map(NodeId));
        tokio::select! {
            changed = news.changed() => changed.ok()?,
            duty = todo.next() => match duty? {
                Duty::Propose(command, request) => {
                    let (put, responder) = request.unzip();
                    raft.client_write_ff(Entry { put, command }, responder).await.ok()?;
                }
                Duty::StepDown(_) => {
                    let other = raft.voter_ids().filter(|&id| id != own).choose(&mut rand::rng());
                    raft.trigger().transfer_leader(other.unwrap_or(own)).await.ok()?;
                }
                Duty::Record(_) => unreachable!("no node uses a shared lease"),
            }
        }
    }
}
// }

impl Data {
    fn new() -> Self {
        // closedts {
        let state = RangeState::new(RangeId(1));
        // }
        let (membership, versions) = (StoredMembership::default(), Versions::default());
        Self { applied: None, membership, versions, state }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Data;
    type SnapshotBuilder = Self;

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (data, mut written) = (&mut *self.data.write(), None);
            data.applied = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    data.membership = StoredMembership::new(data.applied, members)
                }
                EntryPayload::Normal(entry) => {
                    // closedts {
                    if let Ok(Applied::Write(at)) = data.state.apply(&entry.command) {
                        written = entry.put.map(|(key, value)| data.versions.put(key, at, value));
                    }
                    self.range.applied(&data.state);
                    // }
                }
            }
            responder.into_iter().for_each(|responder| responder.send(written));
        }
        Ok(())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        new: Data,
    ) -> io::Result<()> {
        *self.disk.snapshot.lock() = Some(Backup { meta: meta.clone(), snapshot: new.clone() });
        // closedts {
        let installing = self.range.begin_snapshot();
        // }
        *self.data.write() = new;
        // closedts {
        installing.finish(&self.data.read().state);
        // }
        Ok(())
    }

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let data = self.data.read();
        Ok((data.applied, data.membership.clone()))
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Backup>> {
        Ok(self.disk.snapshot.lock().clone())
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Data;

    async fn build_snapshot(&mut self) -> io::Result<Backup> {
        let data = self.data.read();
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: data.applied,
            last_membership: data.membership.clone(),
        };
        Ok(self.disk.snapshot.lock().insert(Backup { meta, snapshot: data.clone() }).clone())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.put)
    }
}

fn raft_config() -> openraft::Config {
    openraft::Config {
        election_timeout_min: 300,
        election_timeout_max: 600,
        max_in_snapshot_log_to_keep: 0,
        ..Default::default()
    }
}
