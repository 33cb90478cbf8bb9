//! Markdown, for a job summary or a comment on a pull request.

use super::diagnostics::{self, Diagnostic, Severity};
use crate::text::printable;
use cuvet_analyzer::Report;
use cuvet_analyzer::gate::{Change, Status};
use std::io::{self, Write};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let list = diagnostics::of(report);
    let driver = if report.simulated { " Recorded on the simulated driver." } else { "" };
    writeln!(out, "## cuvet: {}\n\n{}.{driver}", diagnostics::verdict(report), diagnostics::tally(&list))?;
    list.iter().try_for_each(|it| diagnostic(out, it))?;
    match &report.gate {
        Some(gate) if !gate.figures.is_empty() => {
            table(out, "Figure", &gate.figures)?;
            table(out, "Kernel", &gate.kernels)?;
            table(out, "Site", &gate.sites)
        }
        _ => {
            writeln!(out, "\n| Figure | Value |\n|---|---|")?;
            let rows = super::text::summary_rows(report);
            rows.into_iter().try_for_each(|(label, value)| writeln!(out, "| {label} | {value} |"))
        }
    }
}

/// In a fenced block nothing is a link, a mention or HTML, even to GitHub's and GitLab's own additions.
fn diagnostic(out: &mut dyn Write, it: &Diagnostic) -> io::Result<()> {
    let label = match (it.severity, it.status) {
        (Severity::Accepted, Some(Status::Allowed)) => "Allowed",
        (Severity::Accepted, _) => "Known",
        (Severity::NoEvidence | Severity::Error, _) => "Error",
        (Severity::Warning, _) => "Warning",
        (Severity::Note, _) => "Note",
    };
    let shown = if it.severity == Severity::Accepted { 1 + usize::from(it.location.is_some()) } else { usize::MAX };
    let text = it.lines().take(shown).map(|line| printable(&line).into_owned()).collect::<Vec<_>>().join("\n");
    let fence = fence(&text, 3);
    writeln!(out, "\n**{label}** `{}`\n\n{fence}text\n{text}\n{fence}", it.rule)
}

fn table(out: &mut dyn Write, title: &str, changes: &[Change]) -> io::Result<()> {
    if !changes.is_empty() {
        writeln!(out, "\n| {title} | Before | Now |\n|---|--:|--:|")?;
    }
    for change in changes {
        // Renderers disagree on a bar that follows a backslash.
        let name = printable(&change.name).replace("\\|", "\\ |").replace('|', "\\|");
        let (fence, [old, new]) = (fence(&name, 1), [change.old, change.new].map(diagnostics::amount));
        let bold = if change.old == change.new { "" } else { "**" };
        writeln!(out, "| {fence} {name} {fence} | {old} | {bold}{new}{bold} |")?;
    }
    Ok(())
}

/// More backticks in a row than `text` has.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}
