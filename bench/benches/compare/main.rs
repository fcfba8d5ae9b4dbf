//! closedts against a side transport that visits every range, in one process and interleaved.

mod baseline;
mod leader;
mod memory;
mod reads;
mod scaling;
mod ticks;
mod workload;
mod writes;

use std::{alloc::System, path::PathBuf, time::Instant};

use clap::Parser;
use closedts_bench::Ids;
use serde::Serialize;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::workload::Workload;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Parser)]
struct Args {
    /// Run only the benchmarks whose names start with this
    filter: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[arg(long, default_value = "1000000")]
    ranges: usize,
    #[arg(long, default_value = "sparse")]
    ids: Ids,
    /// One leads, and the rest lag
    #[arg(long, default_value = "2")]
    policies: usize,
    /// Instead, plot tick cost against range count into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    ours: f64,
    baseline: f64,
    unit: &'static str,
}

type Suite = fn(&Workload) -> Vec<Row>;

const SUITES: [(&[&str], Suite); 5] = [
    (&["tick", "bytes"], ticks::run),
    (&["read_"], reads::run),
    (&["write"], writes::run),
    (&["reader_stall"], reads::stall),
    (&["memory"], memory::run),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    // `cargo test --all-targets` runs this without `--bench`, and should not take minutes.
    let ranges = if args.bench { args.ranges } else { 1000 };
    if let Some(file) = &args.plot {
        return scaling::plot(file, ranges, |ranges| {
            Workload::new(ranges, args.ids, args.policies)
        });
    }
    let (workload, filter) =
        (Workload::new(ranges, args.ids, args.policies), args.filter.unwrap_or_default());
    if !args.json {
        println!(
            "{:<18} {:>12} {:>12} {:<8} {:>15}",
            "name", "ours", "baseline", "unit", "baseline / ours"
        );
    }
    let wanted = |names: &[&str]| {
        names.iter().any(|name| name.starts_with(&filter) || filter.starts_with(name))
    };
    let rows =
        SUITES.iter().filter(|(names, _)| wanted(names)).flat_map(|(_, suite)| suite(&workload));
    for row @ Row { name, ours, baseline, unit } in rows.filter(|row| row.name.starts_with(&filter))
    {
        match args.json {
            true => println!("{}", serde_json::to_string(&row)?),
            false if ours == 0.0 => println!("{name:<18} {ours:>12.2} {baseline:>12.2} {unit}"),
            false => println!(
                "{name:<18} {ours:>12.2} {baseline:>12.2} {unit:<8} {:>15.2}",
                baseline / ours
            ),
        }
    }
    Ok(())
}

/// The median of each of two measurements, which take turns so that noise hits both alike.
fn interleave(rounds: usize, mut round: impl FnMut() -> [f64; 2]) -> [f64; 2] {
    let samples: Vec<_> = (0..rounds).map(|_| round()).collect();
    [0, 1].map(|side| {
        let mut side: Vec<_> = samples.iter().map(|sample| sample[side]).collect();
        side.sort_by(f64::total_cmp);
        side[rounds / 2]
    })
}

fn nanos<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed().as_nanos() as f64
}

fn row(name: &'static str, unit: &'static str, [ours, baseline]: [f64; 2]) -> Row {
    Row { name, ours, baseline, unit }
}
