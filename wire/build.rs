//! Compiles the .proto files with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let api = protox::compile(["sidecar.proto"], ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("api.bin"), api.encode_to_vec())?;
    let has_grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    let stubs = tonic_prost_build::configure().build_client(has_grpc).build_server(has_grpc);
    // Boxed, so that a store without locks does not pay for them in each report.
    let stubs = stubs.boxed("Replica.oldest_lock");
    stubs.codec_path("crate::grpc::CheckedCodec").btree_map(".").bytes(".").compile_fds(api)?;
    let peer = protox::compile(["peer.proto"], ["proto"])?;
    // Boxed, so that a frame of empty groups cannot decode into much more than its own size.
    let boxed = tonic_prost_build::configure().boxed("Group.added").boxed("Group.advanced");
    boxed.bytes(".").compile_fds(peer)?;
    Ok(())
}
