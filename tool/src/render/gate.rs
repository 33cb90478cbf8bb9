//! The gate's report as text. Findings that pass get a line each.

use super::text::{self, BOLD, GREEN, RED, YELLOW};
use super::{diagnostics, places, time};
use crate::text::printable;
use cuvet_analyzer::gate::{Outcome, Regression, Status};
use cuvet_analyzer::{Report, Verdict};
use std::io::{self, Write};
use std::path::PathBuf;

pub fn write(report: &Report, gate: &Outcome, traces: &[PathBuf], stacks: bool, out: &mut dyn Write) -> io::Result<()> {
    let (accepted, open): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|it| it.status.is_some_and(Status::is_accepted));
    open.into_iter().try_for_each(|finding| text::finding(out, finding, traces, stacks))?;
    gate.regressions.iter().try_for_each(|it| regression(out, it))?;
    if gate.figures.is_empty() {
        text::summary(out, report)?;
    }
    let driver = if report.simulated { "figures (simulated driver)" } else { "figures" };
    for (title, changes) in [(driver, &gate.figures), ("by kernel", &gate.kernels), ("by site", &gate.sites)] {
        table(out, title, &Vec::from_iter(changes.iter().map(diagnostics::change)))?;
    }
    table(out, "time (not judged)", &time::changes(gate.times.as_ref()))?;
    text::caveats(out, report)?;
    for finding in accepted {
        let place = finding.location.as_ref().map(|place| format!(", at {place}")).unwrap_or_default();
        let (label, text) = match finding.notes.last().and_then(|note| note.strip_prefix("allowed: ")) {
            Some(reason) => ("allowed", format!("{}{place} ({reason})", finding.message)),
            None => ("known", format!("{}{place}", finding.message)),
        };
        writeln!(out, "{BOLD}{label}[{}]{BOLD:#}: {}", finding.rule, printable(&text))?;
    }
    for (style, label, lines) in [(GREEN, "improved", &gate.improvements), (YELLOW, "notice", &gate.notices)] {
        lines.iter().try_for_each(|line| writeln!(out, "{style}{label}{style:#}: {}", printable(line)))?;
    }
    let style = if matches!(report.verdict, Verdict::Clean | Verdict::Warnings) { GREEN } else { RED };
    write!(out, "{style}{}{style:#}: {}", diagnostics::verdict(report), diagnostics::tally(&diagnostics::of(report)))?;
    writeln!(out, "{}", if gate.no_evidence.is_empty() { "" } else { ", but on too little evidence" })
}

pub(super) fn regression(out: &mut dyn Write, regression: &Regression) -> io::Result<()> {
    writeln!(out, "{RED}error[{}]{RED:#}{BOLD}: {}{BOLD:#}", regression.check, printable(&regression.message))?;
    if let Some(location) = regression.sites.first().and_then(|site| site.location.as_ref()) {
        places::write(out, "", location, None)?;
    }
    for site in &regression.sites {
        text::note(out, "site", &diagnostics::contribution(site, site.location.as_ref()))?;
    }
    text::note(out, "help", regression.help)?;
    writeln!(out)
}

/// Leaves out what is 0 on both sides. Names come last, as a kernel's can be longer than a line.
fn table(out: &mut dyn Write, title: &str, changes: &[[String; 3]]) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    writeln!(out, "{BOLD}{:>16}  {:>16}  {title}{BOLD:#}", "before", "now")?;
    for [name, old, new] in changes {
        if [old, new].iter().any(|it| !["0", "0 B", "-"].contains(&it.as_str())) {
            writeln!(out, "{old:>16}  {new:>16}  {}", printable(name))?;
        }
    }
    writeln!(out)
}
