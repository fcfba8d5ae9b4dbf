use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use closedts_receiver::Read;
use closedts_wire::{NodeId, RangeId, Timestamp, limits};

/// A follower is avoided after so many refusals in a row.
const REFUSALS: u32 = 3;
const SHORTEST_AVOIDANCE: Duration = Duration::from_millis(100);
const LONGEST_AVOIDANCE: Duration = Duration::from_secs(5);

/// Picks where a client sends a read. It does no I/O, and needs no [`Node`](crate::Node). A wrong
/// choice costs a redirect, and never a stale read.
///
/// ```
/// # use std::time::{Duration, Instant};
/// # use closedts_node::{NodeId, Placement, RangeId, Read, Router, Timestamp};
/// let (near, far) = (NodeId(2), NodeId(1));
/// let mut router = Router::default();
/// router.set_round_trip(near, Duration::from_millis(1));
/// router.set_round_trip(far, Duration::from_millis(50));
///
/// let expected_closed = Some(Timestamp(500));
/// let range = Placement { range: RangeId(7), leaseholder: far, replicas: &[far, near], expected_closed };
/// assert!(router.route(&range, &Read::at(Timestamp(400)), Instant::now()).eq([near, far]));
/// assert!(router.route(&range, &Read::at(Timestamp(600)), Instant::now()).eq([far]));
/// ```
#[derive(Debug, Default)]
pub struct Router {
    round_trips: BTreeMap<NodeId, Duration>,
    /// A follower may trail in all its ranges, or in one, as when a lock holds that back.
    nodes: BTreeMap<NodeId, Refusing>,
    replicas: BTreeMap<(NodeId, RangeId), Refusing>,
}

/// Where a range is, as far as a client knows.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    /// The range.
    pub range: RangeId,
    /// Who has its lease.
    pub leaseholder: NodeId,
    /// The nodes with a replica.
    pub replicas: &'a [NodeId],
    /// What its followers can be [expected](crate::Node::expected_closed) to serve. For followers that
    /// [close on request](crate::Node::request), give [`Timestamp::MAX`].
    pub expected_closed: Option<Timestamp>,
}

#[derive(Debug)]
struct Refusing {
    in_a_row: u32,
    avoided_until: Instant,
    /// The range of the last refusal.
    range: RangeId,
}

impl Router {
    /// Says how far a node is. One that has never been measured counts as the furthest.
    pub fn set_round_trip(&mut self, node: NodeId, round_trip: Duration) {
        self.round_trips.insert(node, round_trip);
    }

    /// The nodes to try, in order: the nearest follower that is expected to serve the read, unless the
    /// leaseholder is as near, and then the leaseholder.
    pub fn route(
        &self,
        placement: &Placement<'_>,
        read: &Read,
        now: Instant,
    ) -> impl Iterator<Item = NodeId> + use<> {
        let &Placement { range, leaseholder, replicas, expected_closed } = placement;
        let distance = |node| self.round_trips.get(&node).copied().unwrap_or(Duration::MAX);
        let is_avoided = |node| {
            let records = [self.nodes.get(&node), self.replicas.get(&(node, range))];
            records.into_iter().flatten().any(|refusing| now < refusing.avoided_until)
        };
        let is_expected = match expected_closed {
            Some(Timestamp::MAX) => read.suits_a_request(),
            closed => read.suits_a_follower() && Some(read.limit()) <= closed,
        };
        let candidates = replicas.iter().copied().filter(|&node| is_expected && !is_avoided(node));
        let nearest = candidates.min_by_key(|&node| distance(node));
        nearest
            .filter(|&node| distance(node) < distance(leaseholder))
            .into_iter()
            .chain([leaseholder])
    }

    /// A follower has served a read of the range.
    pub fn served(&mut self, node: NodeId, range: RangeId) {
        self.nodes.remove(&node);
        self.replicas.remove(&(node, range));
    }

    /// A follower has refused a read of the range, or has not answered. After three in a row it is
    /// avoided for 100 ms, and for twice as long each time that it then refuses again, up to 5 s.
    pub fn refused(&mut self, node: NodeId, range: RangeId, now: Instant) {
        if self.replicas.len() >= limits::ROUTER_REPLICAS {
            self.replicas.clear();
        }
        let new = || Refusing { in_a_row: 0, avoided_until: now, range };
        self.replicas.entry((node, range)).or_insert_with(new).count(now);
        let whole = self.nodes.entry(node).or_insert_with(new);
        // One range that keeps refusing says nothing of the node's others.
        if std::mem::replace(&mut whole.range, range) != range || whole.in_a_row == 0 {
            whole.count(now);
        }
    }
}

impl Refusing {
    fn count(&mut self, now: Instant) {
        // Reads that were already under way when it began to be avoided are no news.
        if now >= self.avoided_until {
            self.in_a_row = self.in_a_row.saturating_add(1);
            if let Some(repeats) = self.in_a_row.checked_sub(REFUSALS) {
                let pause = SHORTEST_AVOIDANCE.saturating_mul(2u32.saturating_pow(repeats));
                self.avoided_until = now + pause.min(LONGEST_AVOIDANCE);
            }
        }
    }
}
