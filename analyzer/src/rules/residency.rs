//! Says of each loop what stayed on the device, and applies `require_resident`.

use super::outer_loops::{self, OuterLoop};
use super::per_run::{Cause, Demand, by_time, causes};
use super::stretches::{Stretches, overlap};
use super::{UPLOAD_PER_RUN, readback_per_run};
use crate::range_names::is_numbered;
use crate::replay::{Figure, Pattern, Process, ThreadUsage, Totals};
use crate::{Allocations, LoopReport, NotChecked, Options, PerRun, Report, Residency, Savings, Transfers, words};
use cuvet_traces::Aspect;
use std::collections::BTreeMap;

const NO_HASHES: &str = "the trace has no hashes of the uploads: record with `cuvet record --hash-uploads`";
const DOUBTFUL_HASHES: &str = "the uploads are in a graph, or from pinned memory that queued work may fill, \
                               so their bytes are unknown";
const OTHER_THREAD: &str = "a thread with no loop of its own copies or allocates as often as the loop runs";

/// The loops of all processes so far, by name.
#[derive(Default)]
pub struct Loops {
    found: BTreeMap<String, LoopReport>,
}

/// What the rules find per run. An inner loop or another thread can have what the outer loop's own figures lack.
struct Causes<'a> {
    readbacks: Stretches<Cause<'a>>,
    syncs: Stretches<Cause<'a>>,
    allocations: Stretches<Cause<'a>>,
    uploads: Stretches<Cause<'a>>,
}

impl Loops {
    pub fn add(&mut self, process: &Process, options: &Options) {
        let causes = Causes {
            readbacks: by_time(readback_per_run::find(process, options)),
            syncs: by_time(causes(process, Pattern::Sync, Demand::LastingLoop, options)),
            allocations: by_time(causes(process, Pattern::Alloc, Demand::LastingLoop, options)),
            uploads: by_time(causes(process, Pattern::Upload, Demand::AnyLoop, options)),
        };
        let all = outer_loops::find(process, options);
        let helpers = Helpers::of(process, &all);
        let mut entries: Vec<_> =
            all.iter().map(|it| (it, describe(process, it, &helpers, &causes, options))).collect();
        entries.retain(|(of, entry)| !is_set_up(process, of, &entry.per_run, options));
        let in_runs = entries.iter().flat_map(|(of, _)| &of.parts).map(|part| {
            let [second, last] = [&part.second, &part.last].map(|it| it.count(Figure::UploadedBytes));
            // The first run cannot be told from set-up, nor the last from what follows.
            let at_the_ends = part.per_run(Figure::UploadedBytes, options.per_run_percent).saturating_mul(2);
            (last - second).saturating_add(at_the_ends)
        });
        let once = in_runs.fold(process.usage.counts[Figure::UploadedBytes], u64::saturating_sub);
        for (_, mut entry) in entries {
            entry.uploaded_once_bytes = once;
            self.keep(entry);
        }
    }

    pub fn absorb(&mut self, later: Self) {
        later.found.into_values().for_each(|entry| self.keep(entry));
    }

    fn keep(&mut self, entry: LoopReport) {
        self.found.entry(entry.name.clone()).and_modify(|known| known.absorb(&entry)).or_insert(entry);
    }

    /// Takes into account what the traces as a whole cannot tell.
    pub fn finish(self, totals: &Totals) -> Vec<LoopReport> {
        let doubt = (totals.lack(&[Aspect::Work, Aspect::Waits]))
            .or((!totals.gaps.is_empty()).then_some("the trace is incomplete"))
            .or((totals.unknown_records > 0).then_some("some records are from a later release of cuvet"))
            .or((totals.uncertain_graph_launches > 0).then_some("part of a graph's work is unknown"));
        let mut loops: Vec<_> = self.found.into_values().collect();
        for entry in &mut loops {
            entry.peak_device_bytes =
                entry.peak_device_bytes.filter(|_| totals.lack(&[Aspect::DeviceMemory]).is_none());
            entry.because.extend(doubt.map(str::to_owned));
            conclude(entry);
        }
        loops
    }
}

/// Loading a model looks like a loop that allocates. The rules that have no condition on warm-up still count.
fn is_set_up(process: &Process, of: &OuterLoop, run: &PerRun, options: &Options) -> bool {
    let (part, all) = (of.parts[0], process.usage.counts[Figure::Kernels]);
    let own = of.parts.iter().map(|it| it.per_run(Figure::Kernels, options.per_run_percent)).max().unwrap_or(0);
    of.runner.is_some()
        && 4 * part.last.kernels < 3 * all
        && own.saturating_mul(4 * part.launches) < all
        && run.readbacks.count == 0
        && run.repeated_uploads.is_none_or(|it| it.count == 0)
}

/// The threads with no loop of their own.
struct Helpers<'a> {
    threads: BTreeMap<u32, &'a ThreadUsage>,
    /// By the calls from their first copy or allocation to their last.
    traffic: Stretches<&'a ThreadUsage>,
}

impl<'a> Helpers<'a> {
    fn of(process: &'a Process, loops: &[OuterLoop]) -> Self {
        let mut threads = BTreeMap::from_iter(process.usage.threads());
        if loops.iter().any(|it| it.runner.is_none()) {
            threads.clear();
        }
        for part in loops.iter().flat_map(|it| &it.parts) {
            threads.remove(&part.site.origin.thread);
        }
        let traffic = threads.values().filter_map(|&it| Some(((it.first_traffic?, it.latest_traffic), it))).collect();
        Self { threads, traffic }
    }
}

/// Until [`conclude`], the entry's `because` holds only doubts.
fn describe(process: &Process, of: &OuterLoop, helpers: &Helpers, causes: &Causes, options: &Options) -> LoopReport {
    let main = of.parts[0];
    let figure =
        |figure| of.parts.iter().map(|part| part.per_run(figure, options.per_run_percent)).fold(0, u64::saturating_add);
    let within = (main.second.call, main.last.call);
    let belongs = |cause: &Cause| {
        let ((from, to), thread) = (cause.run.call_range, cause.example.site.origin.thread);
        let common = overlap((from, to), within);
        common > 0 && 2 * common >= (to - from) / 2 && (of.has_thread(thread) || helpers.threads.contains_key(&thread))
    };
    let found = |causes: &Stretches<Cause>| {
        let (_, Cause { figures, .. }) = causes.during(within).find(|(_, cause)| belongs(cause))?;
        Some(Transfers { count: figures.count_per_run, bytes: figures.bytes_per_run })
    };
    let transfers = |count, bytes, causes: &Stretches<Cause>| match (figure(count), found(causes)) {
        (0, Some(found)) => found,
        (count, _) => Transfers { count, bytes: figure(bytes) },
    };
    let mut doubts = Vec::new();
    let repeated = transfers(Figure::RepeatedUploads, Figure::RepeatedBytes, &causes.uploads);
    let is_undecided = figure(Figure::UndecidedUploads) > 0;
    if is_undecided {
        doubts.push(if process.usage.has_hashes { DOUBTFUL_HASHES } else { NO_HASHES }.to_owned());
    }
    let keeps_up = helpers.traffic.during((main.first.call, main.last.call)).any(|(_, thread)| {
        let traffic = [Figure::RepeatedUploads, Figure::UndecidedUploads, Figure::Readbacks, Figure::Allocations];
        let most = traffic.map(|it| thread.counts[it]).into_iter().max().unwrap_or(0);
        most * 100 >= main.spans() * u64::from(options.per_run_percent)
    });
    doubts.extend(keeps_up.then(|| OTHER_THREAD.to_owned()));
    let Transfers { count, bytes } = transfers(Figure::Allocations, Figure::AllocatedBytes, &causes.allocations);
    let waits = match (figure(Figure::Waits), found(&causes.syncs)) {
        (0, Some(found)) => found.count,
        (waits, _) => waits.max(found(&causes.readbacks).is_some().into()),
    };
    let per_run = PerRun {
        launches: figure(Figure::Launches),
        kernels: figure(Figure::Kernels),
        uploads: transfers(Figure::Uploads, Figure::UploadedBytes, &causes.uploads),
        repeated_uploads: (repeated.count > 0 || !is_undecided).then_some(repeated),
        readbacks: transfers(Figure::Readbacks, Figure::ReadBytes, &causes.readbacks),
        allocations: Allocations { count, bytes: (count == 0 || bytes > 0).then_some(bytes) },
        waits,
    };
    LoopReport {
        name: name(process, of),
        ranges: ranges(process, of),
        runs: main.launches,
        uploaded_once_bytes: 0,
        per_run,
        peak_device_bytes: Some(process.usage.peak_device_bytes),
        resident_would_save: savings(&per_run, main.spans()),
        verdict: Residency::Unknown,
        because: doubts,
    }
}

/// Holds no handle and no count, which change from one recording to the next.
fn name(process: &Process, of: &OuterLoop) -> String {
    let Some(runner) = of.runner.map(|runner| &process.runners[runner]) else {
        return process.runs.steps().range.as_ref().map_or("step".to_owned(), |range| format!("step {range}"));
    };
    let kind = if runner.graph_kernels.is_some() { "graph" } else { "kernel" };
    words::kernel_name(runner).map_or(kind.to_owned(), |name| format!("{kind} {name}"))
}

/// The ranges inside a marked step are those of its first launch only.
fn ranges(process: &Process, of: &OuterLoop) -> Vec<String> {
    let all = &of.parts[0].ranges;
    let is_step = |name: &String| process.runs.steps().range.as_ref().is_some_and(|it| is_numbered(name, it));
    let count = if of.runner.is_some() { all.len() } else { all.iter().position(is_step).map_or(0, |at| at + 1) };
    all[..count].to_vec()
}

fn savings(run: &PerRun, spans: u64) -> Savings {
    let all = |each: u64| each.saturating_mul(spans);
    Savings {
        uploads: run.repeated_uploads.map(|it| Transfers { count: all(it.count), bytes: all(it.bytes) }),
        allocations: Allocations { count: all(run.allocations.count), bytes: run.allocations.bytes.map(all) },
        waits: all(run.waits),
    }
}

fn conclude(entry: &mut LoopReport) {
    let run = &entry.per_run;
    let repeated = run.repeated_uploads.unwrap_or_default();
    let counts = [run.readbacks.count, run.waits, run.allocations.count, repeated.count];
    let faults = counts.into_iter().zip(["readback", "wait", "allocation", "repeated upload"]);
    let faults = faults.filter(|(count, _)| *count > 0).map(|(count, noun)| words::count(count, noun) + " a run");
    let faults: Vec<_> = faults.collect();
    entry.verdict = match (faults.is_empty(), entry.because.is_empty()) {
        (true, true) => Residency::Resident,
        (true, false) => Residency::Unknown,
        (false, _) => Residency::NotResident,
    };
    entry.because.splice(..0, faults);
}

/// Puts the loops into a report that lacks only them and its verdict.
pub fn report(report: &mut Report, mut loops: Vec<LoopReport>, options: &Options) {
    let names = |loops: &[LoopReport], wanted: &dyn Fn(&LoopReport) -> bool| {
        let names: Vec<_> = loops.iter().filter(|it| wanted(it)).map(|it| format!("`{}`", it.name)).collect();
        (!names.is_empty()).then(|| words::list(names.into_iter(), 3))
    };
    for doubt in [NO_HASHES, DOUBTFUL_HASHES] {
        if loops.iter().any(|it| it.because.iter().any(|why| why == doubt)) {
            let why = format!("whether a loop's uploads repeat, as {doubt}");
            report.not_checked.push(NotChecked { rule: UPLOAD_PER_RUN.name, why });
        }
    }
    for entry in loops.iter_mut().filter(|it| it.verdict == Residency::NotResident) {
        entry.because.retain(|why| why.ends_with(" a run"));
    }
    if options.require_resident {
        let may_hide_a_loop = !report.complete || report.summary.calls == 0;
        let unknown = loops.iter().find(|it| it.verdict == Residency::Unknown);
        if let Some(names) = names(&loops, &|it| it.verdict == Residency::NotResident) {
            report.not_resident = Some(format!("not resident: {names}"));
        } else if loops.is_empty() && !may_hide_a_loop {
            let runs = options.min_runs;
            report.not_resident = Some(format!("no loop to judge: no kernel or graph is launched {runs} times"));
        } else if unknown.is_some() || may_hide_a_loop {
            let why = unknown.map_or("the trace is incomplete".to_owned(), |it| it.because.join("; "));
            report.unjudged.push(format!("residency cannot be judged, as {why}"));
        }
    }
    report.loops = loops;
}
