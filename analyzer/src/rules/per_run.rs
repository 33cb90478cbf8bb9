//! Decides in which loops a pattern is per run, and words what all such findings say.

use super::findings::Findings;
use super::stretches::{Stretches, overlap};
use crate::replay::{Beat, Figures, Loop, Occurrence, Pattern, Process, Scope};
use crate::{Finding, Options, Rule, words};
use serde_json::{Value, json};

/// The most loops that are reported for one thread.
const LOOP_LIMIT: usize = 256;

/// A loop that has the pattern, and one around it.
pub struct Cause<'a> {
    pub beat: Beat,
    pub run: &'a Loop,
    pub example: &'a Occurrence,
    pub figures: Figures,
    /// The call site, if the pattern is per run by that site alone.
    pub site: Option<u64>,
    /// Its figures are one thread's, and other threads launch too.
    is_one_of_several_threads: bool,
    outer: Option<(Beat, &'a Loop)>,
    scope: &'a Scope,
}

/// Whether warm-up, such as a library's search for an algorithm, can show the pattern too.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    AnyLoop,
    /// Twice the runs, unless they are marked, and lasting into the last quarter of the process's launches.
    LastingLoop,
}

/// The loops of each thread that have the pattern: by call site or, if no site has it alone, from all sites together.
pub fn causes<'a>(process: &'a Process, pattern: Pattern, demand: Demand, options: &Options) -> Vec<Cause<'a>> {
    let mut found = Vec::new();
    for (thread, launches, track) in process.runs.tracks(pattern) {
        // A thread that only watches the steps does not hold them up.
        let steps = process.runs.steps();
        if has_steps(process, options) && !(steps.thread == Some(thread) || launches >= steps.count) {
            continue;
        }
        let before = found.len();
        for (site, scope) in &track.sites {
            found.extend(causes_in(process, scope, demand, options).into_iter().map(|it| Cause { site: *site, ..it }));
        }
        if found.len() == before {
            found.extend(causes_in(process, &track.all, demand, options));
        }
        found[before..].iter_mut().for_each(|it| it.is_one_of_several_threads = launches < process.runs.launches());
    }
    found
}

/// Whether the program marks enough steps for them alone to define its loop.
fn has_steps(process: &Process, options: &Options) -> bool {
    process.runs.steps().count >= options.min_runs
}

/// Of the loops with the pattern, those whose occurrences more frequent ones do not account for.
pub fn causes_in<'a>(process: &Process, scope: &'a Scope, demand: Demand, options: &Options) -> Vec<Cause<'a>> {
    let is_lasting = |run: &Loop| {
        run.launches >= options.min_runs.saturating_mul(2) && 4 * run.last_hit_launch >= 3 * process.runs.launches()
    };
    let is_per_run = |beat: Beat, run: &Loop| {
        (beat == Beat::Step) == has_steps(process, options)
            && run.launches >= options.min_runs
            && run.hits * 100 >= (run.launches - 1) * u64::from(options.per_run_percent)
            && (demand == Demand::AnyLoop || beat == Beat::Step || is_lasting(run))
    };
    let mut loops: Vec<_> = scope.loops().filter(|(beat, run)| is_per_run(*beat, run)).collect();
    loops.sort_unstable_by_key(|(beat, run)| (u64::MAX - run.hits, run.call_range.0, *beat));
    let mut causes: Vec<Cause> = Vec::new();
    for (beat, run) in loops {
        let Some(example) = &run.example else { continue };
        let share = |cause: &Cause| {
            let (theirs, common) = (cause.run.count_range, overlap(cause.run.count_range, run.count_range));
            cause.run.own.count as f64 * common as f64 / (theirs.1 - theirs.0).max(1) as f64
        };
        let unexplained = (run.count_range.1 - run.count_range.0) as f64 - causes.iter().map(share).sum::<f64>();
        if 2.0 * unexplained > run.own.count as f64 {
            if causes.len() < LOOP_LIMIT {
                causes.push(Cause {
                    beat,
                    run,
                    example,
                    figures: scope.figures(run),
                    site: None,
                    is_one_of_several_threads: false,
                    outer: None,
                    scope,
                });
            }
        } else if let Some(inner) = causes.iter_mut().max_by(|a, b| share(a).total_cmp(&share(b)))
            && inner.outer.is_none()
            && 2 * run.launches <= inner.run.launches
        {
            inner.outer = Some((beat, run));
        }
    }
    causes
}

/// By the calls that their loops span.
pub fn by_time(causes: Vec<Cause<'_>>) -> Stretches<Cause<'_>> {
    causes.into_iter().map(|cause| (cause.run.call_range, cause)).collect()
}

impl Cause<'_> {
    /// Whether the two loops ran at the same time.
    pub fn overlaps(&self, other: &Cause) -> bool {
        overlap(self.run.call_range, other.run.call_range) > 0
    }

    /// One finding a call site or, where that is unknown, a loop.
    pub fn record(&self, rule: &Rule, process: &Process, findings: &mut Findings, describe: impl FnOnce() -> Finding) {
        let runner = match self.beat {
            Beat::Runner(runner) if self.site.is_none() => Some(&process.runners[runner]),
            _ => None,
        };
        let runner = runner.map(|it| (&it.name, it.graph_kernels, it.name.is_none().then_some(it.handle)));
        let id =
            findings.record(&self.example.site, self.figures.total.count, (rule.name, (self.site, runner)), describe);
        crate::range_names::narrow(&mut findings.get_mut(id).ranges, &self.run.ranges);
    }

    /// Such as "every run of kernel `step`".
    pub fn when(&self, process: &Process) -> String {
        let Loop { hits, launches, .. } = *self.run;
        let (every, noun) = (hits == launches - 1, self.noun());
        let share = match () {
            _ if every => format!("every {noun}"),
            _ if hits * 2 < launches => format!("some {noun}s"),
            _ => format!("most {noun}s"),
        };
        match (self.beat, &process.runs.steps().range) {
            (Beat::Runner(runner), _) => format!("{share} of {}", words::runner(&process.runners[runner])),
            (Beat::Step, Some(range)) => format!("{share} marked by the range `{range}`"),
            (Beat::Step, None) => format!("{share} marked by the profiler"),
        }
    }

    fn noun(&self) -> &'static str {
        if self.beat == Beat::Step { "step" } else { "run" }
    }

    /// `each` is what a run holds, such as "2 copies and 8 B".
    pub fn runs_note(&self, each: &str) -> String {
        let (runs, noun) = (self.run.launches, self.noun());
        let launches = words::count(self.figures.launches_per_run, "launch");
        let whose = if self.is_one_of_several_threads { " by this thread" } else { "" };
        format!("{runs} {noun}s, with {each} a {noun}, and {launches}{whose} from one {noun} to the next")
    }

    fn wait_share(&self) -> Option<f64> {
        let Figures { total, nanos, .. } = self.figures;
        (nanos > 0).then(|| (total.wait_nanos as f64 / nanos as f64).min(1.0))
    }

    pub fn wait_note(&self) -> String {
        let waited = format!("the host waited {}", words::time(self.figures.total.wait_nanos));
        match self.wait_share().map(|share| 100.0 * share) {
            Some(percent @ 1.0..) => format!("{waited}, {percent:.0}% of the loop's time"),
            Some(_) => format!("{waited}, under 1% of the loop's time"),
            None => waited,
        }
    }

    /// Adds what is known of the loop and of one around it. `noun` is what occurs, and `key` its count's name.
    pub fn complete(&self, process: &Process, (noun, key): (&str, &str), mut finding: Finding) -> Finding {
        let runner_of = |beat| match beat {
            Beat::Runner(runner) => Some(&process.runners[runner]),
            Beat::Step => None,
        };
        let runner = runner_of(self.beat);
        let is_graph = runner.is_some_and(|it| it.graph_kernels.is_some());
        let kind = runner.map_or("steps", |_| if is_graph { "graph" } else { "kernel" });
        let Value::Object(common) = json!({
            "loop": kind, "kernel": runner.and_then(words::kernel_name), "symbol": runner.and_then(|it| it.name.as_deref()),
            "graph": is_graph, "runs": self.run.launches, key: self.figures.count_per_run,
            "wait_ns": self.figures.total.wait_nanos, "loop_ns": self.figures.nanos, "wait_share": self.wait_share(),
        }) else {
            return finding;
        };
        common.into_iter().for_each(|(key, value)| finding.details[key] = value);
        if let Some((runner, run)) = self.outer.and_then(|(beat, run)| Some((runner_of(beat)?, run))) {
            let (count, runs) = (self.scope.figures(run).count_per_run, run.launches);
            let (each, name) = (words::count(count, noun), words::runner(runner));
            finding.notes.push(format!("that is {each} in each of the {runs} runs of {name}"));
            finding.details["outer_loop"] = json!({"kernel": words::kernel_name(runner), "runs": runs, key: count});
        }
        finding
    }
}
