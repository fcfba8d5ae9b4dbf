//! What every part of closedts shares: identifiers and timestamps, the limits, the gRPC messages,
//! the [`Delta`] that carries promises from a sender to a table, and the rules for [`clock`]s.
//!
//! The `quic` feature adds the link between sidecars and its compressed frames.

mod backlog;
pub mod clock;
#[cfg(feature = "quic")]
pub mod codec;
mod delta;
mod evictions;
pub mod limits;
#[cfg(feature = "quic")]
pub mod quic;
#[cfg(feature = "quic")]
pub mod runtime;
pub mod socket;
mod types;
mod update;

pub use backlog::{Backlog, Change, Next};
pub use delta::{Delta, GroupDelta};
pub use evictions::Evictions;
pub use types::{GroupId, Lai, LeaseId, NodeId, Promise, RangeId, Timestamp};
pub use update::{MalformedUpdate, Update};

/// Why a range does not follow its policy's timestamp.
pub type Reason = api::active_range::Reason;

/// The gRPC API between a store and its sidecar.
#[allow(missing_docs, clippy::doc_lazy_continuation)]
pub mod api {
    tonic::include_proto!("closedts.v1");

    /// The API's encoded `FileDescriptorSet`, for server reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("api");
}
