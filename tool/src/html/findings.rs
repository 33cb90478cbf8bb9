//! Findings and the gate's regressions, each with its source and stack.

use super::Page;
use super::parts::{IN_JSON, capped, clip, counted, place, prose};
use crate::excerpts;
use crate::render::{diagnostics, text};
use cuvet_analyzer::gate::{Regression, Status};
use cuvet_analyzer::source_files::has_file_changed;
use cuvet_analyzer::{Finding, Level, Location};
use maud::{Markup, html};

const FINDINGS: (usize, usize) = (100, 800_000);
const REGRESSIONS: (usize, usize) = (30, 100_000);
const FRAMES: (usize, usize) = (64, 20_000);
const NOTES: (usize, usize) = (20, 20_000);
const MOST_RELATED: usize = 8;
const CONTEXT_LINES: u32 = 2;
const LONGEST_LINE: usize = 300;

pub fn section(page: &Page) -> Option<Markup> {
    let report = page.report;
    let regressions = report.gate.as_ref().map_or(&[][..], |gate| &gate.regressions);
    if report.findings.is_empty() && regressions.is_empty() {
        return None;
    }
    let regressions = capped(regressions, REGRESSIONS, |it| regression(page, it));
    let findings = capped(&report.findings, FINDINGS, |it| finding(page, it));
    Some(html! {
        (regressions.shown) (regressions.rest("more regression", "more regressions", IN_JSON))
        (findings.shown) (findings.rest("more finding", "more findings", IN_JSON))
    })
}

/// One that the gate accepts is folded away.
fn finding(page: &Page, finding: &Finding) -> Markup {
    let is_accepted = finding.status.is_some_and(Status::is_accepted);
    let (tone, label) = match (finding.status, finding.level) {
        (Some(Status::Known), _) => ("plain", "known"),
        (Some(Status::Allowed), _) => ("plain", "allowed"),
        (_, Level::Deny) => ("bad", "error"),
        (_, Level::Warn) => ("warn", "warning"),
    };
    let change = finding.status.filter(|_| !is_accepted && page.baseline.is_some());
    let notes = capped(&finding.notes, NOTES, |note| html! { dt { "note" } dd { (prose(note)) } });
    html! {
        details class={ "card finding " (tone) } open[!is_accepted] {
            summary {
                span.badge { (label) } code.rule { (finding.rule) }
                @if let Some(status) = change { span.badge { @if status == Status::New { "new" } @else { "worse" } } }
                h3 { (prose(&finding.message)) }
            }
            @if let Some(location) = &finding.location { (source(page, None, location, &finding.stack)) }
            @for it in finding.related.iter().take(MOST_RELATED) { (source(page, Some(it.role), &it.location, &it.stack)) }
            dl.facts {
                dt { "call" } dd { (prose(&text::call(finding, page.traces))) }
                (notes.shown)
                dt.help { "help" } dd { (prose(&finding.help)) "; see " code { "cuvet explain " (finding.rule) } }
            }
            (notes.rest("more note", "more notes", IN_JSON))
        }
    }
}

fn regression(page: &Page, regression: &Regression) -> Markup {
    html! {
        details.card.finding.bad open {
            summary { span.badge { "error" } code.rule { (regression.check) } h3 { (prose(&regression.message)) } }
            @if let Some(location) = regression.sites.first().and_then(|site| site.location.as_ref()) {
                (source(page, None, location, &[]))
            }
            dl.facts {
                @for site in &regression.sites {
                    @let location = site.location.as_ref().map(|it| diagnostics::in_project(it, page.project));
                    dt { "site" } dd { (prose(&diagnostics::contribution(site, location.as_ref()))) }
                }
                dt.help { "help" } dd { (prose(regression.help)) }
            }
        }
    }
}

fn source(page: &Page, role: Option<&str>, location: &Location, stack: &[Location]) -> Markup {
    let frames = capped(stack, FRAMES, |frame| {
        html! { li.own[frame == location] { (clip(&place(frame, page.project), LONGEST_LINE)) } }
    });
    html! {
        .source {
            .place { @if let Some(role) = role { b { (role) " at " } } (clip(&place(location, page.project), 2 * LONGEST_LINE)) }
            @if let Some(excerpt) = excerpt(location) { (excerpt) }
            @if !stack.is_empty() {
                details.stack {
                    summary { "Stack, " (counted(stack.len() as u64, "frame", "frames")) }
                    ol start="0" { (frames.shown) }
                    (frames.rest("outer frame", "outer frames", IN_JSON))
                }
            }
        }
    }
}

/// The line, if the file is the project's, and its neighbours if the file is as it was.
fn excerpt(location: &Location) -> Option<Markup> {
    let line = location.line.filter(|&line| line > 0)?;
    if let Err(why) = excerpts::line_at(location)? {
        return Some(html! { p.muted { (why) } });
    }
    let file = location.file.as_ref()?;
    let context = if has_file_changed(location, excerpts::lines_from(file, 1)?) { 0 } else { CONTEXT_LINES };
    let first = line.saturating_sub(context).max(1);
    let lines = excerpts::lines_from(file, first)?;
    let lines = lines.map(|text| text.trim_end().replace('\t', "    "));
    let lines = Vec::from_iter((first..=line.saturating_add(context)).zip(lines));
    lines.iter().find(|(number, _)| *number == line)?;
    let indents = lines.iter().filter_map(|(_, text)| text.bytes().position(|byte| byte != b' '));
    let indent = indents.min().unwrap_or(0);
    Some(html! { pre { @for (number, text) in &lines {
        span.own[*number == line] data-line=(number) { (clip(text.get(indent..).unwrap_or_default(), LONGEST_LINE)) "\n" }
    } } })
}
