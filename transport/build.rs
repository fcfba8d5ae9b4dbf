//! Compiles the .proto file with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let admin = protox::compile(["admin.proto"], ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("admin.bin"), admin.encode_to_vec())?;
    let serializable =
        tonic_prost_build::configure().type_attribute(".", "#[derive(serde::Serialize)]");
    Ok(serializable.btree_map(".").compile_fds(admin)?)
}
