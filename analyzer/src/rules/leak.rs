use super::findings::{Findings, finding};
use super::per_run::Cause;
use crate::replay::{Process, RESOURCES, Resource, Rhythm, RunnerId, Site};
use crate::{Finding, Options, words};
use serde_json::json;

rule! {
    /// Memory or handles grow with every turn of a loop.
    ///
    /// ## What it finds
    ///
    /// A process holds more device memory, pinned memory, contexts, graphs, executable graphs, modules, streams or
    /// events after a run than before it, in at least 90% of a loop's runs (`--per-run-percent`) and in the last one,
    /// and does not give them back while the loop lasts. Graphs of the same kernels are one loop, even if each is
    /// launched only once.
    ///
    /// Warm-up grows too. So the loop needs twice `--min-runs` runs, 8 by default, and must last into the last quarter
    /// of the process's launches. Of marked steps, 4 are enough.
    ///
    /// It is silent about a cache or pool that grows and levels off, and about events that the program destroys after
    /// the loop, as a benchmark does. What is merely left at exit is a figure in the summary. Behind a caching
    /// allocator, a leak shows only if it takes a new block from the driver in nearly every run, or if the allocator
    /// declares its regions through NVTX: those are counted too.
    ///
    /// ## Why it matters
    ///
    /// A short test passes and a long job runs out of memory. Graphs, modules and contexts hold memory inside the
    /// driver, so they can exhaust the device while the allocated bytes stay flat.
    ///
    /// ## Example
    ///
    /// ```c
    /// for (int token = 0; token < tokens; token++) {
    ///     cuGraphInstantiate(&exec, graph, 0);
    ///     cuGraphLaunch(exec, stream);
    /// }
    /// ```
    ///
    /// ## Fix
    ///
    /// Make the object once, or release it in the run that made it.
    ///
    /// ```c
    /// cuGraphInstantiate(&exec, graph, 0);
    /// for (int token = 0; token < tokens; token++)
    ///     cuGraphLaunch(exec, stream);
    /// cuGraphExecDestroy(exec);
    /// ```
    pub const LEAK = "leak", Warn;
}

pub struct Leak<'a> {
    resource: Resource,
    /// `None` for marked steps.
    runner: Option<RunnerId>,
    rhythm: &'a Rhythm,
    per_run: u64,
    /// A call that made some of it.
    site: &'a Site,
}

pub fn find<'a>(process: &'a Process, options: &Options) -> Vec<Leak<'a>> {
    let mut loops = Vec::new();
    if let Some(steps) = process.usage.steps.as_ref().filter(|steps| steps.launches >= options.min_runs) {
        loops.push((None, steps));
    } else {
        for (_, thread) in process.usage.threads() {
            let rhythms = thread.rhythms(options.min_runs.saturating_mul(2)).into_iter();
            let lasting = rhythms.filter(|(_, it)| 4 * (it.last.launches + 1) >= 3 * process.runs.launches());
            loops.extend(lasting.map(|(runner, rhythm)| (Some(runner), rhythm)));
        }
        loops.sort_by_key(|(_, rhythm)| u64::MAX - rhythm.launches);
    }
    let in_any_loop = |resource| loops.iter().find_map(|&of| Leak::of(process, resource, of, options));
    let mut leaks: Vec<_> = RESOURCES.into_iter().filter_map(in_any_loop).collect();
    let has = |resource| leaks.iter().any(|leak| leak.resource == resource);
    // What an object was made from, or owns, is part of its leak.
    let (contexts, executables) = (has(Resource::Context), has(Resource::ExecutableGraph));
    let has_growing_pool = has(Resource::DeviceBytes) || has(Resource::PinnedBytes);
    leaks.retain(|leak| match leak.resource {
        Resource::Context => true,
        Resource::Graph => !contexts && !executables,
        Resource::PooledBytes => !contexts && !has_growing_pool,
        _ => !contexts,
    });
    leaks
}

impl<'a> Leak<'a> {
    fn of(
        process: &'a Process,
        resource: Resource,
        (runner, rhythm): (Option<RunnerId>, &'a Rhythm),
        options: &Options,
    ) -> Option<Self> {
        let per_run = rhythm.growth(resource, options.per_run_percent);
        let [second, before_last, last] =
            [&rhythm.second, &rhythm.before_last, &rhythm.last].map(|it| it.level(resource));
        let expected = u128::from(per_run) * u128::from(rhythm.spans().saturating_sub(1));
        let is_kept = u128::from(last.saturating_sub(second)) * 100 >= expected * u128::from(options.per_run_percent);
        if per_run == 0 || last <= before_last || !is_kept {
            return None;
        }
        let survivor = process.usage.holdings.survivor(resource, rhythm.before_last.call, rhythm.last.call);
        // A benchmark keeps a pair of events for each run, and destroys them once it has read the times.
        if resource == Resource::Event && survivor.is_none_or(|event| event.released.is_some()) {
            return None;
        }
        let made_in_loop = survivor.map(|it| &it.made).filter(|made| made.number > rhythm.first.call);
        Some(Self { resource, runner, rhythm, per_run, site: made_in_loop.unwrap_or(&rhythm.site) })
    }

    fn is_memory(&self) -> bool {
        matches!(self.resource, Resource::DeviceBytes | Resource::PinnedBytes | Resource::PooledBytes)
    }

    /// Whether most of a loop's allocations are what leaks.
    pub(super) fn explains(&self, allocations: &Cause) -> bool {
        let (from, to) = allocations.run.call_range;
        let is_same_loop = from < self.rhythm.last.call && self.rhythm.first.call < to;
        let is_same_site = allocations.site.is_none_or(|key| self.site.key() == Some(key));
        let is_from_driver = matches!(self.resource, Resource::DeviceBytes | Resource::PinnedBytes);
        let is_most = is_from_driver && self.per_run >= allocations.figures.bytes_per_run / 2;
        is_same_loop && (self.resource == Resource::Context || is_same_site && is_most)
    }

    pub fn record(&self, process: &Process, findings: &mut Findings) {
        let runner = self.runner.filter(|_| self.site.key().is_none()).map(|runner| &process.runners[runner].name);
        let cause = ((LEAK.name, self.resource), (self.site.key(), runner));
        let id = findings.record(self.site, self.rhythm.launches, cause, || self.describe(process));
        // The site stands for every run's.
        let ranges = findings.get_mut(id).ranges.iter_mut().filter(|it| !self.rhythm.ranges.contains(it));
        ranges.for_each(|name| name.truncate(crate::range_names::stem(name).len()));
    }

    fn describe(&self, process: &Process) -> Finding {
        let (key, noun, release) = match self.resource {
            Resource::DeviceBytes => ("device-memory", "device memory", "free"),
            Resource::PinnedBytes => ("pinned-memory", "pinned memory", "free"),
            Resource::PooledBytes => ("pool-regions", "memory taken from pools", "give back"),
            Resource::Context => ("contexts", "context", "destroy"),
            Resource::ExecutableGraph => ("executable-graphs", "executable graph", "destroy"),
            Resource::Graph => ("graphs", "graph", "destroy"),
            Resource::Module => ("modules", "module", "unload"),
            Resource::Stream => ("streams", "stream", "destroy"),
            Resource::Event => ("events", "event", "destroy"),
        };
        let amount = |number| if self.is_memory() { words::size(number) } else { words::count(number, noun) };
        let runner = self.runner.map(|runner| &process.runners[runner]);
        let (turn, of) = runner.map_or(("step", String::new()), |it| ("run", format!(" of {}", words::runner(it))));
        let subject = if self.is_memory() { format!("{noun} grows") } else { format!("{noun}s pile up") };
        let [first, last] = [&self.rhythm.first, &self.rhythm.last].map(|it| it.level(self.resource));
        let runs = self.rhythm.launches;
        let notes = vec![
            format!("{runs} {turn}s, with {} more after each", amount(self.per_run)),
            format!("the process held {} at the first {turn} and {} at the last", amount(first), amount(last)),
        ];
        let help =
            format!("{release} what each {turn} makes once it is no longer needed, or make it once and reuse it");
        let details = json!({
            "resource": key, "growth_per_run": self.per_run, "at_first_run": first, "at_last_run": last, "runs": runs,
            "kernel": runner.and_then(words::kernel_name), "graph": runner.is_some_and(|it| it.graph_kernels.is_some()),
        });
        finding(&LEAK, self.site, format!("{subject} with every {turn}{of}"), notes, &help, details)
    }
}
