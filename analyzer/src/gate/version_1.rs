//! Migrates a baseline of version 1, in which a loop was a kernel's name and "per run" meant in 90% of all its launches.
//!
//! Such a baseline says nothing of what that model could not see, so those findings and figures are taken from the
//! trace as they are. All that it could see is still held against the trace.

use super::Outcome;
use super::baseline::{Baseline, Known, Loop};
use super::findings::is_advice;
use crate::options::quantity::Size;
use crate::report::{Finding, Level, LoopReport, Report};
use crate::words;
use cuvet_replay::Transfers;
use rustc_hash::FxHashMap;

pub fn migrate(
    old: &Baseline,
    (new, report, reduced): (&Baseline, &Report, &[Known]),
    outcome: &mut Outcome,
) -> Baseline {
    let by_name = old
        .loops
        .iter()
        .map(|it| (it.name.strip_prefix("kernel ").or(it.name.strip_prefix("graph ")).unwrap_or(&it.name), it))
        .collect();
    let [launches_now, launches_then] = [new, old].map(|it| Loop::all_launches(&it.loops) as f64);
    let old_loops = OldLoops { all: &old.loops, by_name, launches_now, launches_then };

    let (mut accepted, mut is_replaced, mut unseen) = (Vec::new(), vec![false; old.findings.len()], 0);
    for (finding, now) in
        report.findings.iter().zip(reduced).filter(|(it, _)| it.in_loop.is_some() && !is_advice(it.rule))
    {
        let has_line = |it: &Known| it.is_comparable(now) && now.code.iter().all(|code| it.code.contains(code));
        // Its figures were counted by other runs, such as those of a walk over the parameters.
        match old.findings.iter().position(|it| has_line(it) || stood_in_runtime(it, finding)) {
            Some(index) => is_replaced[index] = true,
            None if old_loops.would_show(finding) => continue,
            None => unseen += 1,
        }
        accepted.push(now.clone());
    }
    let kept = old.findings.iter().zip(is_replaced).filter(|(_, is_replaced)| !is_replaced);
    let findings = kept.map(|(known, _)| known.clone()).chain(accepted).collect();
    let accepted = match unseen {
        0 => String::new(),
        _ => format!(", and could not have held {} that it therefore accepts", words::count(unseen, "finding")),
    };
    outcome.notices.push(format!("the baseline is of version 1{accepted}; run `cuvet check --update-baseline`"));

    let pairs = new.loops.iter().zip(report.step_loops());
    let mut loops = Vec::from_iter(pairs.map(|(new, report)| old_loops.migrate(new, report)));
    // The layers of one forward pass were a loop. A program that has stopped early is still no evidence.
    if loops.is_empty() && (report.summary.kernels as f64) < old_loops.launches_then {
        loops.extend(old.loops.iter().map(|it| Loop { name: words::shortened(it.name.clone()), ..it.clone() }));
    }
    Baseline { findings, loops, ..old.clone() }
}

/// A call of PyTorch's backward pass had no location but its innermost frame.
fn stood_in_runtime(known: &Known, finding: &Finding) -> bool {
    let is_own = |function: &String| finding.location.as_ref().is_none_or(|it| it.function == *function);
    let innermost = finding.stack.first().map(|it| &it.function).filter(|it| !is_own(it));
    known.rule == finding.rule && known.file.is_none() && innermost.is_some() && known.function.as_ref() == innermost
}

struct OldLoops<'a> {
    all: &'a [Loop],
    /// By their kernels' names, or those of their steps.
    by_name: FxHashMap<&'a str, &'a Loop>,
    /// In all loops.
    launches_now: f64,
    launches_then: f64,
}

impl OldLoops<'_> {
    /// How many runs the old loops would have in a program as long as this one, if a loop is nearly all of it.
    /// They then cut up the same launches, though they may be those of its log lines or epochs.
    fn runs_over(&self, launches: f64) -> Option<impl Iterator<Item = (&Loop, f64)>> {
        let scale = self.launches_now / self.launches_then;
        (launches >= 0.9 * self.launches_now && scale.is_finite())
            .then(|| self.all.iter().map(move |it| (it, it.runs as f64 * scale)))
    }

    /// Whether some kernel's launches nearly all had the finding's call after them, and for a warning, late in the run.
    fn would_show(&self, finding: &Finding) -> bool {
        let Some(it) = &finding.in_loop else { return true };
        if it.is_new_kind {
            return false;
        }
        let (runs, is_marked) = (finding.details["runs"].as_u64().unwrap_or(0), finding.details["loop"] == "steps");
        let is_telling = |launches: u64| 9 * launches <= 10 * (finding.count + 1) && 10 * launches >= 9 * it.hits;
        let is_timely =
            it.is_late || finding.level == Level::Deny || finding.rule == crate::rules::upload_per_run::RULE.name;
        let has_telling_kernel = is_timely && it.kernels.iter().any(|it| is_telling(it.in_process));
        let in_each_old_run = |(_, runs): (_, f64)| it.hits as f64 >= 0.9 * runs;
        10 * (it.hits + 1) >= 9 * runs && (is_marked || has_telling_kernel)
            || is_timely && self.runs_over(it.launches as f64).is_some_and(|mut all| all.all(in_each_old_run))
    }

    /// The old loop that had the same runs as this one.
    fn counterpart(&self, new: &Loop, report: &LoopReport) -> Option<&Loop> {
        let usual = report.members.in_most_runs.launches;
        let is_only = self.all.len() == 1 && new.launches() as f64 >= 0.9 * self.launches_now;
        let is_as_long = |old: &Loop| 4 * old.launches_per_run.abs_diff(usual) <= usual;
        let mut named =
            report.members.kernels.iter().filter_map(|it| Some((it, *self.by_name.get(&*it.name)?))).peekable();
        match named.peek() {
            _ if new.name.starts_with("step") => self.by_name.get(&*new.name).copied(),
            // Generated kernels change their names with their shapes.
            None => self.all.first().filter(|old| is_only && is_as_long(old)),
            Some(_) => named.find_map(|(kernel, old)| {
                let has_same_runs = kernel.per_run == 1 && 10 * new.runs >= 9 * kernel.in_process;
                (has_same_runs && (is_as_long(old) || is_only && old.launches_per_run < usual)).then_some(old)
            }),
        }
    }

    /// What the baseline would say of a loop.
    fn migrate(&self, new: &Loop, report: &LoopReport) -> Loop {
        let (usual, now, same) = (&report.members.in_most_runs, &report.per_run, self.counterpart(new, report));
        let figures = |now: Transfers, usual: Transfers, of: fn(&Loop) -> (u64, Size)| match same {
            // Each keeps its distance from what nearly all runs hold, which is what the baseline has.
            Some(same) => {
                let (count, Size(bytes)) = of(same);
                let bytes = bytes.saturating_add(now.bytes.saturating_sub(usual.bytes));
                (count.saturating_add(now.count.saturating_sub(usual.count)), Size::of(bytes))
            }
            None => {
                let total = |more: u64| {
                    let all = self.runs_over(new.launches() as f64)?;
                    // A loop of layers hid what came once in a step.
                    let having = all.filter(|&(it, runs)| of(it).0 > 0 || runs > 1.1 * new.runs as f64);
                    Some(having.map(|(it, runs)| of(it).0.saturating_add(more) as f64 * runs).sum::<f64>())
                };
                let has_risen = total(1).is_some_and(|most| 0.9 * usual.count as f64 * new.runs as f64 > most);
                let before = total(0).filter(|_| has_risen).map_or(now.count, |total| total as u64 / new.runs);
                (before, Size::of(now.bytes / now.count.max(1) * before + now.bytes % now.count.max(1)))
            }
        };
        let (uploads_per_run, upload_bytes_per_run) =
            figures(now.uploads, usual.uploads, |it| (it.uploads_per_run, it.upload_bytes_per_run));
        let (readbacks_per_run, readback_bytes_per_run) =
            figures(now.readbacks, usual.readbacks, |it| (it.readbacks_per_run, it.readback_bytes_per_run));
        let Loop { name, file, function, .. } = new.clone();
        Loop {
            name,
            file,
            function,
            uploads_per_run,
            upload_bytes_per_run,
            readbacks_per_run,
            readback_bytes_per_run,
            readback_percent: new.readback_percent,
            occasional_bytes: new.occasional_bytes,
            round_trip_bytes: new.round_trip_bytes,
            // Waits were counted otherwise. A new one is still a new finding.
            waits_per_run: new.waits_per_run,
            launches_per_run: same.map_or(new.launches_per_run, |it| {
                it.launches_per_run + new.launches_per_run.saturating_sub(usual.launches)
            }),
            ..same.cloned().unwrap_or(Loop { upload_sites: Vec::new(), readback_sites: Vec::new(), ..new.clone() })
        }
    }
}
