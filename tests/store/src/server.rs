//! Starts a node, and gives each connection a thread.

use std::{
    io::BufReader,
    iter,
    net::{SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, mpsc::sync_channel},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use closedts_node::{Keeper, Leases, Locks, Node, NodeId, transport::Config};
use redb::Database;

use crate::{
    clock::clock,
    engine::{Engine, Event},
    protocol::{Request, receive, send},
    requests::{Store, refusal},
};

const QUEUED_EVENTS: usize = 4096;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// This node's position in --nodes, from 1
    #[arg(long)]
    pub id: u64,
    /// The database file
    #[arg(long)]
    pub data: PathBuf,
    /// The sidecar's socket
    #[arg(long, required_unless_present = "embedded")]
    pub sidecar: Option<PathBuf>,
    /// Run the transport in this process instead, from this config file
    #[arg(long, value_name = "FILE", conflicts_with = "sidecar")]
    pub embedded: Option<PathBuf>,
    /// How far apart the clocks of nodes and clients may be
    #[arg(long, default_value = "500ms", value_parser = humantime::parse_duration)]
    pub max_clock_offset: Duration,
    /// How long a renewal of the shared lease lasts [default: 1s plus the maximum clock offset]
    #[arg(long, value_parser = humantime::parse_duration)]
    pub lease: Option<Duration>,
    /// Put no closed timestamps on commands, so that the side transport does it all
    #[arg(long)]
    pub side_transport_only: bool,
    /// Set this node's clock off by this many milliseconds
    #[arg(long, default_value = "0", allow_hyphen_values = true)]
    pub clock_offset_ms: i64,
    /// Step the wall clock by the seconds in this file, whenever that changes
    #[arg(long, value_name = "FILE")]
    pub clock_faults: Option<PathBuf>,
    /// Leave out a step, to show that the fault run's checker notices
    #[arg(long)]
    pub skip: Option<Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Step {
    FollowerCheck,
    UncertaintyRetry,
    Locks,
}

/// Runs until the disk fails.
pub fn serve(nodes: &[SocketAddr], options: Options) -> Result<()> {
    let (node, driver) = Node::new(NodeId(options.id), clock(&options));
    let driver = driver.with_audit();
    let _transport: Box<dyn Send> = match (&options.sidecar, &options.embedded) {
        (Some(socket), _) => Box::new(driver.connect(socket)?),
        (None, Some(config)) => Box::new(driver.embed(Config::load(config)?)?),
        (None, None) => bail!("give --sidecar or --embedded"),
    };

    let own =
        nodes.get((options.id as usize).wrapping_sub(1)).context("--id is not among --nodes")?;
    let listener = TcpListener::bind(own).with_context(|| format!("cannot bind {own}"))?;
    let database = Arc::new(Database::create(&options.data)?);
    let leases = options.lease.map_or(Leases::shared(), |length| Leases::shared().lasting(length));
    let (keeper, mut duties) = Keeper::with_leases(&node, leases);
    let locks = (options.skip != Some(Step::Locks)).then(|| Locks::new(&node));
    let engine = Engine::open(node.clone(), database.clone(), nodes, keeper.clone(), locks)?;
    let (events, queue) = sync_channel(QUEUED_EVENTS);
    let store = Arc::new(Store { node, keeper, database, events: events.clone(), options });
    thread::spawn(move || {
        iter::from_fn(|| duties.next_blocking())
            .try_for_each(|duty| events.send(Event::Duty(duty)).ok())
    });
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let store = store.clone();
            thread::spawn(move || converse(&store, stream));
        }
    });
    engine.run(queue)
}

fn converse(store: &Store, stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let response = match receive(&mut stream)? {
            Request::Feed { accounts } => {
                store.feed(&accounts, |rows| send(stream.get_mut(), rows)).err().map(refusal)
            }
            request => store.handle(request)?,
        };
        response.map(|response| send(stream.get_mut(), &response)).transpose()?;
    }
}
