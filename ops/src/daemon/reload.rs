//! Applies a changed config or certificate to the running sidecar.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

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
                    Err(fault) => error!(problem = fault.to_string(), "kept the old settings"),
                }
            }
        });
    }
}

impl Sidecar {
    fn reload(&self, loaded: &mut Files) -> Result<(), ConfigError> {
        let old = self.config.borrow().clone();
        let new = Config::load(&old.path)?;
        // Even if the reload fails, it is the new certificate files that must now be watched.
        loaded.0.splice(1.., Files::of(&new).0.split_off(1));
        old.check_live_change(&new)?;
        let membership = new.membership()?;
        let was_sound = old.doubt(&self.endpoint.membership().borrow().credentials).is_none();
        if let Some(doubt) =
            new.doubt(&membership.credentials).filter(|_| was_sound && !old.peers.is_empty())
        {
            return Err(doubt);
        }
        self.endpoint.reconfigure(membership);
        if new.policies() != old.policies() {
            self.sender.reconfigure(new.policies());
        }
        self.config.send_replace(new);
        Ok(())
    }
}
