//! Turns replay's totals into the report's summary and verdict.

use super::{not_checked, peak};
use crate::judging::{Evidence, instrumentation::Figures};
use crate::report::{Finding, Level, NotChecked, PeakUse, Report, Summary, Unfinished, Verdict};
use crate::rules::{over_budget, range_budget};
use crate::{options::Options, words};
use cuvet_replay::{Account, EmptyPart, Ledger, Pool, Totals};
use cuvet_traces::Aspect;

/// The most that was live on any one device, and pinned on any one host.
#[derive(Default)]
pub struct Peaks {
    pub device: u64,
    pub pinned: u64,
    tensors: u64,
    in_use: Option<PeakUse>,
}

impl Peaks {
    pub fn of(ledger: &Ledger, totals: &Totals) -> Self {
        let peak = |pinned: bool| {
            let accounts = ledger.accounts.iter().filter(|account| (account.pool == Pool::Pinned) == pinned);
            accounts.map(Account::peak_bytes).max().unwrap_or(0)
        };
        let in_use = ledger.accounts.iter().map(|account| peak::of(account, totals)).fold(None, peak::higher);
        let tensors = ledger.accounts.iter().map(Account::peak_tensor_bytes).max().unwrap_or(0);
        Self { device: peak(false), pinned: peak(true), tensors, in_use }
    }

    pub fn merge(self, later: Self) -> Self {
        let in_use = peak::higher(self.in_use, later.in_use);
        let (device, pinned) = (self.device.max(later.device), self.pinned.max(later.pinned));
        Self { device, pinned, tensors: self.tensors.max(later.tensors), in_use }
    }
}

/// Without its loops and times, and until [`conclude`] without its verdict.
pub fn report(totals: Totals, probes: &Figures, peaks: Peaks, options: &Options, findings: Vec<Finding>) -> Report {
    let complete = totals.gaps.is_empty();
    let has_calls = totals.calls > 0;
    let peak = |bytes: u64, aspect| (has_calls && totals.lack(&[aspect]).is_none()).then_some(bytes);
    let summary = Summary {
        device_busy_share: None,
        processes: totals.processes,
        calls: totals.calls,
        kernels: totals.kernels,
        graph_launches: totals.graph_launches,
        unjudged_launches: (totals.lack(&[Aspect::Arguments]).is_none())
            .then_some(totals.kernels.min(totals.launches_hiding_pointers + totals.launches_in_doubt)),
        dtoh: totals.dtoh,
        htod: totals.htod,
        peak_device_bytes: peak(peaks.device, Aspect::DeviceMemory),
        peak_pinned_bytes: peak(peaks.pinned, Aspect::PinnedMemory),
        peak_in_use_bytes: totals.annotations.peak_in_use_bytes,
        peak_tensor_bytes: Some(peaks.tensors).filter(|&it| it > 0),
        peak: peaks.in_use.clone(),
        lacks_work: totals.lack(&[Aspect::AllButAllocator]).is_some(),
        left_at_exit: (complete
            && has_calls
            && totals.profilers.is_empty()
            && !totals.window.is_some_and(|it| it.ends_early))
        .then_some(totals.left_at_exit),
    };

    let mut not_checked = not_checked::of(&totals, options);
    let range_doubts = range_budget::doubts(&totals, options);
    let of_ranges = range_doubts.iter().cloned().chain(range_budget::uncovered(&totals, options));
    not_checked.extend(of_ranges.map(|why| NotChecked { rule: range_budget::RULE.name, why }));
    let limits = not_checked::limits(&totals, options);
    let instrumentation = probes.report(totals.kernels);
    let gaps = (range_budget::ignored(&totals, options).into_iter().map(|why| (Evidence::Loops, why)))
        .chain(instrumentation.iter().flat_map(|it| probes.blind_spots(it)))
        .chain(not_checked::redzones(&totals).map(|why| (Evidence::Redzones, why)));
    not_checked.extend(gaps.flat_map(|(evidence, why)| not_checked::entries(evidence, why, options)));
    let (mut unjudged, failures) = (Vec::new(), words::failures(&totals.exits));
    if totals.traces_without_calls > 0 {
        unjudged.push("a trace holds no CUDA call, so there is nothing to judge in it".to_owned());
    }
    unjudged.extend(failure_doubt(&failures).filter(|_| !options.expect_failure));
    unjudged.extend(budget_doubt(&totals, &peaks, options, &mut not_checked));
    unjudged.extend(range_doubts);
    Report {
        schema: 1,
        complete,
        simulated: totals.simulated,
        imported_from: totals.profilers.into_iter().collect(),
        verdict: Verdict::NoEvidence,
        summary,
        idle: Vec::new(),
        devices: Vec::new(),
        straggler: None,
        findings,
        loops: Vec::new(),
        not_resident: None,
        not_checked,
        probes: Vec::new(),
        limits,
        instrumentation,
        guard: totals.guard,
        window: totals.window,
        incomplete_because: totals.gaps.into_iter().collect(),
        failed_processes: failures,
        no_evidence: None,
        unrecorded_functions: totals.unrecorded.into_iter().collect(),
        no_python_lines_because: (totals.lacks.into_iter())
            .filter_map(|(aspect, why)| (aspect == Aspect::PythonFrames).then_some(why))
            .collect(),
        unfinished_calls: (totals.unfinished.into_iter())
            .map(|(origin, function)| Unfinished { pid: origin.pid, tid: origin.tid, function })
            .collect(),
        unknown_records: totals.unknown_records,
        unjudged,
        gate: None,
    }
}

/// The likest ranges come first.
pub fn why_empty(part: EmptyPart, options: &Options) -> String {
    const LISTED_RANGES: usize = 10;
    match (options.selection.range.as_ref(), part) {
        (Some(wanted), EmptyPart { ranges: Some(mut names), .. }) => {
            names.sort_by_cached_key(|it| std::cmp::Reverse((1e3 * strsim::sorensen_dice(wanted, it)) as u32));
            let others = words::list(names.iter().map(|it| format!("`{it}`")), LISTED_RANGES);
            format!("no range is named `{wanted}`; the trace has {}", if names.is_empty() { "none" } else { &others })
        }
        (_, EmptyPart { nanos: Some(nanos), .. }) => {
            format!("no call is in the part that was asked for; the trace lasts {}", words::time(nanos))
        }
        (Some(wanted), _) => format!("no call is in the range `{wanted}`"),
        (None, _) => "no call is in its window".to_owned(),
    }
}

pub fn failure_doubt(failures: &[String]) -> Option<String> {
    (!failures.is_empty()).then(|| {
        format!(
            "{}, so the rest of the program was not seen; if that is meant, pass --expect-failure or set \
             `expect_failure = true` in cuvet.toml",
            words::list(failures.iter().cloned(), 3)
        )
    })
}

/// Why the budgets of device and pinned memory cannot be said to be kept.
fn budget_doubt(
    totals: &Totals,
    peaks: &Peaks,
    options: &Options,
    not_checked: &mut Vec<NotChecked>,
) -> Option<String> {
    let of_device = totals.lack(&[Aspect::DeviceMemory]).filter(|_| options.has_device_budget());
    if let Some(reason) = of_device.or(options.host_budget.and(totals.lack(&[Aspect::PinnedMemory]))) {
        return Some(format!("the budget cannot be checked: {reason}"));
    }
    let any_kept = options.budget >= Some(peaks.device)
        || options.host_budget >= Some(peaks.pinned)
        || !options.device_budgets.is_empty();
    (any_kept && !totals.gaps.is_empty()).then(|| {
        let why = "the trace is incomplete, so it cannot show that the budget was kept";
        not_checked.push(NotChecked { rule: over_budget::RULE.name, why: why.to_owned() });
        format!("{why}: record the program again, to its end")
    })
}

/// A failure outweighs what could not be judged. The gate may accept the failure, so it weighs the two anew.
pub fn conclude(report: &mut Report, options: &Options) {
    let doubts_only_failure =
        report.unjudged.len() == 1 && !options.expect_failure && !report.failed_processes.is_empty();
    report.verdict = match report.findings.first().map(|finding| finding.level) {
        Some(Level::Deny) => Verdict::Failed,
        _ if report.not_resident.is_some() => Verdict::Failed,
        // A crash also leaves a gap, which says more.
        _ if doubts_only_failure && !report.complete => Verdict::Incomplete,
        _ if !report.unjudged.is_empty() => Verdict::NoEvidence,
        _ if !report.complete => Verdict::Incomplete,
        Some(Level::Warn) => Verdict::Warnings,
        None => Verdict::Clean,
    };
    report.no_evidence = report.unjudged.first().filter(|_| report.verdict == Verdict::NoEvidence).cloned();
}
