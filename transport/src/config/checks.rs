//! What settings must satisfy, wherever they came from.

use std::{path::Path, time::Duration};

use closedts_sender::Policy;
use closedts_wire::{Identity, limits};
use tracing::warn;

use super::{Config, ConfigError, Fault, fault, missing, require};
use crate::quic::Membership;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);
const LONGEST_LAG: Duration = Duration::from_secs(365 * 86_400);

impl Config {
    /// Whether a sidecar would start from these settings, and have its certificate accepted by
    /// peers that share them. It binds nothing.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.require_socket()?;
        self.check_values()?;
        self.certificate_problem(&self.membership()?).map_or(Ok(()), Err)
    }

    /// A sidecar's store has no other way to it.
    pub(crate) fn require_socket(&self) -> Result<(), ConfigError> {
        let socket = self.api_socket.as_ref();
        socket.map(drop).ok_or_else(|| self.located(missing("api_socket", "\"node-1.sock\"")))
    }

    pub(crate) fn check_values(&self) -> Result<(), ConfigError> {
        self.check_limits()
            .and_then(|()| self.check_socket_folder())
            .map_err(|fault| self.located(fault))
    }

    /// Whether this is the store that the settings are for. If not, gives the key and the problem.
    pub(crate) fn check_store(&self, identity: &Identity) -> Result<(), (&'static str, String)> {
        let Self { node, cluster, .. } = self;
        match (identity.node, &identity.cluster) {
            (Some(theirs), _) if theirs != *node => Err((
                "node_id",
                format!("the store is node {theirs}, but this sidecar is node {node}"),
            )),
            (_, Some(theirs)) if theirs != cluster => {
                let theirs: String = theirs.chars().take(limits::NAME_BYTES).collect();
                Err((
                    "cluster",
                    format!(
                        "the store is in cluster {theirs:?}, but this sidecar is in cluster {cluster:?}"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Why peers will probably refuse this node. A transport starts all the same, because they may
    /// have other authorities or another name for it, and it can serve its store without them.
    pub(crate) fn certificate_problem(&self, membership: &Membership) -> Option<ConfigError> {
        let Membership { name, credentials, .. } = membership;
        if let Some((role, problem)) = credentials.flaw() {
            return Some(self.error(&format!("tls.{role}"), problem));
        }
        let error = credentials.check_own(name).err().filter(|_| membership.has_peers())?;
        Some(self.error(
            "tls.cert",
            format!(
                "peers that trust {} and expect the name {:?} will refuse it: {error}. If they expect another name, give it in this node's own [[peers]] entry",
                self.tls.ca, name
            ),
        ))
    }

    pub(crate) fn warn_of_certificate(&self, membership: &Membership) {
        if let Some(problem) = self.certificate_problem(membership) {
            warn!(problem = problem.to_string(), "doubtful certificate");
        }
    }

    /// Whether a running transport can go from these settings to `new`.
    pub(crate) fn check_live_change(&self, new: &Self) -> Result<(), ConfigError> {
        let fixed = [
            ("node_id", self.node == new.node),
            ("cluster", self.cluster == new.cluster),
            ("listen", self.listen == new.listen),
            ("api_socket", self.api_socket == new.api_socket),
            ("http", self.http == new.http),
            ("sizes", self.sizes == new.sizes),
        ];
        if let Some((key, _)) = fixed.iter().find(|(_, same)| !same) {
            return Err(new.error(key, "changing it takes a restart"));
        }
        let kept = new.named_policies();
        match self.named_policies().keys().find(|name| !kept.contains_key(*name)) {
            Some(name) => Err(new.error(
                &format!("policies.{name}"),
                "ranges may use it, so removing it takes a restart",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn check_limits(&self) -> Result<(), Fault> {
        check_name("cluster", &self.cluster)?;
        let intervals = SHORTEST_INTERVAL..=LONGEST_INTERVAL;
        require(
            intervals.contains(&self.interval),
            "interval",
            "must be from 1ms to 1h, such as \"50ms\"",
        )?;
        require(self.max_clock_offset <= limits::LEAD, "max_clock_offset", at_most_the_lead())?;
        let fits_socket_address =
            self.api_socket.iter().all(|path| socket2::SockAddr::unix(path).is_ok());
        require(
            fits_socket_address,
            "api_socket",
            "the path is too long for a Unix socket; use at most 100 bytes",
        )?;
        self.check_peers()?;
        require(
            self.policies.len() <= limits::POLICIES,
            "policies",
            format!("name at most {}", limits::POLICIES),
        )?;
        self.named_policies().iter().try_for_each(|(name, &policy)| self.check_policy(name, policy))
    }

    fn check_policy(&self, name: &str, policy: Policy) -> Result<(), Fault> {
        check_name("policies", name)?;
        match policy {
            Policy::Lag(lag) => {
                require(lag <= LONGEST_LAG, format!("policies.{name}.lag"), "must be at most 365d")
            }
            Policy::Lead(lead) => {
                require(lead <= limits::LEAD, format!("policies.{name}.lead"), at_most_the_lead())
            }
            Policy::AutoLead => require(
                self.max_clock_offset + self.interval < limits::LEAD - Duration::from_secs(1),
                format!("policies.{name}.lead"),
                "\"auto\" needs max_clock_offset plus interval to be under 29s; lower them, or name your own policies",
            ),
        }
    }

    fn check_socket_folder(&self) -> Result<(), Fault> {
        // A bare file name has the empty path for a parent.
        let folder = self
            .api_socket
            .as_deref()
            .and_then(Path::parent)
            .filter(|folder| *folder != Path::new(""));
        match folder.filter(|folder| !folder.is_dir()) {
            Some(folder) => Err(fault(
                "api_socket",
                format!("the folder {} does not exist; create it", folder.display()),
            )),
            None => Ok(()),
        }
    }
}

fn at_most_the_lead() -> String {
    format!("must be at most {:?}", limits::LEAD)
}

fn check_name(key: &str, name: &str) -> Result<(), Fault> {
    let fits = (1..=limits::NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    require(
        fits,
        key,
        format!("a name must be 1 to {} bytes of printable text, not {name:?}", limits::NAME_BYTES),
    )
}
