//! Compiles the .proto file with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    Ok(prost_build::compile_fds(protox::compile(
        ["replicated.proto", "messages.proto"],
        ["proto"],
    )?)?)
}
