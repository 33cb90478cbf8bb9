//! Picks a typical run of each loop. Which launches are loops is known only at the end, so it samples all that could be.

use cuvet_analyzer::rows::{Process, Range, Task, Time, Work};
use cuvet_analyzer::{LoopReport, Options};
use rustc_hash::FxHashMap;
use std::rc::Rc;

const SAMPLED_RUNS: usize = 63;
/// How many threads, or kernels, of one name are followed.
const MOST_SOURCES: usize = 8;

pub struct Run {
    pub process: Rc<Process>,
    /// Counts from 1.
    pub number: u64,
    pub start: Time,
    pub end: Time,
    /// Of how many runs it has the median length.
    pub sampled: usize,
}

/// The launches of one kernel or graph, or the marked steps, of one thread.
struct Beat {
    process: Rc<Process>,
    /// The thread, and the kernel's handle.
    source: (u32, u64),
    latest: Option<Time>,
    runs: u64,
    /// Each run's number, start and end.
    sample: Vec<(u64, Time, Time)>,
}

impl Beat {
    fn add(&mut self, start: Time, end: Time) {
        self.runs += 1;
        let run = (self.runs, start, end.max(start));
        // Reservoir sampling, with the golden ratio in place of chance so that one trace always gives one page.
        let slot = (u128::from(self.runs.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(self.runs)) >> 64;
        if self.sample.len() < SAMPLED_RUNS {
            self.sample.push(run);
        } else if let Some(old) = self.sample.get_mut(slot as usize) {
            *old = run;
        }
    }
}

pub struct Beats {
    /// By the two words of [`LoopReport::name`].
    launches: FxHashMap<(&'static str, Option<Rc<str>>), Vec<Beat>>,
    steps: Vec<Beat>,
    loop_range: Option<String>,
    min_runs: u64,
}

impl Beats {
    pub fn new(options: &Options) -> Self {
        let (launches, steps) = Default::default();
        Self { launches, steps, loop_range: options.loop_range.clone(), min_runs: options.min_runs }
    }

    pub fn add_work(&mut self, work: &Work) {
        let Some(caller) = work.caller.as_ref().filter(|_| !work.in_graph) else { return };
        let (key, handle) = match &work.task {
            Task::Kernel { name, handle, .. } => (("kernel", name.clone()), *handle),
            Task::Graph { first_kernel, .. } => (("graph", first_kernel.clone()), 0),
            _ => return,
        };
        let beats = self.launches.entry(key).or_insert_with(|| Vec::with_capacity(1));
        if let Some(beat) = follow(beats, &work.process, (caller.thread, handle), self.min_runs)
            && let Some(earlier) = beat.latest.replace(caller.start)
        {
            beat.add(earlier, caller.start);
        }
    }

    pub fn add_range(&mut self, range: &Range) {
        if let Some(end) = range.end.filter(|_| range.marks_run(self.loop_range.as_deref()))
            && let Some(beat) = follow(&mut self.steps, &range.process, (range.thread, 0), self.min_runs)
        {
            beat.add(range.start, end);
        }
    }

    pub fn typical_run(&self, entry: &LoopReport) -> Option<Run> {
        let (kind, name) = entry.name.split_once(' ').map_or((&*entry.name, None), |(kind, name)| (kind, Some(name)));
        let beats = match ["kernel", "graph"].into_iter().find(|it| *it == kind) {
            Some(kind) => self.launches.get(&(kind, name.map(Rc::from)))?,
            None => &self.steps,
        };
        let beat = beats.iter().filter(|it| it.runs > 0).min_by_key(|it| (it.runs + 1).abs_diff(entry.runs))?;
        let mut sample = beat.sample.clone();
        sample.sort_unstable_by_key(|&(number, start, end)| (end - start, number));
        let (number, start, end) = sample[(sample.len() - 1) / 2];
        Some(Run { process: beat.process.clone(), number, start, end, sampled: sample.len() })
    }
}

/// When there is no room, a newcomer takes the place of a source that is no loop.
fn follow<'a>(
    beats: &'a mut Vec<Beat>,
    process: &Rc<Process>,
    source: (u32, u64),
    min_runs: u64,
) -> Option<&'a mut Beat> {
    if let Some(at) = beats.iter().position(|it| (it.process.id, it.source) == (process.id, source)) {
        return beats.get_mut(at);
    }
    if beats.len() == MOST_SOURCES {
        let (at, _) =
            beats.iter().enumerate().rev().min_by_key(|(_, it)| it.runs).filter(|(_, it)| it.runs + 1 < min_runs)?;
        beats.remove(at);
    }
    beats.push(Beat { process: process.clone(), source, latest: None, runs: 0, sample: Vec::new() });
    beats.last_mut()
}
