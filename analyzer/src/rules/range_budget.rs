//! `range-budget`, in more detail than its manual.
//!
//! Under a budget of 0 each call site has a finding; otherwise there is one, at the first call beyond the budget. A
//! figure equal to the budget passes.

use crate::judging::prelude::*;
use crate::options::SECTION;
use cuvet_replay::{Figure, Gauge, Ledger, Moment, Peak, Pool, Site, Totals, Unseen};
use cuvet_traces::Aspect;

rule! {
    /// A range that the program named holds more work or memory than its budget allows.
    ///
    /// ## What it finds
    ///
    /// Any occurrence of an NVTX range that exceeds [its budget](nvtx.md#ranges). No baseline excuses it.
    ///
    /// ## Why it matters
    ///
    /// The rules on loops let a rare stall through. A budget can forbid even one.
    ///
    /// ## Example
    ///
    /// With `readbacks = 0` under `[range.decode]`:
    ///
    /// ```python
    /// with torch.cuda.nvtx.range("decode"):
    ///     token = logits.argmax().item()
    /// ```
    ///
    /// ## Fix
    ///
    /// Move the work out of the range, or raise the budget.
    "range-budget", Deny, needs [Waits at 1, GraphNodes at 1], if has_budget
}

const WORK_HELP: &str = "move this work out of the range, or raise the range's budget";
const MEMORY_HELP: &str = "free memory before the range or allocate less in it, or raise the range's budget";
const TEST_HELP: &str = "do without it, or raise the budget in the test's `cuvet` marker";
const PINNED_CACHE: &str = "a test's pinned tensors, as PyTorch's cache does not tell which test uses them";
const NO_POOL: &str = "the program declares no pool of device memory through NVTX";

#[derive(Default)]
pub struct State;

impl Judge for State {
    #[inline]
    fn succeeded(&mut self, at: &Moment, options: &Options, findings: &mut Findings) {
        if !options.ranges.is_empty() {
            judge_call(at, options, findings);
        }
    }

    fn range_ended(&mut self, watch: usize, peaks: &[Peak], options: &Options, findings: &mut Findings) {
        let Some((range, settings)) = options.ranges.iter().nth(watch) else { return };
        for &(gauge, budget) in &settings.peaks {
            let Some(peak) = peaks.iter().filter(|it| it.gauge == gauge && it.bytes > budget).max_by_key(|it| it.bytes)
            else {
                continue;
            };
            let (key, subject) = match (gauge, peak.pool) {
                (Gauge::InUse, Pool::Device(device)) => ("in_use", format!("memory in use on device {device}")),
                (_, Pool::Device(device)) => ("device", format!("memory on device {device}")),
                (_, Pool::Pinned) => ("pinned", "pinned host memory".to_owned()),
            };
            let message = || {
                let [bytes, budget] = [peak.bytes, budget].map(words::exact_size);
                format!("in {}, {subject} peaks at {bytes}, over its budget of {budget}", title(range))
            };
            let excess = Excess { range, key, figure: peak.bytes, budget, is_by_site: true };
            excess.record(&peak.site, message, MEMORY_HELP, findings);
        }
    }

    /// A test's calls to allocate depend on what the tests before it left in a cache, and its tensors do not.
    fn traces_ended(&mut self, ledger: &Ledger, options: &Options, findings: &mut Findings) {
        let counts = options.ranges.get(SECTION).into_iter().flat_map(|it| &it.counts);
        for &(figure, budget) in counts.filter(|(it, _)| *it == Figure::Allocations) {
            if let Some(site) = ledger.additions.beyond(budget) {
                exceed(SECTION, (figure, budget), ledger.additions.count, site, findings);
            }
        }
    }
}

fn has_budget(options: &Options) -> bool {
    options.ranges.values().any(|settings| settings.has_budget())
}

fn title(range: &str) -> String {
    if range == SECTION { "the test".to_owned() } else { format!("the range `{range}`") }
}

fn judge_call(at: &Moment, options: &Options, findings: &mut Findings) {
    for (watch, (range, settings)) in options.ranges.iter().enumerate() {
        let scope = (!settings.all_threads).then_some(at.site.origin.thread);
        for &(figure, budget) in settings.counts.iter().filter(|(it, _)| range != SECTION || *it != Figure::Allocations)
        {
            let held = at.process.ranges.held(&at.process.usage, watch, scope, figure);
            if let Some(held) = held.filter(|&held| held > budget) {
                exceed(range, (figure, budget), held, at.site, findings);
            }
        }
    }
}

fn exceed(range: &str, (figure, budget): (Figure, u64), held: u64, site: &Site, findings: &mut Findings) {
    let (key, noun) = match figure {
        Figure::Launches => ("launches", "launch"),
        Figure::Uploads => ("uploads", "upload"),
        Figure::UploadedBytes => ("upload_bytes", "uploaded byte"),
        Figure::Readbacks => ("readbacks", "readback"),
        Figure::ReadBytes => ("readback_bytes", "read-back byte"),
        Figure::Waits => ("waits", "wait"),
        Figure::Allocations => ("allocations", "allocation"),
    };
    let message = || format!("{} holds {}, over its budget of {budget}", title(range), words::count(held, noun));
    Excess { range, key, figure: held, budget, is_by_site: budget == 0 }.record(site, message, WORK_HELP, findings);
}

struct Excess<'a> {
    range: &'a str,
    /// As in cuvet.toml.
    key: &'static str,
    figure: u64,
    budget: u64,
    /// Whether the call site is to blame, and has not merely come last.
    is_by_site: bool,
}

impl Excess<'_> {
    /// The finding's message and figure are those of the worst occurrence.
    fn record(self, site: &Site, message: impl Fn() -> String, help: &str, findings: &mut Findings) {
        let Self { range, key, figure, budget, is_by_site } = self;
        let blamed = if is_by_site { site.clone() } else { site.without_source() };
        let describe = || {
            let details = json!({"range": range, "kind": key, "figure": figure, "budget": budget});
            let help = if range == SECTION { TEST_HELP } else { help };
            finding(&RULE, site, message(), Vec::new(), help, details)
        };
        let id = findings.record(&blamed, 1, ((RULE.name, range, key), ()), describe);
        let Finding { message: worst, details, .. } = findings.get_mut(id);
        if details["figure"].as_u64() < Some(figure) {
            (*worst, details["figure"]) = (message(), json!(figure));
        }
    }
}

/// Why the budgets of ranges and of bytes in use cannot be said to be kept, nor ignoring a range to leave any work.
pub fn doubts(totals: &Totals, options: &Options) -> Vec<String> {
    let lack = |wanted: &[Aspect]| totals.lack(wanted).map(str::to_owned);
    let unrecorded = || lack(&[Aspect::Annotations]);
    let incomplete = || (!totals.gaps.is_empty()).then(|| "the trace is incomplete".to_owned());
    let no_pool = |budget: u64| match totals.annotations.peak_in_use_bytes {
        None => Some(NO_POOL.to_owned()),
        Some(_) => (totals.annotations.peak_without_pools > budget)
            .then(|| format!("in a trace with more live bytes than that, {NO_POOL}")),
    };
    let mut doubts = Vec::new();
    if let Some(why) = options
        .in_use_budget
        .filter(|_| !options.is_for_section())
        .and_then(|budget| unrecorded().or_else(|| no_pool(budget)).or_else(incomplete))
    {
        doubts.push(format!("the budget of bytes in use cannot be checked: {why}"));
    }
    for (watch, (range, settings)) in options.ranges.iter().enumerate().filter(|(_, (_, it))| it.has_budget()) {
        let sighting = totals.annotations.sightings.get(&watch).copied().unwrap_or_default();
        let absent = "the range never occurs in a process that uses CUDA, outside ignored ranges; check its name";
        let elsewhere = "only other threads call CUDA while it is open; set `all_threads` to count their calls";
        let has_counts = !settings.counts.is_empty();
        let counts_waits = settings.counts.iter().any(|&(it, _)| it == Figure::Waits);
        let only_builds = "it puts work into a graph and launches none; put the range around the graph's launch";
        let counts_graphs = settings.counts.iter().any(|(it, _)| !matches!(it, Figure::Waits | Figure::Allocations));
        let defers_work = counts_graphs && sighting.builds_graphs && !sighting.launches_graphs;
        let unmeasured = |&(gauge, budget): &(Gauge, u64)| match gauge {
            Gauge::Device => lack(&[Aspect::DeviceMemory]),
            Gauge::Pinned => lack(&[Aspect::PinnedMemory]),
            Gauge::InUse => no_pool(budget),
        };
        let is_absent = sighting.occurrences == 0 && !options.is_for_section();
        let why = (unrecorded().filter(|_| range != SECTION).or_else(|| is_absent.then(|| absent.to_owned())))
            .or_else(|| (has_counts && sighting.has_calls_meanwhile && !sighting.has_calls).then(|| elsewhere.into()))
            .or_else(|| defers_work.then(|| only_builds.into()))
            .or_else(|| lack(&[Aspect::Work]).filter(|_| has_counts))
            .or_else(|| lack(&[Aspect::Waits]).filter(|_| counts_waits))
            .or_else(|| settings.peaks.iter().find_map(unmeasured))
            .or_else(incomplete);
        doubts.extend(why.map(|why| format!("the budget of {} cannot be checked: {why}", title(range))));
    }
    if totals.annotations.ignored_work > 0 && totals.annotations.heeded_work == 0 && !options.is_for_section() {
        doubts.push("every launch and copy is in an ignored range, so there is nothing to judge".to_owned());
    }
    doubts
}

/// What the report must say of other threads' work during a range that has calls of its own, and of a test's caches.
pub fn uncovered(totals: &Totals, options: &Options) -> Vec<String> {
    let note = |(watch, range): (usize, &String)| {
        totals.annotations.sightings.get(&watch).filter(|it| it.has_counts_meanwhile && it.has_calls)?;
        Some(format!(
            "what other threads add to the budgeted figures while {} is open; set `all_threads` to count it",
            title(range)
        ))
    };
    let peaks = options.ranges.get(SECTION).into_iter().flat_map(|it| &it.peaks);
    let has_pytorch = [Unseen::Tensors, Unseen::NewerTensors].iter().any(|it| totals.unseen.contains(it));
    let pinned = peaks.filter(|(gauge, _)| *gauge == Gauge::Pinned && has_pytorch).map(|_| PINNED_CACHE.to_owned());
    options.ranges.keys().enumerate().filter_map(note).chain(pinned).collect()
}

/// What the report must say of the ranges that are ignored.
pub fn ignored(totals: &Totals, options: &Options) -> Vec<String> {
    let ignored = options.ranges.iter().enumerate().filter(|(_, (_, it))| it.ignore && !options.is_for_section());
    let note = |(watch, (range, _))| match totals.annotations.sightings.get(&watch).map_or(0, |it| it.occurrences) {
        0 => format!("the range `{range}` is to be ignored, but never occurs; check its name"),
        times => format!("the work in the ignored range `{range}`, which occurs {}", words::count(times, "time")),
    };
    ignored.map(note).collect()
}
