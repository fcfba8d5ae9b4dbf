//! Starts and stops nodes on loopback, as an operator would.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use closedts_node::{
    NodeId, Timestamp,
    transport::{Config, Policy, Tls},
};
use openraft::{BasicNode, ChangeMembers};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{
    network::Network,
    store::{Disk, Store},
};

/// How far behind the clock followers can read. The default is 3 s.
pub const LAG: Duration = Duration::from_millis(200);
/// Three for the first nodes, and a spare.
const MACHINES: u64 = 4;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    authority: CertifiedIssuer<'static, KeyPair>,
    network: Network,
    machines: BTreeMap<u64, (SocketAddr, Disk)>,
    running: Mutex<BTreeMap<u64, Arc<Store>>>,
}

impl Cluster {
    /// Nodes 1, 2 and 3.
    pub async fn start() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "example authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let sockets = (1..=MACHINES)
            .map(|_| UdpSocket::bind("127.0.0.1:0"))
            .collect::<Result<Vec<_>, _>>()?;
        let machine =
            |(id, free): (u64, UdpSocket)| Ok((id, (free.local_addr()?, Disk::default())));
        let machines = (1..).zip(sockets).map(machine).collect::<Result<_>>()?;
        let cluster =
            Self { authority, network: Network::default(), machines, running: Mutex::default() };
        let members = BTreeMap::from([1, 2, 3].map(|id| (id, BasicNode::default())));
        for &id in members.keys() {
            cluster.start_node(id).await?;
        }
        cluster.node(1)?.raft.initialize(members).await?;
        Ok(cluster)
    }

    pub fn node(&self, id: u64) -> Result<Arc<Store>> {
        self.running.lock().get(&id).cloned().with_context(|| format!("node {id} is down"))
    }

    /// Waits until Raft has one.
    pub async fn leader(&self) -> Result<u64> {
        retry(async || {
            let running = self.running.lock();
            let leader = running.iter().find(|(_, store)| store.raft.is_leader());
            leader.map(|(&id, _)| id).context("there is no leader")
        })
        .await
    }

    /// Writes at whichever node leads, and tries again until that works.
    pub async fn put(&self, key: &str, value: &str) -> Result<Timestamp> {
        retry(async || self.node(self.leader().await?)?.put(key, value).await).await
    }

    pub async fn move_leader(&self, to: u64) -> Result<()> {
        retry(async || {
            let leader = self.leader().await?;
            if leader != to {
                self.node(leader)?.raft.trigger().transfer_leader(to).await?;
                self.node(to)?
                    .raft
                    .wait(Some(Duration::from_secs(1)))
                    .current_leader(to, "")
                    .await?;
            }
            Ok(())
        })
        .await
    }

    /// Every node takes a snapshot, and drops its log up to there.
    pub async fn compact(&self) -> Result<()> {
        let stores = Vec::from_iter(self.running.lock().values().cloned());
        for Store { raft, .. } in stores.iter().map(Arc::as_ref) {
            let wait = raft.wait(Some(PATIENCE));
            let applied = wait.metrics(|_| true, "").await?.last_applied;
            raft.trigger().snapshot().await?;
            wait.metrics(|metrics| metrics.purged >= applied, "the log is dropped").await?;
        }
        Ok(())
    }

    pub async fn add_member(&self, id: u64) -> Result<()> {
        self.start_node(id).await?;
        retry(async || {
            let leader = self.node(self.leader().await?)?;
            leader.raft.add_learner(id, BasicNode::default(), true).await?;
            leader.raft.change_membership(ChangeMembers::AddVoterIds([id].into()), false).await?;
            Ok(())
        })
        .await
    }

    pub async fn stop(&self, id: u64) -> Result<()> {
        self.node(id)?.stop().await?;
        self.forget(id).await
    }

    pub async fn crash(&self, id: u64) -> Result<()> {
        self.node(id)?.raft.shutdown().await?;
        self.forget(id).await
    }

    /// From what its disk holds.
    pub async fn start_node(&self, id: u64) -> Result<()> {
        let disk = self.machines.get(&id).context("there is no such machine")?.1.clone();
        let store = Store::start(id, self.config(id)?, disk, self.network.clone()).await?;
        self.network.0.lock().insert(id, store.raft.clone());
        self.running.lock().insert(id, Arc::new(store));
        Ok(())
    }

    /// What `closedts init` would write to files.
    fn config(&self, id: u64) -> Result<Config> {
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([format!("node-{id}")])?.signed_by(&key, &self.authority)?;
        let tls = Tls::pem(self.authority.pem(), certificate.pem(), key.serialize_pem());
        let config =
            Config::new(NodeId(id), self.machines[&id].0, tls).policy("recent", Policy::Lag(LAG));
        Ok(self.machines.iter().fold(config, |config, (&id, (address, _))| {
            config.peer(NodeId(id), address.to_string())
        }))
    }

    /// Waits until its last request has gone, and then frees its port.
    async fn forget(&self, id: u64) -> Result<()> {
        self.network.0.lock().remove(&id);
        let store = self.running.lock().remove(&id).context("the node is down")?;
        retry(async || {
            ensure!(Arc::strong_count(&store) == 1, "node {id} is still in use");
            Ok(())
        })
        .await?;
        Ok(tokio::task::spawn_blocking(move || drop(store)).await?)
    }
}

/// Tries every millisecond, for up to a minute.
pub async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(1)).await
            }
            done => return done,
        }
    }
}
