//! Throwaway sidecars on loopback, as child processes.

use std::{
    env, fs,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use closedts_transport::config::ENVIRONMENT;
use closedts_wire::NodeId;
use tempfile::TempDir;

use super::DISPOSABLE;
use crate::{
    client::Client,
    init::{Addresses, write_cluster},
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);
/// Another process may take a free port before its sidecar binds it.
const ATTEMPTS: usize = 3;

/// Dropping this stops the sidecars and deletes their files.
pub struct Sidecars {
    children: Vec<(Child, PathBuf)>,
    _folder: TempDir,
}

impl Sidecars {
    /// `settings` is TOML for every sidecar's config.
    pub async fn start(count: usize, settings: &str) -> Result<Self> {
        for _ in 1..ATTEMPTS {
            if let Ok(sidecars) = Self::try_start(count, settings).await {
                return Ok(sidecars);
            }
        }
        Self::try_start(count, settings).await
    }

    pub fn sockets(&self) -> Vec<(NodeId, PathBuf)> {
        let sockets = self.children.iter().map(|(_, config)| config.with_extension("sock"));
        (1..).map(NodeId).zip(sockets).collect()
    }

    async fn try_start(count: usize, settings: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("closedts-").tempdir()?;
        let settings = format!("cluster = \"{DISPOSABLE}{}\"\n{settings}", process::id());
        let configs = write_cluster(folder.path(), &free_addresses(count)?, &settings)?;
        let mut sidecars = Self { children: Vec::new(), _folder: folder };
        for config in configs {
            sidecars.children.push((spawn(&config)?, config));
        }
        for (child, config) in &mut sidecars.children {
            until_ready(child, config).await?;
        }
        Ok(sidecars)
    }
}

impl Drop for Sidecars {
    fn drop(&mut self) {
        for (child, _) in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

fn free_addresses(count: usize) -> Result<Vec<Addresses>> {
    let any = (Ipv4Addr::LOCALHOST, 0);
    let held = (0..count).map(|_| Ok((UdpSocket::bind(any)?, TcpListener::bind(any)?)));
    let held = held.collect::<Result<Vec<_>>>().context("cannot find free ports")?;
    held.iter()
        .map(|(udp, tcp)| Ok(Addresses { listen: udp.local_addr()?, http: tcp.local_addr()? }))
        .collect()
}

fn spawn(config: &Path) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["run", "--supervised", "--config"]).arg(config);
    ENVIRONMENT.iter().for_each(|name| _ = command.env_remove(name));
    let log = fs::File::create(config.with_extension("log"))?;
    command.stdin(Stdio::piped()).stderr(log).spawn().context("cannot start a sidecar")
}

async fn until_ready(child: &mut Child, config: &Path) -> Result<()> {
    let (client, start) = (Client::new(&config.with_extension("sock"))?, Instant::now());
    while client.status().await.is_err() {
        if child.try_wait()?.is_some() || start.elapsed() > START_TIMEOUT {
            bail!(
                "a sidecar did not start:\n{}",
                fs::read_to_string(config.with_extension("log"))?.trim()
            );
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
