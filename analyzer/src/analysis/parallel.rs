//! Analyzes many traces side by side. Each gives a [`Part`], and the parts are merged in the order of the traces.

use super::summary::{self, Peaks};
use super::{Analyzer, not_checked, residency, time};
use crate::judging::{Evidence, findings::Findings};
use crate::rules::{collective_mismatch, hang};
use crate::{input::TraceError, options::Options, report::Report};
use cuvet_replay::Totals;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// What is left of an analysis once replay has ended. Unlike replay's state, it can move to another thread.
#[derive(Default)]
pub(crate) struct Part {
    pub totals: Totals,
    pub peaks: Peaks,
    pub findings: Findings,
    pub loops: residency::Loops,
}

impl Part {
    fn absorb(&mut self, later: Self) {
        self.totals = std::mem::take(&mut self.totals).merge(later.totals);
        self.peaks = std::mem::take(&mut self.peaks).merge(later.peaks);
        self.findings.absorb(later.findings);
        self.loops.absorb(later.loops);
    }

    pub fn report(mut self, options: &Options, traces: &[PathBuf]) -> Report {
        let unjudged = self.loops.not_checked();
        let loops = self.loops.finish(&self.totals);
        let (probes, doubts) = std::mem::take(&mut self.findings.probes).finish();
        let figures = std::mem::take(&mut self.findings.instrumentation);
        let job = std::mem::take(&mut self.findings.job);
        let communicators = job.communicators();
        let mut unchecked = collective_mismatch::judge(&job, &communicators, &mut self.findings);
        unchecked.extend(hang::judge(&job, &communicators, &mut self.findings));
        let devices = std::mem::take(&mut self.totals.devices);
        let findings = self.findings.finish(&self.totals.identities, &time::slacks(&devices), traces);
        let mut report = summary::report(self.totals, &figures, self.peaks, options, findings);
        time::report(&mut report, devices);
        report.not_checked.extend(unjudged);
        report.not_checked.extend(unchecked);
        report
            .not_checked
            .extend(doubts.into_iter().flat_map(|why| not_checked::entries(Evidence::Results, why, options)));
        report.probes = probes;
        residency::report(&mut report, loops, options);
        summary::conclude(&mut report, options);
        report
    }
}

/// The result of [`analyze`].
#[non_exhaustive]
pub struct Analysis {
    pub report: Report,
    /// The traces that hold no call.
    pub without_calls: Vec<PathBuf>,
}

/// Reads and analyzes up to `jobs` traces at a time. Neither the report nor the error depends on `jobs`.
pub fn analyze(traces: &[PathBuf], options: &Options, jobs: NonZeroUsize) -> Result<Analysis, TraceError> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        while let Some((index, path)) =
            Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|at| Some((at, traces.get(at)?)))
        {
            let mut analyzer = Analyzer::new(options.clone());
            analyzer.replay.skip_traces(index as u32);
            let read = crate::input::read(path, &mut |origin, event| {
                analyzer.feed(origin, event);
                ControlFlow::Continue(())
            });
            // Every earlier trace has been started, so the first error is among those that are seen.
            if read.is_err() {
                next.fetch_max(traces.len(), Ordering::Relaxed);
            }
            done.push((index, read.map(|()| analyzer.into_part())));
        }
        done
    };
    let mut parts = std::thread::scope(|scope| {
        // If no thread can be had, this one does it all.
        let spawn = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let threads: Vec<_> = (1..jobs.get().min(traces.len())).map_while(spawn).collect();
        let mut parts = work();
        for thread in threads {
            parts.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        parts
    });
    parts.sort_by_key(|(index, _)| *index);

    let (mut whole, mut without_calls) = (Part::default(), Vec::new());
    for (index, part) in parts {
        let (mut part, path) = (part?, &traces[index]);
        if part.totals.calls == 0 {
            without_calls.push(path.clone());
        }
        if traces.len() > 1 {
            part.totals.gaps = part.totals.gaps.iter().map(|gap| format!("{}: {gap}", path.display())).collect();
        }
        whole.absorb(part);
    }
    Ok(Analysis { report: whole.report(options, traces), without_calls })
}
