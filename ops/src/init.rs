//! Writes the configs and certificates of a cluster on one machine.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use closedts_wire::NodeId;

use crate::certs;

/// Where one node listens.
pub struct Addresses {
    pub listen: SocketAddr,
    pub http: SocketAddr,
}

/// Numbers the nodes from 1, and returns the path of each one's config.
/// `settings` is TOML that goes into every file.
pub fn write_cluster(folder: &Path, nodes: &[Addresses], settings: &str) -> Result<Vec<PathBuf>> {
    certs::issue(&folder.join("certs"), (1..=nodes.len() as u64).map(NodeId))?;
    let peers = (1..)
        .zip(nodes)
        .map(|(id, node)| format!("\n[[peers]]\nnode_id = {id}\naddress = \"{}\"\n", node.listen));
    let peers: String = peers.collect();
    let write = |(id, Addresses { listen, http }): (u64, &Addresses)| {
        let path = folder.join(format!("node-{id}.toml"));
        let text = format!(
            "node_id = {id}\nlisten = \"{listen}\"\napi_socket = \"node-{id}.sock\"\nhttp = \"{http}\"\n{settings}\n\
             [tls]\nca = \"certs/ca.crt\"\ncert = \"certs/node-{id}.crt\"\nkey = \"certs/node-{id}.key\"\n{peers}"
        );
        certs::write_new(&path, &text, 0o644).map(|()| path)
    };
    (1..).zip(nodes).map(write).collect()
}
