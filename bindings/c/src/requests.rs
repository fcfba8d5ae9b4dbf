//! Closing on request: a follower has the leaseholder accept a read, and then serves the data itself.

use closedts_bindings::{Asking, Code};
use closedts_node::{Lai, RangeId, Timestamp};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_exclusive, with_exclusive, with_node},
    pointers::{Items, Out, given},
    reads::{closedts_read, range_ids},
    uncertainty::closedts_limits,
    values::{Value, closedts_state},
    waits::{closedts_waiting, wait},
};

/// Has the read's timestamp closed in each of the ranges that cannot serve it yet.
///
/// Any thread. The caller releases `request`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_request(
    node: closedts_handle,
    ranges: Items<u64>,
    count: usize,
    read: Option<&closedts_read>,
    request: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(request, error, || {
        let read = given(read)?;
        with_node(node, |host| {
            insert_exclusive(Asking::new(
                &host.node,
                &range_ids(&ranges, count)?,
                Some(read.read()),
                read.ignore_locks,
            ))
        })
    })
}

/// The same for a read of the present, whose timestamp comes from the leaseholders' clocks.
///
/// Any thread. The caller releases `request`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_node_request_present(
    node: closedts_handle,
    ranges: Items<u64>,
    count: usize,
    ignore_locks: bool,
    request: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(request, error, || {
        with_node(node, |host| {
            insert_exclusive(Asking::new(
                &host.node,
                &range_ids(&ranges, count)?,
                None,
                ignore_locks,
            ))
        })
    })
}

/// Waits until this node can serve the read, and gives the timestamp to read at. Take the storage
/// snapshot next, and confirm each range in it. After a failure, or a wait that is too long, send the
/// read to the error's `node`.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_request_ready(
    request: closedts_handle,
    waiting: Option<&closedts_waiting>,
    timestamp: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(timestamp, error, || {
        match wait(waiting, |context| {
            with_exclusive(request, |asking: &mut Asking| Ok(asking.poll(context)))
        })? {
            Some(timestamp) => Ok(timestamp.0),
            None => with_exclusive(request, |asking: &mut Asking| Err(asking.pending())),
        }
    })
}

/// Checks that a range's state, as the storage snapshot has it, is of the generation that was asked
/// about. It gives the read's uncertainty limits there.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_request_confirm(
    request: closedts_handle,
    state: Option<&closedts_state>,
    limits: Out<'_, closedts_limits>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(limits, error, || {
        with_exclusive(request, |asking: &mut Asking| {
            Ok(asking.grant()?.confirm(closedts_state::get(state)?)?.into())
        })
    })
}

/// The same for a store with its own log format, which gives the index of the range's last split or
/// merge.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_request_confirm_own(
    request: closedts_handle,
    range: u64,
    reshaped: u64,
    limits: Out<'_, closedts_limits>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(limits, error, || {
        with_exclusive(request, |asking: &mut Asking| {
            Ok(asking.grant()?.confirm_own(RangeId(range), Lai(reshaped))?.into())
        })
    })
}

/// Asks again at the timestamp that `closedts_limits_retry` gave. Wait for the request again, and once
/// it is served, for the clock to reach it.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_request_retry(
    request: closedts_handle,
    timestamp: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        with_exclusive(request, |asking: &mut Asking| asking.retry(Timestamp(timestamp)))
    })
}
