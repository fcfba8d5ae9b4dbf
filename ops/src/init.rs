//! Writes the configs and certificates of a cluster on one machine.

use std::{
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use closedts_wire::NodeId;

use crate::certs;

#[derive(clap::Args)]
#[command(after_help = "Example:
  closedts init cluster --nodes 3
  closedts run --config cluster/node-1.toml")]
pub struct Args {
    /// The folder to write to. No file in it is overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// How many nodes
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: u16,
    /// Node 1's UDP port for its peers. The others' follow it
    #[arg(long, default_value = "7401", value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Node 1's HTTP port. The others' follow it
    #[arg(long, default_value = "9401", value_parser = clap::value_parser!(u16).range(1..))]
    http_port: u16,
}

pub fn run(args: &Args) -> Result<()> {
    let address = |first: u16, node| Some((Ipv4Addr::LOCALHOST, first.checked_add(node)?).into());
    let addresses = |node| {
        Some(Addresses { listen: address(args.port, node)?, http: address(args.http_port, node)? })
    };
    let nodes: Vec<_> = (0..args.nodes)
        .map(addresses)
        .collect::<Option<_>>()
        .context("the ports would pass 65535")?;
    for config in write_cluster(&args.folder, &nodes, "")? {
        let path = config.to_string_lossy();
        writeln!(io::stdout(), "closedts run --config {}", shlex::try_quote(&path)?)?;
    }
    Ok(())
}

/// Where one node listens.
pub struct Addresses {
    pub listen: SocketAddr,
    pub http: SocketAddr,
}

/// Numbers the nodes from 1, and returns the path of each one's config.
/// `settings` is TOML that goes into every file.
pub fn write_cluster(folder: &Path, nodes: &[Addresses], settings: &str) -> Result<Vec<PathBuf>> {
    let path_of = |id: u64| folder.join(format!("node-{id}.toml"));
    for path in (1..=nodes.len() as u64).map(path_of) {
        ensure!(
            !path.exists(),
            "{} exists, and is not overwritten; choose another folder",
            path.display()
        );
    }
    certs::issue(&folder.join("certs"), (1..=nodes.len() as u64).map(NodeId))?;
    let peers = (1..)
        .zip(nodes)
        .map(|(id, node)| format!("\n[[peers]]\nnode_id = {id}\naddress = \"{}\"\n", node.listen));
    let peers: String = peers.collect();
    let write = |(id, Addresses { listen, http }): (u64, &Addresses)| {
        let path = path_of(id);
        let text = format!(
            "node_id = {id}\nlisten = \"{listen}\"\napi_socket = \"node-{id}.sock\"\nhttp = \"{http}\"\n{settings}\n\
             [tls]\nca = \"certs/ca.crt\"\ncert = \"certs/node-{id}.crt\"\nkey = \"certs/node-{id}.key\"\n{peers}"
        );
        certs::write_new(&path, &text, 0o644).map(|()| path)
    };
    (1..).zip(nodes).map(write).collect()
}
