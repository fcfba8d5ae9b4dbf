//! The usual design, as CockroachDB has it, written with the same locks, hasher and protobuf
//! library as closedts. A tick visits every range, and one encoding serves all peers.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use prost::Message;

use crate::workload::Spec;

#[derive(Message)]
pub struct Update {
    #[prost(bool, tag = "1")]
    snapshot: bool,
    #[prost(fixed64, repeated, tag = "2")]
    closed: Vec<u64>,
    #[prost(uint64, repeated, tag = "3")]
    removed: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    changed: Vec<RangeUpdate>,
}

#[derive(Clone, Copy, Message)]
struct RangeUpdate {
    #[prost(uint64, tag = "1")]
    range_id: u64,
    #[prost(uint64, tag = "2")]
    lai: u64,
    #[prost(uint32, tag = "3")]
    policy: u32,
}

/// What the store keeps for a range that it leads.
pub struct Leaseholder {
    pub lai: u64,
    policy: u32,
    lease_expiration: u64,
    writes_in_flight: u32,
    closed: u64,
}

pub type Leaseholders = HashMap<u64, Arc<Mutex<Leaseholder>>>;

pub fn leaseholders(ranges: &[Spec]) -> Leaseholders {
    let leaseholder = |range: &Spec| {
        let (lai, policy) = (range.lai.0, range.policy as u32);
        let state =
            Leaseholder { lai, policy, lease_expiration: u64::MAX, writes_in_flight: 0, closed: 0 };
        (range.id.0, Arc::new(Mutex::new(state)))
    };
    ranges.iter().map(leaseholder).collect()
}

#[derive(Default)]
pub struct Sender {
    /// The LAI and policy last published for each range.
    published: HashMap<u64, (u64, u32)>,
}

impl Sender {
    /// `closed` is by policy.
    pub fn tick(&mut self, leaseholders: &Leaseholders, closed: &[u64]) -> Vec<u8> {
        let mut update = Update {
            snapshot: self.published.is_empty(),
            closed: closed.into(),
            ..Update::default()
        };
        for (&range_id, leaseholder) in leaseholders {
            match leaseholder.lock().close(closed) {
                Some(now @ (lai, policy)) if self.published.get(&range_id) != Some(&now) => {
                    self.published.insert(range_id, now);
                    update.changed.push(RangeUpdate { range_id, lai, policy });
                }
                Some(_) => {}
                None => update.removed.extend(self.published.remove(&range_id).map(|_| range_id)),
            }
        }
        update.encode_to_vec()
    }
}

impl Leaseholder {
    fn close(&mut self, closed: &[u64]) -> Option<(u64, u32)> {
        let target = closed[self.policy as usize];
        (self.writes_in_flight == 0 && target < self.lease_expiration).then(|| {
            self.closed = target;
            (self.lai, self.policy)
        })
    }
}

#[derive(Default)]
pub struct Receiver {
    /// Each replica's leaseholder and applied LAI.
    replicas: RwLock<HashMap<u64, (u64, AtomicU64)>>,
    senders: RwLock<HashMap<u64, RwLock<Stream>>>,
}

#[derive(Default)]
struct Stream {
    closed: Vec<u64>,
    ranges: HashMap<u64, (u64, u32)>,
}

impl Receiver {
    pub fn add_replica(&self, range: &Spec, leaseholder: u64) {
        self.replicas.write().insert(range.id.0, (leaseholder, range.lai.0.into()));
        self.senders.write().entry(leaseholder).or_default();
    }

    pub fn apply(&self, sender: u64, update: &Update) {
        let senders = self.senders.read();
        let mut stream = senders[&sender].write();
        if update.snapshot {
            stream.ranges.clear();
        }
        update.removed.iter().for_each(|range| _ = stream.ranges.remove(range));
        stream
            .ranges
            .extend(update.changed.iter().map(|range| (range.range_id, (range.lai, range.policy))));
        stream.closed.clone_from(&update.closed);
    }

    #[inline]
    pub fn can_serve(&self, range: u64, timestamp: u64) -> bool {
        let closed = || {
            let (leaseholder, applied) = self
                .replicas
                .read()
                .get(&range)
                .map(|(node, lai)| (*node, lai.load(Ordering::Acquire)))?;
            let senders = self.senders.read();
            let stream = senders.get(&leaseholder)?.read();
            let &(lai, policy) = stream.ranges.get(&range)?;
            (lai <= applied).then(|| stream.closed[policy as usize])
        };
        closed() >= Some(timestamp)
    }
}
