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

pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("admin");
