//! The log, and other clocks' timestamps.

use closedts_node::{HybridTimestamp, OracleTimestamp, Timestamp};
use pyo3::prelude::*;

use crate::error::Result;

/// Has the library log from now on, at a level such as "warn". It logs nothing otherwise.
#[pyfunction]
pub(crate) fn log_to_stderr(level: &str) -> Result<()> {
    Ok(closedts_bindings::log_to_stderr(level)?)
}

/// Converts an oracle's `milliseconds << 18 | logical`, exactly.
#[pyfunction]
pub(crate) fn from_oracle(oracle: u64) -> u64 {
    Timestamp::from(OracleTimestamp(oracle)).0
}

/// Converts back. Round a closed timestamp down, and a floor up.
#[pyfunction]
#[pyo3(signature = (timestamp, *, round_up))]
pub(crate) fn to_oracle(timestamp: u64, round_up: bool) -> u64 {
    let round = if round_up { OracleTimestamp::at_or_above } else { OracleTimestamp::at_or_below };
    round(Timestamp(timestamp)).0
}

/// Converts a (wall, logical) pair, with the rounding that a write or else a read needs.
#[pyfunction]
#[pyo3(signature = (wall, logical, *, for_write))]
pub(crate) fn from_hybrid(wall: u64, logical: u32, for_write: bool) -> u64 {
    let pair = HybridTimestamp { wall, logical };
    if for_write { pair.for_write().0 } else { pair.for_read().0 }
}
