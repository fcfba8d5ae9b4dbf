use std::sync::Arc;

use closedts_wire::clock::{PeerClocks, RoundTrip, StoreClock};

use crate::node::NodeState;

/// Compares the node's clock with its peers', through the transport.
pub(super) struct Comparer {
    node: Arc<NodeState>,
    /// `None` until the clock has been sent to this transport, so that a late answer from the last
    /// one is ignored.
    round_trip: Option<RoundTrip>,
}

impl Comparer {
    pub(super) fn new(node: Arc<NodeState>) -> Self {
        Self { node, round_trip: None }
    }

    pub(super) fn end_call(&mut self) {
        self.round_trip = None;
    }

    pub(super) fn store_clock(&mut self) -> Option<StoreClock> {
        let (clock, round_trip) = (&self.node.clock, self.round_trip.get_or_insert_default());
        clock.guard.has_steady_clock().then(|| {
            clock.with_timekeeper(|timekeeper| StoreClock {
                probe: round_trip.send(timekeeper.steady()),
                clock: timekeeper.report(),
                status: timekeeper.status(),
                lowest_served_limit: timekeeper.lowest_served_limit(),
            })
        })
    }

    pub(super) fn handle_peer_clocks(&mut self, PeerClocks { probe, clocks, peers }: PeerClocks) {
        let Some(round_trip) = &mut self.round_trip else { return };
        self.node.clock.with_timekeeper(|timekeeper| {
            let Some(read) = round_trip.receive(probe, timekeeper.steady()) else { return };
            timekeeper.expect_peers(peers);
            for (peer, report) in clocks {
                timekeeper.handle_reading(peer, read(report));
            }
        });
    }
}
