//! What the stores spend, and the sidecars by their own account.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use closedts_transport::admin;
use closedts_wire::NodeId;
use futures_util::future::try_join_all;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use crate::client::Client;

/// The cost of a stretch of time.
#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    /// Of one core, for the busiest sidecar.
    pub sidecar_cpu_percent: f64,
    /// Resident, for the largest sidecar.
    pub sidecar_memory_bytes: u64,
    /// Of one core, for all sidecars together. Embedded transports have no figure of their own.
    pub all_sidecars_cpu_percent: Option<f64>,
    /// Of one core, for this process: every store, the generator, and any embedded transports.
    pub stores_cpu_percent: f64,
    /// Resident, for this process.
    pub stores_memory_bytes: u64,
    /// Frames sent by all sidecars, without QUIC's own headers.
    pub wire_bytes: u64,
    /// Range entries sent by all sidecars.
    pub wire_entries: u64,
    /// From one sidecar to one peer, heartbeats included.
    pub wire_bytes_per_tick: f64,
}

pub struct Meter {
    clients: Vec<Client>,
    embedded: bool,
    first: Reading,
    last: Reading,
}

#[derive(Clone)]
struct Reading {
    at: Instant,
    sidecars: Vec<admin::Status>,
    stores_cpu: Duration,
    stores_memory_bytes: u64,
}

impl Meter {
    pub async fn start(sockets: &[(NodeId, PathBuf)], embedded: bool) -> Result<Self> {
        let clients =
            sockets.iter().map(|(_, socket)| Client::new(socket)).collect::<Result<Vec<_>>>()?;
        let first = Reading::take(&clients).await?;
        Ok(Self { clients, embedded, last: first.clone(), first })
    }

    /// The cost since the last lap.
    pub async fn lap(&mut self) -> Result<Cost> {
        let before = std::mem::replace(&mut self.last, Reading::take(&self.clients).await?);
        Ok(self.last.since(&before, self.embedded))
    }

    pub fn total(&self) -> Cost {
        self.last.since(&self.first, self.embedded)
    }
}

impl Reading {
    async fn take(clients: &[Client]) -> Result<Self> {
        Ok(Self {
            sidecars: try_join_all(clients.iter().map(Client::status)).await?,
            at: Instant::now(),
            stores_cpu: clock_gettime(ClockId::ProcessCPUTime).try_into()?,
            stores_memory_bytes: metrics_process::collector::collect()
                .resident_memory_bytes
                .unwrap_or_default(),
        })
    }

    fn since(&self, before: &Self, embedded: bool) -> Cost {
        let seconds = (self.at - before.at).as_secs_f64().max(f64::EPSILON);
        let percent = |cpu_seconds: f64| 100.0 * cpu_seconds / seconds;
        let sidecars = || {
            let pairs = self.processes().zip(before.processes());
            pairs.map(|(now, then)| percent(now.cpu_seconds - then.cpu_seconds))
        };
        let stores = percent((self.stores_cpu - before.stores_cpu).as_secs_f64());
        let sent = |of: fn(&admin::Peer) -> u64| {
            self.peers().map(of).sum::<u64>().saturating_sub(before.peers().map(of).sum())
        };
        let ticks =
            seconds / self.sidecars[0].interval_seconds * self.peers().count().max(1) as f64;
        Cost {
            sidecar_cpu_percent: sidecars().fold(0.0, f64::max),
            sidecar_memory_bytes: self
                .processes()
                .map(|process| process.resident_bytes)
                .max()
                .unwrap_or(0),
            all_sidecars_cpu_percent: (!embedded).then(|| sidecars().sum()),
            stores_cpu_percent: stores,
            stores_memory_bytes: self.stores_memory_bytes,
            wire_bytes: sent(|peer| peer.bytes_sent),
            wire_entries: sent(|peer| peer.entries_sent),
            wire_bytes_per_tick: sent(|peer| peer.bytes_sent) as f64 / ticks,
        }
    }

    fn processes(&self) -> impl Iterator<Item = admin::Process> {
        self.sidecars.iter().map(|status| status.process.unwrap_or_default())
    }

    fn peers(&self) -> impl Iterator<Item = &admin::Peer> {
        self.sidecars.iter().flat_map(|status| &status.peers)
    }
}
