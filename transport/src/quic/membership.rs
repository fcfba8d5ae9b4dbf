//! Whom a node admits, and where each of them is. Whom it needs is the mesh's question.

use std::collections::{BTreeMap, BTreeSet};

use closedts_wire::{NodeId, limits};

use super::{
    Credentials, KeyFingerprint, LinkError,
    certified::Certified,
    names::{Names, canonical_name},
};

/// Stands for a node's id in a template.
pub(crate) const NODE_ID: &str = "{node_id}";

/// Another node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Peer {
    /// A host or IP address, and a port.
    pub(crate) address: String,
    /// The name that its certificate must carry.
    pub(crate) name: String,
}

/// Who a node is, and whom it may talk to.
#[derive(Clone)]
pub struct Membership {
    pub(crate) node: NodeId,
    /// What this node's certificate carries.
    pub(crate) name: String,
    /// Peers that name another cluster are refused.
    pub(crate) cluster: String,
    /// From the config and from the store.
    pub(crate) listed: BTreeMap<NodeId, Peer>,
    /// Templates for every other node.
    pub(crate) discovery: Option<Peer>,
    pub(crate) denied: Denied,
    pub(crate) credentials: Credentials,
}

/// Who is shut out, whatever else would admit them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Denied {
    pub(crate) nodes: BTreeSet<NodeId>,
    pub(crate) keys: BTreeSet<KeyFingerprint>,
}

impl Peer {
    /// Takes this as a pair of templates.
    pub(crate) fn of(&self, node: NodeId) -> Self {
        let fill = |template: &str| template.replace(NODE_ID, &node.to_string());
        Self { address: fill(&self.address), name: fill(&self.name) }
    }
}

impl Membership {
    /// Whether the node may have a link, given the right certificate.
    pub(crate) fn includes(&self, node: NodeId) -> bool {
        let is_known = self.discovery.is_some() || self.listed.contains_key(&node);
        is_known && node != self.node && !self.denied.nodes.contains(&node)
    }

    /// Whether there is any other node, or a way to find one.
    pub(crate) fn has_peers(&self) -> bool {
        self.discovery.is_some() || !self.listed.is_empty()
    }

    /// How many peers could check this node's clock.
    pub(crate) fn possible_witnesses(&self) -> usize {
        match self.discovery {
            // The cluster's size is unknown, so the few peers that are linked, which may have
            // been paused with this node, must never pass for a majority.
            Some(_) => limits::PEERS,
            None => self.listed_and_included().count(),
        }
    }

    /// In id order.
    pub(crate) fn listed_and_included(&self) -> impl Iterator<Item = NodeId> {
        self.listed.keys().copied().filter(|&node| self.includes(node))
    }

    pub(crate) fn address(&self, node: NodeId) -> Option<String> {
        let discovered = || Some(self.discovery.as_ref()?.of(node).address);
        self.listed.get(&node).map(|peer| peer.address.clone()).or_else(discovered)
    }

    pub(crate) fn find(&self, node: NodeId) -> Result<Peer, LinkError> {
        if self.denied.nodes.contains(&node) {
            return Err(LinkError::DeniedNode(node));
        }
        let discovered = || {
            let peer = self.discovery.as_ref().filter(|_| node != self.node)?.of(node);
            // One certificate must never stand for two nodes.
            let mut taken = self.listed.values().map(|listed| &listed.name).chain([&self.name]);
            let name = canonical_name(&peer.name);
            (!taken.any(|taken| canonical_name(taken) == name)).then_some(peer)
        };
        self.listed.get(&node).cloned().or_else(discovered).ok_or(LinkError::UnknownPeer(node))
    }

    /// Whether the node is included, and these names hold its own.
    pub(super) fn check_name(&self, node: NodeId, names: &Names) -> Result<(), LinkError> {
        let Peer { name, .. } = self.find(node)?;
        match names.contains(&name) {
            true => Ok(()),
            false => Err(LinkError::WrongName { node, name, has_wildcard: names.has_wildcard() }),
        }
    }

    /// The one test for every way in: a dial, a call, a renewed certificate, and a link that is up
    /// when the membership changes.
    pub(super) fn admit(&self, node: NodeId, holder: &mut Certified) -> Result<(), LinkError> {
        self.check_name(node, &holder.names)?;
        holder
            .verify_again(&self.credentials)
            .map_err(|error| LinkError::Certificate(node, error))?;
        match holder.keys.iter().find(|key| self.denied.keys.contains(key)) {
            Some(&key) => Err(LinkError::DeniedKey(node, key)),
            None => Ok(()),
        }
    }
}
