//! The `cuvet` command.

mod commands;
mod render;
mod text;

use clap::Parser;
use std::io::{self, Write};
use std::process::ExitCode;

/// Records an unmodified CUDA program, and flags per-run readbacks, illegal addresses and budget violations.
#[derive(Parser)]
#[command(name = "cuvet", version)]
enum Command {
    /// Report a trace's faults, and sum it up
    Analyze(commands::analyze::Args),
    /// Print a rule's manual, or list the rules
    Explain(commands::explain::Args),
    /// Print a trace's calls, like strace
    Dump(commands::dump::Args),
}

/// cuvet could not do its job.
const FAILED: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Analyze(args) => commands::analyze::run(args),
        Command::Explain(args) => commands::explain::run(args),
        Command::Dump(args) => commands::dump::run(args),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        tell(format_args!("error: {error:#}"));
        ExitCode::from(FAILED)
    })
}

/// Writes one line to standard error. Unlike `eprintln!`, it does not panic if that is closed or full.
fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "cuvet: {}", text::printable(&message.to_string()));
}
