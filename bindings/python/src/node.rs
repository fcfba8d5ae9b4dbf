//! A node, its clock and its transport.

use std::{path::PathBuf, task::Poll};

use closedts_bindings::{Asking, Host, Timestamps};
use closedts_node::{NodeId, PeerAddress, RangeId, Settings, Timestamp};
use futures_timer::Delay;
use futures_util::FutureExt;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{
    error::{Raised, Result, duration},
    own::{OwnRange, OwnState},
    pending::Pending,
    present::Request,
    range::Range,
    read::ReadArg,
    replicated::{Command, Lease, LeaseRecord, RangeState},
};

/// A transport runs until its node is closed, even if the program keeps only the ranges.
static RUNNING: Mutex<Vec<Py<Node>>> = Mutex::new(Vec::new());

pub(crate) fn settings(policy: &str, followers: Vec<u64>) -> Settings {
    Settings::policy(policy).followers(followers.into_iter().map(NodeId))
}

fn range_ids(ranges: Vec<u64>) -> Vec<RangeId> {
    ranges.into_iter().map(RangeId).collect()
}

/// One run of a storage node, on the system's clock. Call `connect` or `embed` next. Leaving a `with`
/// block stops its transport.
#[pyclass(frozen, module = "closedts")]
pub(crate) struct Node(pub(crate) Host);

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (id, max_clock_offset, *, cluster = None, audit = false))]
    fn new(id: u64, max_clock_offset: f64, cluster: Option<&str>, audit: bool) -> Result<Self> {
        Ok(Self(Host::new(NodeId(id), duration(max_clock_offset)?, cluster, audit)?))
    }

    /// Talks to the sidecar on this Unix socket, which need not exist yet.
    fn connect(this: Bound<'_, Self>, socket: PathBuf) -> Result<()> {
        this.get().0.connect(&socket)?;
        RUNNING.lock().push(this.unbind());
        Ok(())
    }

    /// Runs the transport in this process, from the config file that a sidecar would have.
    fn embed(this: Bound<'_, Self>, config_file: PathBuf) -> Result<()> {
        let Self(host) = this.get();
        this.py().detach(|| host.embed(&config_file))?;
        RUNNING.lock().push(this.unbind());
        Ok(())
    }

    /// Stops the transport. What is closed stays closed.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.detach());
        RUNNING.lock().retain(|running| !std::ptr::eq(running.get(), self));
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &self,
        py: Python<'_>,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _trace: &Bound<'_, PyAny>,
    ) {
        self.close(py);
    }

    /// The same as its transport's.
    #[getter]
    fn id(&self) -> u64 {
        self.0.node.id().0
    }

    /// Tells this run of the node from its others.
    #[getter]
    fn incarnation(&self) -> u64 {
        self.0.node.incarnation()
    }

    /// How far apart the cluster's clocks may be.
    #[getter]
    fn max_clock_offset(&self) -> f64 {
        self.0.node.clock().max_offset().as_secs_f64()
    }

    /// How the node stands with its transport and its peers' clocks.
    fn status(&self) -> Status {
        let status = self.0.node.status();
        Status {
            interval: status.interval.map(|interval| interval.as_secs_f64()),
            fenced: status.clock.fenced,
            unconfirmed: status.clock.unconfirmed,
            problems: self.0.problems(),
        }
    }

    /// An embedded transport's, in Prometheus's text format.
    fn metrics(&self) -> Result<String> {
        Ok(self.0.metrics()?)
    }

    /// Gives the transport the store's own membership: each node's id, its host and port, and what its
    /// certificate must carry if not the default.
    fn set_peers(&self, peers: Vec<(u64, String, Option<String>)>) {
        self.0.node.set_peers(peers.into_iter().map(|(id, address, name)| PeerAddress {
            node: NodeId(id),
            address,
            name,
        }));
    }

    /// For a store that remembers reads by key: a leaseholder's read no longer moves every later write of
    /// its range.
    fn use_own_timestamp_cache(&self) {
        self.0.node.use_own_timestamp_cache();
    }

    /// Passes a command that applied to the transport's auditor.
    fn audit(&self, command: &Command) {
        self.0.node.audit(&command.0);
    }

    /// A reading of the clock, above every earlier one.
    fn now(&self) -> u64 {
        self.0.node.clock().now().0
    }

    /// A reading to stamp a request with, for any node to serve, if the clock can be trusted.
    fn stamp(&self) -> Result<u64> {
        Ok(self.0.node.clock().stamp()?.0)
    }

    /// Takes a reading of another node's clock. Never pass a closed timestamp or a write's.
    fn observe_clock(&self, reading: u64) -> Result<()> {
        Ok(self.0.node.clock().observe(Timestamp(reading))?)
    }

    /// The clock's reaching a timestamp. Wait for it before acknowledging a write, or answering a read that
    /// was retried.
    fn reached(&self, timestamp: u64) -> Pending {
        let (node, mut pause) = (self.0.node.clone(), None::<Delay>);
        Pending::new(move |context| {
            while let Some(length) = node.clock().pause_for(Timestamp(timestamp)) {
                std::task::ready!(pause.insert(Delay::new(length)).poll_unpin(context));
            }
            Poll::Ready(Ok(None::<bool>))
        })
    }

    /// Opens a replica: a new range, one from disk, or one that a snapshot created. With no followers,
    /// every peer hears of it.
    #[pyo3(signature = (state, policy, followers = Vec::new()))]
    fn open(
        &self,
        py: Python<'_>,
        state: &RangeState,
        policy: &str,
        followers: Vec<u64>,
    ) -> PyResult<Py<Range>> {
        Range::new(
            py,
            self.0.node.open(&state.0, &settings(policy, followers)).map_err(Raised::from)?,
        )
    }

    /// The same for a store with leases and a log format of its own, which has no keeper.
    #[pyo3(signature = (range, state, policy, followers = Vec::new()))]
    fn open_own(
        &self,
        py: Python<'_>,
        range: u64,
        state: &OwnState,
        policy: &str,
        followers: Vec<u64>,
    ) -> PyResult<Py<OwnRange>> {
        let own = self.0.node.open_own(RangeId(range), state.state(), &settings(policy, followers));
        OwnRange::new(py, &self.0.node, own.map_err(Raised::from)?)
    }

    /// The range's replica, if it is open.
    fn range(&self, py: Python<'_>, id: u64) -> PyResult<Option<Py<Range>>> {
        self.0.node.range(RangeId(id)).map(|range| Range::new(py, range)).transpose()
    }

    /// For a store's own leases: this run's epoch lasts until then.
    fn renew_epoch(&self, epoch: u64, expiration: u64) {
        self.0.node.renew_epoch(epoch, Timestamp(expiration));
    }

    /// Learns of any node's shared lease, once its record is committed. At each start, observe every record
    /// on disk.
    fn observe(&self, record: &LeaseRecord) {
        self.0.node.observe(&record.0);
    }

    /// A node's shared lease, if it is valid now.
    fn shared_lease(&self, holder: u64) -> Option<Lease> {
        self.0.node.shared_lease(NodeId(holder)).map(Lease)
    }

    /// A lease of this node's for one range. Just after the transport starts, it blocks for up to 1.5 s
    /// while peers check the clock.
    fn range_lease(&self, py: Python<'_>, seconds: f64) -> Result<Lease> {
        let length = duration(seconds)?;
        Ok(Lease(py.detach(|| self.0.node.range_lease(length))))
    }

    /// For a bounded-staleness read: the newest timestamp that all the ranges can serve here, if it is not
    /// older than `oldest`.
    #[pyo3(signature = (ranges, oldest, *, ignore_locks = false))]
    fn negotiate(&self, ranges: Vec<u64>, oldest: u64, ignore_locks: bool) -> Result<u64> {
        let (node, ranges, oldest) = (&self.0.node, range_ids(ranges), Timestamp(oldest));
        Ok(if ignore_locks {
            node.ignoring_locks().negotiate(&ranges, oldest)
        } else {
            node.negotiate(&ranges, oldest)
        }?
        .0)
    }

    /// For change feeds and backups: iterate it for the lowest timestamp that the ranges can serve, each
    /// time that it rises. Check after this call which keys they hold. It raises `RangeChanged` before a
    /// timestamp for any others.
    #[pyo3(signature = (ranges, *, ignore_locks = false))]
    fn watch(&self, ranges: Vec<u64>, ignore_locks: bool) -> Pending {
        let mut watch = Timestamps::of_watch(&self.0.node, &range_ids(ranges), ignore_locks);
        Pending::new(move |context| watch.poll(context).map_ok(|timestamp| timestamp.0))
    }

    /// Has the read's timestamp closed in each of the ranges that cannot serve it yet.
    #[pyo3(signature = (ranges, read, *, ignore_locks = false))]
    fn request(&self, ranges: Vec<u64>, read: ReadArg, ignore_locks: bool) -> Request {
        Request::new(Asking::new(&self.0.node, &range_ids(ranges), Some(read.0), ignore_locks))
    }

    /// The same for a read of the present, whose timestamp comes from the leaseholders' clocks.
    #[pyo3(signature = (ranges, *, ignore_locks = false))]
    fn request_present(&self, ranges: Vec<u64>, ignore_locks: bool) -> Request {
        Request::new(Asking::new(&self.0.node, &range_ids(ranges), None, ignore_locks))
    }

    /// For routing: a timestamp that healthy followers can be expected to serve under a policy.
    fn expected_closed(&self, policy: &str) -> Option<u64> {
        self.0.node.expected_closed(policy).map(|timestamp| timestamp.0)
    }
}

/// How a node stands with its transport and its peers' clocks.
#[pyclass(frozen, get_all, module = "closedts")]
pub(crate) struct Status {
    /// The time between ticks, once a transport is attached and has ticked.
    pub(crate) interval: Option<f64>,
    /// Most peers disagree with the node's clock.
    pub(crate) fenced: bool,
    /// Present-time reads await a peer's word on the clock.
    pub(crate) unconfirmed: bool,
    /// All that is wrong, such as a stuck range, a sentence each.
    pub(crate) problems: Vec<String>,
}
