//! A transport's settings, from a file or from code. All are checked before anything binds.

mod checks;
mod file;
mod load;
mod peers;
mod values;

use std::{
    collections::BTreeMap,
    fmt::Display,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use closedts_sender::{Policies, Policy};
use closedts_wire::{NodeId, PeerAddress, Sizes};

pub use self::{load::ENVIRONMENT, values::parse_duration};
use crate::quic::{Denied, KeyFingerprint, Peer, Tls};

const DEFAULT_CLUSTER: &str = "default";
const DEFAULT_INTERVAL: Duration = Duration::from_millis(50);
const DEFAULT_MAX_CLOCK_OFFSET: Duration = Duration::from_millis(500);
const DEFAULT_DISCOVERED_NAME: &str = "node-{node_id}";
const DEFAULT_LAG: Duration = Duration::from_secs(3);

/// The settings of one node's transport. Each method is named after its key in the config file.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The file that it was read from.
    path: Option<PathBuf>,
    pub(crate) node: NodeId,
    pub(crate) cluster: String,
    pub(crate) listen: SocketAddr,
    pub(crate) api_socket: Option<PathBuf>,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) interval: Duration,
    pub(crate) max_clock_offset: Duration,
    tls: Tls,
    /// This node may be among them, for the sake of its name.
    peers: BTreeMap<NodeId, PeerAddress>,
    /// Templates for the address and the name of every other node.
    discovery: Option<Peer>,
    denied: Denied,
    /// None means the two default ones.
    policies: BTreeMap<String, Policy>,
    pub(crate) sizes: Sizes,
}

/// Why settings cannot be used: which key is at fault, and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{}{fault}", path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default())]
pub struct ConfigError {
    path: Option<PathBuf>,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fault(String);

fn fault(key: impl AsRef<str>, problem: impl Display) -> Fault {
    Fault(format!("{}: {problem}", key.as_ref()))
}

fn require(holds: bool, key: impl AsRef<str>, problem: impl Display) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault(key, problem)) }
}

fn missing(key: &str, example: &str) -> Fault {
    fault(key, format!("is missing; set it, for example {key} = {example}"))
}

impl Config {
    /// The file's defaults, except that there are no HTTP pages. The environment is not read.
    pub fn new(node: NodeId, listen: SocketAddr, tls: Tls) -> Self {
        Self {
            path: None,
            node,
            cluster: DEFAULT_CLUSTER.into(),
            listen,
            api_socket: None,
            http: None,
            interval: DEFAULT_INTERVAL,
            max_clock_offset: DEFAULT_MAX_CLOCK_OFFSET,
            tls,
            peers: BTreeMap::new(),
            discovery: None,
            denied: Denied::default(),
            policies: BTreeMap::new(),
            sizes: Sizes::default(),
        }
    }

    /// Peers that name another cluster are refused.
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: name.into(), ..self.in_code() }
    }

    /// Adds a peer at a host and a port, whose certificate carries the name `node-ID`. The list may
    /// include this node, so that all can share it.
    pub fn peer(self, node: NodeId, address: impl Into<String>) -> Self {
        self.with_peer(PeerAddress::new(node, address))
    }

    /// Adds a peer whose certificate carries another name.
    pub fn named_peer(
        self,
        node: NodeId,
        address: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        self.with_peer(PeerAddress::new(node, address).named(name))
    }

    /// Admits any node whose certificate carries the name `node-ID`, and dials it when a range names
    /// it. In the address, such as `"store-{node_id}.store:7401"`, `{node_id}` stands for its id.
    pub fn discovery(self, address: impl Into<String>) -> Self {
        self.named_discovery(address, DEFAULT_DISCOVERED_NAME)
    }

    /// The same, with a template for the certificates' names too.
    pub fn named_discovery(self, address: impl Into<String>, name: impl Into<String>) -> Self {
        let discovery = Some(Peer { address: address.into(), name: name.into() });
        Self { discovery, ..self.in_code() }
    }

    /// Shuts a node out, whatever its certificate.
    pub fn deny_node(self, node: NodeId) -> Self {
        let mut config = self.in_code();
        config.denied.nodes.insert(node);
        config
    }

    /// Shuts out every chain that has this key.
    pub fn deny_key(self, key: KeyFingerprint) -> Self {
        let mut config = self.in_code();
        config.denied.keys.insert(key);
        config
    }

    /// Adds a policy. Naming any leaves the two default ones out.
    pub fn policy(self, name: impl Into<String>, policy: Policy) -> Self {
        let mut config = self.in_code();
        config.policies.insert(name.into(), policy);
        config
    }

    /// The time between ticks.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self.in_code() }
    }

    /// How far apart the cluster's clocks may be.
    pub fn max_clock_offset(self, max_clock_offset: Duration) -> Self {
        Self { max_clock_offset, ..self.in_code() }
    }

    /// Serves the gRPC API on this Unix socket, which `closedts status` and `explain` need.
    pub fn api_socket(self, path: impl Into<PathBuf>) -> Self {
        Self { api_socket: Some(path.into()), ..self.in_code() }
    }

    /// Serves the status page, the metrics and the health checks.
    pub fn http(self, address: SocketAddr) -> Self {
        Self { http: Some(address), ..self.in_code() }
    }

    /// For tests, which make the sizes small to cross them. The file has no such key.
    pub fn sizes(self, sizes: Sizes) -> Self {
        Self { sizes, ..self.in_code() }
    }

    /// The cluster's name.
    pub fn cluster_name(&self) -> &str {
        &self.cluster
    }

    /// Once code has changed the settings, a change to their file must not undo that.
    fn in_code(self) -> Self {
        Self { path: None, ..self }
    }

    fn with_peer(self, peer: PeerAddress) -> Self {
        let mut config = self.in_code();
        config.peers.insert(peer.node, peer);
        config
    }

    pub(crate) fn policies(&self) -> Policies {
        Policies::new(self.named_policies(), self.interval, self.max_clock_offset)
    }

    fn named_policies(&self) -> BTreeMap<String, Policy> {
        match self.policies.is_empty() {
            true => {
                [("regional".into(), Policy::Lag(DEFAULT_LAG)), ("global".into(), Policy::AutoLead)]
                    .into()
            }
            false => self.policies.clone(),
        }
    }

    /// The files that the settings come from.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.path.as_deref().into_iter().chain(self.tls.paths())
    }

    /// Blames a key for a problem that shows only when its value is used.
    pub(crate) fn error(&self, key: &str, problem: impl Display) -> ConfigError {
        self.located(fault(key, problem))
    }

    fn located(&self, fault: Fault) -> ConfigError {
        ConfigError { path: self.path.clone(), fault }
    }
}
