//! What every part of closedts shares: identifiers and timestamps, the limits, what a store and its
//! transport say to each other, the [`Delta`] that carries promises from a sender to a table, the
//! [`feed`] that hands deltas out, and the rules for [`clock`]s.
//!
//! All of those are plain types. Protobuf begins in [`api`], and in `codec` with its feature.

pub mod api;
mod arena;
pub mod clock;
#[cfg(feature = "codec")]
pub mod codec;
mod delta;
mod evictions;
mod explanation;
pub mod feed;
mod fetch;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod limits;
mod oldest_lock;
mod other_clocks;
mod peer_address;
mod peer_message;
mod report;
mod settings;
mod sizes;
pub mod sync;
mod tick;
mod types;

pub use arena::Arena;
pub use delta::{Delta, GroupDelta, GroupTimestamp, Update};
pub use evictions::Evictions;
pub use explanation::Explanation;
pub use fetch::{fetch_ahead, prefetch};
pub use oldest_lock::OldestLock;
pub use other_clocks::{HybridTimestamp, OracleTimestamp};
pub use peer_address::PeerAddress;
pub use peer_message::{Asker, Body, CloseAnswer, CloseRequest, Closed, Declined, PeerMessage};
pub use report::{
    AppliedSplit, AppliedWrite, AppliedWrites, RefusalCounts, ReplicaReport, ReportRequest,
};
pub use settings::{Interner, Settings};
pub use sizes::Sizes;
pub use tick::{ActiveRange, Declaration, Identity, Reason, Target, Tick, TickReply};
pub use types::{GroupId, Lai, LeaseId, NodeId, Promise, RangeId, Timestamp};
