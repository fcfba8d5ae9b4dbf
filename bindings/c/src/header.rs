//! Generates the header, and holds the committed one to that. `UPDATE_HEADER=1` rewrites it.

use std::{env, fs, path::Path};

use regex::Regex;

/// In the order that the header has them.
const MODULES: &str = "call handles values node clock state range writes keeper waits reads uncertainty requests locks leases own router cluster";
/// What the wrappers of `pointers` are to C.
const POINTERS: [(&str, &str); 4] = [
    (r"\bOut<'_, (\w+)>", "*mut $1"),
    (r"\bItems<(\w+)>", "*const $1"),
    (r"\bRoom<(\w+)>", "*mut $1"),
    (r": Text\b", ": *const c_char"),
];

#[test]
fn the_header_is_what_the_source_generates() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = MODULES
        .split(' ')
        .map(|module| format!("src/{module}.rs"))
        .chain(["../core/src/failure.rs".into()]);
    let read = |file| {
        fs::read_to_string(root.join(file))
            .unwrap()
            .replace("//!", "//")
            .replace("mod hazards;", "")
    };
    let source =
        POINTERS.iter().fold(files.map(read).collect::<String>(), |source, (wrapper, pointer)| {
            Regex::new(wrapper).unwrap().replace_all(&source, *pointer).into()
        });
    let (file, mut generated) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    fs::write(&file, source).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(cbindgen::Config::from_root_or_default(root));
    builder.with_src(&file).generate().unwrap().write(&mut generated);
    let generated = String::from_utf8(generated).unwrap().replace("CLOSEDTS_CODE_", "CLOSEDTS_");

    let functions = generated.split("\n\n").filter(|item| item.ends_with(");"));
    functions.for_each(|function| {
        assert!(function.contains("// Any thread"), "it must say who owns what: {function}")
    });
    let header = root.join("include/closedts.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read_to_string(header).unwrap() == generated, "run this test with UPDATE_HEADER=1");
}
