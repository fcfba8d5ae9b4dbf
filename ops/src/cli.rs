use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use closedts_wire::NodeId;

use crate::{
    certs, daemon, init,
    inspect::{self, Target, Time},
    load,
};

/// A closed-timestamp side transport, which runs as a sidecar beside each storage node.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  closedts demo
  closedts init cluster --nodes 3
  closedts run --config cluster/node-1.toml
  closedts explain 7 --config cluster/node-1.toml"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the sidecar
    Run(daemon::Args),
    /// Show a running sidecar's peers, policies, groups and longest-active ranges
    #[command(after_help = "Example:\n  closedts status --config node-1.toml --json")]
    Status(Target),
    /// Say what a range has closed on this node, and what holds it back
    #[command(after_help = "Example:\n  closedts explain 7 --socket node-2.sock")]
    Explain {
        range: u64,
        #[command(flatten)]
        target: Target,
    },
    /// Ask whether this node may serve a read. Exits 0 if so, 1 if not, and 2 on an error
    #[command(after_help = "Examples:
  closedts check 7 --at -5s --config node-2.toml
  closedts check 7 --at 2027-01-02T08:00:00Z --config node-2.toml")]
    Check {
        range: u64,
        /// Relative to now (-5s, +1s, now), RFC 3339, or nanoseconds since the Unix epoch
        #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
        at: Time,
        #[command(flatten)]
        target: Target,
    },
    /// Write configs and certificates for a cluster on this machine
    Init(init::Args),
    /// Make a CA and node certificates, or add nodes under an existing CA
    #[command(after_help = "Example:\n  closedts certs --out certs 1 2 3")]
    Certs {
        /// The folder for ca.crt, ca.key, node-N.crt and node-N.key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Node ids
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<u64>,
    },
    /// Watch three sidecars and three synthetic stores serve checked follower reads
    #[command(after_help = "Example:\n  closedts demo --duration 30s --embedded")]
    Demo(load::DemoArgs),
    /// Offer synthetic load to real sidecars, and check every served read
    Load(load::LoadArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(closedts completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Run(args) => return Ok(daemon::run(&args)),
            Command::Status(target) => inspect::status(&target)?,
            Command::Explain { range, target } => inspect::explain(&target, range)?,
            Command::Check { range, at, target } => return inspect::check(&target, range, at),
            Command::Init(args) => init::run(&args)?,
            Command::Certs { out, nodes } => {
                let outcomes = certs::issue(&out, nodes.into_iter().map(NodeId))?;
                outcomes.iter().try_for_each(|outcome| writeln!(io::stdout(), "{outcome}"))?;
            }
            Command::Demo(args) => return load::run(args.into()),
            Command::Load(args) => return load::run(args),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "closedts", &mut script);
                io::stdout().write_all(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
