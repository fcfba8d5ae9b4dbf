//! The sending half of the transport.
//!
//! [`Publisher`] turns a store's replies to ticks into deltas for each consumer, and [`Policies`] says
//! what to ask the store to close. Neither does I/O or reads a clock.

mod audiences;
mod distance;
mod followers;
mod groups;
mod leases;
mod policy;
mod publisher;
mod ranges;
mod routing;
mod tally;
mod validate;

pub use distance::Distance;
pub use followers::Demand;
pub use policy::{Policies, Policy};
pub use publisher::{PolicyStatus, Publisher};
pub use tally::HeldRange;
pub use validate::BadReply;
