//! Says of each loop what stayed on the device, and applies `require_resident`.

use super::{loop_gaps, not_checked};
use crate::judging::Evidence;
use crate::judging::loops::{Subject, per_run::causes};
use crate::report::loops::{Doubt, Members, Usage, Variation};
use crate::report::{Allocations, LoopReport, LoopRole, NotChecked, PerRun, Report, Residency, Savings};
use crate::{options::Options, words};
use cuvet_replay::range_names::{is_numbered, stem};
use cuvet_replay::{Action, Activity, Figure, Location, LoopKind, Process, Series, Totals, Track, Transfers, Unseen};
use cuvet_traces::Aspect;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::rc::Rc;

/// How many entries of `not_checked` name a loop. A test suite has thousands.
const LISTED_LIMIT: usize = 6;

fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NoHashes => "the trace has no hashes of the uploads: record with `cuvet record --hash-uploads`",
        Doubt::DoubtfulHashes => {
            "the uploads are in a graph, or from pinned memory that queued work may write, so their bytes are unknown"
        }
        Doubt::UnclearSteps => {
            "the trace has no addresses to tell layers from steps: mark the steps, with the profiler's `step()` or \
             with `--loop-range`"
        }
    }
}

/// Equal for one loop in several threads, processes or traces.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    name: String,
    /// An autotuner may run the same kernel from the same line. It sorts last, so that no name depends on it.
    is_start_up: bool,
    place: Option<(Option<String>, Option<u32>)>,
    /// A hash of its kernels, callers and ranges.
    body: u64,
}

impl Key {
    fn new(name: String, location: Option<&Location>, body: u64) -> Self {
        Self { name, is_start_up: false, place: location.map(|it| (it.file.clone(), it.line)), body }
    }

    fn of(subject: &Subject) -> Self {
        let body = FxBuildHasher.hash_one((
            subject.outline.signature,
            subject.outline.place.as_ref().map(|it| it.callers),
            Vec::from_iter(subject.it.ranges.iter().map(|it| stem(it))),
        ));
        match subject.is_marked() {
            true => Self::new(name(subject), None, 0),
            false => Self { is_start_up: subject.it.is_start_up, ..Self::new(name(subject), subject.location(), body) },
        }
    }

    fn of_outer(location: &Location) -> Self {
        Self::new(format!("outer {}", location.function), Some(location), 0)
    }
}

/// The loops of all processes so far, each with its parent.
#[derive(Default)]
pub struct Loops {
    found: BTreeMap<Key, (LoopReport, Option<Key>)>,
    /// What some rule left open in them: the reason, and the rule's name.
    unjudged: BTreeSet<(String, &'static str)>,
}

impl Loops {
    pub fn add(&mut self, process: &Process, subjects: &[Subject], options: &Options) {
        let subjects = Vec::from_iter(subjects.iter().filter(|it| it.it.kind != LoopKind::Allocating));
        let once = subjects
            .iter()
            .filter(|it| !it.it.is_start_up)
            .map(|it| uploaded_in_runs(it))
            .fold(process.usage.counts[Figure::UploadedBytes], u64::saturating_sub);
        // Replay keeps a loop's runs apart where they differ in their waits.
        let (mut runs, mut by_body) = (FxHashMap::<_, u64>::default(), FxHashMap::default());
        for &subject in &subjects {
            *runs.entry((subject.it.thread, Rc::as_ptr(&subject.it.body))).or_default() += subject.it.runs;
            by_body.entry(Rc::as_ptr(&subject.it.body)).or_insert(subject);
        }
        let mut outer_loops = BTreeMap::<Key, LoopReport>::new();
        for subject in subjects {
            let gaps = loop_gaps::of(subject).into_iter().flat_map(|(it, why)| not_checked::entries(it, why, options));
            self.unjudged.extend(gaps.map(|it| (it.why, it.rule)));
            let it = subject.it;
            let runs = runs[&(it.thread, Rc::as_ptr(&it.body))];
            let entry = LoopReport { runs, uploaded_once_bytes: once, ..describe(subject) };
            let around = it.interrupts.as_ref().and_then(|body| by_body.get(&Rc::as_ptr(body)));
            let around = around.filter(|_| !it.is_start_up);
            let outer = subject.outer.as_ref().or(around.and_then(|it| it.outer.as_ref()));
            if let Some((location, runs)) = outer {
                let outer = outer_loops.entry(Key::of_outer(location)).or_insert_with(|| entry.around(location));
                outer.runs = outer.runs.max(*runs);
                outer.per_run.launches += it.launches.total;
                outer.per_run.kernels += it.kernels.total;
            }
            let larger = around.filter(|around| around.it.launches.total > it.launches.total);
            let parent = outer.map(|(location, _)| Key::of_outer(location)).or(larger.map(|it| Key::of(it)));
            self.keep(Key::of(subject), (entry, parent));
        }
        for (key, mut entry) in outer_loops {
            entry.per_run.launches /= entry.runs;
            entry.per_run.kernels /= entry.runs;
            self.keep(key, (entry, None));
        }
    }

    pub fn absorb(&mut self, later: Self) {
        later.found.into_iter().for_each(|(key, entry)| self.keep(key, entry));
        self.unjudged.extend(later.unjudged);
    }

    pub fn not_checked(&self) -> Vec<NotChecked> {
        let mut all = Vec::from_iter(self.unjudged.iter().map(|(why, rule)| NotChecked { rule, why: why.clone() }));
        let rest = all.split_off(all.len().min(LISTED_LIMIT));
        let rules = BTreeSet::from_iter(rest.iter().map(|it| it.rule));
        all.extend(
            rules.into_iter().map(|rule| NotChecked { rule, why: "more loops, for the same reasons".to_owned() }),
        );
        all
    }

    fn keep(&mut self, key: Key, (entry, parent): (LoopReport, Option<Key>)) {
        match self.found.get_mut(&key) {
            Some((known, _)) => known.absorb(entry),
            None => drop(self.found.insert(key, (entry, parent))),
        }
    }

    /// Gives each loop a name of its own, and takes into account what the traces as a whole cannot tell.
    pub fn finish(self, totals: &Totals) -> Vec<LoopReport> {
        let doubt = (totals.lack(&[Aspect::Work, Aspect::Waits, Aspect::DriverCalls]))
            .or(totals.unseen.contains(&Unseen::UnwaitedSignals).then_some("the host may wait without the driver"))
            .or((!totals.gaps.is_empty()).then_some("the trace is incomplete"))
            .or((totals.unknown_records > 0).then_some("some records are from a later release of cuvet"))
            .or((totals.uncertain_graph_launches > 0).then_some("part of a graph's work is unknown"));
        let (keys, found): (Vec<_>, Vec<_>) = self.found.into_iter().unzip();
        let name_at = |index: usize| match index - keys.partition_point(|it| it.name < keys[index].name) {
            0 => keys[index].name.clone(),
            earlier => format!("{} ({})", keys[index].name, earlier + 1),
        };
        let (mut loops, parents): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        for (index, entry) in loops.iter_mut().enumerate() {
            entry.name = name_at(index);
            entry.peak_device_bytes =
                entry.peak_device_bytes.filter(|_| totals.lack(&[Aspect::DeviceMemory]).is_none());
            conclude(entry, doubt);
        }
        for (index, parent) in parents.into_iter().enumerate() {
            let Some(parent) = parent.and_then(|key| keys.binary_search(&key).ok()).filter(|&it| it != index) else {
                continue;
            };
            loops[index].parent = Some(name_at(parent));
            if loops[parent].role == LoopRole::Outer && loops[index].verdict > loops[parent].verdict {
                (loops[parent].verdict, loops[parent].because) =
                    (loops[index].verdict, vec!["so is a loop inside it".to_owned()]);
            }
        }
        loops
    }
}

/// What the first run has beyond the others is set-up.
fn uploaded_in_runs(subject: &Subject) -> u64 {
    let Some(Track { bytes, .. }) = subject.it.track(Action::Upload) else { return 0 };
    bytes.total - bytes.first.saturating_sub(bytes.reached_by(subject.quorum()))
}

/// What at least `runs` of a loop's runs hold or, without that, what is per run.
fn per_run(subject: &Subject, runs: Option<u64>) -> PerRun {
    let it = subject.it;
    let quorum = |track| runs.unwrap_or_else(|| subject.quorum_of(track));
    let work = |series: &Series| runs.map_or_else(|| subject.work_per_run(series), |runs| series.reached_by(runs));
    let transfers = |action| {
        let figure = |series: fn(&Track) -> &Series| it.track(action).map_or(0, |it| series(it).reached_by(quorum(it)));
        Transfers { count: figure(|it| &it.count), bytes: figure(|it| &it.bytes) }
    };
    let allocates = it.track(Action::Allocation).is_some_and(|track| subject.keeps_allocating(track));
    let Transfers { count, bytes } = if allocates { transfers(Action::Allocation) } else { Transfers::default() };
    let repeated = transfers(Action::RepeatedUpload);
    let is_held_up = [Action::AwaitedReadback, Action::Sync].into_iter().any(|it| transfers(it).count > 0);
    PerRun {
        launches: work(&it.launches),
        kernels: work(&it.kernels),
        uploads: transfers(Action::Upload),
        repeated_uploads: (repeated.count > 0 || transfers(Action::UndecidedUpload).count == 0).then_some(repeated),
        readbacks: transfers(Action::Readback),
        allocations: Allocations { count, bytes: (count == 0 || bytes > 0).then_some(bytes) },
        waits: if subject.is_warm_up { 0 } else { transfers(Action::Stall).count.max(is_held_up.into()) },
    }
}

/// It has no name and no verdict yet.
fn describe(subject: &Subject) -> LoopReport {
    let (it, process) = (subject.it, subject.process);
    let (mut run, mut doubts) = (per_run(subject, None), Vec::new());
    if subject.has_per_run(Action::UndecidedUpload) {
        doubts.push(if process.usage.has_hashes { Doubt::DoubtfulHashes } else { Doubt::NoHashes });
    }
    let waits = [Action::AwaitedReadback, Action::Sync].into_iter().flat_map(|action| causes(subject, action));
    let (unclear, clear): (Vec<_>, Vec<_>) = waits.partition(|cause| cause.unclear_repeats().is_some());
    // Only a framework's trace has layers.
    if !unclear.is_empty()
        || subject.may_be_layers()
            && it.body.sites.iter().any(|it| it.source.as_ref().is_some_and(|it| it.has_operator()))
    {
        doubts.push(Doubt::UnclearSteps);
        if clear.is_empty() {
            (run.readbacks, run.waits) = Default::default();
        }
    }
    let round_trip = round_trip(subject);
    LoopReport {
        name: String::new(),
        role: if it.is_start_up { LoopRole::StartUp } else { LoopRole::Step },
        location: subject.location().cloned(),
        parent: None,
        ranges: ranges(subject),
        runs: it.runs,
        uploaded_once_bytes: 0,
        per_run: run,
        peak_device_bytes: Some(process.usage.peak_device_bytes),
        resident_would_save: savings(subject, &run),
        verdict: Residency::Unknown,
        because: Vec::new(),
        members: Members {
            doubts,
            run_nanos: subject.run_nanos(),
            loops: Vec::from_iter(it.body.sites.first().map(|site| (site.trace, process.number, it.number))),
            kernels: subject.outline.kernels.clone(),
            sites: sites(subject),
            variation: variation(subject, &round_trip),
            round_trip,
            accumulation: subject.accumulation().map(|it| it.period),
            readback_percent: subject.percent(it.track(Action::Readback).map_or(0, |it| it.hits)),
            signature: subject.outline.signature,
            in_most_runs: per_run(subject, Some(((it.runs - u64::from(!subject.is_marked())) * 9).div_ceil(10))),
        },
    }
}

fn variation(subject: &Subject, round_trip: &[Usage]) -> Variation {
    let actions = [Action::Upload, Action::Readback];
    let [uploads, readbacks] =
        actions.map(|action| Vec::from_iter(causes(subject, action).iter().map(|it| &it.track.bytes)));
    let sum =
        |all: &[&Series], figure: fn(&Series) -> u64| all.iter().map(|it| figure(it)).fold(0, u64::saturating_add);
    let all = Vec::from_iter(actions.iter().filter_map(|&action| Some(&subject.it.track(action)?.bytes)));
    let in_most_runs = sum(&[&uploads[..], &readbacks].concat(), |it| it.total);
    Variation {
        upload_spread: sum(&uploads, Series::spread),
        readback_spread: sum(&readbacks, Series::spread),
        largest_upload: sum(&uploads, |it| if it.spread() > 0 { it.most } else { 0 }),
        occasional_bytes: sum(&all, |it| it.total).saturating_sub(in_most_runs),
        round_trip_bytes: round_trip.first().map_or(0, |it| it.total.bytes),
    }
}

/// Two lines that copy the same several buffers down and up again between some runs, as when a model leaves the device.
fn round_trip(subject: &Subject) -> Vec<Usage> {
    let occasional = |action| {
        let tracks = subject.it.tracks_by_site(action).map(|(_, track)| track);
        tracks.filter(|it| it.hits >= 2 && it.count.most >= 2 && !subject.is_per_run(it))
    };
    let each = |it: &Track| Transfers { count: it.count.most, bytes: it.bytes.most };
    let pairs = occasional(Action::Readback)
        .filter_map(|down| Some([down, occasional(Action::Upload).find(|up| each(up) == each(down))?]));
    let largest = pairs.max_by_key(|[down, _]| down.bytes.total);
    largest.into_iter().flatten().map(|it| Usage::new(&it.example.site, each(it))).collect()
}

/// Holds no handle and no count, which change from one recording to the next.
fn name(subject: &Subject) -> String {
    let Some(launchable) = subject.launchable() else {
        return subject.it.marker.as_ref().map_or("step".to_owned(), |range| format!("step {range}"));
    };
    let kind = if launchable.graph_kernels.is_some() { "graph" } else { "kernel" };
    words::kernel_name(launchable).map_or(kind.to_owned(), |name| format!("{kind} {name}"))
}

/// The ranges inside a marked step are those of its first launch only.
fn ranges(subject: &Subject) -> Vec<String> {
    let all = &subject.it.ranges;
    let is_step = |name: &String| subject.it.marker.as_ref().is_some_and(|it| is_numbered(name, it));
    let count = if subject.is_marked() { all.iter().position(is_step).map_or(0, |at| at + 1) } else { all.len() };
    all[..count].to_vec()
}

/// Who is behind the figures of a run.
fn sites(subject: &Subject) -> Vec<(Activity, Usage)> {
    // By line: the launches of a typical run, and of one that steps the optimizer.
    let mut launches = IndexMap::new();
    for (site, _, count) in &subject.it.body.launches {
        launches.entry(site.key()).or_insert((site, 0, 0)).1 += count;
    }
    let accumulation = subject.accumulation();
    for site in subject.it.launches_with_optimizer.iter().filter(|_| accumulation.is_some()) {
        launches.entry(site.key()).or_insert((site, 0, 0)).2 += 1;
    }
    let mut sites = Vec::from_iter(launches.into_values().map(|(site, usual, with_step)| {
        let count = accumulation.map_or(usual, |it| it.spread(usual, with_step));
        (Activity::Launches, Usage::new(site, Transfers { count, bytes: 0 }))
    }));
    for (activity, action) in [
        (Activity::Uploads, Action::Upload),
        (Activity::Readbacks, Action::Readback),
        (Activity::Waits, Action::Stall),
        (Activity::Allocations, Action::Allocation),
    ] {
        for cause in causes(subject, action) {
            let per_run = Transfers { count: cause.count_per_run(), bytes: cause.bytes_per_run() };
            sites.push((activity, Usage::new(&cause.example().site, per_run)));
        }
    }
    sites
}

fn savings(subject: &Subject, run: &PerRun) -> Savings {
    // All but one run's worth.
    let saved = |action, each: u64| {
        let track = subject.it.track(action).filter(|_| each > 0);
        let [count, bytes] = track.map_or([0; 2], |it| [&it.count, &it.bytes].map(|all| all.total - all.first));
        Transfers { count, bytes }
    };
    let repeated = subject.it.track(Action::RepeatedUpload);
    let all_repeated = repeated.map(|it| Transfers { count: it.count.total, bytes: it.bytes.total });
    let allocations = saved(Action::Allocation, run.allocations.count);
    Savings {
        uploads: run.repeated_uploads.map(|it| all_repeated.filter(|_| it.count > 0).unwrap_or_default()),
        allocations: Allocations { count: allocations.count, bytes: run.allocations.bytes.map(|_| allocations.bytes) },
        waits: saved(Action::Stall, run.waits).count,
    }
}

fn conclude(entry: &mut LoopReport, doubt_of_traces: Option<&str>) {
    let run = &entry.per_run;
    let repeated = run.repeated_uploads.unwrap_or_default();
    let counts = [run.readbacks.count, run.waits, run.allocations.count, repeated.count];
    let faults = counts.into_iter().zip(["readback", "wait", "allocation", "repeated upload"]);
    let faults = faults.filter(|(count, _)| *count > 0).map(|(count, noun)| words::count(count, noun) + " a run");
    let doubts = entry.members.doubts.iter().map(|&it| reason(it)).chain(doubt_of_traces).map(str::to_owned);
    let reasons = [(Residency::NotResident, Vec::from_iter(faults)), (Residency::Unknown, doubts.collect())];
    let worst = reasons.into_iter().find(|(_, because)| !because.is_empty());
    (entry.verdict, entry.because) = worst.unwrap_or((Residency::Resident, Vec::new()));
}

/// Puts the loops into a report that lacks only them and its verdict.
pub fn report(report: &mut Report, loops: Vec<LoopReport>, options: &Options) {
    let is_step = |it: &&LoopReport| it.role == LoopRole::Step;
    for doubt in [Doubt::NoHashes, Doubt::DoubtfulHashes, Doubt::UnclearSteps] {
        let doubted = Vec::from_iter(loops.iter().filter(is_step).filter(|it| it.members.doubts.contains(&doubt)));
        let titles = doubted.iter().map(|it| it.title());
        let (evidence, what) = match doubt {
            _ if doubted.is_empty() => continue,
            Doubt::UnclearSteps => (Evidence::Iterations, format!("what one step is in {}", words::list(titles, 2))),
            _ => (Evidence::UploadHashes, "whether a loop's uploads repeat".to_owned()),
        };
        report.not_checked.extend(not_checked::entries(evidence, format!("{what}, as {}", reason(doubt)), options));
    }
    if options.require_resident {
        let may_hide_a_loop = !report.complete
            || report.summary.calls == 0
            || !options.expect_failure && !report.failed_processes.is_empty();
        let with = |verdict| Vec::from_iter(loops.iter().filter(is_step).filter(|it| it.verdict == verdict));
        let (failed, unknown) = (with(Residency::NotResident), with(Residency::Unknown));
        if !failed.is_empty() {
            report.not_resident = Some(format!("not resident: {}", words::list(failed.iter().map(|it| it.title()), 3)));
        } else if report.summary.lacks_work {
            report.unjudged.push("residency cannot be judged, as a memory snapshot has no launches".to_owned());
        } else if loops.is_empty() && !may_hide_a_loop {
            let runs = options.min_runs;
            report.not_resident = Some(format!("no loop to judge: no step is repeated {runs} times"));
        } else if !unknown.is_empty() || may_hide_a_loop {
            let why = unknown.first().map_or("the trace is incomplete".to_owned(), |it| it.because.join("; "));
            report.unjudged.push(format!("residency cannot be judged, as {why}"));
        }
    }
    report.loops = loops;
}
