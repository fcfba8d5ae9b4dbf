//! What an operator sees: the `Admin` gRPC API, its answers as words, and the HTTP pages.

mod explain;
pub mod html;
mod http;
mod metrics;
mod page;
mod status;
pub mod view;

pub(crate) use self::http::serve_pages;
pub use self::messages::*;

#[allow(missing_docs, reason = "admin.proto documents what its names do not")]
mod messages {
    tonic::include_proto!("closedts.admin.v1");
}

impl Peer {
    /// Every value of [`state`](Self::state), the worst first.
    const STATES: [&str; 4] = ["down", "denied", "connected", "not_needed"];

    fn state(&self) -> &'static str {
        let holds = [self.wanted && !self.sending, self.denied, self.sending, true];
        Self::STATES[holds.iter().position(|&holds| holds).expect("the last one holds")]
    }
}

impl Status {
    fn peer_counts(&self) -> [(&'static str, usize); 4] {
        Peer::STATES
            .map(|state| (state, self.peers.iter().filter(|peer| peer.state() == state).count()))
    }
}

pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("admin");
