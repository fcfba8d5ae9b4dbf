//! From the settings, and the store's list of peers, to a [`Membership`].

use std::collections::{BTreeMap, BTreeSet};

use closedts_wire::{NodeId, PeerAddress, limits};

use super::{
    Config, ConfigError, Fault, fault, require,
    values::{CertificateName, HostAndPort},
};
use crate::quic::{Credentials, Membership, NODE_ID, Peer, can_dial, canonical_name, default_name};

const SHARED_NAME: &str = "another peer has this name; a certificate must identify one node";

impl Config {
    /// Whom the node admits, and where they are. It reads the certificates and the key.
    pub fn membership(&self) -> Result<Membership, ConfigError> {
        self.membership_with(self.credentials()?, &[]).map_err(|problem| self.located(problem))
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, ConfigError> {
        Credentials::load(&self.tls, &self.denied)
            .map_err(|error| self.error(&format!("tls.{}", error.role), error))
    }

    /// The membership with the store's peers added. It reads no file.
    pub(crate) fn add_store_peers(
        &self,
        credentials: Credentials,
        from_store: &[PeerAddress],
    ) -> Result<Membership, ConfigError> {
        let blame = |Fault(problem)| fault("the store's peers", problem);
        self.membership_with(credentials, from_store)
            .map_err(|problem| ConfigError { path: None, fault: blame(problem) })
    }

    pub(super) fn check_peers(&self) -> Result<(), Fault> {
        if let Some(templates @ Peer { address, name }) = &self.discovery {
            let example = "such as \"store-{node_id}.store:7401\"";
            require(
                address.contains(NODE_ID),
                "discovery.address",
                format!("must contain {NODE_ID}, {example}"),
            )?;
            require(
                name.contains(NODE_ID),
                "discovery.name",
                format!("must contain {NODE_ID}, so that a certificate identifies one node"),
            )?;
            self.check_peer(&templates.of(self.node), "discovery", "the other nodes")?;
        }
        self.listed(&[]).map(drop)
    }

    fn membership_with(
        &self,
        credentials: Credentials,
        from_store: &[PeerAddress],
    ) -> Result<Membership, Fault> {
        let mut listed = self.listed(from_store)?;
        Ok(Membership {
            node: self.node,
            name: listed
                .remove(&self.node)
                .map_or_else(|| self.name_of(self.node, None), |own| own.name),
            cluster: self.cluster.clone(),
            listed,
            discovery: self.discovery.clone(),
            denied: self.denied.clone(),
            credentials,
        })
    }

    /// The config's entry for a node wins over the store's. This node may be among them.
    fn listed(&self, from_store: &[PeerAddress]) -> Result<BTreeMap<NodeId, Peer>, Fault> {
        let mut given = BTreeMap::new();
        for peer in from_store {
            let is_new = given.insert(peer.node, peer).is_none();
            require(is_new, format!("peer {}", peer.node), "it is listed twice; list it once")?;
        }
        given.extend(self.peers.iter().map(|(&node, peer)| (node, peer)));
        require(given.len() <= limits::PEERS, "peers", format!("list at most {}", limits::PEERS))?;

        let mut names = BTreeSet::from([canonical_name(
            &self.name_of(self.node, given.get(&self.node).copied()),
        )]);
        let check = |(node, given): (NodeId, &PeerAddress)| {
            let peer =
                Peer { address: given.address.clone(), name: self.name_of(node, Some(given)) };
            if node != self.node {
                let key = format!("peer {node}");
                self.check_peer(&peer, &key, &format!("node {node}"))?;
                require(names.insert(canonical_name(&peer.name)), &key, SHARED_NAME)?;
            }
            Ok((node, peer))
        };
        given.into_iter().map(check).collect()
    }

    fn name_of(&self, node: NodeId, listed: Option<&PeerAddress>) -> String {
        let discovered = || self.discovery.as_ref().map(|templates| templates.of(node).name);
        let name = listed.and_then(|peer| peer.name.clone()).or_else(discovered);
        name.unwrap_or_else(|| default_name(node))
    }

    fn check_peer(
        &self,
        Peer { address, name }: &Peer,
        key: &str,
        whom: &str,
    ) -> Result<(), Fault> {
        let refuse = |text: &str, expected| fault(key, format!("{text:?}: {expected}"));
        address.parse::<HostAndPort>().map_err(|expected| refuse(address, expected))?;
        name.parse::<CertificateName>().map_err(|expected| refuse(name, expected))?;
        require(
            address.parse().map_or(true, |address| can_dial(self.listen, address)),
            "listen",
            format!(
                "cannot reach {whom} at {address}, which has the other IP version; \"[::]:PORT\" serves both"
            ),
        )
    }
}
