//! Applies a changed config or certificate to the running transport.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use closedts_wire::PeerAddress;
use tokio::{task::block_in_place, time::timeout};
use tracing::{error, info};

use crate::{Config, ConfigError, quic::Membership, transport::Parts};

/// Comparing contents notices every way of replacing a file, swapped symlinks included.
const POLL: Duration = Duration::from_millis(500);

/// What the config file and the files that it names hold. An unreadable one holds nothing.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Files(BTreeMap<PathBuf, Option<Vec<u8>>>);

impl Files {
    pub(crate) fn of(config: &Config) -> Self {
        let mut files = Self::default();
        files.add(config);
        files
    }

    fn again(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), read(path))).collect())
    }

    fn add(&mut self, config: &Config) {
        for path in config.files() {
            self.0.entry(path.into()).or_insert_with(|| read(path));
        }
    }

    fn keep_only(&mut self, config: &Config) {
        self.0.retain(|path, _| config.files().any(|named| named == path));
    }
}

/// A pipe, such as `<(...)` in a shell, cannot be read twice.
fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| fs::read(path).ok()).flatten()
}

/// `loaded` is what the running settings were read from.
pub(crate) async fn watch(parts: Arc<Parts>, mut loaded: Files) {
    let mut seen = loaded.clone();
    loop {
        let is_requested = timeout(POLL, parts.reload_requested.notified()).await.is_ok();
        block_in_place(|| {
            let store_peers = parts.store_peers.lock();
            // A config that was given in code since the last poll may name other files.
            loaded.add(&parts.config.borrow());
            let before = std::mem::replace(&mut seen, loaded.again());
            // Files that have stood still for a poll are not half written.
            if is_requested || (seen != loaded && seen == before) {
                loaded = seen.clone();
                let outcome = parts.reload(&mut loaded, &store_peers);
                parts.counters.reload_ok.set(f64::from(outcome.is_ok()));
                match outcome {
                    Ok(()) => info!("reloaded the config"),
                    Err(fault) => {
                        error!(problem = fault.to_string(), "kept the old settings");
                        parts.renew_certificate(&store_peers);
                    }
                }
            }
        });
    }
}

impl Parts {
    pub(crate) fn reconfigure(&self, new: Config) -> Result<(), ConfigError> {
        self.change_config(new, &self.store_peers.lock())
    }

    /// Replaces the store's peers, or else changes nothing.
    pub(crate) fn set_store_peers(&self, peers: Vec<PeerAddress>) -> Result<(), ConfigError> {
        let mut store_peers = self.store_peers.lock();
        let (config, old) = (self.config.borrow().clone(), self.membership());
        let membership = config.add_store_peers(old.credentials.clone(), &peers)?;
        if !old.has_peers() || old.name != membership.name {
            config.warn_of_certificate(&membership);
        }
        self.endpoint.reconfigure(membership);
        *store_peers = peers;
        Ok(())
    }

    fn membership(&self) -> Membership {
        self.endpoint.membership().borrow().clone()
    }

    fn reload(&self, loaded: &mut Files, store_peers: &[PeerAddress]) -> Result<(), ConfigError> {
        let old = self.config.borrow().clone();
        let new = old.read_again()?;
        // The files in use and the ones that it names are both watched, in case the reload fails.
        loaded.keep_only(&old);
        loaded.add(&new);
        self.change_config(new, store_peers)?;
        loaded.keep_only(&self.config.borrow());
        Ok(())
    }

    fn change_config(&self, new: Config, store_peers: &[PeerAddress]) -> Result<(), ConfigError> {
        let old = self.config.borrow().clone();
        old.check_live_change(&new)?;
        new.check_values()?;
        // The last step that can fail comes first, so that a refused config changes nothing.
        self.endpoint.reconfigure(self.usable_membership(&old, &new, store_peers)?);
        self.clock.now().reconfigure(new.max_clock_offset);
        if new.policies() != old.policies() {
            self.sending.reconfigure(new.policies());
        }
        self.config.send_replace(new);
        Ok(())
    }

    /// A mistake in the config must not let a certificate run out that has been renewed on disk.
    fn renew_certificate(&self, store_peers: &[PeerAddress]) {
        let config = self.config.borrow().clone();
        if let Ok(membership) = self.usable_membership(&config, &config, store_peers) {
            self.endpoint.reconfigure(membership);
        }
    }

    /// Refuses certificates that would cut links which work.
    fn usable_membership(
        &self,
        old: &Config,
        new: &Config,
        store_peers: &[PeerAddress],
    ) -> Result<Membership, ConfigError> {
        let membership = new.add_store_peers(new.credentials()?, store_peers)?;
        let current = self.membership();
        let was_sound = old.certificate_problem(&current).is_none();
        let is_first_peer = !current.has_peers() && membership.credentials.flaw().is_none();
        match new.certificate_problem(&membership) {
            Some(problem) if was_sound && !is_first_peer => Err(problem),
            _ => Ok(membership),
        }
    }
}
