//! `leak`, in more detail than its manual.
//!
//! Warm-up grows too, so the loop must grow at least 4 times, mostly in its last two thirds. It need not grow in every
//! run. A loop that launches no kernel counts if it keeps pace with the main loop or has over 32 runs, unless it loads
//! data that is used later.
//!
//! A cache or pool that grows while the host's queries show it getting ever further ahead of the device is listed as not
//! checked, unless it only holds the few pinned bytes in which PyTorch's operators stage their arguments.
//!
//! The blocks that PyTorch's allocator takes for ever more tensors are judged by those tensors, or else not checked.
//! The modules that the CUDA runtime loads at their first use are no leak.
//!
//! The rule is silent about events that the program destroys after the loop, as a benchmark does. Handles count because
//! they hold memory inside the driver, and so can exhaust the device while the allocated bytes stay flat.
//!
//! Tensors leak if they are still there at the loop's end, and nothing uses them after the next few runs. So a window
//! of fixed length is no leak, nor a list that the loop's own body empties now and then. What a loop around it frees is
//! judged by the last pass. A tensor that takes an older one's place is no growth. Use for under a quarter of the loop,
//! as for one request, is no later use.
//!
//! Each stack that makes tensors is judged apart. Its tensors are data if over a quarter of their bytes are read later.
//! With over a 32nd, not counting the newest, the rest of that line's are not checked. Neither is what a later backward
//! pass leaves, if it reads much of the pile. Repeated reads by later runs' backward passes are no use, unless a last
//! one releases the graph.

mod caches;
mod describe;

use crate::judging::prelude::*;
use cuvet_replay::{Action, Asker, HARMLESS_SCALARS, Loop, LoopKind, Mark, Pile, Reads, Resource, Site, Trend};

rule! {
    /// Memory or handles keep growing for as long as a loop runs.
    ///
    /// ## What it finds
    ///
    /// Device or pinned memory, contexts, graphs, modules, streams or events that pile up without levelling off before
    /// [the loop](loops.md) ends. What is merely left at exit is only a figure in the summary.
    ///
    /// In PyTorch it names the line of:
    ///
    /// - tensors that the loop keeps and never uses again, or keeps only for a slice of under an eighth
    /// - a tensor that `torch.cat` makes ever larger, and that nothing else reads
    /// - a graph that grows under `retain_graph=True`
    ///
    /// In a loop that you wrote, the first two leak even if each epoch frees them: they grow with the data set.
    ///
    /// Outputs that you later `torch.cat` are no leak, nor are up to 32 scalars an iteration. Behind another caching
    /// allocator, a small leak needs a long run. These are listed as not checked:
    ///
    /// - results that pile up in pinned tensors
    /// - tensors of which you or a later backward pass read only some, and a list that you join again and again
    /// - the models and optimizers of a sweep, and a `.grad` for each of a fixed set of inputs or models
    /// - an `lru_cache` that is not yet full
    /// - a growing graph whose gradients you take, with no optimizer
    ///
    /// ## Why it matters
    ///
    /// A short test passes, and a long job runs out of memory.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x in batches:
    ///     total = total + model(x).sum()  # keeps each step's activations
    /// ```
    ///
    /// ## Fix
    ///
    /// Make the object once, or release it in the iteration that made it. In PyTorch, `detach()` what you keep.
    "leak", Warn, needs [Arguments, Annotations, Loops, Growth]
}

/// How many buffers or handles a loop with no kernel may make ahead of their use.
const LARGEST_POOL: u64 = 32;

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn goes_first(&self) -> bool {
        true
    }

    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        find(subject).iter().filter(|leak| leak.excuse().is_none()).for_each(|leak| leak.record(findings));
    }
}

pub struct Leak<'a> {
    subject: &'a Subject<'a>,
    resource: Resource,
    trend: Trend<'a>,
    reads: Reads,
    /// The call that frees it after each pass of the loop.
    freed: Option<&'a Site>,
}

/// For each growth that only what the trace lacks could tell from a leak, a phrase.
pub fn undecided(subject: &Subject) -> Vec<String> {
    let describe = |leak: &Leak| {
        let (excuse, Finding { message, notes, location, .. }) = (leak.excuse()?, leak.describe());
        let place = location.map(|it| format!(", from {}", words::file_and_line(&it))).unwrap_or_default();
        Some(format!("{message} ({}{place}): a leak, unless {excuse}", notes[0]))
    };
    let may_leak = |it: &&Leak| match it.resource {
        Resource::PinnedBytes => !it.trend.site.is_in_allocator() || it.trend.per_run > HARMLESS_SCALARS,
        // Tensors tell for themselves whether the device's memory leaks.
        resource => resource.is_memory() && !subject.process.memory.has_tensors(),
    };
    let (leaks, in_flight) = growths(subject);
    leaks.iter().chain(in_flight.iter().filter(may_leak)).filter_map(describe).collect()
}

/// With those whose later use is [`undecided`].
pub fn find<'a>(subject: &'a Subject) -> Vec<Leak<'a>> {
    growths(subject).0
}

/// What the loop neither gives back nor is known to need. Second come those that [`Leak::may_be_in_flight`].
fn growths<'a>(subject: &'a Subject) -> (Vec<Leak<'a>>, Vec<Leak<'a>>) {
    let it = subject.it;
    if !subject.outlasts_warm_up() || it.is_start_up || subject.may_grow_by_layer() || fills_pool(subject) {
        return Default::default();
    }
    let all = it.trends(subject.settings()).map(|(resource, trend)| {
        let is_for_tensors =
            resource == Resource::DeviceBytes && it.reserves_for_tensors(trend.site, trend.per_run, subject.settings());
        Leak { subject, resource, trend, reads: if is_for_tensors { Reads::All } else { Reads::None }, freed: None }
    });
    let kept = all.filter(|leak| {
        // PyTorch's allocators and process groups, and XLA, take their events back once those have passed.
        let site = leak.trend.site;
        let is_groups = || site.source.as_ref().is_some_and(|it| it.is_inside("c10d::ProcessGroupNCCL"));
        let is_pools = site.is_in_allocator() || site.has(Mark::OtherPool) || is_groups();
        let is_recycled = leak.resource == Resource::Event && is_pools;
        // The runtime loads each of the program's modules when it first needs it.
        let is_lazy = leak.resource == Resource::Module && site.has(Mark::RuntimeCall);
        !(leak.is_given_back() || is_recycled || is_lazy || leak.resource.is_memory() && it.builds_data)
    });
    let (in_flight, mut leaks): (Vec<_>, Vec<_>) = kept.partition(Leak::may_be_in_flight);
    let of_tensors = |trend, reads| Leak { subject, resource: Resource::TensorBytes, trend, reads, freed: None };
    let histories = it.histories(subject.settings());
    for (freed, trend) in histories.filter(|(freed, _)| freed.is_none_or(|it| is_between_passes(subject, it))) {
        leaks.retain(|leak| leak.resource != Resource::DeviceBytes || !leak.trend.site.is_in_allocator());
        leaks.push(Leak { freed, ..of_tensors(trend, Reads::History) });
    }
    let is_device = |leak: &Leak| matches!(leak.resource, Resource::DeviceBytes | Resource::TensorBytes);
    // Where tensors pile up, they give the true rate and line of the growth that the driver sees.
    if let Some((freed, Pile { per_run, unused })) = pile(subject) {
        leaks.retain(|leak| leak.resource != Resource::DeviceBytes || leak.trend.per_run / 4 > per_run);
        leaks.extend(unused.map(|(trend, reads)| Leak { freed, ..of_tensors(trend, reads) }));
    } else if it.track(Action::Free).is_some() && !leaks.iter().any(is_device) {
        // The allocator empties its cache when the device is full, which hides the growth from the driver.
        let peak = it.tensor_peak(subject.settings());
        leaks.extend(peak.map(|trend| of_tensors(trend, Reads::All)));
    }
    let has = |resource| leaks.iter().any(|leak| leak.resource == resource);
    // What an object was made from, or owns, is part of its leak.
    let (contexts, executables) = (has(Resource::Context), has(Resource::ExecutableGraph));
    let has_growing_pool = has(Resource::DeviceBytes) || has(Resource::PinnedBytes);
    leaks.retain(|leak| match leak.resource {
        Resource::Context => true,
        Resource::Graph => !contexts && !executables,
        Resource::DeviceBytes => !(contexts || executables && leak.trend.site.is_in_allocator()),
        Resource::PooledBytes => !contexts && !has_growing_pool,
        _ => !contexts,
    });
    (leaks, in_flight)
}

/// A loop that comes back in each epoch is one loop, so what the epochs free looks like a window. The source tells.
/// A library's loop, such as `generate()`'s, is left to keep what its call returns.
fn is_between_passes(subject: &Subject, free: &Site) -> bool {
    subject.outline.place.as_ref().is_some_and(|it| it.is_header) && subject.loop_around(free).is_some()
}

/// The larger of what the loop keeps for good, and what it keeps for one pass. The second comes with its free.
fn pile<'a>(subject: &'a Subject) -> Option<(Option<&'a Site>, Pile<'a>)> {
    let rate = |it: &Pile| it.unused.as_ref().map_or(0, |(trend, _)| trend.per_run);
    let lasting = subject.it.pile(subject.settings());
    let of_pass = subject
        .it
        .pile_since_release(subject.settings())
        .filter(|(freed, pile)| rate(pile) / 2 > lasting.as_ref().map_or(0, rate) && is_between_passes(subject, freed));
    of_pass.map(|(freed, pile)| (Some(freed), pile)).or(lasting.map(|pile| (None, pile)))
}

/// A loop with no kernel has growth in each run by its making. It is taken to fill a pool, unless it keeps pace with the
/// main loop to the end, or comes after that and is longer than pools are.
fn fills_pool(subject: &Subject) -> bool {
    let it = subject.it;
    it.kind == LoopKind::Allocating && {
        let late = subject.process.loops.main().map_or(0, Loop::last_third);
        it.last_call < late || it.first_run.0 >= late && it.runs <= LARGEST_POOL
    }
}

impl Leak<'_> {
    /// What would make it no leak, where the trace cannot tell.
    fn excuse(&self) -> Option<&'static str> {
        // Programs collect arrays, outputs and timing events for later, and fill pools.
        let is_frameworks = self.resource.is_memory() && self.trend.site.asker() == Asker::Installed;
        let is_often_kept = is_frameworks
            || matches!(self.resource, Resource::TensorBytes | Resource::Event)
            || self.subject.it.kind == LoopKind::Allocating;
        let trains = self.subject.it.track(Action::OptimizerStep).is_some();
        match self.reads {
            Reads::Sample => Some("the program has to keep them all for the few that it reads"),
            Reads::LaterBackward => Some("autograd keeps them for a later backward pass, or for their gradients"),
            Reads::EachBackward { takes_gradients } => {
                (takes_gradients && !trains).then_some("the program needs each run's gradient through all earlier runs")
            }
            Reads::Slices => None,
            Reads::All => Some("the program needs ever more memory in tensors"),
            Reads::None if self.may_be_in_flight() => {
                Some("it serves the work by which the host got ahead of the device")
            }
            Reads::None | Reads::ForAWhile if self.may_be_gradients_of_visited() => {
                Some("those are the `.grad` of tensors that were there before the loop")
            }
            Reads::None | Reads::ForAWhile if self.fills_cache() => Some("it ends when the `lru_cache` is full"),
            Reads::ForAWhile if trains => Some("the program means to keep each trial's model or optimizer"),
            Reads::None | Reads::History | Reads::ForAWhile => {
                let may_be_used_later = self.subject.process.window.is_cut && is_often_kept || self.takes_results();
                may_be_used_later.then_some("the program uses or frees that later")
            }
        }
    }

    /// Each input or model that the loop turns to keeps one gradient, which is no larger than itself. What a training
    /// loop turns to in each step is a batch, which has none.
    fn may_be_gradients_of_visited(&self) -> bool {
        let Trend { site, runs_between, levels: (before, after), .. } = self.trend;
        self.resource == Resource::TensorBytes
            && site.is_in_backward()
            && (runs_between > 1 || self.subject.it.track(Action::OptimizerStep).is_none())
            && self.subject.it.runs_per_visit.is_some_and(|runs| runs <= runs_between)
            && after.saturating_sub(before) <= before + before / 4
    }

    fn fills_cache(&self) -> bool {
        let entries = self.subject.it.runs / self.trend.runs_between.max(1);
        let depth = self.subject.outline.place.as_ref().map_or(0, |it| it.depth + usize::from(it.is_header));
        caches::capacities(self.trend.site, depth).any(|it| entries <= it)
    }

    /// Whether a pool may have grown only because the host got ever further ahead of the device.
    fn may_be_in_flight(&self) -> bool {
        use Resource::*;
        matches!(self.resource, DeviceBytes | PinnedBytes | PooledBytes | Event) && self.subject.outruns_device()
    }

    /// Whether it is pinned tensors that the loop fills from the device. No trace shows whether the host reads them.
    fn takes_results(&self) -> bool {
        let read_back = self.subject.it.track(Action::Readback).map_or(0, |it| it.bytes.total / self.subject.it.runs);
        // Their sizes are rounded up to a power of two.
        self.resource == Resource::PinnedBytes
            && self.trend.site.is_in_allocator()
            && read_back >= self.trend.per_run / 2
    }

    /// A benchmark keeps a pair of events for each run, and destroys them once it has read the times. A loop with no
    /// kernel may only be making buffers or handles for later.
    fn is_given_back(&self) -> bool {
        let ((first, last), at_exit) = (self.trend.levels, self.subject.process.usage.holdings.level(self.resource));
        let has_no_kernel = self.subject.it.kind == LoopKind::Allocating;
        // A framework makes its hundreds of streams at once, whenever it first needs one.
        let is_batch =
            self.subject.process.loops.main().is_none_or(|main| self.subject.it.first_run.0 >= main.last_third());
        has_no_kernel && is_batch && matches!(self.resource, Resource::Stream | Resource::Event | Resource::Module)
            || (has_no_kernel || self.resource == Resource::Event) && at_exit < first.midpoint(last)
    }

    /// Whether most of a loop's allocations are what leaks.
    pub(super) fn explains(&self, allocations: &per_run::Cause) -> bool {
        let is_same_site = allocations.site.is_none() || allocations.example().site.key() == self.trend.site.key();
        let is_from_driver = self.resource.is_memory() && self.resource != Resource::PooledBytes;
        let is_most = self.trend.per_run >= allocations.track.bytes.total / self.subject.it.runs / 2;
        let only_grows = self.subject.it.track(Action::Free).is_none();
        // Each graph has a pool of its own.
        let is_for_graphs = self.resource == Resource::ExecutableGraph && allocations.example().site.is_in_allocator();
        self.resource == Resource::Context || is_for_graphs || is_from_driver && (only_grows || is_same_site && is_most)
    }

    fn record(&self, findings: &mut Findings) {
        let (site, it) = (self.trend.site, self.subject.it);
        let launchable = self.subject.launchable().filter(|_| site.key().is_none()).map(|launchable| &launchable.name);
        let id = findings.record(site, it.runs, ((RULE.name, self.resource), launchable), || self.describe());
        // The site stands for every run's.
        let ranges = findings.get_mut(id).ranges.iter_mut().filter(|name| !it.ranges.contains(name));
        ranges.for_each(|name| name.truncate(cuvet_replay::range_names::stem(name).len()));
    }
}
