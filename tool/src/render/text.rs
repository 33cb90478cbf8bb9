//! A report in the manner of a compiler's diagnostics.

use super::peak::short_place;
use super::places;
use crate::text::printable;
use anstyle::{AnsiColor, Style};
use bytesize::ByteSize;
use cuvet_analyzer::{Finding, Level, Location, Probe, Report, Transfers, Verdict};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

const LISTED_PROBES: usize = 5;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const GREEN: Style = AnsiColor::Green.on_default().bold();
pub(super) const BLUE: Style = AnsiColor::Blue.on_default().bold();

pub fn write(report: &Report, traces: &[PathBuf], stacks: bool, out: &mut dyn Write) -> io::Result<()> {
    if !report.complete {
        writeln!(out, "{YELLOW}warning{YELLOW:#}{BOLD}: the trace is INCOMPLETE, so findings may be missing{BOLD:#}")?;
        for reason in &report.incomplete_because {
            note(out, "note", reason)?;
        }
        writeln!(out)?;
    }
    for each in &report.findings {
        finding(out, each, traces, stacks)?;
    }
    summary(out, report)?;
    super::loops::write(out, report)?;
    super::instrumentation::write(out, report)?;
    caveats(out, report)?;
    verdict(out, report)
}

pub(super) fn note(out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
    writeln!(out, "   {BLUE}={BLUE:#} {BOLD}{label}{BOLD:#}: {}", printable(text))
}

pub(super) fn finding(out: &mut dyn Write, finding: &Finding, traces: &[PathBuf], stacks: bool) -> io::Result<()> {
    let (style, level) = match finding.level {
        Level::Deny => (RED, "error"),
        Level::Warn => (YELLOW, "warning"),
    };
    writeln!(out, "{style}{level}[{}]{style:#}{BOLD}: {}{BOLD:#}", finding.rule, printable(&finding.message))?;
    let place = call(finding, traces);
    match &finding.location {
        Some(location) => {
            places::write(out, "", location, stacks.then_some(&finding.stack))?;
            for it in &finding.related {
                places::write(out, &format!("{} at ", it.role), &it.location, stacks.then_some(&it.stack))?;
            }
            note(out, "call", &place)?;
        }
        None => writeln!(out, "  {BLUE}-->{BLUE:#} {}", printable(&place))?,
    }
    for text in &finding.notes {
        note(out, "note", text)?;
    }
    note(out, "help", &finding.help)?;
    writeln!(out)
}

/// Which call shows the finding.
pub fn call(finding: &Finding, traces: &[PathBuf]) -> String {
    let call = &finding.call;
    let mut place = format!("{}, call {} of process {}, thread {}", call.function, call.number, call.pid, call.tid);
    if let Some(trace) = traces.get(call.trace as usize - 1).filter(|_| traces.len() > 1) {
        place += &format!(", in {}", trace.display());
    }
    if finding.count > 1 {
        place += &format!(" (one of {})", finding.count);
    }
    place.extend(inside(&finding.ranges, finding.location.as_ref()).map(|inside| format!(", {inside}")));
    place
}

/// Names the innermost of `ranges`, unless `location` does.
pub fn inside(ranges: &[String], location: Option<&Location>) -> Option<String> {
    const NAMED: usize = 3;
    let is_told = |name: &String| location.is_some_and(|it| it.function == *name);
    let names: Vec<_> = ranges.iter().filter(|name| !is_told(name)).map(|name| format!("\"{name}\"")).collect();
    (!names.is_empty()).then(|| format!("inside {}", names[names.len().saturating_sub(NAMED)..].join(" > ")))
}

pub(super) fn summary(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let driver = if report.simulated { " (recorded on the simulated driver)" } else { "" };
    let imported = match report.imported_from.as_slice() {
        [] => String::new(),
        profilers => format!(" (imported: {})", printable(&profilers.join(", "))),
    };
    writeln!(out, "{BOLD}summary{BOLD:#}{driver}{imported}")?;
    let mut rows = summary_rows(report);
    let after_peaks = rows.iter().rposition(|(label, _)| label.starts_with("peak")).map_or(0, |index| index + 1);
    rows.splice(after_peaks..after_peaks, super::peak::rows(&report.summary));
    let after_busy = usize::from(report.summary.device_busy_share.is_some());
    rows.splice(after_busy..after_busy, super::time::rows(report, |it| it.without_folders().to_string()));
    rows.into_iter().try_for_each(|(label, value)| writeln!(out, "  {label:<16}{value}"))?;
    for (index, limit) in report.limits.iter().enumerate() {
        writeln!(out, "  {:<16}{limit}", if index == 0 { "not visible" } else { "" })?;
    }
    for (index, it) in report.probes.iter().enumerate().take(LISTED_PROBES) {
        writeln!(out, "  {:<16}{}", if index == 0 { "probes" } else { "" }, printable(&probe(it)))?;
    }
    if let Some(more @ 1..) = report.probes.len().checked_sub(LISTED_PROBES) {
        writeln!(out, "  {:<16}and {more} more, which `--format json` lists", "")?;
    }
    writeln!(out)
}

pub(super) fn summary_rows(report: &Report) -> Vec<(&'static str, String)> {
    let (summary, mut rows) = (&report.summary, Vec::new());
    let mut row = |label, value| rows.push((label, value));
    let copies = |it: Transfers| format!("{}, {}", count(it.count, "copy", "copies"), size(it.bytes));
    let known = |bytes: Option<u64>| bytes.map_or("unknown".to_owned(), size);
    if let Some(busy) = super::time::busy(report) {
        row("device busy", busy);
    }
    if let Some(window) = report.window {
        let rest = match window.is_recorded {
            true => "the rest of the run is left out".to_owned(),
            false => format!("{} outside it", count(window.calls_outside, "call is", "calls are")),
        };
        row("window", format!("{}; {rest}", super::time::time(window.duration_ns)));
    }
    row("calls", format!("{} in {}", summary.calls, count(summary.processes, "process", "processes")));
    let graphs = match summary.graph_launches {
        0 => String::new(),
        launches => format!(", with {}", count(launches, "graph launch", "graph launches")),
    };
    let races = match summary.unjudged_launches.unwrap_or(summary.kernels) {
        _ if summary.kernels == 0 => String::new(),
        0 => "; all judged for races".to_owned(),
        unjudged => format!("; {unjudged} not judged for races"),
    };
    if summary.counts_work() {
        row("kernels run", format!("{}{graphs}{races}", summary.kernels));
        row("host to device", copies(summary.htod));
        row("device to host", copies(summary.dtoh));
    }
    let (device, pinned) = (known(summary.peak_device_bytes), known(summary.peak_pinned_bytes));
    row("peak memory", format!("{device} on one device, {pinned} pinned"));
    if let Some(bytes) = summary.peak_tensor_bytes {
        row("peak in tensors", format!("{}, as `torch.cuda.max_memory_allocated()` counts it", size(bytes)));
    }
    if let Some(bytes) = summary.peak_in_use_bytes {
        row("peak in use", format!("{} on one device, without what pools keep idle", size(bytes)));
    }
    if let Some(left) = summary.left_at_exit.filter(|left| left.allocations > 0) {
        let (device, pinned) = (size(left.device_bytes), size(left.pinned_bytes));
        let allocations = count(left.allocations, "allocation", "allocations");
        row("left at exit", format!("{allocations}: {device} on devices, {pinned} pinned"));
    }
    if let Some(guard) = report.guard {
        let (allocations, extra) =
            (count(guard.allocations, "allocation", "allocations"), size(guard.peak_extra_bytes));
        let cache = if guard.turned_pytorch_cache_off { "; PyTorch's cache was off" } else { "" };
        row("guard pages", format!("after {allocations}, for up to {extra} more on one device{cache}"));
    }
    rows
}

pub fn probe(Probe { function, result, count: calls, by, location, .. }: &Probe) -> String {
    let by = by.as_ref().map(|by| format!(", asked by {by}")).unwrap_or_default();
    let line = location.as_ref().filter(|it| it.line.is_some()).map(|it| format!(", from {}", short_place(it)));
    format!("{} of `{function}` refused with {result}{by}{}", count(*calls, "call", "calls"), line.unwrap_or_default())
}

/// The rules that could not see something, by the reason.
pub fn blind_spots(report: &Report) -> BTreeMap<&String, Vec<&str>> {
    let mut rules_by_reason = BTreeMap::<_, Vec<_>>::new();
    for entry in &report.not_checked {
        rules_by_reason.entry(&entry.why).or_default().push(entry.rule);
    }
    rules_by_reason
}

pub(super) fn caveats(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let rules_by_reason = blind_spots(report);
    for (why, rules) in &rules_by_reason {
        writeln!(out, "{BOLD}not checked{BOLD:#} by {}: {}", rules.join(", "), printable(why))?;
    }
    for call in &report.unfinished_calls {
        let (pid, tid, function) = (call.pid, call.tid, printable(&call.function));
        writeln!(
            out,
            "{BOLD}unfinished{BOLD:#}: thread {tid} was inside `{function}` when the trace of process {pid} ends"
        )?;
    }
    for why in &report.no_python_lines_because {
        writeln!(out, "{BOLD}no Python lines{BOLD:#}: {}", printable(why))?;
    }
    let lines = rules_by_reason.len() + report.unfinished_calls.len() + report.no_python_lines_because.len();
    if lines == 0 { Ok(()) } else { writeln!(out) }
}

fn verdict(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let errors = report.findings.iter().filter(|finding| finding.level == Level::Deny).count() as u64;
    let warnings = report.findings.len() as u64 - errors;
    let style = match report.verdict {
        Verdict::Clean => GREEN,
        Verdict::Warnings | Verdict::Incomplete => YELLOW,
        Verdict::NoEvidence | Verdict::Failed => RED,
    };
    let word = super::diagnostics::verdict(report);
    let (errors, warnings) = (count(errors, "error", "errors"), count(warnings, "warning", "warnings"));
    let scope = if report.complete { "" } else { " in the part that was recorded" };
    write!(out, "{style}{word}{style:#}: {errors} and {warnings}{scope}")?;
    if let Some(why) = &report.not_resident {
        write!(out, "; {}", printable(why))?;
    }
    if let Some(finding) = report.findings.first() {
        write!(out, "; see `cuvet explain {}`", finding.rule)?;
    }
    writeln!(out)
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
