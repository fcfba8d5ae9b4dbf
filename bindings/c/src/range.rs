//! A replica's life: commands, snapshots, splits, merges and removal.

use std::time::Duration;

use closedts_bindings::{Code, Failure, Step};
use closedts_node::{RangeId, Snapshot};

use crate::{
    call::{call, closedts_error, give},
    handles::{closedts_handle, insert_exclusive, take},
    node::closedts_settings,
    pointers::{Out, given},
    values::{Value, closedts_command, closedts_lease, closedts_range, closedts_state},
};

/// Splits the range `number` off the right end. That id must never have been used.
pub const CLOSEDTS_STEP_SPLIT: u32 = 0;
/// The first step of a merge, on the right side. `state` is the left side's.
pub const CLOSEDTS_STEP_FREEZE: u32 = 1;
/// The second, on the left side. `state` is the frozen right side's.
pub const CLOSEDTS_STEP_MERGE: u32 = 2;
/// On the left side: no merge that has been started can apply after it.
pub const CLOSEDTS_STEP_ABORT_MERGE: u32 = 3;
/// Ends a freeze whose merge cannot apply. `state` is the range's, and `neighbour` is its left side's.
pub const CLOSEDTS_STEP_THAW: u32 = 4;
/// Commits, aborts or raises locks. Closing neither moves nor rejects it.
pub const CLOSEDTS_STEP_RESOLVE_LOCKS: u32 = 5;
/// Without a keeper: no earlier proposal can apply after it.
pub const CLOSEDTS_STEP_SUPERSEDE: u32 = 6;
/// Without a keeper: gives this node `lease`.
pub const CLOSEDTS_STEP_ACQUIRE: u32 = 7;
/// Hands the range over, under `lease`.
pub const CLOSEDTS_STEP_TRANSFER: u32 = 8;
/// Without a keeper: extends a per-range lease to `number` nanoseconds from now.
pub const CLOSEDTS_STEP_RENEW: u32 = 9;

/// A command that is not a write. Its kind says which of the other fields it needs.
#[repr(C)]
pub struct closedts_step<'a> {
    /// One of `CLOSEDTS_STEP_`.
    pub kind: u32,
    /// A range id, or a duration.
    pub number: u64,
    /// A state.
    pub state: Option<&'a closedts_state>,
    /// A second state.
    pub neighbour: Option<&'a closedts_state>,
    /// A lease.
    pub lease: Option<&'a closedts_lease>,
}

impl closedts_step<'_> {
    pub(crate) fn get(step: Option<&Self>) -> Result<Step, Failure> {
        let &Self { kind, number, state, neighbour, lease } = given(step)?;
        let (state_of, lease) =
            (|state| closedts_state::get(state).cloned(), || closedts_lease::get(lease).copied());
        Ok(match kind {
            CLOSEDTS_STEP_SPLIT => Step::Split(RangeId(number)),
            CLOSEDTS_STEP_FREEZE => Step::Freeze(state_of(state)?),
            CLOSEDTS_STEP_MERGE => Step::Merge(state_of(state)?),
            CLOSEDTS_STEP_ABORT_MERGE => Step::AbortMerge,
            CLOSEDTS_STEP_THAW => Step::Thaw(state_of(state)?, state_of(neighbour)?),
            CLOSEDTS_STEP_RESOLVE_LOCKS => Step::ResolveLocks,
            CLOSEDTS_STEP_SUPERSEDE => Step::Supersede,
            CLOSEDTS_STEP_ACQUIRE => Step::Acquire(lease()?),
            CLOSEDTS_STEP_TRANSFER => Step::Transfer(lease()?),
            CLOSEDTS_STEP_RENEW => Step::Renew(Duration::from_nanos(number)),
            _ => return Err(Failure::invalid(format!("{kind} is no kind of step"))),
        })
    }
}

/// The range's id.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_id(
    range: Option<&closedts_range>,
    id: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(id, error, || closedts_range::with(range, |range| Ok(range.id().0)))
}

/// Reports the replica's state after one or more commands, once a storage snapshot would see their
/// effects.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_applied(
    range: Option<&closedts_range>,
    state: Option<&closedts_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_range::with(range, |range| Ok(range.applied(closedts_state::get(state)?)))
    })
}

/// Makes a command, for the store to propose. With a keeper, use `closedts_keeper_propose_step`.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_command(
    range: Option<&closedts_range>,
    step: Option<&closedts_step<'_>>,
    command: Out<'_, closedts_command>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(command, error, || {
        closedts_range::with(range, |range| {
            closedts_step::get(step)?.command(range).map(closedts_command::new)
        })
    })
}

/// Whether a command may still apply, as far as this replica has applied.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_is_pending(
    range: Option<&closedts_range>,
    command: Option<&closedts_command>,
    is_pending: Out<'_, bool>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(is_pending, error, || {
        closedts_range::with(range, |range| Ok(range.is_pending(closedts_command::get(command)?)))
    })
}

/// The lease's expiration, if this node could start a write now.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_lease_expiration(
    range: Option<&closedts_range>,
    expiration: Out<'_, u64>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(expiration, error, || closedts_range::with(range, |range| Ok(range.lease_status()?.0)))
}

/// Opens the right side of a split, with this range's settings and lease.
///
/// Any thread. It releases `new_range`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_open_right(
    range: Option<&closedts_range>,
    new_range: closedts_handle,
    right: Out<'_, closedts_range>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(right, error, || {
        let node = given(range)?.node;
        closedts_range::with(range, |range| {
            Ok(closedts_range::new(node, &range.open_right(take(new_range)?)?))
        })
    })
}

/// Call this before a snapshot starts to replace the replica's data. It serves nothing until that is
/// finished.
///
/// Any thread. The caller finishes or releases `snapshot`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_begin_snapshot(
    range: Option<&closedts_range>,
    snapshot: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(snapshot, error, || {
        closedts_range::with(range, |range| insert_exclusive(range.begin_snapshot()))
    })
}

/// Call this once the snapshot's data and state are visible.
///
/// Any thread. It releases `snapshot`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_snapshot_finish(
    snapshot: closedts_handle,
    state: Option<&closedts_state>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let state = closedts_state::get(state)?;
        Ok(take::<Snapshot>(snapshot)?.finish(state))
    })
}

/// Changes the range's policy or followers.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_configure(
    range: Option<&closedts_range>,
    settings: Option<&closedts_settings>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        closedts_range::with(range, |range| Ok(range.configure(&closedts_settings::get(settings)?)))
    })
}

/// Forgets the replica. Call it before its data is deleted, or after a merge took that over.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_range_remove(
    range: Option<&closedts_range>,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || closedts_range::with(range, |range| Ok(range.remove())))
}
