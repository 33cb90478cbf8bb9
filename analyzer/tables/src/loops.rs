//! The table of loops: what replay found in each run, and how long a run took the host.

use crate::columns::kernel;
use crate::record::Value;
use crate::stats::{HOST_TIMES, Subject, Table, times};
use cuvet_analyzer::rows::{Row, Task, Time};
use cuvet_analyzer::{LoopReport, Options, Report, Residency};
use rustc_hash::FxHashMap;

const FIGURES: [&str; 10] = [
    "runs",
    "launches_per_run",
    "kernels_per_run",
    "uploads_per_run",
    "upload_bytes_per_run",
    "readbacks_per_run",
    "readback_bytes_per_run",
    "allocations_per_run",
    "allocated_bytes_per_run",
    "waits_per_run",
];

/// The launches of one kernel or graph.
#[derive(Default)]
struct Beat {
    /// By process and thread.
    latest: FxHashMap<(u64, u32), Time>,
    spans: Vec<u64>,
}

/// Which of them are loops is known only at the end, so it times all that could be.
pub struct Loops {
    /// By the name that a loop would have.
    beats: FxHashMap<String, Beat>,
    steps: Vec<u64>,
    loop_range: Option<String>,
    name: String,
}

impl Loops {
    pub fn new(options: &Options) -> Self {
        let (beats, steps, name) = Default::default();
        Self { beats, steps, loop_range: options.loop_range.clone(), name }
    }

    pub fn add(&mut self, row: Row) {
        match row {
            Row::Work(work) if !work.in_graph => {
                let (kind, Some(caller)) = (&work.task, &work.caller) else { return };
                let kind = match kind {
                    Task::Kernel { .. } => "kernel",
                    Task::Graph { .. } => "graph",
                    _ => return,
                };
                // Kernels with no name cannot be told apart.
                let Some(name) = kernel(&work.task) else { return };
                self.name.clear();
                self.name.extend([kind, " ", name]);
                let beat = match self.beats.get_mut(&self.name) {
                    Some(beat) => beat,
                    None => self.beats.entry(self.name.clone()).or_default(),
                };
                let earlier = beat.latest.insert((work.process.id, caller.thread), caller.start);
                beat.spans.extend(earlier.map(|earlier| caller.start.saturating_sub(earlier)));
            }
            Row::Range(range) if range.marks_run(self.loop_range.as_deref()) => {
                self.steps.extend(range.end.map(|end| end - range.start));
            }
            _ => {}
        }
    }

    pub fn finish(mut self, report: &Report) -> Table {
        let row = |entry: &LoopReport| {
            let spans = match entry.name.starts_with("step") {
                true => self.steps.clone(),
                false => self.beats.remove(&entry.name).unwrap_or_default().spans,
            };
            let verdict = match entry.verdict {
                Residency::Resident => "resident",
                Residency::Unknown => "unknown",
                Residency::NotResident => "not_resident",
            };
            let run = &entry.per_run;
            let [uploads, readbacks] = [run.uploads, run.readbacks].map(|it| [Some(it.count), Some(it.bytes)]);
            let launches = [entry.runs, run.launches, run.kernels].map(Some);
            let rest = [Some(run.allocations.count), run.allocations.bytes, Some(run.waits)];
            let figures = launches.into_iter().chain(uploads).chain(readbacks).chain(rest).map(Value::of);
            let keys = [Value::Text(entry.name.clone().into()), Value::Text(verdict.into())];
            keys.into_iter().chain(figures).chain(times(spans)).collect()
        };
        let columns = ["loop", "verdict"].into_iter().chain(FIGURES).chain(HOST_TIMES).collect();
        Table { name: Subject::Loops.name(), columns, keys: 2, rows: Some(report.loops.iter().map(row).collect()) }
    }
}
