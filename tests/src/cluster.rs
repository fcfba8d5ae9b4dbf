//! Real sidecar processes on loopback.

use std::{
    env, fs,
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    path::{Path, PathBuf},
    process::{self, Child, Command, ExitStatus, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use closedts_node::{Clock, Driver, Node, NodeId};
use closedts_transport::Tls;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The `closedts` binary: the one in `CLOSEDTS_BIN`, or else one built from this workspace.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| build("closedts", "CLOSEDTS_BIN"));
    &BINARY
}

/// Builds one of the workspace's binaries, unless the variable names one.
pub fn build(name: &str, variable: &str) -> PathBuf {
    env::var_os(variable).map(PathBuf::from).unwrap_or_else(|| {
        let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("../Cargo.toml");
        let build =
            escargot::CargoBuild::new().manifest_path(manifest).arg("--workspace").bin(name);
        // Build scripts watch these, so inheriting them would rebuild the dependencies.
        let inherited = |name: &String| {
            ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|p| name.starts_with(p))
        };
        let build = env::vars()
            .map(|(name, _)| name)
            .filter(inherited)
            .fold(build, |b, name| b.env_remove(name));
        build.current_release().run().expect("it builds").path().into()
    })
}

/// Returns the exit code, standard output and standard error.
pub fn closedts(folder: &Path, args: &[&str]) -> (Option<i32>, String, String) {
    let output = Command::new(binary()).current_dir(folder).args(args).output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "not within {PATIENCE:?}: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A loopback address that no other test uses, so a port that is free on it stays free.
pub fn own_host() -> Ipv4Addr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    if cfg!(not(target_os = "linux")) {
        return Ipv4Addr::LOCALHOST;
    }
    let host =
        (1 + process::id() % 8000) << 11 | (1 + TAKEN.fetch_add(1, Ordering::Relaxed) % 2000);
    Ipv4Addr::from(127 << 24 | host)
}

pub fn free_udp() -> SocketAddr {
    UdpSocket::bind((own_host(), 0)).unwrap().local_addr().unwrap()
}

pub fn free_tcp() -> SocketAddr {
    TcpListener::bind((own_host(), 0)).unwrap().local_addr().unwrap()
}

/// A child process that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Sidecar {
    pub id: u64,
    pub listen: SocketAddr,
    pub http: SocketAddr,
    /// Top-level keys and tables, beyond those that every config needs.
    pub settings: String,
    /// Where each peer is dialled.
    pub peers: Vec<(u64, String)>,
    pub process: Option<Process>,
    folder: Arc<TempDir>,
}

/// Running sidecars, numbered from 1, that tick every 10 ms.
pub fn cluster<const N: usize>() -> [Sidecar; N] {
    let mut sidecars = planned();
    sidecars.iter_mut().for_each(Sidecar::start);
    sidecars
}

/// Sidecars that have their certificates and have not been started.
pub fn planned<const N: usize>() -> [Sidecar; N] {
    plan(N).try_into().ok().expect("there are N")
}

/// Up to nine sidecars that list no peer, and find each other by discovery.
pub fn discovering<const N: usize>() -> [Sidecar; N] {
    let host = own_host();
    planned().map(|mut sidecar: Sidecar| {
        // Below the ports that the system hands out, on a host that no other test uses.
        sidecar.listen = (host, 2740 * 10 + sidecar.id as u16).into();
        sidecar.settings += &format!("\n[discovery]\naddress = \"{host}:2740{{node_id}}\"");
        sidecar.peers.clear();
        sidecar
    })
}

/// A store on the system's clock, with the default bound.
pub fn new_node(id: u64) -> (Node, Driver) {
    Node::new(NodeId(id), Clock::system(Duration::from_millis(500)))
}

pub fn plan(size: usize) -> Vec<Sidecar> {
    let folder = Arc::new(tempfile::Builder::new().prefix("closedts-").tempdir().unwrap());
    let ids = 1..=size as u64;
    let mut certs = Command::new(binary());
    certs
        .args(["certs", "--out"])
        .arg(folder.path().join("certs"))
        .args(ids.clone().map(|id| id.to_string()));
    assert!(certs.output().unwrap().status.success());
    let listens: Vec<_> = ids.map(|id| (id, free_udp())).collect();
    let sidecar = |&(id, listen): &(u64, SocketAddr)| Sidecar {
        id,
        listen,
        http: free_tcp(),
        settings: "interval = \"10ms\"".into(),
        peers: listens.iter().map(|(id, address)| (*id, address.to_string())).collect(),
        process: None,
        folder: folder.clone(),
    };
    listens.iter().map(sidecar).collect()
}

impl Sidecar {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path(&format!("{}.sock", self.id))
    }

    pub fn config_path(&self) -> PathBuf {
        self.path(&format!("{}.toml", self.id))
    }

    pub fn config(&self) -> String {
        let Self { id, listen, http, settings, .. } = self;
        let peers = self
            .peers
            .iter()
            .map(|(id, address)| format!("[[peers]]\nnode_id = {id}\naddress = \"{address}\"\n"));
        format!(
            "node_id = {id}\nlisten = \"{listen}\"\napi_socket = \"{id}.sock\"\nhttp = \"{http}\"\n{settings}\n\
             [tls]\nca = \"certs/ca.crt\"\ncert = \"certs/node-{id}.crt\"\nkey = \"certs/node-{id}.key\"\n{}",
            peers.collect::<String>()
        )
    }

    /// Replaces the file at once, as a deployment tool would.
    pub fn write_config(&self, text: &str) {
        fs::write(self.config_path().with_extension("new"), text).unwrap();
        fs::rename(self.config_path().with_extension("new"), self.config_path()).unwrap();
    }

    pub fn start(&mut self) {
        self.write_config(&self.config());
        self.start_with(Command::new(binary()));
    }

    /// Runs the config file as it stands, and waits until it is ready. `command` ends with the binary.
    pub fn start_with(&mut self, command: Command) {
        self.spawn(command);
        eventually("the sidecar is ready", || {
            let exited = self.process.as_mut().and_then(|process| process.0.try_wait().unwrap());
            assert!(exited.is_none(), "the sidecar exited:\n{}", self.log());
            self.get("/readyz").is_some()
        });
    }

    /// The same, without the wait.
    pub fn spawn(&mut self, mut command: Command) {
        let log = fs::File::options()
            .append(true)
            .create(true)
            .open(self.config_path().with_extension("log"));
        command.args(["run", "--supervised", "--config"]).arg(self.config_path());
        self.process =
            Some(Process(command.stdin(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap()));
    }

    /// The cluster's authority, with this node's certificate and key.
    pub fn tls_of(&self, node: u64) -> Tls {
        let file = |name: &str| self.path("certs").join(name);
        Tls::files(
            file("ca.crt"),
            file(&format!("node-{node}.crt")),
            file(&format!("node-{node}.key")),
        )
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("it is running").signal(signal);
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        let mut status = None;
        eventually("the sidecar exits", || {
            status = self.process.as_mut().unwrap().0.try_wait().unwrap();
            status.is_some()
        });
        self.process = None;
        status.unwrap()
    }

    /// Runs a command against this sidecar.
    pub fn cli(&self, args: &[&str]) -> (Option<i32>, String, String) {
        closedts(self.folder.path(), &[args, &["--config", &format!("{}.toml", self.id)]].concat())
    }

    pub fn links_up(&self) -> usize {
        self.metric("closedts_peer_connected", &[]).unwrap_or(0.0) as usize
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.config_path().with_extension("log")).unwrap_or_default()
    }

    /// The body of a successful response.
    pub fn get(&self, path: &str) -> Option<String> {
        let (mut stream, mut response) = (TcpStream::connect(self.http).ok()?, String::new());
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        write!(stream, "GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.http).ok()?;
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        head.lines().next()?.ends_with("200 OK").then(|| body.into())
    }

    /// The sum of a metric's series that have all these labels, each written as `name="value"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let text = self.get("/metrics")?;
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let matching = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        matching
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        if let Some(log) = thread::panicking().then(|| self.log()).filter(|log| !log.is_empty()) {
            eprintln!("--- log of sidecar {}\n{log}", self.id);
        }
    }
}
