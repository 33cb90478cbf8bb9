//! What the rules on loops have in common: each loop's name and place, and what counts as per run in it.

mod accumulation;
pub mod gain;
pub mod per_run;
pub mod place;
mod pytorch;
mod test_cases;
mod warm_up;

pub use accumulation::Accumulation;
pub use pytorch::{Operation, advice};

use crate::report::loops::LoopKernel;
use crate::words;
use cuvet_replay::{Action, Body, Launchable, Location, Loop, LoopKind, LoopSettings, Process, Series, Site, Track};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

/// A loop of a process that has ended.
pub struct Subject<'a> {
    pub process: &'a Process,
    pub it: &'a Loop,
    pub outline: Rc<Outline<'a>>,
    /// The loop around it, with its runs, if the source shows one.
    pub outer: Option<(Location, u64)>,
    /// The program calls it so, and a later loop does the same work. Its waits for the device are meant.
    pub is_warm_up: bool,
}

/// What all the loops with one body share.
pub struct Outline<'a> {
    pub place: Option<place::Place>,
    /// The kernel or graph that it is named after: the first of those that a run launches least often.
    pub launchable: Option<&'a Launchable>,
    pub kernels: Arc<[LoopKernel]>,
    /// A hash of the set of them.
    pub signature: u64,
}

/// Those that launch the most come first.
pub fn of(process: &Process) -> Vec<Subject<'_>> {
    let mut outlines = FxHashMap::<*const Body, Rc<Outline>>::default();
    let subject = |it| {
        let it: &Loop = it;
        let outline = outlines.entry(Rc::as_ptr(&it.body)).or_insert_with(|| Outline::of(process, &it.body).into());
        Subject { process, it, outline: outline.clone(), outer: outer_loop(process, it, outline), is_warm_up: false }
    };
    let is_judged =
        |it: &&Loop| it.kind != LoopKind::Allocating || !(process.lacks_arguments || grows_segment(process, it));
    let mut all = Vec::from_iter(process.loops.all().iter().filter(is_judged).map(subject));
    all.retain(|it| it.is_marked() || !test_cases::is_harness(it));
    warm_up::mark(&mut all);
    all.sort_by_key(|subject| Reverse(subject.it.launches.total));
    all
}

/// An expandable segment takes the memory for one large tensor in many pieces.
fn grows_segment(process: &Process, it: &Loop) -> bool {
    let is_piece = |site: &Site| *site.function == *"cuMemCreate" && (site.source.is_none() || site.is_in_allocator());
    process.memory.has_tensors() && it.body.sites.iter().any(is_piece) && it.pile(process.loops.settings).is_none()
}

/// A call between two runs is either in the loop itself, as a log line is, or in a loop around it.
fn outer_loop(process: &Process, it: &Loop, outline: &Outline) -> Option<(Location, u64)> {
    let around = it.interruptions.iter();
    let around = around.filter_map(|(site, times)| Some((outer_loop_of(site, process, it, outline)?, times + 1)));
    around.max_by_key(|&(_, runs)| runs)
}

/// The header of the loop that holds this call, if that is one around `it`.
fn outer_loop_of(site: &Site, process: &Process, it: &Loop, outline: &Outline) -> Option<Location> {
    let own = outline.place.as_ref()?;
    let place = place::of(it.body.sites.iter().chain([site]), !process.lacks_arguments)?;
    (place.is_header && place.location != own.location).then_some(place.location)
}

impl<'a> Outline<'a> {
    fn of(process: &'a Process, body: &Body) -> Self {
        let mut counts = IndexMap::<_, (_, u64)>::new();
        for &(_, id, count) in &body.launches {
            let launchable = &process.launchables[id];
            counts.entry((&launchable.name, launchable.signature)).or_insert((id, 0)).1 += count;
        }
        let kernel = |&(id, per_run)| {
            let (launchable, in_process): (&Launchable, _) =
                (&process.launchables[id], process.launchables.launches(id));
            let symbol = launchable.name.as_deref().unwrap_or_default().to_owned();
            LoopKernel { name: words::demangle(&symbol), symbol, per_run, in_process }
        };
        let kernels = BTreeSet::from_iter(counts.keys());
        Self {
            signature: FxBuildHasher.hash_one(kernels),
            // A worker's copy has a stack that shares nothing with the loop's.
            place: place::of(body.sites.iter(), !process.lacks_arguments)
                .or_else(|| place::of(body.launches.iter().map(|(site, ..)| site), !process.lacks_arguments)),
            launchable: counts.values().min_by_key(|(_, count)| count).map(|&(id, _)| &process.launchables[id]),
            kernels: counts.values().map(kernel).collect(),
        }
    }
}

impl<'a> Subject<'a> {
    pub fn settings(&self) -> LoopSettings {
        self.process.loops.settings
    }

    pub fn is_marked(&self) -> bool {
        self.it.kind == LoopKind::Marked
    }

    pub fn launchable(&self) -> Option<&'a Launchable> {
        self.outline.launchable.filter(|_| !self.is_marked())
    }

    pub fn location(&self) -> Option<&Location> {
        self.outline.place.as_ref().map(|it| &it.location)
    }

    /// The loop that this call is in, if that is one around this loop.
    pub fn loop_around(&self, site: &Site) -> Option<Location> {
        outer_loop_of(site, self.process, self.it, &self.outline).filter(|_| !self.is_marked())
    }

    /// How many runs must reach a figure for it to be per run.
    pub fn quorum(&self) -> u64 {
        let usual = self.settings().quorum(self.it.runs);
        self.accumulation().map_or(usual, |it| self.by_period(usual, it.optimizer))
    }

    /// How many runs must have this track's action.
    pub fn quorum_of(&self, track: &Track) -> u64 {
        self.by_period(self.quorum(), track)
    }

    /// One in every fourth run is a quarter, however the loop's length divides.
    fn by_period(&self, quorum: u64, track: &Track) -> u64 {
        let settings = self.settings();
        match track.period(self.it.runs).filter(|_| track.hits >= settings.min_runs) {
            Some(period) if period * u64::from(settings.percent) <= 100 => quorum.min(track.hits),
            Some(_) => quorum.max(track.hits + 1),
            None => quorum,
        }
    }

    /// Whether a typical run hands work to another thread, as to autograd's.
    pub fn has_backward_pass(&self) -> bool {
        let sites = &self.it.body.sites;
        sites.iter().any(|it| it.origin.thread != sites[0].origin.thread)
    }

    pub fn accumulation(&self) -> Option<Accumulation<'a>> {
        Accumulation::of(self.it.track(Action::OptimizerStep)?).filter(|_| self.has_backward_pass())
    }

    pub fn launches_per_run(&self) -> u64 {
        self.work_per_run(&self.it.launches)
    }

    /// Of its launches or its kernels.
    pub fn work_per_run(&self, work: &Series) -> u64 {
        self.accumulation()
            .map_or_else(|| work.reached_by(self.quorum()), |it| it.share(work, self.it, self.settings()))
    }

    pub fn is_per_run(&self, track: &Track) -> bool {
        track.hits >= self.quorum_of(track)
    }

    /// Whether it is long enough for what warm-up does too to be told from what lasts.
    pub fn outlasts_warm_up(&self) -> bool {
        self.is_marked() || self.it.runs >= self.settings().min_runs.saturating_mul(2)
    }

    /// What share of the runs `hits` are, unless they are all. The first or the last may be cut short.
    pub fn percent(&self, hits: u64) -> Option<u8> {
        (hits + 1 < self.it.runs).then(|| (100 * hits / self.it.runs) as u8)
    }

    pub fn has_per_run(&self, action: Action) -> bool {
        self.it.track(action).is_some_and(|track| self.is_per_run(track))
    }

    /// Whether its runs wait for the device, and for no readback.
    pub fn only_syncs(&self) -> bool {
        self.has_per_run(Action::Sync) && !self.has_per_run(Action::AwaitedReadback)
    }

    /// In a profiler's trace, the layers of one forward pass look like a loop too. Those never hear from the host.
    pub fn may_be_layers(&self) -> bool {
        let exchanges = [Action::Upload, Action::Readback, Action::Sync, Action::Free];
        self.process.lacks_arguments
            && !self.is_marked()
            && !self.has_backward_pass()
            && !exchanges.into_iter().any(|it| self.has_per_run(it))
    }

    /// Whether what its runs keep may be the activations or the cache of one forward pass.
    pub fn may_grow_by_layer(&self) -> bool {
        self.may_be_layers() || self.it.may_be_one_pass && self.process.memory.has_tensors()
    }

    /// Whether the host was still getting further ahead of the device in the loop's last third, so that pools grew.
    pub fn outruns_device(&self) -> bool {
        self.process.streams.backlog.grew_during(self.it.last_third()..=self.it.last_call)
    }

    /// Whether allocations go on to the end, and are not those of a cache that fills.
    pub fn keeps_allocating(&self, track: &Track) -> bool {
        let grows = || self.it.trends(self.settings()).any(|(resource, _)| resource.is_memory());
        let gives_back = self.it.track(Action::Free).is_some_and(|frees| 4 * frees.count.total >= track.count.total);
        let is_constant = 10 * (track.hits + 1) >= 9 * self.it.runs;
        // Setting up each trial of a sweep allocates at many lines, and none of them does it often.
        let mut sites = self.it.tracks_by_site(Action::Allocation).peekable();
        let is_usual =
            sites.peek().is_none() || 2 * track.hits >= self.it.runs || sites.any(|(_, it)| self.is_per_run(it));
        track.lasts(self.it.runs)
            && is_usual
            && !self.may_grow_by_layer()
            && (gives_back || (is_constant || grows()) && !self.outruns_device() && !self.it.builds_data)
    }

    /// What a headline calls one of its runs, and what a note does.
    pub fn nouns(&self) -> (&'static str, &'static str) {
        match self.location() {
            _ if self.is_marked() => ("step", "step"),
            Some(_) => ("iteration", "run"),
            None => ("run", "run"),
        }
    }

    /// What follows "every run".
    pub fn whose(&self) -> String {
        match (&self.it.marker, self.location(), self.launchable()) {
            (Some(range), ..) => format!("marked by the range `{range}`"),
            _ if self.is_marked() => "marked by the profiler".to_owned(),
            (_, Some(location), _) => format!("of the loop at {}", words::file_and_line(location)),
            (.., Some(launchable)) => format!("of {}", words::kernel_or_graph(launchable)),
            _ => "of a loop that launches no kernel".to_owned(),
        }
    }
}
