use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use closedts_node::{
    Clock, Driver, Embedded, Link, Node, NodeId,
    testing::{Cluster, Policy},
    transport::Config,
};
use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

use crate::Failure;

/// A node, with its driver or else the transport that has taken that.
pub struct Host {
    /// The node.
    pub node: Node,
    transport: Mutex<Transport>,
}

enum Transport {
    Unattached(Box<Driver>),
    Sidecar {
        _link: Link,
    },
    Embedded(Arc<Embedded>),
    /// It has been detached, or is a test cluster's.
    None,
}

/// A [`Cluster`] that refuses an id of no node.
pub struct TestCluster {
    /// For what names no node.
    pub cluster: Cluster,
    size: u64,
}

impl Host {
    /// On the system's clock.
    pub fn new(
        id: NodeId,
        max_offset: Duration,
        cluster: Option<&str>,
        audit: bool,
    ) -> Result<Self, Failure> {
        // In C and Go, that is what a forgotten field holds.
        if max_offset.is_zero() {
            return Err(Failure::invalid("the maximum clock offset must be above 0"));
        }
        let (node, mut driver) = Node::new(id, Clock::system(max_offset));
        if let Some(cluster) = cluster {
            driver = driver.with_cluster(cluster);
        }
        if audit {
            driver = driver.with_audit();
        }
        Ok(Self { node, transport: Mutex::new(Transport::Unattached(Box::new(driver))) })
    }

    /// See [`Driver::connect`].
    pub fn connect(&self, socket: &Path) -> Result<(), Failure> {
        self.attach(|driver| Ok(Transport::Sidecar { _link: driver.connect(socket)? }))
    }

    /// See [`Driver::embed`].
    pub fn embed(&self, config: &Path) -> Result<(), Failure> {
        let config = Config::load(config)?;
        self.attach(|driver| Ok(Transport::Embedded(Arc::new(driver.embed(config)?))))
    }

    /// Stops the link or the embedded transport, and waits for its threads.
    pub fn detach(&self) {
        let _dropped_after_unlocking =
            std::mem::replace(&mut *self.transport.lock(), Transport::None);
    }

    /// An embedded transport's, in Prometheus's text format.
    pub fn metrics(&self) -> Result<String, Failure> {
        let embedded = match &*self.transport.lock() {
            Transport::Embedded(embedded) => embedded.clone(),
            _ => return Err(Failure::invalid("the node has no embedded transport")),
        };
        Ok(embedded.transport().metrics())
    }

    /// All that is wrong with the node, a sentence each.
    pub fn problems(&self) -> Vec<String> {
        let status = self.node.status();
        let flags = [
            (status.clock.fenced, "the node is fenced: most peers disagree with its clock"),
            (status.clock.holdover_nanos.is_some(), "the wall clock has stepped, and is ignored"),
            (status.shared_lease_expired, "the node's shared lease has expired"),
            (status.contested, "another store uses the same sidecar"),
        ];
        let flagged = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1.to_owned());
        let refused =
            status.peers_refused.map(|why| format!("the list of peers was refused: {why}"));
        let stalled =
            status.stalled.iter().map(|(range, stall)| format!("range {range} is stuck: {stall}"));
        let withheld = (status.withheld.iter()).map(|(range, policy)| {
            format!("range {range} has policy {policy:?}, which the transport lacks")
        });
        status
            .error
            .into_iter()
            .chain(flagged)
            .chain(refused)
            .chain(stalled)
            .chain(withheld)
            .collect()
    }

    fn attach(
        &self,
        start: impl FnOnce(Driver) -> Result<Transport, Failure>,
    ) -> Result<(), Failure> {
        let mut transport = self.transport.lock();
        match std::mem::replace(&mut *transport, Transport::None) {
            Transport::Unattached(driver) => *transport = start(*driver)?,
            attached => {
                *transport = attached;
                return Err(Failure::invalid(
                    "a node gets one try at a transport, and this one has had it",
                ));
            }
        }
        Ok(())
    }
}

impl TestCluster {
    const MOST_NODES: u64 = 100;

    /// See [`Cluster::new`].
    pub fn new(size: u64) -> Result<Self, Failure> {
        if !(1..=Self::MOST_NODES).contains(&size) {
            return Err(Failure::invalid(format!(
                "a test cluster has 1 to {} nodes",
                Self::MOST_NODES
            )));
        }
        Ok(Self { cluster: Cluster::new(size as usize), size })
    }

    /// The id, if the cluster has that node.
    pub fn known(&self, id: u64) -> Result<u64, Failure> {
        let unknown = || {
            Failure::invalid(format!("the cluster has nodes 1 to {}, and no node {id}", self.size))
        };
        (1..=self.size).contains(&id).then_some(id).ok_or_else(unknown)
    }

    /// The current run of a node, or with `restart` a new one.
    pub fn host(&self, id: u64, restart: bool) -> Result<Host, Failure> {
        let id = self.known(id)?;
        let node = if restart { self.cluster.restart(id) } else { self.cluster.node(id) };
        Ok(Host { node, transport: Mutex::new(Transport::None) })
    }

    /// See [`Cluster::partition`].
    pub fn partition(&self, side: &[u64]) -> Result<(), Failure> {
        let side: Vec<_> = side.iter().map(|&id| self.known(id)).collect::<Result<_, _>>()?;
        self.cluster.partition(side);
        Ok(())
    }

    /// Adds or changes a policy, which leads the clock if the offset is positive and otherwise lags.
    pub fn set_policy(&self, name: &str, offset_nanos: i64) {
        // A cluster takes names that live for ever, so each is leaked once.
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock();
        let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
        names.insert(name);
        let length = Duration::from_nanos(offset_nanos.unsigned_abs());
        self.cluster.set_policy(
            name,
            if offset_nanos > 0 { Policy::Lead(length) } else { Policy::Lag(length) },
        );
    }
}

/// Has the library log to standard error from now on. `filter` is a level, such as `warn`, or as for `RUST_LOG`.
pub fn log_to_stderr(filter: &str) -> Result<(), Failure> {
    let filter = EnvFilter::try_new(filter).map_err(Failure::invalid)?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false);
    logger.with_writer(std::io::stderr).try_init().map_err(Failure::invalid)
}
