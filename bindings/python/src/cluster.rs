//! Connected nodes in one process, for a store's own tests.

use closedts_bindings::TestCluster;
use pyo3::prelude::*;

use crate::{
    error::{Result, duration},
    node::Node,
};

/// Connected nodes with ids from 1, for tests. Time stands still until the test moves it. The policy
/// "regional" lags by 3 s, and "global" leads.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Cluster(TestCluster);

#[pymethods]
impl Cluster {
    #[new]
    fn new(nodes: u64) -> Result<Self> {
        Ok(Self(TestCluster::new(nodes)?))
    }

    /// The current run of a node.
    fn node(&self, id: u64) -> Result<Node> {
        Ok(Node(self.0.host(id, false)?))
    }

    /// A new run of a node, with no replicas.
    fn restart(&self, id: u64) -> Result<Node> {
        Ok(Node(self.0.host(id, true)?))
    }

    /// The true time.
    fn now(&self) -> u64 {
        self.0.cluster.now().0
    }

    /// Moves every clock on, with a tick at each 50 ms. With 0, it only delivers the messages between
    /// nodes.
    fn advance(&self, seconds: f64) -> Result<()> {
        duration(seconds).map(|time| self.0.cluster.advance(time))
    }

    /// Every node closes what it can now, and all of that is delivered.
    fn tick(&self) {
        self.0.cluster.tick();
    }

    /// Cuts these nodes off from the rest, in place of any earlier partition. With none, it heals.
    fn partition(&self, side: Vec<u64>) -> Result<()> {
        Ok(self.0.partition(&side)?)
    }

    /// Whether both nodes are running, and on the same side of any partition.
    fn is_connected(&self, one: u64, other: u64) -> Result<bool> {
        Ok(self.0.cluster.is_connected(self.0.known(one)?, self.0.known(other)?))
    }

    /// Stops a node's transport without a word.
    fn crash(&self, id: u64) -> Result<()> {
        self.0.cluster.crash(self.0.known(id)?);
        Ok(())
    }

    /// Moves one node's clocks ahead of the others'.
    fn drift_clock(&self, id: u64, seconds: f64) -> Result<()> {
        self.0.cluster.drift_clock(self.0.known(id)?, duration(seconds)?);
        Ok(())
    }

    /// Adds or changes a policy, which leads the clock if the offset is positive and otherwise lags.
    fn set_policy(&self, name: &str, offset_seconds: f64) {
        self.0.set_policy(name, (offset_seconds * 1e9) as i64);
    }
}
