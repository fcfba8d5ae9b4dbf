//! The store's list of peers.

use crate::{NodeId, PeerAddress, api};

impl From<Vec<PeerAddress>> for api::PeerList {
    fn from(peers: Vec<PeerAddress>) -> Self {
        let peer = |PeerAddress { node, address, name }| api::PeerAddress {
            node_id: node.0,
            address,
            name,
        };
        Self { peers: peers.into_iter().map(peer).collect() }
    }
}

impl From<api::PeerList> for Vec<PeerAddress> {
    fn from(api::PeerList { peers }: api::PeerList) -> Self {
        let peer = |api::PeerAddress { node_id, address, name }| PeerAddress {
            node: NodeId(node_id),
            address,
            name,
        };
        peers.into_iter().map(peer).collect()
    }
}
