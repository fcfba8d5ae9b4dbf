//! A sidecar's settings, all checked before anything binds.

mod file;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use closedts_sender::{Policies, Policy};
use closedts_wire::{
    NodeId, limits,
    quic::{Credentials, Membership, Peer, can_dial, default_name},
};

use self::file::{File, PolicyTable};
pub use self::values::parse_duration;

/// The variables that override `node_id`, `listen`, `api_socket` and `http`.
pub const ENVIRONMENT: [&str; 4] =
    ["CLOSEDTS_NODE_ID", "CLOSEDTS_LISTEN", "CLOSEDTS_API_SOCKET", "CLOSEDTS_HTTP"];

/// Stands for the node's id in a path.
const NODE_ID: &str = "{node_id}";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);
const LONGEST_LAG: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub path: PathBuf,
    pub node: NodeId,
    pub cluster: String,
    pub listen: SocketAddr,
    pub api_socket: PathBuf,
    pub http: SocketAddr,
    pub interval: Duration,
    pub max_clock_offset: Duration,
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    /// What the peers expect this node's certificate to carry, if they share this file.
    pub name: String,
    pub peers: BTreeMap<NodeId, Peer>,
    pub policies: BTreeMap<String, Policy>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    fault: Fault,
}

/// What is wrong, under which key, and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fault(String);

fn fault(key: impl AsRef<str>, problem: impl std::fmt::Display) -> Fault {
    Fault(format!("{}: {problem}", key.as_ref()))
}

fn require(
    holds: bool,
    key: impl AsRef<str>,
    problem: impl std::fmt::Display,
) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault(key, problem)) }
}

impl Config {
    /// Reads the file and the environment. It opens no other file.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let config =
            read(path).and_then(|text| File::parse(&text)).and_then(|file| Self::check(file, path));
        config.map_err(|fault| ConfigError { path: path.to_owned(), fault })
    }

    /// Finds the API socket alone, so that a sidecar can be asked why it refused the rest of its file.
    pub fn socket(path: &Path) -> Result<PathBuf, ConfigError> {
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
        file.and_then(find).map_err(|fault| ConfigError { path: path.to_owned(), fault })
    }

    /// Reads the certificates and the key.
    pub fn membership(&self) -> Result<Membership, ConfigError> {
        let credentials = Credentials::load(&self.ca, &self.cert, &self.key)
            .map_err(|error| self.error(&format!("tls.{}", error.role), error))?;
        Ok(Membership {
            node: self.node,
            cluster: self.cluster.clone(),
            peers: self.peers.clone(),
            credentials,
        })
    }

    /// Why peers will probably refuse this node. A sidecar starts all the same, because they may
    /// have other authorities or another name for it, and it can serve its store without them.
    pub fn doubt(&self, credentials: &Credentials) -> Option<ConfigError> {
        if let Some((role, problem)) = credentials.flaw() {
            return Some(self.error(&format!("tls.{role}"), problem));
        }
        let error = credentials.check_own(&self.name).err().filter(|_| !self.peers.is_empty())?;
        Some(self.error(
            "tls.cert",
            format!(
                "peers that trust {} and expect the name {:?} will refuse it: {error}. If they expect another name, give it in this node's own [[peers]] entry",
                self.ca.display(),
                self.name
            ),
        ))
    }

    /// Whether the socket has a folder to be bound in.
    pub fn check_socket_folder(&self) -> Result<(), ConfigError> {
        // A bare file name has the empty path for a parent.
        let folder = self.api_socket.parent().filter(|folder| *folder != Path::new(""));
        match folder.filter(|folder| !folder.is_dir()) {
            Some(folder) => Err(self.error(
                "api_socket",
                format!("the folder {} does not exist; create it", folder.display()),
            )),
            None => Ok(()),
        }
    }

    /// Whether a running sidecar can go from this config to `new`.
    pub fn check_live_change(&self, new: &Self) -> Result<(), ConfigError> {
        let fixed = [
            ("node_id", self.node == new.node),
            ("cluster", self.cluster == new.cluster),
            ("listen", self.listen == new.listen),
            ("api_socket", self.api_socket == new.api_socket),
            ("http", self.http == new.http),
        ];
        if let Some((key, _)) = fixed.iter().find(|(_, same)| !same) {
            return Err(new.error(key, "changing it takes a restart"));
        }
        match self.policies.keys().find(|name| !new.policies.contains_key(*name)) {
            Some(name) => Err(new.error(
                &format!("policies.{name}"),
                "ranges may use it, so removing it takes a restart",
            )),
            None => Ok(()),
        }
    }

    pub fn policies(&self) -> Policies {
        Policies::new(self.policies.clone(), self.interval, self.max_clock_offset)
    }

    /// Blames a key for a problem that shows only when its value is used.
    pub fn error(&self, key: &str, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError { path: self.path.clone(), fault: fault(key, problem) }
    }

    fn check(file: File, path: &Path) -> Result<Self, Fault> {
        let file = file.with_environment()?;
        let missing =
            |key, example| fault(key, format!("is missing; set it, for example {key} = {example}"));
        let node = NodeId(file.node_id.ok_or_else(|| missing("node_id", "1"))?);
        let locate = |relative: &str| locate(path, relative, node);
        let tls = file
            .tls
            .ok_or_else(|| fault("tls", "is missing; add a [tls] table with ca, cert and key"))?;
        let mut peers = peers(file.peers)?;
        let config = Self {
            path: path.to_owned(),
            node,
            cluster: file.cluster,
            listen: file.listen.ok_or_else(|| missing("listen", "\"127.0.0.1:7401\""))?.0,
            api_socket: locate(
                &file.api_socket.ok_or_else(|| missing("api_socket", "\"node-1.sock\""))?,
            ),
            http: file.http.0,
            interval: file.interval.0,
            max_clock_offset: file.max_clock_offset.0,
            ca: locate(&tls.ca),
            cert: locate(&tls.cert),
            key: locate(&tls.key),
            name: peers.remove(&node).map_or_else(|| default_name(node), |own| own.name),
            peers,
            policies: policies(file.policies)?,
        };
        config.check_limits()?;
        Ok(config)
    }

    fn check_limits(&self) -> Result<(), Fault> {
        check_name("cluster", &self.cluster)?;
        let intervals = SHORTEST_INTERVAL..=LONGEST_INTERVAL;
        require(
            intervals.contains(&self.interval),
            "interval",
            "must be from 1ms to 1h, such as \"50ms\"",
        )?;
        let at_most_the_lead = format!("must be at most {:?}", limits::LEAD);
        require(self.max_clock_offset <= limits::LEAD, "max_clock_offset", &at_most_the_lead)?;
        let fits_socket_address = socket2::SockAddr::unix(&self.api_socket).is_ok();
        require(
            fits_socket_address,
            "api_socket",
            "the path is too long for a Unix socket; use at most 100 bytes",
        )?;
        for (node, peer) in &self.peers {
            let reachable =
                peer.address.parse().map_or(true, |address| can_dial(self.listen, address));
            require(
                reachable,
                "listen",
                format!(
                    "cannot reach node {node} at {}, which has the other IP version; \"[::]:PORT\" serves both",
                    peer.address
                ),
            )?;
        }
        for (name, policy) in &self.policies {
            check_name("policies", name)?;
            match *policy {
                Policy::Lag(lag) => require(
                    lag <= LONGEST_LAG,
                    format!("policies.{name}.lag"),
                    "must be at most 365d",
                ),
                Policy::Lead(lead) => require(
                    lead <= limits::LEAD,
                    format!("policies.{name}.lead"),
                    &at_most_the_lead,
                ),
                Policy::AutoLead => require(
                    self.max_clock_offset + self.interval < limits::LEAD - Duration::from_secs(1),
                    format!("policies.{name}.lead"),
                    "\"auto\" needs max_clock_offset plus interval to be under 29s; lower them, or name your own policies",
                ),
            }?;
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<String, Fault> {
    fs::read_to_string(path).map_err(|error| fault("cannot read the file", error))
}

fn locate(config: &Path, relative: &str, node: NodeId) -> PathBuf {
    config.parent().unwrap_or(Path::new("")).join(relative.replace(NODE_ID, &node.to_string()))
}

fn check_name(key: &str, name: &str) -> Result<(), Fault> {
    let fits = (1..=limits::NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    require(
        fits,
        key,
        format!("a name must be 1 to {} bytes of printable text, not {name:?}", limits::NAME_BYTES),
    )
}

fn peers(tables: Vec<file::PeerTable>) -> Result<BTreeMap<NodeId, Peer>, Fault> {
    require(tables.len() <= limits::PEERS, "peers", format!("list at most {}", limits::PEERS))?;
    let (mut peers, mut names) = (BTreeMap::new(), BTreeSet::new());
    for (index, table) in tables.into_iter().enumerate() {
        let node = NodeId(table.node_id);
        let name = table.name.map_or_else(|| default_name(node), |name| name.0);
        let has_own_name = names.insert(name.to_ascii_lowercase());
        let is_new = peers.insert(node, Peer { address: table.address.0, name }).is_none();
        require(
            is_new,
            format!("peers[{index}].node_id"),
            format!("node {node} is listed twice; list it once"),
        )?;
        require(
            has_own_name,
            format!("peers[{index}].name"),
            "another peer has this name; a certificate must identify one node",
        )?;
    }
    Ok(peers)
}

fn policies(tables: BTreeMap<String, PolicyTable>) -> Result<BTreeMap<String, Policy>, Fault> {
    if tables.is_empty() {
        let regional = Policy::Lag(Duration::from_secs(3));
        return Ok([("regional".into(), regional), ("global".into(), Policy::AutoLead)].into());
    }
    require(
        tables.len() <= limits::POLICIES,
        "policies",
        format!("name at most {}", limits::POLICIES),
    )?;
    let policy = |(name, table): (String, PolicyTable)| match (table.lag, table.lead) {
        (Some(lag), None) => Ok((name, Policy::Lag(lag.0))),
        (None, Some(lead)) => Ok((name, lead.0)),
        _ => Err(fault(
            format!("policies.{name}"),
            "set exactly one of lag and lead, such as lag = \"3s\"",
        )),
    };
    tables.into_iter().map(policy).collect()
}
