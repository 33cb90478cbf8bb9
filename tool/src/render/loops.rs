//! The text report's section on loops.

use super::text::{BOLD, GREEN, YELLOW, count, size};
use crate::text::{printable, shortened};
use cuvet_analyzer::{Allocations, LoopReport, LoopRole, Report, Residency, Transfers};
use std::io::{self, Write};

/// The JSON report has them all, and their whole names.
const MOST_LOOPS: usize = 5;
const MOST_START_UP_LOOPS: usize = 2;
const LONGEST_NAME: usize = 100;

pub fn worst_first(report: &Report) -> Vec<&LoopReport> {
    let mut loops: Vec<_> = report.loops.iter().collect();
    loops.sort_by_key(|it| {
        std::cmp::Reverse((it.role == LoopRole::Step, it.verdict, it.runs.saturating_mul(it.per_run.kernels)))
    });
    loops
}

pub fn verdict(entry: &LoopReport) -> &'static str {
    match entry.verdict {
        _ if entry.role == LoopRole::StartUp => "start-up",
        Residency::Resident if entry.role == LoopRole::Outer => "resident in the loops inside",
        Residency::Resident => "resident",
        Residency::Unknown => "residency unknown",
        Residency::NotResident => "not resident",
    }
}

pub fn is_sound(entry: &LoopReport) -> bool {
    entry.verdict == Residency::Resident || entry.role == LoopRole::StartUp
}

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut loops = worst_first(report);
    // An autotuner has a loop for each layer.
    let is_start_up = |it: &&LoopReport| it.role == LoopRole::StartUp;
    let start_up = loops.iter().copied().filter(is_start_up).count();
    loops.retain(|it| start_up <= MOST_START_UP_LOOPS || !is_start_up(it));
    for entry in loops.iter().take(MOST_LOOPS) {
        one(out, entry, report)?;
    }
    if loops.len() > MOST_LOOPS {
        let more = count((loops.len() - MOST_LOOPS) as u64, "more loop is", "more loops are");
        writeln!(out, "{more} in the JSON report\n")?;
    }
    if start_up > MOST_START_UP_LOOPS {
        writeln!(out, "{start_up} loops are start-up, such as an autotuner's; they are in the JSON report\n")?;
    }
    Ok(())
}

fn one(out: &mut dyn Write, entry: &LoopReport, report: &Report) -> io::Result<()> {
    let (style, verdict) = (if is_sound(entry) { GREEN } else { YELLOW }, verdict(entry));
    let inside = super::text::inside(&entry.ranges, None).map(|it| format!(" {it}")).unwrap_or_default();
    let name = || format!("`{}`", shortened(&entry.name, LONGEST_NAME));
    let title = entry.location.as_ref().map_or_else(name, |it| format!("at {it}")) + &inside;
    writeln!(out, "{BOLD}loop{BOLD:#} {}, {} runs: {style}{verdict}{style:#}", printable(&title), entry.runs)?;
    rows(entry, report).iter().try_for_each(|(label, text)| writeln!(out, "  {label:<16}{}", printable(text)))?;
    writeln!(out)
}

/// What a run holds, with a label for each line.
pub fn rows(entry: &LoopReport, report: &Report) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    let mut row = |label, parts: &[Option<String>]| {
        let parts: Vec<_> = parts.iter().flatten().cloned().collect();
        rows.extend((!parts.is_empty()).then(|| (label, parts.join(", "))));
    };
    let (run, saved) = (&entry.per_run, &entry.resident_would_save);
    let launches = Some(count(run.launches, "launch", "launches"));
    let repeated = run.repeated_uploads.and_then(|it| copies(it, "repeated upload"));
    let uploads = copies(run.uploads, "upload").filter(|_| run.repeated_uploads != Some(run.uploads));
    let readbacks = copies(run.readbacks, "readback");
    row("each run", &[launches, uploads, repeated, readbacks, allocations(run.allocations), waits(run.waits)]);
    let parent = report.loops.iter().find(|it| Some(&it.name) == entry.parent.as_ref());
    row("inside", &[parent.map(LoopReport::title)]);
    if entry.role != LoopRole::Step {
        return rows;
    }
    let peak = entry.peak_device_bytes.map(|bytes| format!("a peak of {}", size(bytes)));
    row("on the device", &[Some(format!("{} uploaded once", size(entry.uploaded_once_bytes))), peak]);
    let uploads = saved.uploads.and_then(|it| copies(it, "upload"));
    row("could save", &[uploads, allocations(saved.allocations), waits(saved.waits)]);
    row("because", &[(entry.verdict == Residency::Unknown).then(|| entry.because.join("; "))]);
    rows
}

fn amount(number: u64, noun: &str, bytes: Option<u64>) -> Option<String> {
    let bytes = bytes.map_or(String::new(), |bytes| format!(" ({})", size(bytes)));
    (number > 0).then(|| count(number, noun, &format!("{noun}s")) + &bytes)
}

fn copies(copies: Transfers, noun: &str) -> Option<String> {
    amount(copies.count, noun, Some(copies.bytes))
}

fn allocations(allocations: Allocations) -> Option<String> {
    amount(allocations.count, "allocation", allocations.bytes)
}

fn waits(number: u64) -> Option<String> {
    amount(number, "wait", None)
}
