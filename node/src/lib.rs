//! What a Rust store links to close timestamps and to serve follower reads.
//!
//! - A [`Node`] has a [`Clock`] and a [`Range`] for each replica. Its [`Driver`] talks to the
//!   transport on a thread of its own, and no write or read ever waits for that.
//! - The leaseholder starts a [`Write`], evaluates it, and turns it into a [`Command`] for the log.
//! - Every replica applies each command to its [`RangeState`], commits that with the data, and then
//!   calls [`Range::applied`].
//! - [`Range::route`] says whether a read is served here, and as what.
//!
//! Everything can be called from plain threads, and each wait has a blocking form or needs no runtime.

#[cfg(all(doctest, feature = "sidecar", feature = "embedded"))]
#[doc = include_str!("../../docs/integration.md")]
struct IntegrationGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/peers.md")]
struct PeersGuide;

mod audit;
mod blocking;
mod clock;
mod driver;
mod error;
#[cfg(test)]
mod fixture;
mod horizon;
mod keeper;
#[cfg(any(feature = "sidecar", feature = "embedded"))]
mod link;
#[cfg(all(test, loom))]
mod loom_tests;
mod node;
mod policies;
mod queue;
mod range;
mod refusals;
mod releases;
mod replica;
mod replicated;
mod shared_leases;
mod stalls;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(all(test, not(loom)))]
mod tests;
mod tracker;
mod uncertainty;

pub use clock::{Clock, ClockAhead};
pub use closedts_receiver::{Read, ReadKind, Refusal, TooStale, WatchEnded};
pub use closedts_wire::{
    Explanation, HybridTimestamp, Lai, NodeId, OracleTimestamp, PeerAddress, Promise, RangeId,
    Settings, Timestamp, clock::ClockStatus,
};
pub use driver::Driver;
pub use error::{AcquireError, MergeError, OpenError, Unavailable};
pub use keeper::{Duties, Duty, Keeper, Leases};
#[cfg(any(feature = "sidecar", feature = "embedded"))]
pub use link::Link;
pub use node::{Node, NodeStatus};
pub use range::{LeaseholderRead, Permit, Range, Route, Snapshot, Write, own};
pub use replicated::{
    Applied, Command, DecodeError, Lease, LeaseRecord, LeaseRequest, Merge, NewRange, RangeState,
    Rejected, RightSideBehind, StaleRequest,
};
pub use stalls::{Stall, StallCause};
pub use uncertainty::{Limits, Uncertainty};
#[cfg(feature = "embedded")]
pub use {
    closedts_transport as transport,
    link::embedded::{EmbedError, Embedded},
};
