//! The forms in which a report is printed, one a file.

pub mod diagnostics;
mod gate;
mod github;
pub mod instrumentation;
mod junit;
pub mod loops;
mod markdown;
pub mod peak;
pub mod places;
mod sarif;
pub mod tables;
pub mod text;
pub mod time;
pub mod verdict;

use crate::destination::write_with_folders;
use anyhow::Context;
use clap::ValueEnum;
use cuvet_analyzer::Report;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    /// Like a compiler's diagnostics
    #[default]
    Text,
    /// One JSON object
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// JUnit XML
    Junit,
    /// Annotations for GitHub Actions
    Github,
    /// For a job summary or a comment
    Markdown,
}

#[derive(clap::Args, Default)]
pub struct Output {
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write the report to a file too, such as junit=cuvet.xml; may be repeated
    #[arg(long, value_name = "FORMAT=FILE", value_parser = format_and_file)]
    also: Vec<(Format, PathBuf)>,
    /// Show each finding's whole call stack; JSON always has it
    #[arg(long)]
    stacks: bool,
}

fn format_and_file(text: &str) -> Result<(Format, PathBuf), String> {
    let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
    if let Some((_, file)) = parts {
        crate::destination::ensure_no_trace(file.as_ref()).map_err(|error| error.to_string())?;
    }
    parts.and_then(|(format, file)| Some((Format::from_str(format, true).ok()?, file.into()))).ok_or_else(|| {
        let names =
            Format::value_variants().iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned()));
        format!("give a format ({}), `=` and a file", names.collect::<Vec<_>>().join(", "))
    })
}

pub fn print(report: &Report, traces: &[PathBuf], output: &Output) -> anyhow::Result<()> {
    let render = |format| {
        let mut text = Vec::new();
        write(format, report, traces, output.stacks, &mut text).map(|()| text)
    };
    to_standard_output(&render(output.format)?)?;
    for (format, path) in &output.also {
        let plain = anstream::adapter::strip_bytes(&render(*format)?).into_vec();
        // Not an `io::Error`, which would be excused if it is a broken pipe.
        let written = write_with_folders(path, plain).map_err(|error| anyhow::anyhow!("{error}"));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Keeps colour codes only for a terminal, and not with `NO_COLOR`.
pub fn to_standard_output(text: &[u8]) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text).and_then(|()| out.flush()) {
        // A reader that has seen enough must not turn a failure into a pass.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Text has colour codes, which the caller strips unless it writes to a terminal. It shows whole call stacks
/// only with `stacks`.
fn write(format: Format, report: &Report, traces: &[PathBuf], stacks: bool, out: &mut dyn Write) -> io::Result<()> {
    match (format, &report.gate) {
        (Format::Text, None) => text::write(report, traces, stacks, out),
        (Format::Text, Some(outcome)) => gate::write(report, outcome, traces, stacks, out),
        (Format::Json, _) => json(&serde_json::to_string_pretty(report)?, out),
        (Format::Sarif, _) => json(&serde_json::to_string_pretty(&sarif::log(report, traces))?, out),
        (Format::Junit, _) => junit::write(report, out),
        (Format::Github, _) => github::write(report, out),
        (Format::Markdown, _) => markdown::write(report, out),
    }
}

fn json(text: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", crate::text::printable_json(text))
}
