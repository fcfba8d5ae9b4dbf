//! Progress on standard error, and the summary.

use std::time::Duration;

use closedts_bench::Percentiles;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::{Moment, Outcome};
use closedts_transport::admin::view::Fact;

pub struct Progress {
    bar: ProgressBar,
    /// Without a terminal, one line is printed for each second.
    printed_seconds: u64,
}

impl Progress {
    pub fn start(nodes: usize, ranges: usize, duration: Duration) -> Self {
        eprintln!("opening {} ranges on {nodes} nodes", HumanCount(ranges as u64));
        let style =
            ProgressStyle::with_template("{bar:12} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style);
        Self { bar: bar.with_finish(ProgressFinish::AndClear), printed_seconds: 0 }
    }

    pub fn show(&mut self, Moment { sample, cost }: &Moment) {
        let line = format!(
            "followers trail {:.0} ms | {:.0} B/tick | {} served, {} refused",
            sample.staleness_ms.p50,
            cost.wire_bytes_per_tick,
            HumanCount(sample.reads_served),
            HumanCount(sample.reads_refused),
        );
        if self.bar.is_hidden() && sample.seconds as u64 > self.printed_seconds {
            self.printed_seconds = sample.seconds as u64;
            eprintln!("{:>3} s  {line}", self.printed_seconds);
        }
        self.bar.set_position((sample.seconds * 1e3) as u64);
        self.bar.set_message(line);
    }
}

/// The headline figures, by name.
pub fn facts(Outcome { nodes, embedded, workload, summary, cost, .. }: &Outcome) -> [Fact; 9] {
    let spread = |Percentiles { p50, p99, .. }| format!("p50 {p50:.1} ms, p99 {p99:.1} ms");
    let (p50, p99) = (summary.propagation_p50_ms, summary.propagation_p99_ms);
    [
        ("ranges", format!("{} on {nodes} nodes", HumanCount(workload.ranges as u64))),
        ("writes", format!("{} in {:.1} s", HumanCount(summary.writes), summary.seconds)),
        ("reads served", HumanCount(summary.reads_served).to_string()),
        ("reads refused", HumanCount(summary.reads_refused).to_string()),
        ("stale reads", HumanCount(summary.violations).to_string()),
        ("followers trail target", spread(summary.staleness_ms)),
        ("propagation", format!("p50 {p50:.2} ms, p99 {p99:.2} ms")),
        ("bytes per tick and peer", format!("{:.0}", cost.wire_bytes_per_tick)),
        (
            if *embedded { "whole process" } else { "busiest sidecar" },
            format!(
                "{:.1}% of a core, {}",
                cost.sidecar_cpu_percent,
                HumanBytes(cost.sidecar_memory_bytes)
            ),
        ),
    ]
}
