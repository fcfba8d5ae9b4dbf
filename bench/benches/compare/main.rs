//! closedts against a side transport that visits every range, in one process and interleaved.

mod baseline;
mod host;
mod memory;
mod reads;
mod scaling;
mod ticks;
mod workload;
mod writes;

use std::{alloc::System, path::PathBuf, time::Instant};

use clap::{Parser, builder::RangedU64ValueParser};
use closedts_bench::Ids;
use serde::Serialize;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::workload::Workload;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Parser)]
struct Args {
    /// Run only the benchmarks whose names start with one of these
    filters: Vec<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[arg(long, default_value = "1000000")]
    ranges: usize,
    #[arg(long, default_value = "sparse")]
    ids: Ids,
    /// One leads, and the rest lag
    #[arg(long, default_value = "2", value_parser = RangedU64ValueParser::<usize>::from(2..=255))]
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

const SUITES: [(&[&str], Suite); 6] = [
    (&["tick", "cluster", "follower", "bytes"], ticks::embedded),
    (&["sidecar"], ticks::sidecars),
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
    let workload = Workload::new(ranges, args.ids, args.policies);
    let filters = if args.filters.is_empty() { vec![String::new()] } else { args.filters };
    if !args.json {
        println!(
            "{:<22} {:>12} {:>12} {:<8} {:>15}",
            "name", "ours", "baseline", "unit", "baseline / ours"
        );
    }
    let is_asked_for = |name: &str| filters.iter().any(|filter| name.starts_with(filter));
    let wanted = |names: &[&str]| {
        names.iter().any(|name| is_asked_for(name) || filters.iter().any(|f| f.starts_with(name)))
    };
    let rows =
        SUITES.iter().filter(|(names, _)| wanted(names)).flat_map(|(_, suite)| suite(&workload));
    for row @ Row { name, ours, baseline, unit } in rows.filter(|row| is_asked_for(row.name)) {
        match args.json {
            true => println!("{}", serde_json::to_string(&row)?),
            false if ours == 0.0 => println!("{name:<22} {ours:>12.2} {baseline:>12.2} {unit}"),
            false => println!(
                "{name:<22} {ours:>12.2} {baseline:>12.2} {unit:<8} {:>15.2}",
                baseline / ours
            ),
        }
    }
    Ok(())
}

/// The median of each of a round's measurements. The designs take turns within a round, so that
/// noise hits both alike.
fn medians<const N: usize>(rounds: usize, round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let samples: Vec<_> = std::iter::repeat_with(round).take(rounds).collect();
    std::array::from_fn(|figure| {
        let mut values: Vec<_> = samples.iter().map(|sample| sample[figure]).collect();
        values.sort_by(f64::total_cmp);
        values[rounds / 2]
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
