//! The `cuvet` command.

mod commands;
mod demo_program;
mod descendants;
mod destination;
mod excerpts;
mod html;
mod injected;
mod instrument_options;
mod interruption;
mod launcher;
mod manifest;
mod out_of_memory;
mod output_lock;
mod output_name;
mod packing;
mod perfetto;
mod progress;
mod render;
mod rows;
mod signal_witness;
mod sizes;
mod spool_folder;
#[cfg(feature = "tables")]
mod table_folder;
mod text;
mod upkeep;

use clap::{CommandFactory, Parser};
use std::io::{self, Write};
use std::process::ExitCode;

/// Records an unmodified CUDA program, and flags per-run readbacks, illegal addresses and budget violations.
#[derive(Parser)]
#[command(name = "cuvet", version)]
enum Command {
    /// Record a bundled program with planted faults, and analyze it
    Demo(commands::demo::Args),
    /// Run a command and its children under the shim, and leave one trace file
    Record(commands::record::Args),
    /// Report a trace's faults, and sum it up
    Analyze(commands::analyze::Args),
    /// Fail if traces, or a command, are worse than the baseline or than cuvet.toml allows
    Check(commands::check::Args),
    /// Show what changed between two traces
    Diff(commands::diff::Args),
    /// Count and time a trace's calls, kernels, transfers, allocations, loops and failures
    Stats(commands::stats::Args),
    /// Write a trace as Parquet tables or as a Perfetto timeline
    Export(commands::export::Args),
    /// Write one self-contained HTML page: findings, memory, timelines and tables
    Report(commands::report::Args),
    /// Print a rule's manual, or list the rules
    Explain(commands::explain::Args),
    /// Print a trace's calls, like strace
    Dump(commands::dump::Args),
    /// Compress a CUVET_OUTPUT folder into one trace file
    Pack(commands::pack::Args),
    /// Print the path of the shim, for LD_PRELOAD
    ShimPath,
    /// Print the folder of the simulated driver, for LD_LIBRARY_PATH
    SimPath,
    /// Say what this machine can do, and why not
    Doctor,
    /// Print a completion script for a shell
    Completions(commands::completions::Args),
    /// Print or install the manual pages
    Man(commands::man::Args),
    /// The program that `demo` records
    #[command(hide = true)]
    DemoProgram,
    /// The process by which `record` tells who else got a signal
    #[command(hide = true)]
    SignalWitness { command: Vec<std::ffi::OsString> },
}

/// cuvet could not do its job.
const FAILED: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Analyze(args) => commands::analyze::run(args),
        Command::Check(args) => commands::check::run(args),
        Command::Diff(args) => commands::diff::run(args),
        Command::Stats(args) => commands::stats::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Report(args) => commands::report::run(args),
        Command::Explain(args) => commands::explain::run(args),
        Command::Demo(args) => commands::demo::run(args),
        Command::Record(args) => commands::record::run(args),
        Command::Dump(args) => commands::dump::run(args),
        Command::Pack(args) => commands::pack::run(args),
        Command::ShimPath => commands::paths::shim(),
        Command::SimPath => commands::paths::simulated_driver(),
        Command::Doctor => commands::doctor::run(),
        Command::Completions(args) => commands::completions::run(args),
        Command::Man(args) => commands::man::run(args),
        Command::DemoProgram => demo_program::run(),
        Command::SignalWitness { .. } => signal_witness::run(),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        tell(format_args!("error: {error:#}"));
        ExitCode::from(FAILED)
    })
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

/// Writes one line to standard error. Unlike `eprintln!`, it does not panic if that is closed or full.
fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "cuvet: {}", text::printable(&message.to_string()));
}
