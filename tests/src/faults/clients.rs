//! Clients that record what they asked and what they were told.

use std::{
    thread,
    time::{Duration, Instant},
};

use closedts_node::{NodeId, Timestamp};
use closedts_store::{
    client::Client,
    protocol::{self, ReadTime, Request, Response, Role},
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::{
    bank::is_account,
    checker::{History, Outcome, Read, Version, Write},
    deployment::CLOCK_SPREAD_MS,
};

/// Keeps the clients from starving the processes that they test.
const WRITE_PAUSE: Duration = Duration::from_millis(10);
const READ_PAUSE: Duration = Duration::from_millis(1);
const MS: i64 = 1_000_000;

pub struct Worker<'a> {
    pub client: Client,
    nodes: u64,
    rng: SmallRng,
    pub history: &'a Mutex<History>,
}

pub fn any_key(rng: &mut SmallRng) -> String {
    match rng.random_range(0..16) {
        number @ 0..4 => format!("global/{number}"),
        number => format!("key/{number:02}"),
    }
}

pub fn version(protocol::Version { key, timestamp, value, .. }: protocol::Version) -> Version {
    Version { key, timestamp: timestamp.0, value }
}

impl<'a> Worker<'a> {
    pub fn new(client: Client, nodes: usize, seed: u64, history: &'a Mutex<History>) -> Self {
        Self { client, nodes: nodes as u64, rng: SmallRng::seed_from_u64(seed), history }
    }

    pub fn write(&mut self) {
        let (node, key, value) =
            (self.any_node(), any_key(&mut self.rng), format!("{:x}", self.rng.random::<u64>()));
        let began = Instant::now();
        let outcome = match self
            .client
            .follow(node, &Request::Put { key: key.clone(), value: value.clone() })
        {
            Ok((_, Response::Written(at))) => {
                Outcome::Acknowledged { timestamp: at.0, when: Instant::now() }
            }
            Ok((_, Response::Refused(_))) => Outcome::Refused,
            _ => Outcome::Unknown,
        };
        self.history.lock().writes.push(Write { key, value, began, outcome });
        thread::sleep(WRITE_PAUSE);
    }

    pub fn read(&mut self) {
        let (node, key, began) = (self.any_node(), any_key(&mut self.rng), Instant::now());
        let own_clock = Timestamp::wall()
            .offset(self.rng.random_range(-CLOCK_SPREAD_MS..=CLOCK_SPREAD_MS) * MS);
        let request = match self.rng.random_range(0..23) {
            20..22 => Request::Get { key, at: ReadTime::OnRequest(None) },
            22 => Request::Get { key, at: ReadTime::OnRequest(Some(own_clock)) },
            0 => Request::Get { key, at: ReadTime::Now },
            1..4 => Request::Get { key, at: ReadTime::Transaction(own_clock) },
            4..10 => Request::Get {
                key,
                at: ReadTime::AsOf(own_clock.offset(-self.rng.random_range(0..600 * MS))),
            },
            // A scan reads at the very edge of what is closed.
            10..18 => Request::Scan {
                end: format!("{key}\0"),
                start: key,
                max_staleness: Duration::from_secs(60),
            },
            _ => Request::Scan {
                start: key,
                end: "~".into(),
                max_staleness: Duration::from_secs(60),
            },
        };
        self.record(node, request, began);
        thread::sleep(READ_PAUSE);
    }

    /// Returns the timestamp that the read was served at.
    pub fn record(&mut self, node: NodeId, request: Request, began: Instant) -> Option<Timestamp> {
        let Ok((node, Response::Rows { at, rows, served_as })) = self.client.follow(node, &request)
        else {
            return None;
        };
        let (keys, asked_at, wants_present) = match request {
            Request::Get { key, at: ReadTime::AsOf(asked) | ReadTime::OnRequest(Some(asked)) } => {
                (key.clone()..key + "\0", asked, false)
            }
            Request::Get { key, .. } => (key.clone()..key + "\0", at, true),
            Request::Scan { start, end, .. } => (start..end, at, false),
            other => panic!("{other:?} is no read"),
        };
        self.history.lock().reads.push(Read {
            node: node.0,
            keys,
            timestamp: asked_at.0,
            rows: rows.into_iter().filter(|row| !is_account(&row.key)).map(version).collect(),
            began,
            wants_present,
            by_follower: served_as == Role::Follower,
            as_leaseholder: served_as == Role::Leaseholder,
        });
        Some(at)
    }

    pub fn any_node(&mut self) -> NodeId {
        NodeId(self.rng.random_range(1..=self.nodes))
    }
}
