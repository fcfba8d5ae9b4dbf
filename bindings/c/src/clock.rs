//! A node's clock, and other clocks' timestamps.

use closedts_bindings::Code;
use closedts_node::{HybridTimestamp, OracleTimestamp, Timestamp};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, with_node},
    pointers::Out,
};

/// A reading above every earlier one.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_clock_now(
    node: closedts_handle,
    now: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(now, error, || with_node(node, |host| Ok(host.node.clock().now().0)))
}

/// A reading to stamp a request with, for any node to serve. It fails unless the clock can be trusted.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_clock_stamp(
    node: closedts_handle,
    stamp: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(stamp, error, || with_node(node, |host| Ok(host.node.clock().stamp()?.0)))
}

/// Takes a reading of another node's clock. Never pass a closed timestamp or a write's.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_clock_observe(
    node: closedts_handle,
    reading: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || with_node(node, |host| Ok(host.node.clock().observe(Timestamp(reading))?)))
}

/// How long to sleep before asking again, or 0 once the clock has reached the timestamp. Wait so before
/// acknowledging a write, or answering a read that was retried.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_clock_pause_for(
    node: closedts_handle,
    timestamp: u64,
    nanos: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(nanos, error, || {
        with_node(node, |host| {
            Ok(host.node.clock().pause_for(Timestamp(timestamp)).unwrap_or_default().as_nanos()
                as u64)
        })
    })
}

/// Converts an oracle's `milliseconds << 18 | logical`, exactly.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_timestamp_from_oracle(oracle: u64) -> u64 {
    Timestamp::from(OracleTimestamp(oracle)).0
}

/// Converts back. Round a closed timestamp down, and a floor up.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_timestamp_to_oracle(timestamp: u64, round_up: bool) -> u64 {
    if round_up {
        OracleTimestamp::at_or_above(Timestamp(timestamp)).0
    } else {
        OracleTimestamp::at_or_below(Timestamp(timestamp)).0
    }
}

/// Converts a (wall, logical) pair, with the rounding that a write or else a read needs.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_timestamp_from_hybrid(wall: u64, logical: u32, is_write: bool) -> u64 {
    let pair = HybridTimestamp { wall, logical };
    if is_write { pair.for_write().0 } else { pair.for_read().0 }
}
