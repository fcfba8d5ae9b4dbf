//! Reads of the present, which retry above any value that may have been written before they began.

use std::time::Duration;

use closedts_bindings::Code;
use closedts_node::{Limits, NodeId, Timestamp, Uncertainty};

use crate::{
    call::{call, closedts_error, give},
    pointers::Out,
    reads::closedts_read,
    values::{Value, closedts_permit, closedts_uncertainty},
};

/// The uncertainty interval of one read on one replica.
#[repr(C)]
pub struct closedts_limits {
    /// No value above this is uncertain.
    pub global: u64,
    /// No value is uncertain that the leaseholder wrote after its clock passed this. 0 means none.
    pub local: u64,
}

impl From<Limits> for closedts_limits {
    fn from(Limits { global, local }: Limits) -> Self {
        Self { global: global.0, local: local.unwrap_or_default().0 }
    }
}

/// For a transaction, from its first timestamp. Keep it across retries.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_uncertainty_of_transaction(
    first: u64,
    max_offset_nanos: u64,
    uncertainty: Out<'_, closedts_uncertainty>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(uncertainty, error, || {
        Ok(closedts_uncertainty::new(Uncertainty::transaction(
            Timestamp(first),
            Duration::from_nanos(max_offset_nanos),
        )))
    })
}

/// For any other request that a node stamped with its clock, from the first stamp.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_uncertainty_of_stamp(
    node: u64,
    stamp: u64,
    max_offset_nanos: u64,
    uncertainty: Out<'_, closedts_uncertainty>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(uncertainty, error, || {
        Ok(closedts_uncertainty::new(Uncertainty::server_stamped(
            NodeId(node),
            Timestamp(stamp),
            Duration::from_nanos(max_offset_nanos),
        )))
    })
}

/// Adds a reading of a node's clock that was taken after the request began.
///
/// Any thread, while no other uses what it changes. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_uncertainty_observe(
    uncertainty: Option<&mut closedts_uncertainty>,
    node: u64,
    reading: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_uncertainty::get_mut(uncertainty)
            .map(|known| *known = known.observed(NodeId(node), Timestamp(reading)))
    })
}

/// The request's read at a timestamp.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_uncertainty_read_at(
    uncertainty: Option<&closedts_uncertainty>,
    timestamp: u64,
    read: Out<'_, closedts_read>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(read, error, || {
        Ok(closedts_uncertainty::get(uncertainty)?.read_at(Timestamp(timestamp)).into())
    })
}

/// The limits on the leaseholder, given its permit, or on a follower, given null.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_uncertainty_limits(
    uncertainty: Option<&closedts_uncertainty>,
    permit: Option<&closedts_permit>,
    limits: Out<'_, closedts_limits>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(limits, error, || {
        let permit = permit.map(|permit| closedts_permit::get(Some(permit))).transpose()?;
        Ok(closedts_uncertainty::get(uncertainty)?.limits(permit.copied()).into())
    })
}

/// If a value is uncertain to a read, the timestamp to retry the read at, and otherwise 0. `written` is
/// the local timestamp that is stored with the value.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_limits_retry(
    limits: closedts_limits,
    read: u64,
    value: u64,
    written: u64,
) -> u64 {
    let local = Some(Timestamp(limits.local)).filter(|&local| local != Timestamp::NONE);
    let limits = Limits { global: Timestamp(limits.global), local };
    limits.retry(Timestamp(read), Timestamp(value), Timestamp(written)).unwrap_or_default().0
}
