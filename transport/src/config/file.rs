//! The config file as it is written.

use std::{collections::BTreeMap, env, fmt::Display, str::FromStr};

use serde::Deserialize;

use super::{
    DEFAULT_CLUSTER, DEFAULT_INTERVAL, DEFAULT_MAX_CLOCK_OFFSET, ENVIRONMENT, Fault, fault,
    values::{BindAddress, CertificateName, HostAndPort, Key, Lead, Span},
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub(super) node_id: Option<u64>,
    pub(super) cluster: String,
    pub(super) listen: Option<BindAddress>,
    pub(super) api_socket: Option<String>,
    pub(super) http: BindAddress,
    pub(super) interval: Span,
    pub(super) max_clock_offset: Span,
    pub(super) tls: Option<TlsTable>,
    pub(super) peers: Vec<PeerTable>,
    pub(super) discovery: Option<DiscoveryTable>,
    pub(super) deny: DenyTable,
    pub(super) policies: BTreeMap<String, PolicyTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [tls] table with ca, cert and key")]
pub(super) struct TlsTable {
    pub(super) ca: String,
    pub(super) cert: String,
    pub(super) key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[peers]] table with node_id and address")]
pub(super) struct PeerTable {
    pub(super) node_id: u64,
    pub(super) address: HostAndPort,
    pub(super) name: Option<CertificateName>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [discovery] table with address")]
pub(super) struct DiscoveryTable {
    pub(super) address: String,
    pub(super) name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [deny] table with nodes or keys")]
pub(super) struct DenyTable {
    pub(super) nodes: Vec<u64>,
    pub(super) keys: Vec<Key>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with lag or lead")]
pub(super) struct PolicyTable {
    pub(super) lag: Option<Span>,
    pub(super) lead: Option<Lead>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            node_id: None,
            cluster: DEFAULT_CLUSTER.into(),
            listen: None,
            api_socket: None,
            http: BindAddress(([127, 0, 0, 1], 9401).into()),
            interval: Span(DEFAULT_INTERVAL),
            max_clock_offset: Span(DEFAULT_MAX_CLOCK_OFFSET),
            tls: None,
            peers: Vec::new(),
            discovery: None,
            deny: DenyTable::default(),
            policies: BTreeMap::new(),
        }
    }
}

impl File {
    pub(super) fn parse(text: &str) -> Result<Self, Fault> {
        let document =
            toml::Deserializer::parse(text).map_err(|error| syntax_fault(text, &error))?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            let message = error
                .inner()
                .message()
                .replace("expected u64", "expected a whole number from 0, without quotes");
            fault(
                error.path().to_string(),
                format!("{message} (line {})", line_of(text, error.inner()).0),
            )
        })
    }

    /// Reads only what locates the API socket.
    pub(super) fn parse_socket(text: &str) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Socket {
            node_id: Option<u64>,
            api_socket: Option<String>,
        }
        let Socket { node_id, api_socket } =
            toml::from_str(text).map_err(|error| syntax_fault(text, &error))?;
        Ok(Self { node_id, api_socket, ..Self::default() })
    }

    /// The environment wins, so that one file can serve a fleet.
    pub(super) fn with_environment(self) -> Result<Self, Fault> {
        let [node_id, listen, api_socket, http] = ENVIRONMENT;
        Ok(Self {
            node_id: variable(node_id)?.or(self.node_id),
            listen: variable(listen)?.or(self.listen),
            api_socket: variable(api_socket)?.or(self.api_socket),
            http: variable(http)?.unwrap_or(self.http),
            ..self
        })
    }
}

/// The parser's own rendering quotes the whole line, and the file might be a private key.
fn syntax_fault(text: &str, error: &toml::de::Error) -> Fault {
    let (number, line) = line_of(text, error);
    let assignment = line.split_once('=').filter(|(_, value)| !value.trim_matches('=').is_empty());
    let hint = match line.chars().find(|c| !c.is_ascii()) {
        Some(odd) => format!(
            "; the line has the character U+{:04X}, where TOML needs plain spaces and quotes",
            u32::from(odd)
        ),
        None if assignment.is_some_and(|(_, value)| !value.contains('"')) => {
            "; a duration, an address or a path needs quotes".into()
        }
        None => String::new(),
    };
    let problem = format!("not valid TOML: {} (line {number}){hint}", error.message());
    match assignment {
        Some((key, _)) => fault(key.trim().escape_debug().to_string(), problem),
        None => Fault(problem),
    }
}

/// The number and the text of the line that an error is on.
fn line_of<'a>(text: &'a str, error: &toml::de::Error) -> (usize, &'a str) {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    (index + 1, text.lines().nth(index).unwrap_or_default())
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, Fault> {
    match env::var(name) {
        Ok(text) if !text.is_empty() => {
            text.parse().map(Some).map_err(|error| fault(name, format!("{text:?}: {error}")))
        }
        Ok(_) | Err(env::VarError::NotPresent) => Ok(None),
        Err(error) => Err(fault(name, error)),
    }
}
