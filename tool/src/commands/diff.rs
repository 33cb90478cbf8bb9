//! `cuvet diff`: what changed between two traces.

use super::check::{Settings, conclude, measure};
use crate::render::Output;
use cuvet_analyzer::gate;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier trace
    old: PathBuf,
    /// The later trace
    new: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    output: Output,
}

pub fn run(Args { old, new, settings, output }: Args) -> anyhow::Result<ExitCode> {
    let (config, project) = settings.load()?;
    let (config, new) = (config.without_demands(), [new]);
    let report = gate::diff(&measure(&[old], &config)?, measure(&new, &config)?, &config, &project);
    conclude(&report, &new, &output)
}
