//! Runs a node of the reference store, or talks to one.

use std::{io, net::SocketAddr, process, thread, time::Duration};

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use closedts_node::{NodeId, Timestamp};
use closedts_store::{
    client::{Client, Pace},
    protocol::{Change, Freshness, ReadTime, Request, Response, Version},
    server::{Options, serve},
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// A small replicated key-value store with follower reads.
#[derive(Parser)]
struct Cli {
    /// Every node's address, in order of id
    #[arg(
        long,
        global = true,
        value_delimiter = ',',
        default_value = "127.0.0.1:7501,127.0.0.1:7502,127.0.0.1:7503"
    )]
    nodes: Vec<SocketAddr>,
    /// The node to ask first
    #[arg(long, global = true, default_value = "1")]
    node: u64,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve {
        #[command(flatten)]
        options: Options,
        /// Stop when standard input closes
        #[arg(long, hide = true)]
        supervised: bool,
    },
    /// Write a key. Keys under global/ have the lead policy
    Put { key: String, value: String },
    /// Read a key, at the present time unless told otherwise
    Get {
        key: String,
        /// Read as of this timestamp, in nanoseconds
        #[arg(long, conflicts_with = "max_staleness")]
        at: Option<u64>,
        /// Read from this node alone, as freshly as it can but no staler than this
        #[arg(long, value_parser = humantime::parse_duration)]
        max_staleness: Option<Duration>,
        /// Read from this node, once the leaseholder has closed the timestamp
        #[arg(long, conflicts_with = "max_staleness")]
        on_request: bool,
    },
    /// Move an amount between two accounts, in one transaction
    Pay { from: String, to: String, amount: u32 },
    /// Read accounts at the present time, from this node
    Balances {
        #[arg(required = true)]
        accounts: Vec<String>,
    },
    /// Read the keys in START..END from this node alone
    Scan {
        start: String,
        end: String,
        #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
        max_staleness: Duration,
    },
    /// Start a new range at a key
    Split { key: String },
    /// Merge a key's range into its left neighbour
    Merge { key: String },
    /// Move the lease of a key's range
    Transfer { key: String, to: u64 },
    /// List the ranges
    Ranges,
}

fn main() -> Result<()> {
    let Cli { nodes, node, command } = Cli::parse();
    let request = match command {
        Command::Serve { options, supervised } => {
            if supervised {
                thread::spawn(|| {
                    process::exit(io::copy(&mut io::stdin(), &mut io::sink()).is_err().into())
                });
            }
            tracing_subscriber::fmt()
                .with_env_filter("info,quinn=error")
                .with_ansi(false)
                .with_writer(io::stderr)
                .init();
            return serve(&nodes, options);
        }
        Command::Put { key, value } => Request::Put { key, value },
        Command::Get { key, max_staleness: Some(max_staleness), .. } => {
            Request::Scan { end: format!("{key}\0"), start: key, max_staleness }
        }
        Command::Get { key, at, on_request: true, .. } => {
            Request::Get { key, at: ReadTime::OnRequest(at.map(Timestamp)) }
        }
        Command::Pay { from, to, amount } => {
            let paid = Client::new(&nodes, TIMEOUT).transfer(
                NodeId(node),
                [&from, &to],
                amount.into(),
                || Pace::Go,
            );
            println!(
                "committed at {}",
                paid.context("the transfer failed, or its outcome is not known")?
            );
            return Ok(());
        }
        Command::Balances { accounts } => {
            Request::Balances { accounts, at: Freshness::OnRequest(None) }
        }
        Command::Get { key, at: Some(at), .. } => {
            Request::Get { key, at: ReadTime::AsOf(Timestamp(at)) }
        }
        Command::Get { key, .. } => {
            Request::Get { key, at: ReadTime::Transaction(Timestamp::wall()) }
        }
        Command::Scan { start, end, max_staleness } => Request::Scan { start, end, max_staleness },
        Command::Split { key } => Request::Change { key, change: Change::Split },
        Command::Merge { key } => Request::Change { key, change: Change::Merge },
        Command::Transfer { key, to } => {
            Request::Change { key, change: Change::Transfer(NodeId(to)) }
        }
        Command::Ranges => Request::Status,
    };
    let (node, response) = Client::new(&nodes, TIMEOUT).follow(NodeId(node), &request)?;
    print(node, response)
}

fn print(node: NodeId, response: Response) -> Result<()> {
    match response {
        Response::Written(at) => println!("written at {at} by node {node}"),
        Response::Rows { at, rows, served_as } => {
            rows.iter().for_each(|Version { key, value, .. }| println!("{key:?} = {value:?}"));
            println!("read at {at} by node {node} as {served_as:?}");
        }
        Response::Changed => println!("done"),
        Response::Status(status) => {
            for range in status.ranges {
                let holder = range.leaseholder.map_or("none".into(), |holder| holder.to_string());
                println!(
                    "range {} from {:?}: {}, leaseholder {holder}, closed {}",
                    range.id, range.start, range.policy, range.closed
                );
            }
        }
        Response::Redirect(to) => bail!("ask node {to}"),
        Response::Refused(why) => bail!("node {node} refused: {why}"),
        Response::Unknown => bail!("node {node} does not know the outcome"),
    }
    Ok(())
}
