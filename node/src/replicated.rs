//! What a store replicates and persists, and its deterministic transitions.

mod command;
mod encoding;
mod lease;
mod past_epochs;
mod state;

pub use self::{
    command::Command,
    encoding::DecodeError,
    lease::{Lease, LeaseRecord, LeaseRequest, StaleRequest},
    state::{Applied, Merge, NewRange, RangeState, Rejected, RightSideBehind},
};
pub(crate) use self::{
    command::{Action, Operation, Ordered},
    lease::LeaseKind,
    state::Shape,
};
