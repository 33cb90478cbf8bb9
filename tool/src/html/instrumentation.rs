//! What `--instrument` covered and measured.

use super::Page;
use super::parts::{IN_JSON, SHORT, bytes, capped, clip, counted, figure, name, number, prose};
use super::verdict::notice;
use crate::render::instrumentation::{caveats, counter, place, wasted_sectors};
use cuvet_analyzer::{Instrumentation, KernelReport};
use maud::{Markup, html};
use std::cmp::Reverse;

const ROWS: (usize, usize) = (100, 120_000);
const NAMED_OPCODES: usize = 3;
const NAMED_COUNTERS: usize = 8;

pub fn section(page: &Page) -> Option<Markup> {
    let all = page.report.instrumentation.as_ref()?;
    let reasons = all
        .not_checked_because
        .iter()
        .map(|it| html! { (counted(it.launches, "launch", "launches")) ": " (prose(&it.why)) });
    Some(html! {
        p {
            b { (counted(all.launches_checked, "launch", "launches")) } " checked with " (all.tools.join(", ")) ", and "
            b { (number(all.launches_not_checked)) } " not checked."
        }
        (notice("warn", "Not checked", reasons))
        (notice("warn", "Not whole", caveats(all).iter().map(|(_, caveat)| prose(caveat))))
        @if !all.kernels.is_empty() { (kernels(all)) }
        (accesses(page, all))
    })
}

fn kernels(all: &Instrumentation) -> Markup {
    let mut kernels = Vec::from_iter(&all.kernels);
    kernels.sort_by_key(|it| Reverse((it.instructions, it.launches)));
    let has_counts = kernels.iter().any(|it| it.instructions.is_some());
    let has_records = kernels.iter().any(|it| it.records.is_some());
    let has_counters = kernels.iter().any(|it| it.counters.as_ref().is_some_and(|it| !it.is_empty()));
    let is_sass = kernels.iter().any(|it| it.warp_instructions.is_some());
    let rows = capped(kernels, ROWS, |it| {
        html! { tr {
            td.wide { (name(&it.name)) }
            (figure(Some(it.launches), number))
            @if has_counts {
                (figure(it.instructions, number)) td.muted { (clip(&commonest_opcodes(it), SHORT)) }
                @for traffic in [it.global_bytes, it.shared_bytes] {
                    (bytes(traffic.map(|it| it.read))) (bytes(traffic.map(|it| it.written)))
                }
            }
            @if has_records { (figure(it.records, number)) }
            @if has_counters { td { @for it in it.counters.iter().flatten().take(NAMED_COUNTERS) { div { (clip(&counter(it), SHORT)) } } } }
        } }
    });
    html! {
        .scroll.tall { table.sortable {
            thead { tr {
                th { "Kernel" } th.n { "Launches" }
                @if has_counts {
                    th.n { @if is_sass { "SASS" } @else { "PTX" } " instructions" } th { "Commonest" }
                    th.n { "Global read" } th.n { "Global written" } th.n { "Shared read" } th.n { "Shared written" }
                }
                @if has_records { th.n { "Records" } }
                @if has_counters { th { "Counters" } }
            } }
            tbody { (rows.shown) }
        } }
        (rows.rest("more kernel", "more kernels", IN_JSON))
    }
}

fn commonest_opcodes(kernel: &KernelReport) -> String {
    let mut opcodes = Vec::from_iter(kernel.opcodes.iter().flatten());
    opcodes.sort_by_key(|(_, times)| Reverse(**times));
    Vec::from_iter(opcodes.into_iter().take(NAMED_OPCODES).map(|(opcode, _)| opcode.as_str())).join(", ")
}

/// The lines that waste the most sectors come first.
fn accesses(page: &Page, all: &Instrumentation) -> Markup {
    let lines = all.kernels.iter().flat_map(|kernel| kernel.accesses.iter().flatten().map(move |it| (kernel, it)));
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(_, it)| Reverse(wasted_sectors(it)));
    let rows = capped(&lines, ROWS, |(kernel, it)| {
        let place = match (&it.file, it.line) {
            (Some(file), Some(line)) => format!("{}:{line}, in {}", page.project.relative(file), kernel.name),
            _ => place(kernel, &it.function, None, it.line, it.site),
        };
        html! { tr {
            td.wide { (name(&place)) }
            td { @if it.writes { "writes" } @else { "reads" } }
            (figure(Some(it.requests), number))
            @for sectors in [it.sectors_per_request, it.ideal_sectors_per_request] {
                td.n data-value=(sectors) { (format!("{sectors:.1}")) }
            }
            (figure(Some(wasted_sectors(it)), number))
        } }
    });
    html! { @if !lines.is_empty() {
        .scroll.tall { table.sortable {
            thead { tr {
                th { "Global access" } th { "Kind" } th.n { "Requests" } th.n { "Sectors a request" } th.n { "Ideal" }
                th.n aria-sort="descending" { "Sectors wasted" }
            } }
            tbody { (rows.shown) }
        } }
        (rows.rest("more line", "more lines", IN_JSON))
    } }
}
