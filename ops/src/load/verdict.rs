//! Whether a run passed, in words and as an exit status.

use std::process::ExitCode;

use closedts_bench::{Rate, Summary};

use super::display::per_second;

/// The exit status of a run whose reads were sound, but at well under the requested load.
const FELL_SHORT: u8 = 3;

pub struct Failure {
    pub reason: String,
    pub status: ExitCode,
}

/// All that went wrong, gravest first. The first decides the exit status.
pub fn failures(summary: &Summary) -> Vec<Failure> {
    let of_reads = match &summary.first_violation {
        Some(first) => Some(format!("{} stale reads. The first: {first}.", summary.violations)),
        None if summary.reads_served == 0 => Some("no follower served a read.".into()),
        None => None,
    };
    let of_reads = of_reads.map(|reason| Failure { reason, status: ExitCode::FAILURE });
    let shortfalls = summary.rates.shortfalls().map(|(name, rate)| Failure {
        reason: format!(
            "{name} fell short of the requested load: {} a second of {}, which is under {}%.",
            per_second(rate.achieved_per_second),
            per_second(rate.requested_per_second),
            Rate::ENOUGH_PERCENT,
        ),
        status: FELL_SHORT.into(),
    });
    of_reads.into_iter().chain(shortfalls).collect()
}
