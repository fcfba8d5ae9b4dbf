//! Throwaway transports on loopback, each inside its synthetic store.

use std::{net::Ipv4Addr, path::PathBuf, process};

use anyhow::Result;
use closedts_node::{Driver, Embedded};
use closedts_transport::{Config, Tls};
use closedts_wire::NodeId;
use tempfile::TempDir;

use super::{DISPOSABLE, LoadArgs};
use crate::certs;

/// The settings of transports that have yet to start. Dropping it deletes their files.
pub struct Plan {
    configs: Vec<(NodeId, Config)>,
    folder: TempDir,
}

impl Plan {
    pub fn new(args: &LoadArgs) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("closedts-").tempdir()?;
        let nodes = (1..=args.nodes as u64).map(NodeId);
        certs::issue(folder.path(), nodes.clone())?;
        let config = |node| {
            let file = |extension| folder.path().join(format!("node-{node}.{extension}"));
            let tls = Tls::files(folder.path().join("ca.crt"), file("crt"), file("key"));
            let config = Config::new(node, (Ipv4Addr::LOCALHOST, 0).into(), tls)
                .cluster(format!("{DISPOSABLE}{}", process::id()))
                .interval(args.interval)
                .api_socket(file("sock"));
            (
                node,
                args.policies().fold(config, |config, (name, policy)| config.policy(name, policy)),
            )
        };
        Ok(Self { configs: nodes.map(config).collect(), folder })
    }

    /// Where each transport answers for its status.
    pub fn sockets(&self) -> Vec<(NodeId, PathBuf)> {
        self.configs
            .iter()
            .map(|&(node, _)| (node, self.folder.path().join(format!("node-{node}.sock"))))
            .collect()
    }

    /// What starts the transports, in drivers that come in the order of their nodes. Each takes a
    /// free port, and is then told the others'.
    pub fn starter(&self) -> impl FnOnce(Vec<Driver>) -> Result<Vec<Embedded>> + use<> {
        let configs = self.configs.clone();
        move |drivers| {
            let embedded = drivers
                .into_iter()
                .zip(&configs)
                .map(|(driver, (_, config))| driver.embed(config.clone()));
            let embedded = embedded.collect::<Result<Vec<_>, _>>()?;
            let transports = || configs.iter().zip(embedded.iter().map(Embedded::transport));
            for ((_, config), transport) in transports() {
                let peers = transports()
                    .map(|((node, _), peer)| (*node, peer.listen_address().to_string()));
                transport
                    .reconfigure(peers.fold(config.clone(), |config, (node, address)| {
                        config.peer(node, address)
                    }))?;
            }
            Ok(embedded)
        }
    }
}
