//! The I/O of closedts, as a library: QUIC links to the peers, the gRPC API, the HTTP pages, and
//! their assembly around a sender and a receiver.
//!
//! [`Transport::start`] runs a sidecar, which its store reaches over gRPC. A Rust store can instead
//! run the transport in its own process, with `Driver::embed` from `closedts-node`.
//!
//! # Locks
//!
//! The publisher and the receiver each have one lock, and no code holds both. The receiver's comes
//! before the table's own. The clock's comes before the policies' and a link's. The membership's comes
//! before the mesh's, and that before a link's. A `Turns` is last of all.
//! None of them is held across an `await`.

pub mod admin;
mod bulk;
mod clock;
pub mod config;
mod counters;
mod embedded;
mod feed;
mod grpc;
mod limited;
pub mod mesh;
pub mod quic;
mod receiving;
mod reload;
mod sending;
mod traffic;
mod transport;
mod turns;

pub use closedts_sender::{BadReply, Policy};
pub use config::{Config, ConfigError};
pub use embedded::{EmbeddedStore, Embedding};
pub use quic::{KeyFingerprint, Tls};
pub use transport::{Failed, Transport};
