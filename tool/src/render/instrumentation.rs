//! The part of a text report that tells of `--instrument`.

use super::text::{BOLD, count, size};
use crate::text::printable;
use cuvet_analyzer::{Coalescing, KernelReport, Report};
use std::cmp::Reverse;
use std::io::{self, Write};

/// Of kernels, and of each one's opcodes and source lines. JSON has them all.
const SHOWN: usize = 10;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let Some(all) = &report.instrumentation else { return Ok(()) };
    writeln!(out, "{BOLD}instrumentation{BOLD:#} ({})", all.tools.join(", "))?;
    writeln!(out, "  {:<16}{} checked, {} not checked", "launches", all.launches_checked, all.launches_not_checked)?;
    for reason in &all.not_checked_because {
        writeln!(out, "  {:<16}{}: {}", "", count(reason.launches, "launch", "launches"), printable(&reason.why))?;
    }
    for (dropped, what) in [(all.dropped_requests, "requests"), (all.dropped_records, "records")] {
        if dropped > 0 {
            writeln!(
                out,
                "  {:<16}{dropped} {what} found the buffer full; --probe-records makes it larger",
                "dropped"
            )?;
        }
    }
    let measured = |it: &&KernelReport| it.instructions.is_some() || it.accesses.is_some() || it.records.is_some();
    let mut kernels: Vec<_> = all.kernels.iter().filter(measured).collect();
    kernels.sort_by_key(|it| Reverse((it.instructions, it.launches)));
    kernels.iter().take(SHOWN).try_for_each(|it| kernel(out, it))?;
    more(out, "  ", kernels.len(), "kernels")?;
    writeln!(out)
}

fn kernel(out: &mut dyn Write, kernel: &KernelReport) -> io::Result<()> {
    writeln!(out, "  kernel `{}`, {}", printable(&kernel.name), count(kernel.launches, "launch", "launches"))?;
    if let Some((total, opcodes)) = kernel.instructions.zip(kernel.opcodes.as_ref()) {
        let mut opcodes: Vec<_> = opcodes.iter().collect();
        opcodes.sort_by_key(|(_, times)| Reverse(**times));
        let shown: Vec<_> = opcodes.iter().take(SHOWN).map(|(opcode, times)| format!("{opcode} {times}")).collect();
        let rest = if opcodes.len() > SHOWN { ", …" } else { "" };
        writeln!(out, "    {:<14}{total}: {}{rest}", "instructions", printable(&shown.join(", ")))?;
    }
    for (label, traffic) in [("global", kernel.global_bytes), ("shared", kernel.shared_bytes)] {
        if let Some(traffic) = traffic.filter(|it| label == "global" || *it != Default::default()) {
            writeln!(out, "    {label:<14}{} read, {} written", size(traffic.read), size(traffic.written))?;
        }
    }
    let mut accesses: Vec<_> = kernel.accesses.iter().flatten().collect();
    accesses.sort_by_key(|it| Reverse(wasted_sectors(it)));
    for it in accesses.iter().take(SHOWN) {
        let place = match (&it.file, it.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => format!("site {} of {}", it.site.unwrap_or_default(), it.function),
        };
        let (label, requests) = (if it.writes { "writes" } else { "reads" }, count(it.requests, "request", "requests"));
        let (sectors, ideal) = (it.sectors_per_request, it.ideal_sectors_per_request);
        writeln!(
            out,
            "    {label:<14}{sectors:.1} sectors a request (ideal {ideal:.1}) in {requests}, at {}",
            printable(&place)
        )?;
    }
    more(out, "    ", accesses.len(), "lines")?;
    kernel
        .records
        .iter()
        .try_for_each(|records| writeln!(out, "    {:<14}{records}; `cuvet dump` prints them", "records"))
}

pub fn wasted_sectors(access: &Coalescing) -> u64 {
    ((access.sectors_per_request - access.ideal_sectors_per_request) * access.requests as f64).round() as u64
}

fn more(out: &mut dyn Write, indent: &str, all: usize, what: &str) -> io::Result<()> {
    match all.saturating_sub(SHOWN) {
        0 => Ok(()),
        rest => writeln!(out, "{indent}and {rest} more {what}, which --format json lists"),
    }
}
