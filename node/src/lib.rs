//! Follower reads for a replicated store: any replica can serve a read at a timestamp that is
//! *closed*, which means that it has every write up to then that there will ever be.
//!
//! The store says who leads, proposes what it is handed, and applies what commits. Here a loop stands
//! in for Raft, on three nodes of the `testing` feature's cluster:
//!
//! ```
//! use std::time::Duration;
//! use closedts_node::{Duty, Keeper, NodeId, RangeId, RangeState, Read, Settings, testing::Cluster};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (cluster, mut state) = (Cluster::new(3), RangeState::new(RangeId(1)));
//! let open = |id| cluster.node(id).open(&state, &Settings::policy("regional"));
//! let (leader, follower) = (open(1)?, open(2)?);
//!
//! let (keeper, mut duties) = Keeper::new(&cluster.node(1));
//! keeper.set_leader(&leader, Some(NodeId(1)));
//! let mut run_raft = |millis| for _ in 0..millis / 10 {
//!     while let Some(Duty::Propose(command, _data)) = duties.try_next() {
//!         _ = state.apply(&command); // On `Applied::Write`, store the data.
//!         leader.applied(&state);
//!         follower.applied(&state);
//!     }
//!     cluster.advance(Duration::from_millis(10));
//! };
//! run_raft(10); // The keeper gets the lease.
//!
//! let now = cluster.now();
//! keeper.propose(leader.write(now)?, "greeting = hello")?;
//! assert!(follower.check(&Read::at(now)).is_err());
//! run_raft(3100); // The policy closes what is 3 s old.
//! assert!(follower.check(&Read::at(now)).is_ok()); // The follower may serve it.
//! # Ok(()) }
//! ```
//!
//! - A [`Node`] has a [`Clock`], and a [`Range`] for each Raft group that it has a replica of. Its
//!   [`Driver`] talks to the transport on a thread of its own, and no write or read waits for that.
//! - A [`Keeper`] keeps each range's lease, the right to write, with its leader.
//! - Each log entry holds a [`Command`]. Every replica applies it to its [`RangeState`], commits that
//!   with the data, and then calls [`Range::applied`].
//! - [`Range::check`] says whether a follower may serve a read, and [`Range::route`] covers the
//!   leaseholder too.
//! - [`Node::request_present`] lets a follower serve the present, and a store with transactions tells
//!   of its [`Locks`].
//! - A store with leases and a log format of its own starts from [`own`].
//!
//! Everything can be called from plain threads, and each wait has a blocking form or needs no runtime.

#[cfg(all(doctest, feature = "sidecar", feature = "embedded"))]
mod guides {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/integration.md")]
    struct Integration;
    #[doc = include_str!("../../docs/keeper.md")]
    struct Keeper;
    #[doc = include_str!("../../docs/own-leases.md")]
    struct OwnLeases;
    #[doc = include_str!("../../docs/peers.md")]
    struct Peers;
    #[doc = include_str!("../../docs/reads.md")]
    struct Reads;
    #[doc = include_str!("../../docs/transactions.md")]
    struct Transactions;
}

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
mod locks;
#[cfg(all(test, loom))]
mod loom_tests;
mod node;
mod on_request;
mod policies;
mod queue;
mod range;
mod refusals;
mod releases;
mod replica;
mod replicated;
mod router;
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
    Declined, Explanation, HybridTimestamp, Lai, NodeId, OracleTimestamp, PeerAddress, Promise,
    RangeId, Settings, Timestamp, clock::ClockStatus,
};
pub use driver::Driver;
pub use error::{AcquireError, MergeError, OpenError, Unavailable};
pub use keeper::{Duties, Duty, Keeper, Leases};
#[cfg(any(feature = "sidecar", feature = "embedded"))]
pub use link::Link;
pub use locks::{IgnoringLocks, Lock, LockChange, Locks, LocksUnknown};
pub use node::{Node, NodeStatus};
pub use on_request::{Grant, Redirect, Request};
pub use range::{LeaseholderRead, Permit, Range, Route, Snapshot, Write, own};
pub use replicated::{
    Applied, Command, DecodeError, Lease, LeaseRecord, LeaseRequest, Merge, NewRange, RangeState,
    Rejected, RightSideBehind, StaleRequest,
};
pub use router::{Placement, Router};
pub use stalls::{Stall, StallCause};
pub use uncertainty::{Limits, Uncertainty};
#[cfg(feature = "embedded")]
pub use {
    closedts_transport as transport,
    link::embedded::{EmbedError, Embedded},
};
