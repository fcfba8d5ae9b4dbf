use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use closedts_wire::NodeId;

use crate::{certs, daemon, load};

/// A closed-timestamp side transport, which runs as a sidecar beside each storage node.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the sidecar
    Run(daemon::Args),
    /// Make a CA and node certificates, or add nodes under an existing CA
    Certs {
        /// The folder for ca.crt, ca.key, node-N.crt and node-N.key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Node ids
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<u64>,
    },
    /// Watch three sidecars and three synthetic stores serve checked follower reads
    Demo(load::DemoArgs),
    /// Offer synthetic load to real sidecars, and check every served read
    Load(load::LoadArgs),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Run(args) => daemon::run(&args)?,
            Command::Certs { out, nodes } => {
                for outcome in certs::issue(&out, nodes.into_iter().map(NodeId))? {
                    println!("{outcome}");
                }
            }
            Command::Demo(args) => return load::run(args.into()),
            Command::Load(args) => return load::run(args),
        }
        Ok(ExitCode::SUCCESS)
    }
}
