use std::sync::Arc;

use closedts_wire::{NodeId, api, clock::RoundTrip};

use crate::node::Shared;

/// The node's side of the `Attach` call: it says who the node is, and compares its clock.
pub(crate) struct Comparer {
    node: Arc<Shared>,
    pub(super) cluster: Option<String>,
    /// Of the open call. `None` until that has been told who the node is.
    round_trip: Option<RoundTrip>,
}

impl Comparer {
    pub(super) fn new(node: Arc<Shared>) -> Self {
        Self { node, cluster: None, round_trip: None }
    }

    pub(super) fn end_call(&mut self) {
        self.round_trip = None;
    }

    pub(crate) fn request(&mut self) -> api::AttachRequest {
        let Shared { id, clock, .. } = &*self.node;
        let identity = self.round_trip.is_none().then(|| api::Identity {
            node_id: Some(id.0),
            cluster: self.cluster.clone(),
            max_clock_offset_nanos: clock.max_offset().as_nanos().try_into().unwrap_or(u64::MAX),
        });
        let round_trip = self.round_trip.get_or_insert_default();
        let clock = clock.guard.has_steady_clock().then(|| {
            clock.with_timekeeper(|timekeeper| api::StoreClock {
                probe: Some(round_trip.send(timekeeper.steady()).into()),
                clock: Some(timekeeper.report().into()),
                status: Some(timekeeper.status().into()),
                lowest_served_limit: timekeeper.lowest_served_limit().0,
            })
        });
        api::AttachRequest { identity, clock }
    }

    pub(crate) fn handle_response(&mut self, response: api::PeerClocks) {
        let Some(round_trip) = &mut self.round_trip else { return };
        self.node.clock.with_timekeeper(|timekeeper| {
            let probe = response.probe.unwrap_or_default().into();
            let Some(read) = round_trip.receive(probe, timekeeper.steady()) else { return };
            timekeeper.expect_peers(response.peers as usize);
            for (peer, report) in response.clocks {
                timekeeper.handle_reading(NodeId(peer), read(report.into()));
            }
        });
    }
}
