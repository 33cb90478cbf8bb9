//! The ranges that the program names: which are open around a call, and what the watched ones have held so far.

use super::{Counts, Figure, Usage};
use crate::accounts::Marker;
use crate::stacks::Site;
use crate::stacks::range_names::Pattern;
use cuvet_traces::{Call, Op};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// How many of a thread's innermost ranges name its calls. A program that never pops has no bound.
const NAMED_DEPTH: usize = 32;

/// A range that the options name. They are numbered in the options' order.
pub struct Watch {
    pub pattern: Pattern,
    pub ignore: bool,
    pub all_threads: bool,
    /// Those that have a budget.
    pub figures: Vec<Figure>,
    /// Whether it has a budget of memory.
    pub has_peaks: bool,
}

impl Watch {
    /// Whose calls count for a range that `thread` began; `None` for every thread's.
    fn scope(&self, thread: u32) -> Option<u32> {
        (!self.all_threads).then_some(thread)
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
    pub(crate) has_captured: bool,
    serial: u64,
    pub(crate) seen: Annotations,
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

    pub(crate) fn ignore(&self, thread: u32, watches: &[Watch]) -> bool {
        let mut watches = watches.iter().enumerate();
        watches.any(|(index, watch)| watch.ignore && self.oldest(index, watch.scope(thread)).is_some())
    }

    /// Outermost first.
    pub(crate) fn around(&mut self, thread: u32) -> Option<Rc<Vec<Rc<str>>>> {
        let Thread { names, shared } = self.threads.get_mut(&thread).filter(|it| !it.names.is_empty())?;
        let innermost = || {
            let mut innermost: Vec<_> = names.values().rev().take(NAMED_DEPTH).cloned().collect();
            innermost.reverse();
            Rc::new(innermost)
        };
        Some(shared.get_or_insert_with(innermost).clone())
    }

    /// Comes before a call is replayed.
    #[inline(always)]
    pub(crate) fn enter_call(&mut self, site: &Site, counts: &Counts, watches: &[Watch]) {
        if !self.watched.is_empty() && !site.is_outside {
            self.enter_watched_call(site, counts, watches);
        }
    }

    fn enter_watched_call(&mut self, site: &Site, counts: &Counts, watches: &[Watch]) {
        self.before_call = *counts;
        for (index, watch) in watches.iter().enumerate() {
            if self.is_open(index) {
                let covers = self.oldest(index, watch.scope(site.origin.thread)).is_some();
                let sighting = self.seen.sightings.entry(index).or_default();
                (sighting.has_calls, sighting.has_calls_meanwhile) = (sighting.has_calls || covers, true);
            }
        }
    }

    /// Comes after a driver call has been replayed and counted.
    #[inline(always)]
    pub(crate) fn leave_call(&mut self, (site, call): (&Site, &Call), counts: &Counts, watches: &[Watch]) {
        let has_captured = std::mem::take(&mut self.has_captured);
        if !self.watched.is_empty() && !site.is_ignored && call.code == 0 {
            self.leave_watched_call((site, call), has_captured, counts, watches);
        }
    }

    fn leave_watched_call(
        &mut self,
        (site, call): (&Site, &Call),
        has_captured: bool,
        counts: &Counts,
        watches: &[Watch],
    ) {
        let builds = has_captured || call.function.starts_with("cuGraphAdd");
        for (index, watch) in watches.iter().enumerate() {
            if self.oldest(index, watch.scope(site.origin.thread)).is_some() {
                let sighting = self.seen.sightings.entry(index).or_default();
                sighting.builds_graphs |= builds;
                sighting.launches_graphs |= !builds && matches!(call.op, Op::GraphLaunch { .. });
            } else if self.is_open(index) && watch.figures.iter().any(|&it| counts[it] > self.before_call[it]) {
                self.seen.sightings.entry(index).or_default().has_counts_meanwhile = true;
            }
        }
    }

    /// What a watched range holds of a figure by now, if the current call has added to that.
    pub fn held(&self, usage: &Usage, watch: usize, scope: Option<u32>, figure: Figure) -> Option<u64> {
        let at_start = self.oldest(watch, scope)?;
        (usage.counts[figure] > self.before_call[figure]).then(|| usage.counts_of(scope)[figure] - at_start[figure])
    }

    /// Gives its watches that have a budget of memory.
    pub(crate) fn end(&mut self, id: u64) -> Vec<(usize, Marker)> {
        let Some(Open { thread, serial, watches }) = self.open.remove(&id) else { return Vec::new() };
        if let Some(own) = self.threads.get_mut(&thread).filter(|it| it.names.contains_key(&serial)) {
            own.names.remove(&serial);
            own.shared = None;
        }
        for &(watch, _) in &watches {
            for scope in [None, Some(thread)] {
                self.watched.remove(&(watch, scope, serial));
            }
        }
        watches.into_iter().filter_map(|(watch, marker)| Some((watch, marker?))).collect()
    }

    pub(crate) fn count_work(&mut self, site: &Site) {
        *if site.is_ignored { &mut self.seen.ignored_work } else { &mut self.seen.heeded_work } +=
            u64::from(!site.is_outside);
    }

    /// The latest first.
    pub(crate) fn still_open(&self) -> Vec<u64> {
        let mut ids = Vec::from_iter(self.open.keys().copied());
        ids.sort_unstable_by_key(|id| u64::MAX - self.open[id].serial);
        ids
    }

    /// Names the thread's calls from now on. Comes before [`Self::begin`].
    pub(crate) fn enter(&mut self, thread: u32, name: &str) {
        self.serial += 1;
        if !name.is_empty() {
            let own = self.threads.entry(thread).or_default();
            own.names.insert(self.serial, name.into());
            own.shared = None;
        }
    }

    pub(crate) fn begin(
        &mut self,
        (thread, id, name): (u32, u64, &str),
        watches: &[Watch],
        usage: &Usage,
        mut mark: impl FnMut() -> Option<Marker>,
    ) {
        let is_ignored = self.ignore(thread, watches);
        let mut open = Open { thread, serial: self.serial, watches: Vec::new() };
        let matching = watches.iter().enumerate().filter(|(_, watch)| watch.pattern.matches(name));
        for (index, watch) in matching.filter(|(_, watch)| watch.ignore || !is_ignored) {
            let scope = watch.scope(thread);
            self.watched.insert((index, scope, open.serial), usage.counts_of(scope));
            self.seen.sightings.entry(index).or_default().occurrences += 1;
            open.watches.push((index, watch.has_peaks.then(&mut mark).flatten()));
        }
        self.open.insert(id, open);
    }
}
