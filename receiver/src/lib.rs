//! The replica-state table: which timestamp each of a node's replicas can serve.
//!
//! A [`Table`] is read from any thread, and told what the store has applied. Its one [`Ingest`]
//! applies senders' deltas. Neither does I/O or reads a clock, and a store's process uses both for
//! its own copy of the table. The `service` feature adds `Receiver`, which drives them in a sidecar.

mod arena;
mod audit;
mod feed;
mod few;
mod ingest;
mod read;
#[cfg(feature = "service")]
mod service;
mod sync;
mod table;
mod woken;

pub use arena::PerReplica;
pub use audit::{AppliedWrite, Findings, Violation};
pub use feed::{Feed, FollowerId};
pub use ingest::{BadDelta, GroupStatus, Ingest, Source, Statement};
pub use read::{Read, ReadKind, Refusal};
#[cfg(feature = "service")]
pub use service::{Receiver, ReceiverStatus};
pub use table::{Replica, ReplicaState, Table, TableFull, TooStale, Wait, WatchEnded};
pub use woken::Woken;
