//! The operator's gRPC API.

tonic::include_proto!("closedts.admin.v1");
