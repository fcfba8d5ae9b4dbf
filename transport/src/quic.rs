//! The link between two transports: QUIC under mutual TLS.
//!
//! A pair of nodes has one connection, which either may dial. Deltas and heartbeats flow in both
//! directions on its one stream. The [`mesh`](crate::mesh) decides which links there are.

mod admission;
mod certified;
mod endpoint;
mod error;
mod frames;
mod health;
mod link;
mod membership;
mod names;
mod own_certificate;
mod server_chain;
mod slow_time;
mod socket;
mod tls;

pub use certified::KeyFingerprint;
pub use endpoint::{Endpoint, Handshake};
pub use error::LinkError;
pub use link::{LinkState, PeerLink};
pub use membership::Membership;
pub use names::default_name;
pub use tls::Tls;

pub(crate) use self::{
    endpoint::{HANDSHAKE_TIMEOUT, Incoming, can_dial},
    health::LinkHealth,
    link::SILENCE_DEADLINE,
    membership::{Denied, NODE_ID, Peer},
    names::{canonical_name, is_certificate_name, is_host},
    tls::Credentials,
};
pub use crate::clock::{SharedClock, next_tick_of};

/// The protocol and its version, as ALPN names it.
pub const PROTOCOL: &[u8] = b"closedts/2";
