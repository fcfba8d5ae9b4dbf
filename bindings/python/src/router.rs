//! The router.

use std::time::Instant;

use closedts_node::{self as node, NodeId, Placement, RangeId, Timestamp};
use pyo3::prelude::*;

use crate::{
    error::{Result, duration},
    read::ReadArg,
};

/// Picks where a client sends a read. It needs no node.
#[pyclass(module = "closedts")]
pub(crate) struct Router(node::Router);

#[pymethods]
impl Router {
    #[new]
    fn new() -> Self {
        Self(node::Router::default())
    }

    /// Says how far a node is.
    fn set_round_trip(&mut self, node: u64, seconds: f64) -> Result<()> {
        duration(seconds).map(|round_trip| self.0.set_round_trip(NodeId(node), round_trip))
    }

    /// The nodes to try: the nearest follower that is expected to serve the read, and then the leaseholder.
    fn route(
        &self,
        read: ReadArg,
        range: u64,
        leaseholder: u64,
        replicas: Vec<u64>,
        expected_closed: Option<u64>,
    ) -> Vec<u64> {
        let replicas: Vec<_> = replicas.into_iter().map(NodeId).collect();
        let placement = Placement {
            range: RangeId(range),
            leaseholder: NodeId(leaseholder),
            replicas: &replicas,
            expected_closed: expected_closed.map(Timestamp),
        };
        self.0.route(&placement, &read.0, Instant::now()).map(|node| node.0).collect()
    }

    /// A follower has served a read.
    fn served(&mut self, node: u64, range: u64) {
        self.0.served(NodeId(node), RangeId(range));
    }

    /// A follower has not. One that keeps refusing is avoided for a while.
    fn refused(&mut self, node: u64, range: u64) {
        self.0.refused(NodeId(node), RangeId(range), Instant::now());
    }
}
