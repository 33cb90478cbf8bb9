//! Migrates a baseline of version 1, in which a loop was a kernel's name and "per run" meant in 90% of all its launches.
//!
//! Such a baseline says nothing of what that model could not see, so those findings and figures are taken from the
//! trace as they are. All that it could see is still held against the trace.

use super::baseline::{Baseline, Known, Loop};
use super::findings::reduce;
use super::quantity::Size;
use super::{Outcome, Project};
use crate::{Finding, Level, LoopReport, Report, words};

pub fn migrate(
    old: &Baseline,
    (new, report): (&Baseline, &Report),
    project: &Project,
    outcome: &mut Outcome,
) -> Baseline {
    let mut findings = old.findings.clone();
    let mut unseen = 0;
    for finding in &report.findings {
        let now = reduce(finding, project);
        let has_line = |it: &Known| it.is_comparable(&now) && now.code.iter().all(|code| it.code.contains(code));
        if let Some(known) = findings.iter_mut().find(|it| has_line(it)).filter(|_| was_visible(finding)) {
            // It may have been counted by an inner loop, such as one over the parameters, or by another percentile.
            if let Some((before, each @ 2..)) = known.per_run.zip(now.per_run) {
                known.per_run = Some(before.saturating_add(each - 1));
            }
            known.bytes_per_run = None;
        } else if let Some(known) = findings.iter().position(|it| stood_in_runtime(it, finding)) {
            if findings[known].per_run.is_none_or(|left| left <= now.per_run.unwrap_or(0)) {
                findings.remove(known);
            } else {
                findings[known].per_run = findings[known].per_run.zip(now.per_run).map(|(left, taken)| left - taken);
            }
            findings.push(now);
        } else if !was_visible(finding) {
            unseen += u64::from(!findings.iter().any(has_line));
            findings.push(now);
        }
    }
    let accepted = match unseen {
        0 => String::new(),
        _ => format!(", and could not have held {} that it therefore accepts", words::count(unseen, "finding")),
    };
    outcome.notices.push(format!("the baseline is of version 1{accepted}; run `cuvet check --update-baseline`"));

    let launches = |loops: &[Loop]| loops.iter().map(|it| it.runs as f64 * it.launches_per_run as f64).sum::<f64>();
    let scale = launches(&new.loops) / launches(&old.loops).max(1.0);
    let mut loops =
        Vec::from_iter(new.loops.iter().zip(report.step_loops()).map(|it| migrate_loop(&old.loops, it, scale)));
    // The layers of one forward pass were a loop. A program that has stopped early is still no evidence.
    if loops.is_empty() && (report.summary.kernels as f64) < launches(&old.loops) {
        loops.clone_from(&old.loops);
    }
    Baseline { findings, loops, ..old.clone() }
}

/// Whether some kernel's launches nearly all had the finding's call after them, and for a warning, late in the run.
fn was_visible(finding: &Finding) -> bool {
    let Some(it) = &finding.in_loop else { return true };
    let (runs, is_marked) = (finding.details["runs"].as_u64().unwrap_or(0), finding.details["loop"] == "steps");
    let is_telling = |launches: u64| 9 * launches <= 10 * (finding.count + 1) && 10 * launches >= 9 * it.hits;
    let is_timely = it.is_late || finding.level == Level::Deny || finding.rule == crate::rules::UPLOAD_PER_RUN.name;
    10 * (it.hits + 1) >= 9 * runs && (is_marked || is_timely && it.kernels.iter().any(|it| is_telling(it.in_process)))
}

/// A call of PyTorch's backward pass had no location but its innermost frame.
fn stood_in_runtime(known: &Known, finding: &Finding) -> bool {
    let innermost =
        finding.stack.first().filter(|it| finding.location.as_ref().is_some_and(|own| own.function != it.function));
    known.rule == finding.rule
        && known.file.is_none()
        && innermost.is_some_and(|it| known.function.as_ref() == Some(&it.function))
}

/// What the baseline would say of a loop. `scale` is how much longer the program has run now.
fn migrate_loop(old: &[Loop], (new, report): (&Loop, &LoopReport), scale: f64) -> Loop {
    let usual = &report.members.in_most_runs;
    let is_named = |it: &Loop| {
        let kernel = it.name.split_once(' ').map(|(_, kernel)| kernel);
        it.name == new.name || report.members.kernels.iter().any(|it| Some(&*it.name) == kernel && it.per_run == 1)
    };
    let is_alike = |it: &&Loop| {
        let apart = it.launches_per_run.abs_diff(usual.launches);
        it.runs == new.runs
            || 4 * apart <= usual.launches
            || is_named(it) && it.launches_per_run < usual.launches && old.len() == 1 && it.launches_per_run <= 2
    };
    let same = old.iter().filter(is_alike).max_by_key(|it| (is_named(it), it.runs == new.runs));
    // Logging with a kernel of its own, or an epoch, was taken for the loop.
    let around = || old.iter().find(|it| 2 * it.runs <= new.runs && it.launches_per_run >= 2 * usual.launches);
    let Some(known) = same.or_else(around) else { return new.clone() };
    let runs = if same.is_some() { 1.0 } else { scale * known.runs as f64 / new.runs as f64 };
    // Each figure keeps its distance from what nearly all runs hold, which is what the baseline has.
    let figure = |before: u64, now: u64, usual: u64| {
        let before = if same.is_some() { before } else { (before as f64 * runs * 1.02).round() as u64 };
        let before = if same.is_none() && before.abs_diff(usual) * 10 <= usual { usual } else { before };
        before.saturating_add(now.saturating_sub(usual))
    };
    let size = |before: Size, now: Size, usual| Size::of(figure(before.0, now.0, usual));
    Loop {
        uploads_per_run: figure(known.uploads_per_run, new.uploads_per_run, usual.uploads.count),
        upload_bytes_per_run: size(known.upload_bytes_per_run, new.upload_bytes_per_run, usual.uploads.bytes),
        readbacks_per_run: figure(known.readbacks_per_run, new.readbacks_per_run, usual.readbacks.count),
        readback_bytes_per_run: size(known.readback_bytes_per_run, new.readback_bytes_per_run, usual.readbacks.bytes),
        upload_sites: known.upload_sites.clone(),
        readback_sites: known.readback_sites.clone(),
        ..same.map_or(new.clone(), |it| Loop {
            name: new.name.clone(),
            file: new.file.clone(),
            function: new.function.clone(),
            ..it.clone()
        })
    }
}
