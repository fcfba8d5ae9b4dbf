//! A multi-range MVCC key-value store on raft-rs and redb, with follower reads by closedts.
//!
//! Every node has a replica of every range. The calls into `closedts_node` are in:
//!
//! - `requests.rs` and its children: writes and reads, on each client's own thread;
//! - `engine/apply.rs` and `engine/locks.rs`: commands and snapshots;
//! - `engine/duties.rs` and `engine/chores.rs`: leases, splits and merges.
#![allow(missing_docs)]

pub mod client;
mod clock;
mod disk;
mod engine;
pub mod protocol;
mod requests;
pub mod server;
mod transport;
