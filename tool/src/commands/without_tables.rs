//! What needs polars, in a cuvet that was built without it.

use anyhow::{Error, Result, anyhow};
use std::ffi::OsString;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[arg(hide = true, allow_hyphen_values = true)]
    ignored: Vec<OsString>,
}

pub fn run(_: Args) -> Result<ExitCode> {
    Err(lacking("`stats`"))
}

pub fn lacking(what: &str) -> Error {
    anyhow!("{what} needs the `tables` feature, which this cuvet lacks: build it without --no-default-features")
}
