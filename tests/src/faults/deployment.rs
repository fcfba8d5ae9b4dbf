//! Stores and sidecars as processes, with a proxy on every path between nodes.

use std::{
    fs,
    net::SocketAddr,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::Duration,
};

use closedts_node::{NodeId, Timestamp};
use closedts_store::{
    client::Client,
    protocol::{Request, Response, Status},
};

use crate::{
    cluster::{self, Process, Sidecar, build, eventually, free_tcp},
    proxy::{Mesh, Proxy},
};

/// The stores are told 100 ms, so every clock here, the clients' too, is within the bound of every other.
pub const CLOCK_SPREAD_MS: i64 = 45;
pub const CLIENT_TIMEOUT: Duration = Duration::from_millis(1500);
const SIDECAR_SETTINGS: &str = "interval = \"20ms\"\nmax_clock_offset = \"100ms\"\n\
                                [policies.regional]\nlag = \"100ms\"\n[policies.global]\nlead = \"auto\"";

pub static STORE: LazyLock<PathBuf> = LazyLock::new(|| build("store", "CLOSEDTS_STORE_BIN"));

/// The library that `faketime` preloads. The program itself would stand between a process and its signals.
static FAKETIME: LazyLock<String> = LazyLock::new(|| {
    let output =
        Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    String::from_utf8(output.expect("faketime is installed").stdout).unwrap().trim().into()
});

#[derive(Clone, clap::Args)]
pub struct Plan {
    /// How many nodes
    #[arg(long, default_value = "3")]
    pub nodes: usize,
    /// How many of them run the transport inside the store, with no sidecar
    #[arg(long, default_value = "0")]
    pub embedded: usize,
    /// Seeds the choice of faults, requests and clock offsets
    #[arg(long, default_value = "1")]
    pub seed: u64,
    /// Put no closed timestamps on commands
    #[arg(long)]
    pub side_transport_only: bool,
    /// Make the stores skip follower-check, uncertainty-retry or locks
    #[arg(long)]
    pub skip: Option<String>,
    /// Step wall clocks under the processes with faketime, the sidecars' too
    #[arg(long)]
    pub faketime: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            nodes: 3,
            embedded: 0,
            seed: 1,
            side_transport_only: false,
            skip: None,
            faketime: false,
        }
    }
}

/// Nodes are addressed by position, which is one less than their id. Dropping it ends every process.
pub struct Deployment {
    pub stores: Vec<Option<Process>>,
    pub sidecars: Vec<Sidecar>,
    pub raft: Mesh,
    pub side: Mesh,
    /// The address at which each node reaches each node.
    pub routes: Vec<Vec<SocketAddr>>,
    pub addresses: Vec<SocketAddr>,
    plan: Plan,
}

impl Deployment {
    pub fn start(plan: &Plan) -> Self {
        let mut sidecars = cluster::plan(plan.nodes);
        let side = Mesh::between(&mut sidecars);
        let addresses: Vec<_> = sidecars.iter().map(|_| free_tcp()).collect();
        let (raft, routes) = Mesh::new(&addresses, Proxy::tcp);
        let stores = sidecars.iter().map(|_| None).collect();
        let mut deployment =
            Self { stores, sidecars, raft, side, routes, addresses, plan: plan.clone() };
        for node in 0..plan.nodes {
            deployment.sidecars[node].settings = SIDECAR_SETTINGS.into();
            deployment.step_clock(node, 0);
            deployment.start_sidecar(node);
            deployment.start_store(node);
        }
        let closing = |node| deployment.lowest_closed(NodeId(node)) != Timestamp::NONE;
        eventually("every range closes", || deployment.nodes().all(closing));
        deployment
    }

    /// How many nodes have a sidecar. They come first, and the rest embed the transport.
    pub fn with_sidecar(&self) -> usize {
        self.plan.nodes.saturating_sub(self.plan.embedded)
    }

    /// For a node that embeds the transport, it only writes the config.
    pub fn start_sidecar(&mut self, node: usize) {
        let has_sidecar = node < self.with_sidecar();
        let command = self.on_machine(node, cluster::binary());
        let sidecar = &mut self.sidecars[node];
        sidecar.write_config(&sidecar.config());
        if has_sidecar {
            sidecar.start_with(command);
        }
    }

    /// Sets the node's wall clock off from the true time, whether or not it is running.
    pub fn step_clock(&self, node: usize, seconds: i64) {
        fs::write(self.file(node, "new"), format!("{seconds:+}")).unwrap();
        fs::rename(self.file(node, "new"), self.file(node, "clock")).unwrap();
    }

    /// Whether stopping the store's process stops its steady clock too, as pausing a machine does.
    pub fn stop_steady_clock_with_store(&self, node: usize, stops: bool) {
        let marker = self.file(node, "paused");
        _ = if stops { fs::write(marker, "") } else { fs::remove_file(marker) };
    }

    pub fn clocks_are_sound(&self) -> bool {
        self.nodes()
            .all(|node| self.status(NodeId(node)).is_some_and(|status| status.clock_is_sound))
    }

    pub fn start_store(&mut self, node: usize) {
        let Plan { nodes, seed, side_transport_only, ref skip, faketime, .. } = self.plan;
        let rank = (node as i64 + seed as i64 % 60) % nodes as i64;
        let offset = CLOCK_SPREAD_MS * (2 * rank - (nodes as i64 - 1)) / (nodes as i64 - 1).max(1);
        let routes: Vec<_> = self.routes[node].iter().map(SocketAddr::to_string).collect();
        let mut command = self.on_machine(node, &STORE);
        command.args(["serve", "--supervised", "--max-clock-offset=100ms", "--lease=1500ms"]);
        command.args([
            format!("--id={}", node + 1),
            format!("--nodes={}", routes.join(",")),
            format!("--clock-offset-ms={offset}"),
        ]);
        command.arg("--data").arg(self.file(node, "redb"));
        match node < self.with_sidecar() {
            true => command.arg("--sidecar").arg(self.sidecars[node].socket()),
            false => command.arg("--embedded").arg(self.sidecars[node].config_path()),
        };
        if !faketime {
            command.arg("--clock-faults").arg(self.file(node, "clock"));
        }
        command.args(side_transport_only.then_some("--side-transport-only"));
        command.args(skip.as_ref().map(|step| format!("--skip={step}")));
        let log =
            fs::File::options().append(true).create(true).open(self.file(node, "log")).unwrap();
        self.stores[node] =
            Some(Process(command.stdin(Stdio::piped()).stderr(log).spawn().unwrap()));
    }

    /// Panics if a store or a sidecar has exited by itself.
    pub fn assert_alive(&mut self) {
        let sidecars = self.sidecars.iter_mut().map(|sidecar| &mut sidecar.process);
        for process in self.stores.iter_mut().chain(sidecars).flatten() {
            assert_eq!(process.0.try_wait().unwrap(), None, "a process exited");
        }
    }

    /// The lines of every store's and sidecar's log that contain `text`.
    pub fn logged(&self, text: &str) -> Vec<String> {
        let stores =
            (0..self.plan.nodes).map(|node| fs::read_to_string(self.file(node, "log")).unwrap());
        let logs: String = stores.chain(self.sidecars.iter().map(Sidecar::log)).collect();
        logs.lines().filter(|line| line.contains(text)).map(String::from).collect()
    }

    pub fn nodes(&self) -> RangeInclusive<u64> {
        1..=self.plan.nodes as u64
    }

    pub fn client(&self) -> Client {
        Client::new(&self.addresses, CLIENT_TIMEOUT)
    }

    pub fn status(&self, node: NodeId) -> Option<Status> {
        match self.client().ask(node, &Request::Status) {
            Ok(Response::Status(status)) => Some(status),
            _ => None,
        }
    }

    /// The timestamp at which the node can serve every key.
    pub fn lowest_closed(&self, node: NodeId) -> Timestamp {
        let everything =
            Request::Scan { start: "".into(), end: "~".into(), max_staleness: Duration::MAX };
        match self.client().ask(node, &everything) {
            Ok(Response::Rows { at, .. }) => at,
            _ => Timestamp::NONE,
        }
    }

    fn on_machine(&self, node: usize, program: &Path) -> Command {
        let mut command = Command::new(program);
        if self.plan.faketime {
            command
                .env("LD_PRELOAD", &*FAKETIME)
                .env("FAKETIME_TIMESTAMP_FILE", self.file(node, "clock"));
            command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        command
    }

    fn file(&self, node: usize, extension: &str) -> PathBuf {
        self.sidecars[node].path(&format!("store-{}.{extension}", node + 1))
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        for node in (0..self.plan.nodes).filter(|_| thread::panicking()) {
            let log = fs::read_to_string(self.file(node, "log")).unwrap_or_default();
            eprintln!("--- store {}: {:?}\n{log}", node + 1, self.status(NodeId(node as u64 + 1)));
        }
    }
}
