//! The ranges that the program names: which are open around a call, and what the watched ones have held so far.

use super::in_use::Marker;
use super::usage::{Counts, Figure};
use super::{Ledger, Observer, Process, Replay, Site, Step, process};
use crate::RangeSettings;
use crate::range_names::Pattern;
use cuvet_traces::{Op, Origin};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// How many of a thread's innermost ranges name its calls. A program that never pops has no bound.
const NAMED_DEPTH: usize = 32;

/// A range that the options name. They are numbered in the options' order.
pub(super) struct Watch {
    pattern: Pattern,
    settings: RangeSettings,
}

impl Watch {
    pub fn new((name, settings): (&String, &RangeSettings)) -> Self {
        Self { pattern: Pattern::new(name), settings: settings.clone() }
    }

    /// Whose calls count for a range that `thread` began; `None` for every thread's.
    fn scope(&self, thread: u32) -> Option<u32> {
        (!self.settings.all_threads).then_some(thread)
    }
}

/// How much the traces show of a watched range.
#[derive(Clone, Copy, Default)]
pub struct Sighting {
    pub occurrences: u64,
    /// Whether it has covered a call, and whether any thread has made one while it was open.
    pub has_calls: bool,
    pub has_calls_meanwhile: bool,
    /// Whether a thread that it does not cover has added to a budgeted figure while it was open.
    pub has_counts_meanwhile: bool,
    /// Whether it has covered a call that put work into a graph, and one that launched a graph.
    pub builds_graphs: bool,
    pub launches_graphs: bool,
}

/// What the traces show of ranges and pools.
#[derive(Default)]
pub struct Annotations {
    /// By watch. Only processes that called the driver count.
    pub sightings: BTreeMap<usize, Sighting>,
    /// Launches and copies, inside ignored ranges and outside them.
    pub ignored_work: u64,
    pub heeded_work: u64,
    /// On any one device; `None` unless a pool was declared in a device's memory.
    pub peak_in_use_bytes: Option<u64>,
    /// The most that was live on any one device, in the traces that declare no such pool.
    pub peak_without_pools: u64,
}

impl Annotations {
    pub fn absorb(&mut self, other: Self) {
        for (watch, later) in other.sightings {
            let all = self.sightings.entry(watch).or_default();
            all.occurrences += later.occurrences;
            all.has_calls |= later.has_calls;
            all.has_calls_meanwhile |= later.has_calls_meanwhile;
            all.has_counts_meanwhile |= later.has_counts_meanwhile;
            all.builds_graphs |= later.builds_graphs;
            all.launches_graphs |= later.launches_graphs;
        }
        self.ignored_work += other.ignored_work;
        self.heeded_work += other.heeded_work;
        self.peak_in_use_bytes = self.peak_in_use_bytes.max(other.peak_in_use_bytes);
        self.peak_without_pools = self.peak_without_pools.max(other.peak_without_pools);
    }
}

struct Open {
    thread: u32,
    serial: u64,
    /// The watches that it matches, with a marker for each that has a budget of memory.
    watches: Vec<(usize, Option<Marker>)>,
}

#[derive(Default)]
struct Thread {
    /// By serial.
    names: BTreeMap<u64, Rc<str>>,
    /// What its calls share until it enters or leaves a range.
    shared: Option<Rc<Vec<Rc<str>>>>,
}

#[derive(Default)]
pub struct Ranges {
    open: FxHashMap<u64, Open>,
    threads: FxHashMap<u32, Thread>,
    /// By watch, scope and serial: the scope's counts when the range began.
    watched: BTreeMap<(usize, Option<u32>, u64), Counts>,
    /// The process's counts before its current call.
    before_call: Counts,
    /// The current call has put work into a capture.
    pub(super) has_captured: bool,
    serial: u64,
    seen: Annotations,
}

impl Ranges {
    /// Of the open occurrences of a watch, the oldest has held the most.
    fn oldest(&self, watch: usize, scope: Option<u32>) -> Option<&Counts> {
        self.watched.range((watch, scope, 0)..(watch, scope, u64::MAX)).next().map(|(_, counts)| counts)
    }

    /// On any thread.
    fn is_open(&self, watch: usize) -> bool {
        self.watched.range((watch, None, 0)..(watch + 1, None, 0)).next().is_some()
    }

    pub(super) fn ignore(&self, thread: u32, watches: &[Watch]) -> bool {
        let mut watches = watches.iter().enumerate();
        watches.any(|(index, watch)| watch.settings.ignore && self.oldest(index, watch.scope(thread)).is_some())
    }

    /// Outermost first.
    pub(super) fn around(&mut self, thread: u32) -> Option<Rc<Vec<Rc<str>>>> {
        let Thread { names, shared } = self.threads.get_mut(&thread).filter(|it| !it.names.is_empty())?;
        let innermost = || {
            let mut innermost: Vec<_> = names.values().rev().take(NAMED_DEPTH).cloned().collect();
            innermost.reverse();
            Rc::new(innermost)
        };
        Some(shared.get_or_insert_with(innermost).clone())
    }
}

impl Process {
    /// Comes before a call is replayed.
    #[inline(always)]
    pub(super) fn enter_call(&mut self, site: &Site, watches: &[Watch]) {
        if !self.ranges.watched.is_empty() {
            self.enter_watched_call(site, watches);
        }
    }

    fn enter_watched_call(&mut self, site: &Site, watches: &[Watch]) {
        let ranges = &mut self.ranges;
        ranges.before_call = self.usage.counts;
        for (index, watch) in watches.iter().enumerate() {
            if ranges.is_open(index) {
                let covers = ranges.oldest(index, watch.scope(site.origin.thread)).is_some();
                let sighting = ranges.seen.sightings.entry(index).or_default();
                (sighting.has_calls, sighting.has_calls_meanwhile) = (sighting.has_calls || covers, true);
            }
        }
    }

    /// Comes after a driver call has been replayed and counted.
    #[inline(always)]
    pub(super) fn leave_call(&mut self, step: &Step, watches: &[Watch]) {
        let has_captured = std::mem::take(&mut self.ranges.has_captured);
        if !self.ranges.watched.is_empty() && !step.site.is_ignored && step.call.code == 0 {
            self.leave_watched_call(step, has_captured, watches);
        }
    }

    fn leave_watched_call(&mut self, Step { site, call, .. }: &Step, has_captured: bool, watches: &[Watch]) {
        let ranges = &mut self.ranges;
        let builds = has_captured || call.function.starts_with("cuGraphAdd");
        for (index, watch) in watches.iter().enumerate() {
            if ranges.oldest(index, watch.scope(site.origin.thread)).is_some() {
                let sighting = ranges.seen.sightings.entry(index).or_default();
                sighting.builds_graphs |= builds;
                sighting.launches_graphs |= !builds && matches!(call.op, Op::GraphLaunch { .. });
            } else if ranges.is_open(index)
                && watch.settings.counts.iter().any(|&(it, _)| self.usage.counts[it] > ranges.before_call[it])
            {
                ranges.seen.sightings.entry(index).or_default().has_counts_meanwhile = true;
            }
        }
    }

    pub(super) fn count_submission(&mut self, site: &Site) {
        self.submissions += 1;
        let seen = &mut self.ranges.seen;
        *if site.is_ignored { &mut seen.ignored_work } else { &mut seen.heeded_work } += 1;
    }

    /// What a watched range holds of a figure by now, if the current call has added to that.
    pub fn held_in_range(&self, watch: usize, scope: Option<u32>, figure: Figure) -> Option<u64> {
        let at_start = self.ranges.oldest(watch, scope)?;
        (self.usage.counts[figure] > self.ranges.before_call[figure])
            .then(|| self.usage.counts_of(scope)[figure] - at_start[figure])
    }

    pub(super) fn end_range(&mut self, id: u64, ledger: &mut Ledger, observer: &mut dyn Observer) {
        let Some(Open { thread, serial, watches }) = self.ranges.open.remove(&id) else { return };
        if let Some(own) = self.ranges.threads.get_mut(&thread).filter(|it| it.names.contains_key(&serial)) {
            own.names.remove(&serial);
            own.shared = None;
        }
        for (watch, marker) in watches {
            for scope in [None, Some(thread)] {
                self.ranges.watched.remove(&(watch, scope, serial));
            }
            if let Some(marker) = marker {
                observer.range_ended(watch, &ledger.peaks_since(marker, &self.accounts));
            }
        }
    }

    pub(super) fn end_step(&mut self, range: u64, time: u64) {
        if self.loops.is_open_step(range) {
            self.settle_waits();
            self.loops.end_range(range, time);
        }
    }

    pub(super) fn settle_waits(&mut self) {
        self.waits.settle();
        self.count_waits();
    }

    /// The process has ended.
    pub(super) fn end_ranges(&mut self, ledger: &mut Ledger, observer: &mut dyn Observer) -> Annotations {
        let mut open: Vec<_> = self.ranges.open.iter().map(|(&id, it)| (u64::MAX - it.serial, id)).collect();
        open.sort_unstable();
        open.into_iter().for_each(|(_, id)| self.end_range(id, ledger, observer));
        if self.calls > 0 { std::mem::take(&mut self.ranges.seen) } else { Annotations::default() }
    }
}

impl Replay {
    /// A profiler's step names nothing, as it is not the program's own.
    pub(super) fn begin_range(
        &mut self,
        origin: Origin,
        id: u64,
        name: &str,
        (is_step, time): (bool, u64),
        observer: &mut dyn Observer,
    ) {
        let (process, thread) = (process(&mut self.processes, origin), origin.thread);
        process.end_range(id, &mut self.ledger, observer);
        let is_ignored = process.ranges.ignore(thread, &self.watches);
        process.ranges.serial += 1;
        let mut open = Open { thread, serial: process.ranges.serial, watches: Vec::new() };
        if !is_step && !name.is_empty() {
            let own = process.ranges.threads.entry(thread).or_default();
            own.names.insert(open.serial, name.into());
            own.shared = None;
        }
        let matching = self.watches.iter().enumerate().filter(|(_, watch)| watch.pattern.matches(name));
        for (index, watch) in matching.filter(|(_, watch)| watch.settings.ignore || !is_ignored) {
            let scope = watch.scope(thread);
            process.ranges.watched.insert((index, scope, open.serial), process.usage.counts_of(scope));
            process.ranges.seen.sightings.entry(index).or_default().occurrences += 1;
            let marker = (!watch.settings.peaks.is_empty()).then(|| {
                let site = process.site(self.finished_traces + 1, origin, "nvtxRangeStart".into(), 0);
                self.ledger.mark(&site)
            });
            open.watches.push((index, marker));
        }
        process.ranges.open.insert(id, open);
        let marks_a_step = self.loop_range.as_deref().map_or(is_step, |it| crate::range_names::is_numbered(name, it));
        if marks_a_step && !process.ranges.ignore(thread, &self.watches) {
            process.settle_waits();
            process.loops.begin_step((thread, id), self.loop_range.as_ref(), time);
        }
    }
}
