//! The command line, one file a subcommand.

mod analyze;
mod check;
mod completions;
mod demo;
mod diff;
mod doctor;
mod dump;
mod explain;
mod export;
mod judge;
mod man;
mod pack;
mod paths;
mod record;
mod report;
mod stats;
mod trigger;

use crate::injected;
use crate::recording::signal_witness;
use clap::{CommandFactory, Parser};

/// Records an unmodified CUDA program, and flags per-run readbacks, illegal addresses and budget violations.
#[derive(Parser)]
#[command(name = "cuvet", version)]
enum Command {
    /// Record a bundled program with planted faults, and analyze it
    Demo(demo::Args),
    /// Run a command and its children under the shim, and leave one trace file
    Record(record::Args),
    /// Open or end the window of a recording that is under way
    Trigger(trigger::Args),
    /// Report a trace's faults, and sum it up
    Analyze(analyze::Args),
    /// Fail if traces, or a command, are worse than the baseline or than cuvet.toml allows
    Check(check::Args),
    /// Show what changed between two traces
    Diff(diff::Args),
    /// Count and time a trace's calls, kernels, transfers, allocations, loops and failures
    Stats(stats::Args),
    /// Write a trace as Parquet tables or as a Perfetto timeline
    Export(export::Args),
    /// Write one self-contained HTML page: findings, memory, timelines and tables
    Report(report::Args),
    /// Print a rule's manual, or list the rules
    Explain(explain::Args),
    /// Print a trace's calls, like strace
    Dump(dump::Args),
    /// Compress a CUVET_OUTPUT folder into one trace file
    Pack(pack::Args),
    /// Print the path of the shim, for LD_PRELOAD
    ShimPath,
    /// Print the folder of the simulated driver, for LD_LIBRARY_PATH
    SimPath,
    /// Say what this machine can do, and why not
    Doctor,
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Print or install the manual pages
    Man(man::Args),
    /// The program that `demo` records
    #[command(hide = true)]
    DemoProgram,
    /// What judges each test of `pytest --cuvet`, and each cell of a notebook
    #[command(hide = true)]
    Judge(judge::Args),
    /// The process by which `record` tells who else got a signal
    #[command(hide = true)]
    SignalWitness { command: Vec<std::ffi::OsString> },
}

pub fn run() -> anyhow::Result<std::process::ExitCode> {
    match Command::parse() {
        Command::Analyze(args) => analyze::run(args),
        Command::Check(args) => check::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Stats(args) => stats::run(args),
        Command::Export(args) => export::run(args),
        Command::Report(args) => report::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Record(args) => record::run(args),
        Command::Trigger(args) => trigger::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Pack(args) => pack::run(args),
        Command::ShimPath => paths::print(&injected::shim()?),
        Command::SimPath => paths::print(&injected::simulated_driver_folder()?),
        Command::Doctor => doctor::run(),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
        Command::DemoProgram => crate::demo_program::run(),
        Command::Judge(args) => judge::run(args),
        Command::SignalWitness { .. } => signal_witness::run(),
    }
}

/// The command line without its hidden commands, which the completion scripts would offer.
fn public_commands() -> clap::Command {
    let all = Command::command();
    let public = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let about = all.get_about().cloned().unwrap_or_default();
    clap::Command::new("cuvet")
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .subcommand_required(true)
        .subcommands(public)
}
