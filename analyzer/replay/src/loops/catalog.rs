//! Knows a loop again when it comes back, in a later epoch or a later window, and adds its runs to its statistics.

use super::events::{Event, What};
use super::runs::{Execution, RunSpan};
use super::search::SAMPLED_RUNS;
use super::sequence::{Context, Scratch, Sequence, Span};
use super::statistics::{Loop, LoopKind};
use crate::actions::Action;
use crate::objects::{LaunchableId, Launchables};
use crate::stacks::range_names::stem;
use crate::stacks::{Mark, Site};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::rc::Rc;

/// How many different bodies that have one site are remembered.
const BODIES_PER_SYMBOL: usize = 8;

/// What a typical run of a loop does.
#[derive(Default)]
pub struct Body {
    /// Each launch site, in order, with what it launches and how often.
    pub launches: Vec<(Site, LaunchableId, u64)>,
    /// The sites of all its events.
    pub sites: Vec<Site>,
    work_sites: FxHashSet<u32>,
}

/// One run of a loop.
pub struct Run {
    /// As [`Loop::number`].
    pub of: u32,
    /// From 1.
    pub number: u64,
    /// Those that made its calls, the one that began it first.
    pub threads: Vec<u32>,
    /// Its first and last call.
    pub calls: (u64, u64),
    pub start: u64,
    /// Unknown for the last run, which no other follows.
    pub end: Option<u64>,
}

/// Whose loop it is: a thread's or, with `None`, that of short threads together.
type Owner = Option<u32>;
/// The sites at which the host waits in nearly every run. Tests that differ in these are judged apart.
type Waits = BTreeSet<u32>;

#[derive(Default)]
pub struct Catalog {
    pub loops: Vec<Loop>,
    pub listed: Vec<Run>,
    pub main: Option<usize>,
    bodies: Vec<Rc<Body>>,
    bodies_by_symbol: FxHashMap<u32, Vec<usize>>,
    places: FxHashMap<(Owner, usize, Waits), usize>,
    /// By owner and body: the loop that took the latest run, and how many runs there have been.
    latest: FxHashMap<(Owner, usize), (usize, u64)>,
}

impl Catalog {
    /// Returns how many of the events it is done with. That is all, if the sequence `is_whole`.
    pub fn search(&mut self, events: Vec<&Event>, is_whole: bool, context: Context, scratch: &mut Scratch) -> usize {
        let mut sequence = Sequence::new(events, LoopKind::Step, context, scratch);
        let executions = sequence.executions();
        let done = if is_whole { sequence.events.len() } else { resume_point(&mut sequence, &executions) };
        let is_taken = self.add_all(&mut sequence, &executions, done);

        // A leak needs no kernel.
        let rest = Vec::from_iter((0..done).filter(|&at| !is_taken[at]).map(|at| sequence.events[at]));
        let mut rest = Sequence::new(rest, LoopKind::Allocating, context, scratch);
        let (mut executions, length) = (rest.executions(), rest.events.len());
        executions.iter_mut().for_each(|it| it.runs.truncate(if loads_data(&rest, it) { 0 } else { usize::MAX }));
        self.add_all(&mut rest, &executions, length);
        done
    }

    /// Adds the runs that begin before `done`, and returns which events they hold.
    fn add_all(&mut self, sequence: &mut Sequence, executions: &[Execution], done: usize) -> Vec<bool> {
        let (mut is_taken, mut bodies) = (vec![false; sequence.events.len()], Vec::new());
        executions.iter().for_each(|it| bodies.push(self.body_of(sequence, it)));
        let mut order = Vec::from_iter(executions.iter().zip(&bodies).filter(|(it, _)| !it.runs.is_empty()));
        order.sort_by_key(|(it, _)| it.runs[0].span.start);
        for (execution, &body) in order {
            let runs = &execution.runs[..execution.runs.partition_point(|run| run.span.start < done)];
            let next_start = execution.runs.get(runs.len()).map(|run| sequence.events[run.span.start].site.start);
            let all = &execution.runs;
            // The end of a window may have cut the last run short.
            let last = &all[all.len() - 1].span;
            let end = if last.start < done { last.end } else { last.start };
            let builds_data = sequence.is_used_later(all[all.len() / 3].span.start..end);
            let sample = Vec::from_iter(all.iter().take(SAMPLED_RUNS).map(|it| it.span.clone()));
            let objects = sequence.objects(&sample, sequence.events[sample[0].start].site.number);
            let may_be_one_pass = objects.may_be_layers() && !sequence.has_hand_off(&sample[0]);
            let mut segments = segments(sequence, runs).into_iter().peekable();
            while let Some((owner, runs)) = segments.next() {
                let place = self.place_of(sequence, (owner, body), runs);
                let it = &mut self.loops[place];
                it.unclear_repeats = it.unclear_repeats.or(execution.unclear_repeats);
                it.interrupts = it.interrupts.take().or(execution.interrupts.map(|at| self.bodies[bodies[at]].clone()));
                it.builds_data = builds_data.unwrap_or(it.builds_data);
                it.shares_memory |= !objects.are_independent();
                it.runs_per_visit = objects.runs_per_visit().or(it.runs_per_visit);
                it.may_be_one_pass = may_be_one_pass && (it.runs == 0 || it.may_be_one_pass);
                let then = segments.peek().map_or(next_start, |(_, next)| Some(start_of(sequence, &next[0])));
                for (index, run) in runs.iter().enumerate() {
                    let end = runs.get(index + 1).map(|next| start_of(sequence, next)).or(then);
                    self.add_run(sequence, run, ((owner, body), place), end, &mut is_taken[..done]);
                }
            }
        }
        is_taken
    }

    fn add_run(
        &mut self,
        sequence: &Sequence,
        run: &RunSpan,
        (key, place): ((Owner, usize), usize),
        end: Option<u64>,
        is_taken: &mut [bool],
    ) {
        let (it, first) = (&mut self.loops[place], sequence.events[run.span.start]);
        let (mut threads, mut last) = (Vec::new(), first);
        for position in run.own_spans().flatten() {
            let Some(is_taken) = is_taken.get_mut(position) else { break };
            (*is_taken, last) = (true, sequence.events[position]);
            it.add(last);
            if sequence.settings.lists_runs && !threads.contains(&last.site.origin.thread) {
                threads.push(last.site.origin.thread);
            }
        }
        if let Some(event) = sequence.events[run.extra()].iter().find(|it| it.is_launch() || it.holds_up_host()) {
            it.note_interruption(event);
        }
        if it.optimizer_in_this_run().is_some_and(|it| it.hits == 2 && it.runs.0 + 1 < it.runs.1) {
            let launches = run.own_spans().flat_map(|span| &sequence.events[span]).filter(|it| it.is_launch());
            it.launches_with_optimizer = launches.map(|it| it.site.clone()).collect();
        }
        // The next run of a short thread's loop is another thread's, and may have begun at any time.
        let end = end.filter(|_| !run.holds_loop() && key.0.is_some());
        it.end_run(end);
        let (latest, count) = self.latest.entry(key).or_default();
        (*latest, *count) = (place, *count + 1);
        if sequence.settings.lists_runs && it.kind == LoopKind::Step {
            let next = sequence.events.get(run.span.end).filter(|_| end.is_some()).map(|next| next.site.number - 1);
            let calls = (first.site.number, next.unwrap_or(0).max(last.site.number));
            self.listed.push(Run { of: it.number, number: *count, threads, calls, start: first.site.start, end });
        }
    }

    fn body_of(&mut self, sequence: &mut Sequence, execution: &Execution) -> usize {
        let work_sites: FxHashSet<_> = sequence.sites_in(execution.typical.clone()).collect();
        let recurrences = sequence.recurrences(&execution.typical);
        let is_same = |&&known: &&usize| {
            let known = &self.bodies[known];
            let [a, b] = [&known.sites[0], &sequence.events[execution.typical.start].site].map(Site::clone);
            3 * known.work_sites.intersection(&work_sites).count() >= 2 * known.work_sites.len().max(work_sites.len())
                && a.ranges().first().map(|it| stem(it)) == b.ranges().first().map(|it| stem(it))
        };
        if let Some(&known) = self.bodies_by_symbol.get(&execution.anchor).and_then(|it| it.iter().rfind(is_same)) {
            return known;
        }
        for it in &recurrences {
            let known = self.bodies_by_symbol.entry(it.symbol).or_default();
            known.drain(..known.len().saturating_sub(BODIES_PER_SYMBOL - 1));
            known.push(self.bodies.len());
        }
        let mut launches = IndexMap::<_, _, FxBuildHasher>::default();
        for event in &sequence.events[execution.typical.clone()] {
            if let What::Launch { launchable, .. } = event.what {
                let kernel = (event.symbol, event.site.has(Mark::Product).then_some(launchable));
                launches.entry(kernel).or_insert_with(|| (event.site.clone(), launchable, 0)).2 += 1;
            }
        }
        let sites = recurrences.iter().map(|it| sequence.events[it.first].site.clone()).collect();
        self.bodies.push(Rc::new(Body { launches: launches.into_values().collect(), sites, work_sites }));
        self.bodies.len() - 1
    }

    /// The loop that these runs are added to.
    fn place_of(&mut self, sequence: &Sequence, key: (Owner, usize), runs: &[RunSpan]) -> usize {
        let is_long = runs.len() >= sequence.settings.min_len().saturating_mul(2);
        if let Some(&(latest, _)) = self.latest.get(&key).filter(|_| !is_long) {
            return latest;
        }
        let mut hits = FxHashMap::<u32, (usize, usize)>::default();
        for (number, run) in (1..).zip(runs) {
            for position in run.span.clone().filter(|&at| !sequence.is_work(at) && sequence.events[at].holds_up_host())
            {
                let (count, latest) = hits.entry(sequence.symbols[position]).or_default();
                *count += usize::from(std::mem::replace(latest, number) != number);
            }
        }
        let waits = hits.into_iter().filter(|(_, (count, _))| 10 * (count + 1) >= 9 * runs.len()).map(|(it, _)| it);
        *self.places.entry((key.0, key.1, waits.collect())).or_insert_with(|| {
            self.loops.push(Loop::new(self.loops.len() as u32 + 1, sequence.kind, key.0, self.bodies[key.1].clone()));
            self.loops.len() - 1
        })
    }

    /// Tells each thread's start-up from its work.
    pub fn end(&mut self, launchables: &Launchables) {
        self.loops.iter_mut().for_each(Loop::end);
        let steps = (0..self.loops.len()).filter(|&index| self.loops[index].kind == LoopKind::Step);
        self.main = steps.max_by_key(|&index| self.loops[index].launches.total);
        // By thread: all its loops' launches, and the launches and first run of the one with the most.
        let mut threads = FxHashMap::<Owner, (u64, (u64, (u64, u64)))>::default();
        for it in self.loops.iter().filter(|it| it.kind == LoopKind::Step) {
            let (all, main) = threads.entry(it.thread).or_default();
            (*all, *main) = (*all + it.launches.total, (it.launches.total, it.first_run).max(*main));
        }
        // By handle: the first call of the latest loop that launches the graph.
        let mut replays = FxHashMap::<u64, u64>::default();
        for it in &self.loops {
            for graph in it.body.launches.iter().map(|it| &launchables[it.1]).filter(|it| it.graph_kernels.is_some()) {
                let start = replays.entry(graph.handle).or_default();
                *start = it.first_run.0.max(*start);
            }
        }
        for it in &mut self.loops {
            it.is_start_up = it.captures(|graph| replays.get(&graph).is_some_and(|&start| start > it.last_call));
            let Some(&(all, (_, (start, end)))) = threads.get(&it.thread) else { continue };
            // Libraries tune their kernels in the first step, however short the rest of the run is.
            let is_in_first_run = it.first_run.0 > start;
            it.is_start_up |=
                it.last_call <= end && it.first_run.0 != start && (is_in_first_run || 50 * it.launches.total < all);
            it.is_start_up |= it.body.sites.iter().all(|it| it.has(Mark::Autotuner));
            let sites = || it.body.launches.iter().map(|(site, ..)| site);
            let runs_a_model = sites().any(|site| site.has(Mark::Product) || site.is_in_backward());
            it.is_start_up |= sites().any(|site| site.has(Mark::Initializer)) && !runs_a_model && !it.shares_memory;
        }
    }
}

fn start_of(sequence: &Sequence, run: &RunSpan) -> u64 {
    sequence.events[run.span.start].site.start
}

/// Where the next window's search begins: at the start of a run, with enough after it to be known as a loop again.
fn resume_point(sequence: &mut Sequence, executions: &[Execution]) -> usize {
    let length = sequence.events.len();
    let point = length / 4 * 3;
    let spans_point = |it: &&Execution| it.runs[0].span.start < point && point < it.runs[it.runs.len() - 1].span.end;
    let Some(Execution { runs, anchor, .. }) = executions.iter().rfind(spans_point) else { return point };
    sequence.scratch.anchors.insert(*anchor);
    let index = runs.partition_point(|run| run.span.start < point);
    let start = runs[index.min(runs.len().saturating_sub(sequence.settings.min_len() + 1))].span.start;
    if start >= length / 8 { start } else { runs[runs.len() - 1].span.start.max(length / 8) }
}

/// Splits runs by thread, and where the program sets up anew, as it does between two tests with the same stack.
fn segments<'a>(sequence: &Sequence, runs: &'a [RunSpan]) -> Vec<(Owner, &'a [RunSpan])> {
    let (min_runs, mut found) = (sequence.settings.min_len(), Vec::<(Owner, Span)>::new());
    let thread = |run: &RunSpan| sequence.events[run.span.start].thread;
    let sets_up = |run: &RunSpan| {
        let mut extra = sequence.events[run.extra()].iter();
        run.holds_loop() || extra.any(|it| matches!(it.action(), Some(Action::Upload | Action::Allocation)))
    };
    let is_one_thread = runs.iter().all(|run| thread(run) == thread(&runs[0]));
    let mut start = 0;
    for of_thread in runs.chunk_by(|a, b| thread(a) == thread(b)) {
        let owner = (is_one_thread || of_thread.len() >= min_runs).then(|| thread(&of_thread[0]));
        for part in of_thread.chunk_by(|run, _| !sets_up(run)) {
            let is_short = |length: usize| length < min_runs.saturating_mul(2);
            match found.last_mut() {
                Some((known, span)) if *known == owner && (is_short(span.len()) || is_short(part.len())) => {
                    span.end += part.len();
                }
                _ => found.push((owner, start..start + part.len())),
            }
            start += part.len();
        }
    }
    found.into_iter().map(|(owner, span)| (owner, &runs[span])).collect()
}

/// Whether a loop of allocations builds something: it launches kernels on them as a forward pass does, uploads
/// things of many sizes as loading a model does, or they are used after it.
fn loads_data(sequence: &Sequence, execution: &Execution) -> bool {
    let runs = &execution.runs;
    let span = runs[0].span.start..runs[runs.len() - 1].span.end;
    let events = &sequence.events[span.clone()];
    let upload_size = |event: &&Event| match &event.what {
        What::Action(Action::Upload, it) => Some(it.bytes),
        _ => None,
    };
    events.iter().filter(|it| it.is_launch()).count() >= runs.len()
        || events.iter().filter_map(upload_size).collect::<FxHashSet<_>>().len() > 2
        || sequence.is_used_later(span) == Some(true)
}
