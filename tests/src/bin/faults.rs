//! The reference store's long runs.

use std::{process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};
use closedts_tests::faults::{
    self,
    deployment::Plan,
    measure::{self, Measured},
};

/// Runs the reference store on loopback.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Inject faults under concurrent clients, and check the history
    Run {
        #[command(flatten)]
        plan: Plan,
        #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Compare the write rate with the sidecars running and killed
    WriteRate(Plan),
    /// Compare read latencies with 50 ms of round trip between regions
    Latency(Plan),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run { plan, duration } => {
            let report = faults::run(&plan, duration, 1);
            report.faults.iter().for_each(|(fault, count)| println!("{count:>10}  {fault}"));
            report.counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
            println!("{:>10}  violations", report.violations.len());
            report.violations.iter().take(5).for_each(|violation| println!("{violation}"));
            return ExitCode::from(u8::from(!report.violations.is_empty()));
        }
        Command::WriteRate(plan) => {
            let [running, killed] = measure::write_rates(&plan, 10, Duration::from_secs(1));
            println!(
                "{running:.0} writes/s with sidecars, {killed:.0} with all killed: {:.2}x",
                killed / running
            );
        }
        Command::Latency(plan) => {
            for Measured { read, latency, staleness } in
                measure::read_latencies(&plan, Duration::from_millis(50))
            {
                println!("{read}: latency {latency:.2?}, staleness {staleness:.2?} (p50, p99)");
            }
        }
    }
    ExitCode::SUCCESS
}
