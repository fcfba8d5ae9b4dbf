//! The messages of the gRPC API between a store and its sidecar, and their plain counterparts.
#![allow(missing_docs, clippy::doc_lazy_continuation)]

mod clock;
mod explain;
mod follow;
mod peers;
mod publish;
mod relay;
mod report;

pub use self::{follow::MalformedUpdate, relay::MalformedMessage};

include!(concat!(env!("OUT_DIR"), "/closedts.v1.rs"));

/// The API's encoded `FileDescriptorSet`, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));
