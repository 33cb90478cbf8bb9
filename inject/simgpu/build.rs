//! Tells the `cuvet` command's build script where this source is, to build it into the injected libraries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let source = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=source={source}");
}
