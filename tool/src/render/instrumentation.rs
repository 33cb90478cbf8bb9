//! The part of a text report that tells of `--instrument`.

use super::text::{BOLD, count, size};
use crate::text::printable;
use cuvet_analyzer::{Amount, Coalescing, Counter, Instrumentation, KernelReport, Report};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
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
    caveats(all).iter().try_for_each(|(label, caveat)| writeln!(out, "  {label:<16}{caveat}"))?;
    let mut kernels: Vec<_> = all.kernels.iter().filter(|it| is_measured(it)).collect();
    kernels.sort_by_key(|it| Reverse((it.instructions, it.launches)));
    kernels.iter().take(SHOWN).try_for_each(|it| kernel(out, it))?;
    more(out, "  ", kernels.len(), "kernels")?;
    writeln!(out)
}

/// What makes the figures less than whole, each with a label.
pub fn caveats(all: &Instrumentation) -> Vec<(&'static str, String)> {
    let dropped =
        [(all.dropped_requests, "requests"), (all.dropped_records, "records")].into_iter().filter(|it| it.0 > 0);
    let dropped = dropped.map(|(lost, what)| ("dropped", format!("{lost} {what} found the buffer full; record again")));
    let unfinished = (all.launches_unfinished > 0 && all.kernels.iter().any(is_measured)).then(|| {
        let launches = count(all.launches_unfinished, "launch", "launches");
        ("unfinished", format!("the figures may lack part of {launches}, whose end is not in the trace"))
    });
    let overlap = "launches ran at once, so a kernel's counters may hold part of another's; their sums are right";
    dropped.chain(unfinished).chain(all.counters_overlap.then(|| ("overlap", overlap.to_owned()))).collect()
}

fn is_measured(kernel: &KernelReport) -> bool {
    kernel.instructions.is_some() || kernel.accesses.is_some() || kernel.records.is_some()
}

/// Such as `96: ld 64, st 32`.
fn total_and_largest<T: Copy + Display>(total: T, parts: &BTreeMap<String, T>, size: fn(T) -> f64) -> String {
    let mut parts = Vec::from_iter(parts);
    parts.sort_by(|a, b| size(*b.1).total_cmp(&size(*a.1)));
    let name =
        |key: &String| if key.starts_with(|c: char| c.is_ascii_digit()) { format!("[{key}]") } else { key.clone() };
    let shown = Vec::from_iter(parts.iter().take(SHOWN).map(|(key, times)| format!("{} {times}", name(key))));
    let (colon, rest) = (if parts.is_empty() { "" } else { ": " }, if parts.len() > SHOWN { ", …" } else { "" });
    format!("{total}{colon}{}{rest}", shown.join(", "))
}

pub fn counter(Counter { name, total, elements, .. }: &Counter) -> String {
    format!("{name} = {}", total_and_largest(*total, elements, Amount::as_f64))
}

/// Where an instruction is. In machine code a site is an address.
pub fn place(
    kernel: &KernelReport,
    function: &str,
    file: Option<&str>,
    line: Option<u32>,
    site: Option<u32>,
) -> String {
    match (file, line, site.unwrap_or_default()) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (None, Some(line), _) => format!("line {line} of {function}"),
        (_, None, site) if kernel.warp_instructions.is_some() => format!("PC {site:#06x} of {function}"),
        (_, None, site) => format!("site {site} of {function}"),
    }
}

fn kernel(out: &mut dyn Write, kernel: &KernelReport) -> io::Result<()> {
    writeln!(out, "  kernel `{}`, {}", printable(&kernel.name), count(kernel.launches, "launch", "launches"))?;
    if let Some((total, opcodes)) = kernel.instructions.zip(kernel.opcodes.as_ref()) {
        writeln!(out, "    {:<14}{}", "instructions", printable(&total_and_largest(total, opcodes, |it| it as f64)))?;
    }
    if let Some(total) = kernel.warp_instructions {
        writeln!(out, "    {:<14}{total} SASS instructions", "by warps")?;
    }
    for (label, traffic) in [("global", kernel.global_bytes), ("shared", kernel.shared_bytes)] {
        if let Some(traffic) = traffic.filter(|it| label == "global" || *it != Default::default()) {
            writeln!(out, "    {label:<14}{} read, {} written", size(traffic.read), size(traffic.written))?;
        }
    }
    let mut accesses: Vec<_> = kernel.accesses.iter().flatten().collect();
    accesses.sort_by_key(|it| Reverse(wasted_sectors(it)));
    for it in accesses.iter().take(SHOWN) {
        let place = place(kernel, &it.function, it.file.as_deref(), it.line, it.site);
        let (label, requests) = (if it.writes { "writes" } else { "reads" }, count(it.requests, "request", "requests"));
        let (sectors, ideal) = (it.sectors_per_request, it.ideal_sectors_per_request);
        writeln!(
            out,
            "    {label:<14}{sectors:.1} sectors a request (ideal {ideal:.1}) in {requests}, at {}",
            printable(&place)
        )?;
    }
    more(out, "    ", accesses.len(), "lines")?;
    users_figures(out, kernel)?;
    kernel.blind_spots.iter().try_for_each(|spot| writeln!(out, "    {:<14}{}", "not seen", printable(spot)))
}

fn users_figures(out: &mut dyn Write, kernel: &KernelReport) -> io::Result<()> {
    let counters = kernel.counters.as_deref().unwrap_or_default();
    counters.iter().try_for_each(|it| writeln!(out, "    {:<14}{}", "counter", printable(&counter(it))))?;
    if let Some(records) = kernel.records.filter(|&records| records > 0 || counters.is_empty()) {
        writeln!(out, "    {:<14}{records}; `cuvet dump` and `cuvet export` give them", "records")?;
    }
    let mut places = Vec::from_iter(kernel.record_places.iter().flatten());
    places.sort_by_key(|it| Reverse(it.records));
    for it in places.iter().take(SHOWN) {
        let place = place(kernel, &it.function, it.file.as_deref(), it.line, it.site);
        writeln!(out, "    {:<14}{} at {}", "", it.records, printable(&place))?;
    }
    more(out, "    ", places.len(), "lines")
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
