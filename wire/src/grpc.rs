//! Settings for both ends of the API socket.

mod decoding;

use std::{
    io,
    path::{Path, absolute},
};

use tonic::transport::{Endpoint, Server};

pub use self::decoding::CheckedCodec;

const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// h2 closes a connection whose unread small frames, at 256 bytes each, fill half of this. A full
/// stream window of tiny messages must not, or a burst of them would end every call.
const CONNECTION_WINDOW_BYTES: u32 = 256 << 20;
/// Above the waiters' limit, so that a waiter too many is refused and does not queue.
const STREAMS: usize = 2 * crate::limits::WAITERS;

/// A client's settings for the sidecar on this socket.
pub fn endpoint(socket: &Path) -> io::Result<Endpoint> {
    let socket = absolute(socket)?;
    let path = socket.to_str().ok_or_else(|| io::Error::other("the socket's path is not UTF-8"))?;
    let endpoint = Endpoint::from_shared(format!("unix://{path}")).map_err(io::Error::other)?;
    Ok(endpoint
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
}

/// The sidecar's settings.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS as u32)
        // h2 takes many cancelled calls for an attack, and ends every call on the connection. Here
        // they are calls that timed out while the sidecar was paused.
        .http2_max_pending_accept_reset_streams(Some(STREAMS))
}
