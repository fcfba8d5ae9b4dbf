//! The usual design, as CockroachDB has it, written with the same locks, hasher and protobuf
//! library as closedts. A tick visits every range, and one encoding serves all peers.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use prost::Message;

use crate::{
    host::{START, offset},
    workload::Spec,
};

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

/// Starts, proposes and applies.
#[inline(always)]
pub fn write(leaseholder: &Mutex<Leaseholder>) {
    leaseholder.lock().writes_in_flight += 1;
    leaseholder.lock().lai += 1;
    leaseholder.lock().writes_in_flight -= 1;
}

/// What each policy closes at the start.
pub fn targets(policies: usize) -> Vec<u64> {
    (0..policies).map(|policy| START.offset(offset(policy)).0).collect()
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

pub struct Receiver {
    replicas: RwLock<HashMap<u64, Mutex<Replica>>>,
    senders: RwLock<HashMap<u64, RwLock<Stream>>>,
}

/// A read asks the leaseholder's stream only if the two promises here do not reach it.
#[derive(Default)]
struct Replica {
    leaseholder: u64,
    applied: u64,
    /// The newest (timestamp, LAI) whose LAI has been applied.
    current: (u64, u64),
    /// One whose LAI had not.
    next: (u64, u64),
}

#[derive(Default)]
struct Stream {
    closed: Vec<u64>,
    ranges: HashMap<u64, (u64, u32)>,
}

impl Receiver {
    /// Takes each range with its leaseholder.
    pub fn new<'a>(ranges: impl Iterator<Item = (&'a Spec, u64)>) -> Self {
        let (mut replicas, mut senders) = (HashMap::default(), HashMap::default());
        for (range, leaseholder) in ranges {
            let replica = Replica { leaseholder, applied: range.lai.0, ..Replica::default() };
            replicas.insert(range.id.0, Mutex::new(replica));
            senders.entry(leaseholder).or_default();
        }
        Self { replicas: replicas.into(), senders: senders.into() }
    }

    pub fn applied(&self, range: u64, lai: u64) {
        self.replicas.read()[&range].lock().applied = lai;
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

    /// A tick that changes no range.
    pub fn close(&self, sender: u64, closed: u64) {
        self.senders.read()[&sender].write().closed.fill(closed);
    }

    #[inline]
    pub fn can_serve(&self, range: u64, timestamp: u64) -> bool {
        let replicas = self.replicas.read();
        let Some(mut replica) = replicas.get(&range).map(Mutex::lock) else { return false };
        if replica.closed() < timestamp
            && let Some(promise) = self.promise(replica.leaseholder, range)
        {
            match promise.1 <= replica.applied {
                true => replica.current = replica.current.max(promise),
                false if replica.next == (0, 0) => replica.next = promise,
                false => {}
            }
        }
        replica.closed() >= timestamp
    }

    fn promise(&self, sender: u64, range: u64) -> Option<(u64, u64)> {
        let senders = self.senders.read();
        let stream = senders.get(&sender)?.read();
        let &(lai, policy) = stream.ranges.get(&range)?;
        Some((stream.closed[policy as usize], lai))
    }
}

impl Replica {
    #[inline]
    fn closed(&mut self) -> u64 {
        if self.next != (0, 0) && self.next.1 <= self.applied {
            self.current = self.current.max(std::mem::take(&mut self.next));
        }
        self.current.0
    }
}
