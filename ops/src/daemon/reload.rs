//! Applies a changed config or certificate to the running sidecar.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use closedts_wire::quic::Membership;
use tokio::{signal::unix::Signal, task::block_in_place, time::timeout};
use tracing::{error, info};

use super::Sidecar;
use crate::config::{Config, ConfigError};

/// Comparing contents notices every way of replacing a file, swapped symlinks included.
const POLL: Duration = Duration::from_millis(500);

/// What the config file and the files that it names hold. An unreadable one holds nothing.
#[derive(Clone, PartialEq)]
pub struct Files(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Files {
    pub fn of(config: &Config) -> Self {
        Self::read([&config.path, &config.ca, &config.cert, &config.key].into_iter())
    }

    fn again(&self) -> Self {
        Self::read(self.0.iter().map(|(path, _)| path))
    }

    /// A pipe, such as `<(...)` in a shell, cannot be read twice.
    fn read<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        Self(
            paths
                .map(|path| (path.clone(), path.is_file().then(|| fs::read(path).ok()).flatten()))
                .collect(),
        )
    }
}

/// `loaded` is what the running settings were read from.
pub async fn watch(sidecar: Arc<Sidecar>, mut loaded: Files, mut hangups: Signal) {
    let mut seen = loaded.clone();
    loop {
        let hung_up = timeout(POLL, hangups.recv()).await.is_ok();
        block_in_place(|| {
            let before = std::mem::replace(&mut seen, loaded.again());
            // Files that have stood still for a poll are not half written.
            if hung_up || (seen != loaded && seen == before) {
                loaded = seen.clone();
                let outcome = sidecar.reload(&mut loaded);
                sidecar.metrics.record_reload(outcome.is_ok());
                match outcome {
                    Ok(()) => info!("reloaded the config"),
                    Err(fault) => {
                        error!(problem = fault.to_string(), "kept the old settings");
                        sidecar.renew_certificate();
                    }
                }
            }
        });
    }
}

impl Sidecar {
    fn reload(&self, loaded: &mut Files) -> Result<(), ConfigError> {
        let old = self.config.borrow().clone();
        let new = Config::load(&old.path)?;
        // The files in use and the ones that it names are both watched, in case the reload fails.
        let (in_use, named) = (Files::of(&old).0.split_off(1), Files::of(&new).0.split_off(1));
        loaded.0.splice(1.., named.into_iter().chain(in_use));
        old.check_live_change(&new)?;
        new.check_socket_folder()?;
        self.endpoint.reconfigure(self.usable_membership(&old, &new)?);
        self.clock.now().reconfigure(new.max_clock_offset, new.peers.len());
        if new.policies() != old.policies() {
            self.sender.reconfigure(new.policies());
        }
        loaded.0.truncate(Files::of(&new).0.len());
        self.config.send_replace(new);
        Ok(())
    }

    /// A mistake in the config must not let a certificate run out that has been renewed on disk.
    fn renew_certificate(&self) {
        let config = self.config.borrow().clone();
        if let Ok(membership) = self.usable_membership(&config, &config) {
            self.endpoint.reconfigure(membership);
        }
    }

    /// Refuses certificates that would cut links which work.
    fn usable_membership(&self, old: &Config, new: &Config) -> Result<Membership, ConfigError> {
        let membership = new.membership()?;
        let was_sound = old.doubt(&self.endpoint.membership().borrow().credentials).is_none();
        let is_first_peer = old.peers.is_empty() && membership.credentials.flaw().is_none();
        match new.doubt(&membership.credentials) {
            Some(doubt) if was_sound && !is_first_peer => Err(doubt),
            _ => Ok(membership),
        }
    }
}
