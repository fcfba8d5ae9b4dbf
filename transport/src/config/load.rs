//! From the config file and the environment to a [`Config`].

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use closedts_sender::Policy;
use closedts_wire::{NodeId, PeerAddress, Sizes};

use super::{
    Config, ConfigError, DEFAULT_DISCOVERED_NAME, Fault, fault,
    file::{DiscoveryTable, File, PeerTable, PolicyTable},
    missing, require,
};
use crate::quic::{Denied, NODE_ID, Peer, Tls};

/// The variables that override `node_id`, `listen`, `api_socket` and `http`.
pub const ENVIRONMENT: [&str; 4] =
    ["CLOSEDTS_NODE_ID", "CLOSEDTS_LISTEN", "CLOSEDTS_API_SOCKET", "CLOSEDTS_HTTP"];

impl Config {
    /// Reads the file and the environment. It opens no other file. A transport that is started
    /// from it follows changes to the file, unless the settings are first changed in code.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let file = read(path).and_then(|text| File::parse(&text)).and_then(File::with_environment);
        file.and_then(|file| Self::from_file(file, path))
            .map_err(|fault| ConfigError { path: Some(path.into()), fault })
    }

    /// Finds the API socket alone, so that a sidecar can be asked why it refused the rest of its file.
    pub fn find_socket(path: &Path) -> Result<PathBuf, ConfigError> {
        let find = |file: File| {
            let socket =
                file.api_socket.ok_or_else(|| fault("api_socket", "is missing; use --socket"))?;
            let needs_id = socket.contains(NODE_ID) && file.node_id.is_none();
            require(
                !needs_id,
                "api_socket",
                "depends on the node's id; set CLOSEDTS_NODE_ID, or use --socket",
            )?;
            Ok(locate(path, &socket, NodeId(file.node_id.unwrap_or_default())))
        };
        let file =
            read(path).and_then(|text| File::parse_socket(&text)).and_then(File::with_environment);
        file.and_then(find).map_err(|fault| ConfigError { path: Some(path.into()), fault })
    }

    pub(crate) fn read_again(&self) -> Result<Self, ConfigError> {
        self.path.as_ref().map_or_else(|| Ok(self.clone()), Self::load)
    }

    fn from_file(file: File, path: &Path) -> Result<Self, Fault> {
        let node = NodeId(file.node_id.ok_or_else(|| missing("node_id", "1"))?);
        let locate = |relative: &str| locate(path, relative, node);
        let tls = file
            .tls
            .ok_or_else(|| fault("tls", "is missing; add a [tls] table with ca, cert and key"))?;
        let config = Self {
            path: Some(path.into()),
            node,
            cluster: file.cluster,
            listen: file.listen.ok_or_else(|| missing("listen", "\"127.0.0.1:7401\""))?.0,
            api_socket: file.api_socket.as_deref().map(locate),
            http: Some(file.http.0),
            interval: file.interval.0,
            max_clock_offset: file.max_clock_offset.0,
            tls: Tls::files(locate(&tls.ca), locate(&tls.cert), locate(&tls.key)),
            peers: peers(file.peers)?,
            discovery: file.discovery.map(discovery),
            denied: Denied {
                nodes: file.deny.nodes.into_iter().map(NodeId).collect(),
                keys: file.deny.keys.into_iter().map(|key| key.0).collect(),
            },
            policies: file.policies.into_iter().map(policy).collect::<Result<_, _>>()?,
            sizes: Sizes::default(),
        };
        config.check_limits()?;
        Ok(config)
    }
}

fn read(path: &Path) -> Result<String, Fault> {
    fs::read_to_string(path).map_err(|error| fault("cannot read the file", error))
}

fn locate(config: &Path, relative: &str, node: NodeId) -> PathBuf {
    config.parent().unwrap_or(Path::new("")).join(relative.replace(NODE_ID, &node.to_string()))
}

fn peers(tables: Vec<PeerTable>) -> Result<BTreeMap<NodeId, PeerAddress>, Fault> {
    let mut peers = BTreeMap::new();
    for (index, PeerTable { node_id, address, name }) in tables.into_iter().enumerate() {
        let node = NodeId(node_id);
        let peer = PeerAddress { node, address: address.0, name: name.map(|name| name.0) };
        require(
            peers.insert(node, peer).is_none(),
            format!("peers[{index}].node_id"),
            format!("node {node} is listed twice; list it once"),
        )?;
    }
    Ok(peers)
}

fn discovery(DiscoveryTable { address, name }: DiscoveryTable) -> Peer {
    let name = name.as_deref().unwrap_or(DEFAULT_DISCOVERED_NAME);
    Peer { address: address.trim().into(), name: name.trim().into() }
}

fn policy((name, table): (String, PolicyTable)) -> Result<(String, Policy), Fault> {
    match (table.lag, table.lead) {
        (Some(lag), None) => Ok((name, Policy::Lag(lag.0))),
        (None, Some(lead)) => Ok((name, lead.0)),
        _ => Err(fault(
            format!("policies.{name}"),
            "set exactly one of lag and lead, such as lag = \"3s\"",
        )),
    }
}
