//! A key-value store on openraft with one Raft group, which serves reads from any node.
//!
//! All that it does for closedts is in [`store`], between the lines `closedts {` and `}`. The other
//! modules are what any store on openraft has, and its configs. They keep the log in memory, and the nodes in one process.
#![allow(missing_docs)]

pub mod cluster;
mod log;
mod network;
pub mod store;
pub mod versions;
