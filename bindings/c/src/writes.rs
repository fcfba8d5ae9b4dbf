//! The write path.

use closedts_bindings::{Code, Failure};
use closedts_node::{Timestamp, Write, own::OwnWrite};

use crate::{
    call::{call, closedts_error, give},
    handles::{Object, closedts_handle, insert, unknown, with_object},
    pointers::{Out, given},
    values::{Value, closedts_command, closedts_range},
};

/// A write that is evaluating. It holds closing back until it is proposed or released.
#[repr(C)]
pub struct closedts_write {
    /// For `closedts_release`, which gives the write up.
    pub handle: closedts_handle,
    /// The timestamp to write at.
    pub timestamp: u64,
    /// The leaseholder's clock. Store it with the value, for `closedts_limits_retry`.
    pub local_timestamp: u64,
    /// Whether the timestamp is above the one that was asked for.
    pub was_moved: bool,
}

#[inline(always)]
pub(crate) fn take_write(write: Option<&closedts_write>) -> Result<Write<'static>, Failure> {
    with_object(given(write)?.handle, |object| {
        match object.take_if(|object| matches!(object, Object::Write(_))) {
            Some(Object::Write(write)) => Ok(write),
            _ => Err(unknown()),
        }
    })
}

/// For a write of either kind, whose methods have the same names.
macro_rules! moving {
    ($outer:ident, |$write:ident| $act:expr) => {
        with_object($outer.handle, |object| match object {
            Some(Object::Write($write)) => Ok(($act?, $write.timestamp(), $write.was_moved())),
            Some(Object::Exclusive(object)) => {
                let $write = object.downcast_mut::<OwnWrite<'static>>().ok_or_else(unknown)?;
                Ok(($act?, $write.timestamp(), $write.was_moved()))
            }
            _ => Err(unknown()),
        })
        .map(|(result, timestamp, was_moved)| {
            ($outer.timestamp, $outer.was_moved) = (timestamp.0, was_moved);
            result
        })
    };
}

/// Starts a write at `timestamp`, or just above the range's floor. Then check that its keys belong to
/// the range. A retry after a rejection is a new write.
///
/// Any thread. The caller proposes or releases `write`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_write(
    range: Option<&closedts_range>,
    timestamp: u64,
    write: Out<'_, closedts_write>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(write, error, || {
        closedts_range::with(range, |range| {
            let write = range.write(Timestamp(timestamp))?.into_owned();
            let (timestamp, local_timestamp, was_moved) =
                (write.timestamp().0, write.local_timestamp().0, write.was_moved());
            Ok(closedts_write {
                handle: insert(Object::Write(write))?,
                timestamp,
                local_timestamp,
                was_moved,
            })
        })
    })
}

/// Moves the write above a version that its key already has, unless it is there.
///
/// Any thread, while no other uses what it changes. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_write_move_above(
    write: Option<&mut closedts_write>,
    version: u64,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let outer = given(write)?;
        moving!(outer, |write| write.move_above(Timestamp(version)))
    })
}

/// The timestamp to write at, for a store that uses an oracle's. That may move the write.
///
/// Any thread, while no other uses what it changes. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_write_oracle_timestamp(
    write: Option<&mut closedts_write>,
    oracle: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(oracle, error, || {
        let outer = given(write)?;
        Ok(moving!(outer, |write| write.oracle_timestamp())?.0)
    })
}

/// Without a keeper: takes the next LAI. Commands must reach the log in the order of their LAIs. With
/// `closes`, the command also carries a closed timestamp.
///
/// Any thread. It releases `write`, even if the range refuses it.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_write_propose(
    write: Option<&closedts_write>,
    closes: bool,
    command: Out<'_, closedts_command>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(command, error, || {
        let write = take_write(write)?;
        Ok(closedts_command::new(if closes {
            write.propose()
        } else {
            write.propose_without_closing()
        }?))
    })
}
