//! What the sidecars spend, by their own account.

use std::{path::PathBuf, time::Instant};

use anyhow::Result;
use closedts_transport::admin;
use closedts_wire::NodeId;
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::client::Client;

/// The cost of a stretch of time.
#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    /// Of one core, for the busiest sidecar.
    pub sidecar_cpu_percent: f64,
    /// Resident, for the largest sidecar.
    pub sidecar_memory_bytes: u64,
    /// Frames sent by all sidecars, without QUIC's own headers.
    pub wire_bytes: u64,
    /// Range entries sent by all sidecars.
    pub wire_entries: u64,
    /// From one sidecar to one peer, heartbeats included.
    pub wire_bytes_per_tick: f64,
}

pub struct Meter {
    clients: Vec<Client>,
    first: Reading,
    last: Reading,
}

#[derive(Clone)]
struct Reading {
    at: Instant,
    sidecars: Vec<admin::Status>,
}

impl Meter {
    pub async fn start(sockets: &[(NodeId, PathBuf)]) -> Result<Self> {
        let clients =
            sockets.iter().map(|(_, socket)| Client::new(socket)).collect::<Result<Vec<_>>>()?;
        let first = Reading::take(&clients).await?;
        Ok(Self { clients, last: first.clone(), first })
    }

    /// The cost since the last lap.
    pub async fn lap(&mut self) -> Result<Cost> {
        let before = std::mem::replace(&mut self.last, Reading::take(&self.clients).await?);
        Ok(self.last.since(&before))
    }

    pub fn total(&self) -> Cost {
        self.last.since(&self.first)
    }
}

impl Reading {
    async fn take(clients: &[Client]) -> Result<Self> {
        Ok(Self {
            sidecars: try_join_all(clients.iter().map(Client::status)).await?,
            at: Instant::now(),
        })
    }

    fn since(&self, before: &Self) -> Cost {
        let seconds = (self.at - before.at).as_secs_f64().max(f64::EPSILON);
        let cpu = self
            .processes()
            .zip(before.processes())
            .map(|(now, then)| now.cpu_seconds - then.cpu_seconds);
        let sent = |of: fn(&admin::Peer) -> u64| {
            self.peers().map(of).sum::<u64>().saturating_sub(before.peers().map(of).sum())
        };
        let ticks =
            seconds / self.sidecars[0].interval_seconds * self.peers().count().max(1) as f64;
        Cost {
            sidecar_cpu_percent: 100.0 * cpu.fold(0.0, f64::max) / seconds,
            sidecar_memory_bytes: self
                .processes()
                .map(|process| process.resident_bytes)
                .max()
                .unwrap_or(0),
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
