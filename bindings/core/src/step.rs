use std::time::Duration;

use closedts_node::{Applied, Command, Lease, Range, RangeId, RangeState};

use crate::Failure;

/// A command that is not a write, as a value, for languages that should not be called back under a lock.
#[derive(Clone, Debug)]
pub enum Step {
    /// See [`Range::split`].
    Split(RangeId),
    /// See [`Range::freeze`].
    Freeze(RangeState),
    /// See [`Range::merge`].
    Merge(RangeState),
    /// See [`Range::abort_merge`].
    AbortMerge,
    /// See [`Range::thaw`].
    Thaw(RangeState, RangeState),
    /// See [`Range::resolve_locks`].
    ResolveLocks,
    /// See [`Range::supersede`].
    Supersede,
    /// See [`Range::acquire`].
    Acquire(Lease),
    /// See [`Range::transfer`].
    Transfer(Lease),
    /// See [`Range::renew`].
    Renew(Duration),
}

impl Step {
    /// Makes the command, with one call to the range.
    pub fn command(&self, range: &Range) -> Result<Command, Failure> {
        Ok(match self {
            Self::Split(right) => range.split(*right)?,
            Self::Freeze(left) => range.freeze(left)?,
            Self::Merge(right) => range.merge(right)?,
            Self::AbortMerge => range.abort_merge()?,
            Self::Thaw(own, neighbour) => range.thaw(own, neighbour)?,
            Self::ResolveLocks => range.resolve_locks()?,
            Self::Supersede => range.supersede()?,
            Self::Acquire(lease) => range.acquire(*lease)?,
            Self::Transfer(to) => range.transfer(*to)?,
            Self::Renew(duration) => range.renew(*duration)?,
        })
    }
}

/// Finishes a merge, for a language that cannot hold a [`Merge`](closedts_node::Merge) in between. A
/// merge that is not finished may be applied again.
pub fn absorb(
    state: &mut RangeState,
    command: &Command,
    right: &RangeState,
) -> Result<(), Failure> {
    let mut merged = state.clone();
    match merged.apply(command)? {
        Applied::Merge(merge) => merge.absorb(right)?,
        _ => return Err(Failure::invalid("the command is no merge")),
    }
    *state = merged;
    Ok(())
}
