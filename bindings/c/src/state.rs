//! What a store replicates for each range: its state, and its commands.

use closedts_bindings::Code;
use closedts_node::{Applied, Command, Lai, NewRange, RangeId, RangeState};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_exclusive, with_exclusive},
    pointers::{Items, Out},
    values::{Value, closedts_command, closedts_state},
};

/// An encoding. Every one fits.
#[repr(C)]
pub struct closedts_bytes {
    /// How many of the bytes it has.
    pub length: usize,
    /// The bytes.
    pub data: [u8; 320],
}

/// What a state says.
#[repr(C)]
pub struct closedts_state_info {
    /// Whose it is.
    pub range: u64,
    /// The applied LAI.
    pub lai: u64,
    /// The closed timestamp that the applied commands carried.
    pub closed: u64,
    /// Rises with each split, freeze and merge.
    pub generation: u64,
    /// Whether the range has had a lease.
    pub has_lease: bool,
    /// Whether it is frozen for a merge.
    pub is_frozen: bool,
    /// Who has the latest lease, which may have expired.
    pub leaseholder: u64,
    /// The range that it is frozen to merge into.
    pub frozen_for: u64,
}

/// Only the library's state changed. If the command resolves locks, do that.
pub const CLOSEDTS_APPLIED_OTHER: u32 = 0;
/// Write the command's data at `timestamp`.
pub const CLOSEDTS_APPLIED_WRITE: u32 = 1;
/// Move the keys to the range `right`.
pub const CLOSEDTS_APPLIED_SPLIT: u32 = 2;
/// Finish with `closedts_state_absorb`, and take over the keys of the range `right`.
pub const CLOSEDTS_APPLIED_MERGE: u32 = 3;

/// What the store does with a command that applied.
#[repr(C)]
pub struct closedts_applied {
    /// One of `CLOSEDTS_APPLIED_`.
    pub kind: u32,
    /// A write's.
    pub timestamp: u64,
    /// The right side of a split or a merge.
    pub right: u64,
    /// A split's right side. Commit its state, and then open it.
    pub new_range: closedts_handle,
}

impl closedts_bytes {
    pub(crate) fn new(encoded: &[u8]) -> Self {
        let mut bytes = Self { length: encoded.len(), data: [0; _] };
        bytes.data[..encoded.len()].copy_from_slice(encoded);
        bytes
    }
}

/// A range that no split made, with no lease. `lai` is 0, unless the store has counted its commands
/// until now.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_new(
    range: u64,
    lai: u64,
    state: Out<'_, closedts_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(state, error, || Ok(closedts_state::new(RangeState::at(RangeId(range), Lai(lai)))))
}

/// What a state says.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_describe(
    state: Option<&closedts_state>,
    info: Out<'_, closedts_state_info>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(info, error, || {
        let state = closedts_state::get(state)?;
        let (holder, frozen_for) = (state.lease().map(|lease| lease.holder()), state.frozen_for());
        Ok(closedts_state_info {
            range: state.id().0,
            lai: state.applied().lai.0,
            closed: state.applied().closed.0,
            generation: state.generation(),
            has_lease: holder.is_some(),
            is_frozen: frozen_for.is_some(),
            leaseholder: holder.unwrap_or_default().0,
            frozen_for: frozen_for.unwrap_or_default().0,
        })
    })
}

/// Of two ranges' states that share a key, whether the first has held it more recently.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_is_newer_than(
    state: Option<&closedts_state>,
    other: Option<&closedts_state>,
    is_newer: Out<'_, bool>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(is_newer, error, || {
        Ok(closedts_state::get(state)?.is_newer_than(closedts_state::get(other)?))
    })
}

/// Applies the next command of the range's log. Commit the state with the data, even after
/// `CLOSEDTS_REJECTED`, and then call `closedts_range_applied`.
///
/// Any thread, while no other uses `state`. The caller opens or releases `applied.new_range`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_apply(
    state: Option<&mut closedts_state>,
    command: Option<&closedts_command>,
    applied: Out<'_, closedts_applied>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(applied, error, || {
        let other =
            closedts_applied { kind: CLOSEDTS_APPLIED_OTHER, timestamp: 0, right: 0, new_range: 0 };
        Ok(match closedts_state::get_mut(state)?.apply(closedts_command::get(command)?)? {
            Applied::Write(timestamp) => {
                closedts_applied { kind: CLOSEDTS_APPLIED_WRITE, timestamp: timestamp.0, ..other }
            }
            Applied::Split(new) => closedts_applied {
                kind: CLOSEDTS_APPLIED_SPLIT,
                right: new.state().id().0,
                new_range: insert_exclusive(new)?,
                ..other
            },
            Applied::Merge(merge) => {
                closedts_applied { kind: CLOSEDTS_APPLIED_MERGE, right: merge.right().0, ..other }
            }
            Applied::Other => other,
        })
    })
}

/// Finishes the merge that was just applied, given this node's state of the right side. Delete that
/// state in the same commit, and then remove its replica.
///
/// Any thread, while no other uses what it changes. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_absorb(
    state: Option<&mut closedts_state>,
    command: Option<&closedts_command>,
    right: Option<&closedts_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let (state, command, right) = (
            closedts_state::get_mut(state)?,
            closedts_command::get(command)?,
            closedts_state::get(right)?,
        );
        closedts_bindings::absorb(state, command, right)
    })
}

/// The state to commit for a split's right side.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_new_range_state(
    new_range: closedts_handle,
    state: Out<'_, closedts_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(state, error, || {
        with_exclusive(new_range, |new: &mut NewRange| Ok(closedts_state::new(new.state().clone())))
    })
}

/// Encodes a state, as every language does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_encode(
    state: Option<&closedts_state>,
    bytes: Out<'_, closedts_bytes>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(bytes, error, || Ok(closedts_bytes::new(&closedts_state::get(state)?.encode())))
}

/// Reads a state that this release or an earlier one encoded.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_state_decode(
    bytes: Items<u8>,
    length: usize,
    state: Out<'_, closedts_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(state, error, || Ok(closedts_state::new(RangeState::decode(bytes.slice(length)?)?)))
}

/// The range whose log a command belongs in.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_command_range(
    command: Option<&closedts_command>,
    range: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(range, error, || Ok(closedts_command::get(command)?.range().0))
}

/// A command's LAI, or 0 for one that changes or renews the lease.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_command_lai(
    command: Option<&closedts_command>,
    lai: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(lai, error, || Ok(closedts_command::get(command)?.lai().unwrap_or_default().0))
}

/// Encodes a command, as every language does.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_command_encode(
    command: Option<&closedts_command>,
    bytes: Out<'_, closedts_bytes>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(bytes, error, || Ok(closedts_bytes::new(&closedts_command::get(command)?.encode())))
}

/// Reads a command that this release or an earlier one encoded.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_command_decode(
    bytes: Items<u8>,
    length: usize,
    command: Out<'_, closedts_command>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(command, error, || Ok(closedts_command::new(Command::decode(bytes.slice(length)?)?)))
}
