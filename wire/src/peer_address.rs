use crate::NodeId;

/// Where another node's transport listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerAddress {
    /// The node.
    pub node: NodeId,
    /// A host or an IP address, and a port.
    pub address: String,
    /// What its certificate must carry, if not the config's default, such as `node-7`.
    pub name: Option<String>,
}

impl PeerAddress {
    /// A node whose certificate carries the default name.
    pub fn new(node: NodeId, address: impl Into<String>) -> Self {
        Self { node, address: address.into(), name: None }
    }

    /// Its certificate carries another name: a DNS name, an IP address or a SPIFFE ID.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}
