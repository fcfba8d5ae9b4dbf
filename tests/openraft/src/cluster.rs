//! Starts and stops nodes on loopback, as an operator would.

use std::{
    collections::BTreeMap,
    net::UdpSocket,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use closedts_node::Timestamp;
use openraft::{BasicNode, ChangeMembers};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{
    network::Network,
    store::{Disk, Store},
};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    authority: CertifiedIssuer<'static, KeyPair>,
    network: Network,
    machines: Mutex<BTreeMap<u64, (String, Disk)>>,
    running: Mutex<BTreeMap<u64, Arc<Store>>>,
}

impl Cluster {
    /// Nodes 1, 2 and 3.
    pub async fn start() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "example authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let (network, machines, running) = Default::default();
        let cluster = Self { authority, network, machines, running };
        let members = (1..=3).map(|id| Ok((id, cluster.add_machine(id)?)));
        let members = members.collect::<Result<BTreeMap<_, _>>>()?;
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
        let member = self.add_machine(id)?;
        self.start_node(id).await?;
        retry(async || {
            let leader = self.node(self.leader().await?)?;
            leader.raft.add_learner(id, member.clone(), true).await?;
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
        self.node(id)?.crash().await?;
        self.forget(id).await
    }

    /// From what its disk holds.
    pub async fn start_node(&self, id: u64) -> Result<()> {
        let machines = self.machines.lock().clone();
        let addresses = machines.iter().map(|(&id, (address, _))| (id, address.clone())).collect();
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([format!("node-{id}")])?.signed_by(&key, &self.authority)?;
        let pem = [self.authority.pem(), certificate.pem(), key.serialize_pem()];
        let store =
            Store::start(id, &addresses, pem, (machines[&id].1.clone(), self.network.clone()))
                .await?;
        self.network.0.lock().insert(id, store.raft.clone());
        self.running.lock().insert(id, Arc::new(store));
        Ok(())
    }

    fn add_machine(&self, id: u64) -> Result<BasicNode> {
        let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.to_string();
        self.machines.lock().insert(id, (address.clone(), Disk::default()));
        Ok(BasicNode::new(address))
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
