//! What the runs of one loop hold, summed up in room that does not grow with their number.

use super::Settings;
use super::catalog::Body;
use super::events::{Event, What};
use super::growth::{Growth, Trend};
use super::tensors::{KeptTensors, Pile};
use crate::actions::{Action, Occurrence, Tally};
use crate::objects::Resource;
use crate::stacks::range_names::narrow;
use crate::stacks::{Mark, Site};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// How many different values of a figure are kept exactly. From then on they are rounded down, by at most 3%.
const VALUE_LIMIT: usize = 64;
/// How many call sites a loop tells apart, over all actions.
const TRACK_LIMIT: usize = 1024;
/// How many different stacks are kept of one call site, and of a loop's interruptions.
const STACK_LIMIT: usize = 8;
/// How many unbroken stretches of runs are kept.
const SPAN_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoopKind {
    #[default]
    Step,
    /// The program marks its steps.
    Marked,
    /// It takes memory or handles, and launches nothing.
    Allocating,
}

/// One figure of each run.
#[derive(Default)]
pub struct Series {
    pub total: u64,
    /// Of the first run that has any.
    pub first: u64,
    pub most: u64,
    current: u64,
    /// How often each value above 0 occurred, by rising value.
    values: Vec<(u64, u64)>,
    is_rounded: bool,
}

impl Series {
    fn add(&mut self, amount: u64) {
        self.current = self.current.saturating_add(amount);
    }

    fn end_run(&mut self) {
        let value = std::mem::take(&mut self.current);
        self.first = if self.total == 0 { value } else { self.first };
        (self.total, self.most) = (self.total.saturating_add(value), self.most.max(value));
        self.count(value, 1);
        if self.values.len() > VALUE_LIMIT && !std::mem::replace(&mut self.is_rounded, true) {
            std::mem::take(&mut self.values).into_iter().for_each(|(value, times)| self.count(value, times));
        }
    }

    fn count(&mut self, value: u64, times: u64) {
        let Some(bits) = value.checked_ilog2() else { return };
        let dropped = if self.is_rounded { bits.saturating_sub(5) } else { 0 };
        let value = value >> dropped << dropped;
        match self.values.binary_search_by_key(&value, |&(known, _)| known) {
            Ok(index) => self.values[index].1 += times,
            Err(index) => self.values.insert(index, (value, times)),
        }
    }

    /// From the 10th to the 90th percentile of the runs that have any. Full batches and a shorter last one have none.
    pub fn spread(&self) -> u64 {
        let runs: u64 = self.values.iter().map(|&(_, times)| times).sum();
        let tail = runs.div_ceil(10);
        if self.values.len() < 3 { 0 } else { self.reached_by(tail + 1).saturating_sub(self.reached_by(runs - tail)) }
    }

    /// The largest value that this many runs reach.
    pub fn reached_by(&self, runs: u64) -> u64 {
        let mut reaching = 0;
        let found = self.values.iter().rev().find(|(_, times)| {
            reaching += times;
            reaching >= runs
        });
        found.map_or(0, |&(value, _)| value)
    }
}

/// One action in the runs of a loop, from one call site or from all.
pub struct Track {
    /// The runs that have it.
    pub hits: u64,
    pub count: Series,
    pub bytes: Series,
    pub wait_nanos: u64,
    /// From the second run that has it, since the first may hold set-up.
    pub example: Occurrence,
    /// A call from each of its first few stacks.
    pub stacks: Vec<Site>,
    /// Those that all its calls are in.
    pub ranges: Vec<String>,
    /// The first and the latest run that has it, from 0.
    pub runs: (u64, u64),
    /// The most runs from one that has it to the next.
    longest_gap: u64,
}

impl Track {
    fn new(first: &Occurrence, run: u64) -> Self {
        let (count, bytes, stacks) = Default::default();
        let (example, ranges) = (first.clone(), first.site.range_names());
        Self { hits: 1, count, bytes, wait_nanos: 0, example, stacks, ranges, runs: (run, run), longest_gap: 1 }
    }

    fn add(&mut self, occurrence: &Occurrence, run: u64) {
        let Occurrence { site, tally: Tally { count, bytes, wait_nanos }, .. } = occurrence;
        self.wait_nanos = self.wait_nanos.saturating_add(*wait_nanos);
        if *count == 0 {
            return;
        }
        if run > self.runs.1 {
            self.end_run();
            self.longest_gap = self.longest_gap.max(run - self.runs.1);
            (self.hits, self.runs.1) = (self.hits + 1, run);
            if self.hits == 2 {
                (self.example, self.ranges) = (occurrence.clone(), site.range_names());
            }
        }
        self.count.add(*count);
        self.bytes.add(*bytes);
        narrow(&mut self.ranges, site.ranges());
        remember_stack(&mut self.stacks, site);
    }

    fn end_run(&mut self) {
        self.count.end_run();
        self.bytes.end_run();
    }

    /// If it is in every so many runs from the loop's start to its end: how many.
    pub fn period(&self, runs: u64) -> Option<u64> {
        let (period, (first, last)) = (self.longest_gap, self.runs);
        (period * (self.hits - 1) == last - first && first <= period && self.lasts(runs)).then_some(period)
    }

    /// Whether it had not stopped by the end of a loop of this many runs.
    pub fn lasts(&self, runs: u64) -> bool {
        runs - self.runs.1 <= self.longest_gap + 1
    }
}

fn path_of(site: &Site) -> Option<u64> {
    site.source.as_ref().map(|it| it.path)
}

fn remember_stack(known: &mut Vec<Site>, site: &Site) {
    if known.len() < STACK_LIMIT && known.iter().all(|it| path_of(it) != path_of(site)) {
        known.push(site.clone());
    }
}

#[derive(Default)]
pub struct Loop {
    /// Numbers the process's loops from 1. The marked one is 0.
    pub number: u32,
    pub kind: LoopKind,
    /// `None` if several short threads, or all threads, make its runs.
    pub thread: Option<u32>,
    pub body: Rc<Body>,
    /// The name of the range that marks its steps, unless the profiler does.
    pub marker: Option<Rc<str>>,
    pub runs: u64,
    /// The first and last call of its first run, and the last of its last.
    pub first_run: (u64, u64),
    pub last_call: u64,
    /// The runs that were timed, and their time.
    timed: (u64, u64),
    /// The host's time in those runs, as far as there is room.
    pub spans: Vec<Range<u64>>,
    pub(super) run_start: Option<u64>,
    pub launches: Series,
    pub kernels: Series,
    /// If only some runs step an optimizer, each launch of the second that does. The first makes the optimizer's state.
    pub launches_with_optimizer: Vec<Site>,
    /// Those that every run begins in.
    pub ranges: Vec<String>,
    /// It is over before its thread's main loop is under way, it builds a model, or it captures the graphs
    /// that a later loop launches.
    pub is_start_up: bool,
    /// The memory that its later runs keep is used after it, as a data set's is.
    pub builds_data: bool,
    /// Its runs may have a tensor or block in common, such as a weight or a state.
    pub shares_memory: bool,
    /// Each run works on older memory of its own, so the runs may be layers, and their number is bounded.
    pub may_be_one_pass: bool,
    /// Every so many runs, it turns to another tensor or block that is older than itself, such as an input or a model.
    pub runs_per_visit: Option<u64>,
    /// How often something recurs that makes up nearly all of a run, and may be the true step.
    pub unclear_repeats: Option<usize>,
    /// The body of the loop between whose runs it ran.
    pub interrupts: Option<Rc<Body>>,
    /// Calls that came between two runs, and how often any did.
    pub interruptions: Vec<(Site, u64)>,
    /// The place there of one that counts once another run begins.
    pending_interruption: Option<usize>,
    /// The run and the [`Site::key`] of the latest step of an optimizer.
    latest_optimizer: Option<(u64, Option<u64>)>,
    /// By action and [`Source::cause`](crate::stacks::Source::cause), with `None` for all sites together.
    tracks: IndexMap<(Action, Option<u64>), Track, FxBuildHasher>,
    growth: BTreeMap<Resource, Growth>,
    tensors: Option<Box<KeptTensors>>,
}

impl Loop {
    pub(super) fn new(number: u32, kind: LoopKind, thread: Option<u32>, body: Rc<Body>) -> Self {
        Self { number, kind, thread, body, ..Self::default() }
    }

    /// Adds to the current run.
    #[inline]
    pub(super) fn add(&mut self, event: &Event) {
        if self.run_start.is_none() {
            self.begin_run(&event.site);
        }
        self.last_call = self.last_call.max(event.site.number);
        if let Some(tensors) = &event.tensors {
            self.tensors.get_or_insert_default().add(self.runs, tensors);
        }
        match &event.what {
            What::Launch { kernels, .. } => {
                if self.launches.current == 0 {
                    self.note_ranges(&event.site);
                } else if self.runs == 1 && !event.is_from_helper() && self.kind != LoopKind::Marked {
                    // A range that holds only a run's first launch, as XLA's for one kernel does, is not around the loop.
                    narrow(&mut self.ranges, event.site.ranges());
                }
                if event.site.has(Mark::Optimizer) && self.begins_optimizer_step(&event.site) {
                    let (site, tally) = (event.site.clone(), Tally::once(0, 0));
                    self.add_action(Action::OptimizerStep, &Occurrence { site, tally, wait: None });
                }
                self.launches.add(1);
                self.kernels.add((*kernels).into());
            }
            &What::Action(action, tally) => {
                self.add_action(action, &Occurrence { site: event.site.clone(), tally, wait: None })
            }
            What::Readback(action, occurrence, _) => self.add_action(*action, occurrence),
            What::Change(change) => self.growth.entry(change.resource).or_default().add(change, &event.site),
        }
    }

    /// A run may step several optimizers, as a GAN's does.
    fn begins_optimizer_step(&mut self, site: &Site) -> bool {
        self.latest_optimizer.replace((self.runs, site.key())) != Some((self.runs, site.key()))
    }

    pub(super) fn optimizer_in_this_run(&self) -> Option<&Track> {
        self.track(Action::OptimizerStep).filter(|it| it.runs.1 == self.runs)
    }

    fn begin_run(&mut self, site: &Site) {
        self.run_start = Some(site.start);
        if let Some((_, times)) = self.pending_interruption.take().and_then(|at| self.interruptions.get_mut(at)) {
            *times += 1;
        }
        if self.runs == 0 {
            self.first_run.0 = site.number;
        }
    }

    fn note_ranges(&mut self, site: &Site) {
        // The first run may be inside set-up's range.
        if self.runs < 2 { self.ranges = site.range_names() } else { narrow(&mut self.ranges, site.ranges()) }
    }

    fn add_action(&mut self, action: Action, occurrence: &Occurrence) {
        let cause = occurrence.site.source.as_ref().map(|it| it.cause());
        for key in [Some(None), cause.map(Some)].into_iter().flatten().map(|cause| (action, cause)) {
            if let Some(track) = self.tracks.get_mut(&key) {
                track.add(occurrence, self.runs);
            } else if occurrence.tally.count > 0 && (key.1.is_none() || self.tracks.len() < TRACK_LIMIT) {
                self.tracks.entry(key).or_insert(Track::new(occurrence, self.runs)).add(occurrence, self.runs);
            }
        }
    }

    pub(super) fn note_interruption(&mut self, event: &Event) {
        let Some(path) = path_of(&event.site) else { return };
        self.pending_interruption = self.interruptions.iter().position(|(it, _)| path_of(it) == Some(path));
        if self.pending_interruption.is_none() && self.interruptions.len() < STACK_LIMIT {
            self.pending_interruption = Some(self.interruptions.len());
            self.interruptions.push((event.site.clone(), 0));
        }
    }

    pub(super) fn end_run(&mut self, time: Option<u64>) {
        if let Some((start, end)) = self.run_start.take().zip(time) {
            self.timed = (self.timed.0 + 1, self.timed.1.saturating_add(end.saturating_sub(start)));
            let has_room = self.spans.len() < SPAN_LIMIT;
            match self.spans.last_mut() {
                Some(span) if span.end == start => span.end = end,
                _ => self.spans.extend(has_room.then_some(start..end)),
            }
        }
        if self.runs == 0 {
            self.first_run.1 = self.last_call;
        }
        self.launches.end_run();
        self.kernels.end_run();
        self.growth.values_mut().for_each(|it| it.end_run(self.runs));
        self.runs += 1;
        self.tensors.iter_mut().for_each(|it| it.end_run(self.runs, (self.first_run.0, self.last_call)));
    }

    pub(super) fn end(&mut self) {
        self.tracks.values_mut().for_each(Track::end_run);
        self.interruptions.retain(|&(_, times)| times > 0);
        let last_third = self.last_third();
        self.tensors.iter_mut().for_each(|it| it.end(self.runs, (self.first_run.0, self.last_call), last_third));
    }

    /// The call with which the last third of its calls begins.
    pub fn last_third(&self) -> u64 {
        self.last_call - self.last_call.saturating_sub(self.first_run.0) / 3
    }

    /// How long all runs took, with those that could not be timed as long as the others.
    pub fn nanos(&self) -> u64 {
        (u128::from(self.timed.1) * u128::from(self.runs) / u128::from(self.timed.0.max(1)))
            .try_into()
            .unwrap_or(u64::MAX)
    }

    /// Whether it has more call sites than it tells apart.
    pub fn has_untracked_sites(&self) -> bool {
        self.tracks.len() >= TRACK_LIMIT
    }

    /// From all call sites together.
    pub fn track(&self, action: Action) -> Option<&Track> {
        self.tracks.get(&(action, None))
    }

    /// With each call site's cause. Empty without call stacks.
    pub fn tracks_by_site(&self, action: Action) -> impl Iterator<Item = (u64, &Track)> {
        self.tracks
            .iter()
            .filter(move |((it, _), _)| *it == action)
            .filter_map(|((_, cause), it)| Some(((*cause)?, it)))
    }

    /// Whether it held more of something than ever after two of its last three runs.
    pub fn grows_to_its_end(&self) -> bool {
        self.growth.values().any(|it| it.rose_twice_lately(self.runs))
    }

    /// The tensors that it kept making and never freed, once the process has ended.
    pub fn pile(&self, settings: Settings) -> Option<Pile<'_>> {
        self.tensors.as_ref()?.pile(self.runs, settings)
    }

    /// As [`Self::pile`], if the frees at this site are between two passes of the loop, and not in it.
    pub fn pile_since_release(&self, settings: Settings) -> Option<(&Site, Pile<'_>)> {
        self.tensors.as_ref()?.pile_since_release(self.runs, settings)
    }

    /// Whether most runs keep an executable graph and take no result from it, and one has a handle that `is_wanted`.
    pub(super) fn captures(&self, is_wanted: impl Fn(u64) -> bool) -> bool {
        let graphs = self.growth.get(&Resource::ExecutableGraph);
        self.track(Action::Readback).is_none_or(|it| 2 * it.hits < self.runs)
            && graphs.is_some_and(|it| 2 * it.held() >= i128::from(self.runs) && it.handles().any(is_wanted))
    }

    /// Each tensor that it kept copying into a larger one, and that nothing read, once the process has ended.
    /// One that has started over comes with the call that freed it.
    pub fn histories(&self, settings: Settings) -> impl Iterator<Item = (Option<&Site>, Trend<'_>)> {
        self.tensors.iter().flat_map(move |it| it.histories(self.runs, settings))
    }

    /// Whether PyTorch's allocator takes these bytes a run at this site because ever more is in tensors. Whether those
    /// leak is for [`Self::pile`] to say.
    pub fn reserves_for_tensors(&self, site: &Site, bytes: u64, settings: Settings) -> bool {
        site.is_in_allocator() && self.tensor_peak(settings).is_some_and(|it| it.per_run >= bytes / 4)
    }

    /// How the most bytes in tensors kept growing.
    pub fn tensor_peak(&self, settings: Settings) -> Option<Trend<'_>> {
        self.tensors.as_ref()?.peak_growth(self.runs, settings)
    }

    /// The resources that kept growing for as long as the loop ran.
    pub fn trends(&self, settings: Settings) -> impl Iterator<Item = (Resource, Trend<'_>)> {
        self.growth.iter().filter_map(move |(&resource, it)| Some((resource, it.trend(self.runs, settings)?)))
    }
}
