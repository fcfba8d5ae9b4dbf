//! The `closedts` command.

mod certs;
mod cli;
mod client;
mod daemon;
mod init;
mod inspect;
mod load;

use std::process::ExitCode;

use clap::Parser;

/// The exit status for an error. 1 is a verdict: a refused read, or a failed load test.
/// 3 is a load test that fell short of its load.
const ERROR: u8 = 2;

fn main() -> ExitCode {
    cli::Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(ERROR)
    })
}
