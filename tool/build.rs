//! Builds the shim and the simulated driver as shared objects, for the command to carry inside itself.
//!
//! Stable cargo cannot depend on a shared object, so this runs cargo again, on a small workspace that wraps each
//! library. That also makes them optimized in every profile.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCES: [&str; 4] = ["traces", "ptx", "shim", "simgpu"];

/// Each crate, and the soname of its shared object.
const LIBRARIES: [(&str, &str); 2] = [("shim", "libcuvet.so"), ("simgpu", "libcuda.so.1")];

/// With the unwinder linked in, the shim does not load the system's libgcc_s ahead of the one that a program ships.
/// The shim answers its calls of `_dl_find_object`, which only glibc 2.35 has.
const STATIC_UNWINDER: &str =
    r#"#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")] unsafe extern "C" {}"#;

fn main() -> Result<()> {
    let workspace = PathBuf::from(env::var("OUT_DIR")?).join("injected");
    write_workspace(&workspace)?;
    // Clippy runs its own copy of this script, and makes no program that could carry the libraries.
    if cfg!(clippy) {
        for name in ["SHIM", "SIMGPU", "HASH"] {
            println!("cargo::rustc-env=CUVET_BUILT_{name}=../Cargo.toml");
        }
        return Ok(());
    }
    let target = env::var("TARGET")?;
    let lock_file = workspace.join("Cargo.lock");
    let manifest_folder = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    if let Some(ours) = manifest_folder.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists()) {
        fs::write(&lock_file, fs::read(ours)?)?;
    }
    // `cargo install` ignores the lock file, and may have fetched other versions than it names.
    if !cargo(&workspace, &["fetch", "--target", &target]).output()?.status.success() {
        fs::write(&lock_file, "")?;
    }
    if !cargo(&workspace, &["build", "--release", "--target", &target, "--target-dir", "target"]).status()?.success() {
        return Err("the shim or the simulated driver did not build; the compiler's messages are above".into());
    }
    let built = workspace.join("target").join(target).join("release");
    let mut hasher = std::hash::DefaultHasher::new();
    for (name, _) in LIBRARIES {
        let library = built.join(format!("lib{name}.so"));
        std::hash::Hash::hash(&fs::read(&library)?, &mut hasher);
        println!("cargo::rustc-env=CUVET_BUILT_{}={}", name.to_uppercase(), library.display());
    }
    println!("cargo::rustc-env=CUVET_BUILT_HASH={:016x}", std::hash::Hasher::finish(&hasher));
    Ok(())
}

/// Where cargo keeps one of our crates: in the checkout, a git clone, or the registry's cache.
fn source(name: &str) -> Result<String> {
    Ok(env::var(format!("DEP_CUVET_{}_SOURCE", name.to_uppercase()))?)
}

fn write_workspace(workspace: &Path) -> Result<()> {
    let mut manifest = format!(
        "[workspace]\nresolver = \"3\"\nmembers = {:?}\n\n\
         [profile.release]\nlto = true\ncodegen-units = 1\nstrip = \"debuginfo\"\npanic = \"unwind\"\n\n\
         [patch.crates-io]\n",
        LIBRARIES.map(|(name, _)| name)
    );
    for name in SOURCES {
        let source = source(name)?;
        println!("cargo::rerun-if-changed={source}/src");
        println!("cargo::rerun-if-changed={source}/Cargo.toml");
        // Packaged crates name each other by version alone.
        if Path::new(&source).join("Cargo.toml.orig").exists() {
            writeln!(manifest, "cuvet-{name} = {{ path = {source:?} }}")?;
        }
    }
    write_if_changed(&workspace.join("Cargo.toml"), &manifest)?;
    for (name, soname) in LIBRARIES {
        let (folder, source) = (workspace.join(name), source(name)?);
        let manifest = format!(
            "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[lib]\ncrate-type = [\"cdylib\"]\npath = \"lib.rs\"\n\n\
             [dependencies]\ncuvet-{name} = {{ path = {source:?} }}\n"
        );
        // -Bsymbolic: each library means its own `cuInit`, not the other's.
        let (unwinder, wrap) = if name == "shim" { (STATIC_UNWINDER, ",--wrap=_dl_find_object") } else { ("", "") };
        let link = format!(
            "fn main() {{ println!(\"cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic,-soname,{soname}{wrap}\"); }}"
        );
        write_if_changed(&folder.join("Cargo.toml"), &manifest)?;
        write_if_changed(&folder.join("build.rs"), &link)?;
        write_if_changed(&folder.join("lib.rs"), &format!("extern crate cuvet_{name};\n{unwinder}\n"))?;
    }
    Ok(())
}

/// Rewriting a file would make cargo rebuild from it.
fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::create_dir_all(path.parent().ok_or("a file has a folder")?)?;
        fs::write(path, text)?;
    }
    Ok(())
}

/// Offline, since the outer build has fetched all that these crates need.
fn cargo(workspace: &Path, arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments).arg("--offline").current_dir(workspace);
    // Clippy, coverage, sanitizers and profile overrides are for the command, not for code in other programs.
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.contains("RUSTFLAGS") || name.starts_with("CARGO_PROFILE_") || name == "RUSTC_WORKSPACE_WRAPPER" {
            cargo.env_remove(&*name);
        }
    }
    cargo
}
