//! The replica-state table: which timestamp each of a node's replicas can serve.
//!
//! A [`Table`] is read from any thread, and told what the store has applied. Its one [`Ingest`]
//! applies senders' deltas. A [`Receiver`] adds a feed for copies of the table, and the auditor.
//! [`Requests`] are how a follower has a timestamp closed at once. None of them does I/O or reads a clock.

mod audit;
pub mod explain;
mod few;
mod ingest;
mod read;
mod receiver;
mod requests;
mod table;
mod woken;

pub use audit::{Findings, Violation};
pub use ingest::{BadDelta, Ingest, Origin, PolicyStatus, Statement};
pub use read::{Basis, Read, ReadKind, Refusal};
pub use receiver::Receiver;
pub use requests::{Asked, Requests};
pub use table::{Keeping, Progress, ReplicaId, Table, TableFull, TooStale, Wait, WatchEnded};
pub use woken::Woken;
