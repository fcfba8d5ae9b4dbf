//! The sending half of a sidecar.
//!
//! [`Publisher`] turns a store's promises into deltas for each consumer, and [`Policies`] says what
//! to ask the store to close. Neither does I/O or reads a clock. [`Sender`] drives them with tokio.

mod attach;
mod audience;
mod feed;
mod leases;
mod peers;
mod policy;
mod publisher;
mod ranges;
mod sender;
mod service;
mod tally;
mod validate;

pub use feed::{Consumer, ConsumerId};
pub use policy::{Policies, Policy};
pub use publisher::{GroupStatus, Publisher};
pub use sender::{Sender, SenderStatus};
pub use tally::ActiveRange;
pub use validate::BadPromise;
