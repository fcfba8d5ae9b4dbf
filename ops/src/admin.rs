//! The operator's gRPC API.

tonic::include_proto!("closedts.admin.v1");

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("admin");
