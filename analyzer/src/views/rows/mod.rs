//! A trace as rows, for tables and timelines: what replay made of each call, with names in place of handles.
//!
//! ```
//! use cuvet_analyzer::Options;
//! use cuvet_analyzer::rows::{Row, Rows};
//! use cuvet_traces::{Call, Event, Op, Origin};
//!
//! let mut functions = Vec::new();
//! let mut visit = |row: Row| {
//!     if let Row::Call(call) = row {
//!         functions.push(call.caller.function.to_string());
//!     }
//! };
//! let mut rows = Rows::new(Options::default());
//! let call = Call { function: "cuInit", start: 0, duration: 1, code: 0, stack: 0, op: Op::None };
//! rows.feed(Origin::default(), &Event::Call(call), &mut visit);
//! assert_eq!(rows.finish(&mut visit).report.summary.calls, 1);
//! assert_eq!(functions, ["cuInit"]);
//! ```

mod memory;
mod model;
mod names;
mod peaks;
mod pending;
mod readings;
mod runs;

pub use crate::report::loops::LoopId;
pub use cuvet_replay::{Direction, Geometry};
pub use model::{Call, Caller, Change, Execution, Memory, Migration, Process, Range, Row, Site, Task, Time, Work};
pub use model::{KernelPlace, Launch, Reading, ReadingKind};
pub use peaks::{Holder, Peak};
pub use runs::{InRun, Run, RunIndex};

use crate::{Analyzer, Options, Report};
use cuvet_replay::Submitted;
use cuvet_traces::{Aspect, Event, Fact, Location, Node, Op, Origin};
use names::{Names, ProcessNames};
use pending::Pending;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// Takes the events of one or more traces, and hands out rows. Its memory does not grow with the number of calls.
///
/// Calls come in the trace's order, each followed by its memory rows, and a range when it ends. Work comes in the
/// order of its submission but some time after it, so that it can carry its device time. Runs come later still. For calls
/// that know their runs, read the traces again, with [`Rows::with_runs`].
pub struct Rows {
    analyzer: Analyzer,
    names: Names,
    processes: BTreeMap<u32, ProcessNames>,
    pending: Pending,
    /// The processes whose latest call was outside the judged part of the trace.
    outside: BTreeSet<u32>,
    lacks_results: bool,
    has_readings: bool,
    submitted: u64,
    unmatched_executions: u64,
    /// How many calls `--gpu-times` could not time, by the reason.
    untimed: BTreeMap<String, u64>,
}

/// What is known once the last row is out.
#[non_exhaustive]
pub struct Outcome {
    pub report: Report,
    /// What the rows leave out, as sentences for the user.
    pub omissions: Vec<String>,
    /// One for each device, and each host's pinned memory, in each trace.
    pub peaks: Vec<Peak>,
}

impl Rows {
    pub fn new(options: Options) -> Self {
        let mut analyzer = Analyzer::new(options);
        analyzer.replay.keep_journal();
        let (names, processes, pending, outside, untimed) = Default::default();
        Self {
            analyzer,
            names,
            processes,
            pending,
            outside,
            lacks_results: false,
            has_readings: false,
            submitted: 0,
            unmatched_executions: 0,
            untimed,
        }
    }

    /// For a second reading of the same traces with the same options. The first gave `runs` and `report`.
    pub fn with_runs(mut self, mut runs: RunIndex, report: &Report) -> Self {
        runs.name_loops(report);
        self.names.runs = runs;
        self
    }

    /// Also hands out what `--instrument` logged, which can be many rows for each launch.
    pub fn with_readings(self) -> Self {
        Self { has_readings: true, ..self }
    }

    pub fn feed(&mut self, origin: Origin, event: &Event, visit: &mut dyn FnMut(Row)) {
        self.analyzer.feed(origin, event);
        self.hand_out_runs(origin.process, visit);
        match event {
            Event::Call(call) => self.call(origin, call, visit),
            Event::Fact(fact) => self.fact(origin, fact, visit),
            _ => {}
        }
        // What is left is the memory of a process that has ended, which no call freed.
        self.analyzer.replay.ledger.journal.iter_mut().for_each(Vec::clear);
    }

    /// Says that the events from here on are another trace's.
    pub fn next_trace(&mut self, visit: &mut dyn FnMut(Row)) {
        self.end_trace(visit);
        self.analyzer.next_trace();
        self.analyzer.replay.keep_journal();
        self.names.finished_traces += 1;
        self.lacks_results = false;
        self.outside.clear();
    }

    fn hand_out_runs(&mut self, process: u32, visit: &mut dyn FnMut(Row)) {
        for (number, run) in self.analyzer.replay.take_runs(process) {
            let Some(process) = self.processes.get(&number).map(|it| it.process.clone()) else { continue };
            let cuvet_replay::Run { of, number, threads, calls, start, end } = run;
            let of = LoopId((process.trace, process.number, of));
            visit(Row::Run(&Run { process, of, number, threads, calls, start, end }));
        }
    }

    fn end_trace(&mut self, visit: &mut dyn FnMut(Row)) {
        self.pending.release(0, visit);
        self.analyzer.replay.end_processes(&mut self.analyzer.rules);
        self.hand_out_runs(0, visit);
        std::mem::take(&mut self.processes).into_values().for_each(|process| process.end(visit));
    }

    pub fn finish(mut self, visit: &mut dyn FnMut(Row)) -> Outcome {
        self.end_trace(visit);
        let totals = &self.analyzer.replay.totals;
        let lacks_work = totals.lacks.iter().filter(|(aspect, _)| *aspect == Aspect::Work);
        let mut omissions: Vec<String> = lacks_work.map(|(_, reason)| reason.clone()).collect();
        if totals.uncertain_graph_launches > 0 {
            let launches = crate::words::count(totals.uncertain_graph_launches, "graph launch");
            omissions.push(format!("part of the work in {launches} is unknown"));
        }
        if self.unmatched_executions > 0 {
            let times = crate::words::count(self.unmatched_executions, "device time");
            omissions.push(format!("{times} could not be matched to a call"));
        }
        for (why, &calls) in &self.untimed {
            omissions.push(format!("the work of {} has no device time: {why}", crate::words::count(calls, "call")));
        }
        let peaks = self.analyzer.replay.ledger.accounts.iter().map(|account| Peak::of(account, totals)).collect();
        let report = self.analyzer.finish();
        omissions.extend(report.instrumentation.iter().filter(|_| self.has_readings).flat_map(readings::omissions));
        Outcome { report, omissions, peaks }
    }

    fn call(&mut self, origin: Origin, call: &cuvet_traces::Call, visit: &mut dyn FnMut(Row)) {
        let replay = &mut self.analyzer.replay;
        let submitted = replay.extras.journal.replace(Vec::new()).unwrap_or_default();
        let bookings = replay.ledger.journal.replace(Vec::new()).unwrap_or_default();
        let Some(state) = replay.process(origin.process) else { return };
        let visit: &mut dyn FnMut(Row) = if state.window.is_outside { &mut |_| {} } else { visit };
        let process =
            self.processes.entry(origin.process).or_insert_with(|| ProcessNames::new(origin, "", &[], &mut self.names));
        if state.window.is_outside {
            self.outside.insert(origin.process);
        } else if self.outside.remove(&origin.process) {
            memory::of_earlier_calls(process, (state, &replay.ledger), (origin, call.start), &bookings, visit);
        }
        let caller = process.caller(origin, call, state, &mut self.names);
        let stream = stream_of(&call.op);
        let device = state.device_for(origin.thread, stream);
        let (has_result, first) = (!self.lacks_results, self.submitted + 1);
        let work = first..first + submitted.len() as u64;
        let stalled_since = state.waits.latest_stall.filter(|(call, _)| *call == caller.call).map(|(_, since)| since);
        let row = Call { caller: caller.clone(), stream, device, recorded: call, has_result, work, stalled_since };
        visit(Row::Call(&row));
        memory::of_call(process, state, (&caller, call), bookings, visit);

        let (is_graph_launch, is_alone) = (matches!(call.op, Op::GraphLaunch { .. }), submitted.len() == 1);
        for (own_stream, work) in submitted {
            let is_graph = matches!(work, Submitted::Graph { .. });
            let in_graph = is_graph_launch && !is_graph;
            let stream = stream.filter(|_| in_graph).unwrap_or(plain_stream(own_stream));
            let launch = if let Submitted::Kernel { launch, .. } = work { launch } else { None };
            self.submitted += 1;
            self.pending.push(Work {
                id: Some(self.submitted),
                process: caller.process.clone(),
                caller: Some(caller.clone()),
                task: self.names.task(work),
                in_graph,
                launch: launch.map(|number| process.numbering.submit(number, in_graph)),
                stream,
                device: state.device_for(origin.thread, Some(stream)),
                host_ns: (is_alone || is_graph).then_some(call.duration),
                execution: None,
            });
        }
        if !state.window.is_outside {
            self.pending.release(pending::WINDOW, visit);
        }
    }

    fn fact(&mut self, origin: Origin, fact: &Fact, visit: &mut dyn FnMut(Row)) {
        let window = self.analyzer.replay.process(origin.process).map(|it| &it.window);
        match *fact {
            Fact::Execution { call, .. } if window.is_some_and(|it| !it.has(call)) => {}
            Fact::Migration { .. } | Fact::MemoryLevel { .. } if window.is_some_and(|it| it.is_outside) => {}
            Fact::Process { host, ref command, .. } => {
                self.processes.insert(origin.process, ProcessNames::new(origin, host, command, &mut self.names));
            }
            Fact::Rank { rank } => Rc::make_mut(&mut self.process(origin).process).rank = Some(rank),
            Fact::ProcessEnd { .. } => self.processes.remove(&origin.process).into_iter().for_each(|it| it.end(visit)),
            Fact::Lacks { aspect: Aspect::Results, .. } => self.lacks_results = true,
            Fact::Untimed { why } => *self.untimed.entry(why.to_owned()).or_default() += 1,
            Fact::RangeStart { id, name, time, step } => self.process(origin).start_range(origin, id, name, time, step),
            Fact::RangeEnd { id, time } => {
                let latest = window.filter(|it| it.is_outside).map_or(u64::MAX, |it| it.latest_inside);
                let range = self.process(origin).end_range(id, time).filter(|it| it.start <= latest);
                range.iter().for_each(|range| visit(Row::Range(range)));
            }
            Fact::MemoryLevel { time, stack, .. } => {
                let replay = &mut self.analyzer.replay;
                let booking = replay.ledger.journal.as_mut().and_then(Vec::pop);
                let (Some(booking), Some(state)) = (booking, replay.process(origin.process)) else { return };
                let Some(process) = self.processes.get_mut(&origin.process) else { return };
                memory::of_level(process, state, (origin, time, stack), &booking, visit);
            }
            Fact::Probe(ref probe) if self.has_readings => {
                let (state, process) =
                    (self.analyzer.replay.process(origin.process), self.processes.get_mut(&origin.process));
                let Some((state, process)) = state.filter(|it| !it.probes.is_latest_outside).zip(process) else {
                    return;
                };
                readings::of_fact(probe, &state.probes, process, &mut self.names, visit);
            }
            Fact::Execution { call, device, stream, start, duration, ref work } => {
                let execution = Execution { start, duration };
                self.execution(origin, call, (device, plain_stream(stream)), execution, work, visit);
            }
            Fact::Migration { from, to, bytes, cause, start, duration } => {
                let [from, to] =
                    [from, to].map(|it| if let Location::Device(device) = it { Some(device) } else { None });
                visit(Row::Migration(&Migration {
                    process: self.process(origin).process.clone(),
                    direction: Direction::of(from.is_some(), to.is_some()),
                    device: to.or(from),
                    bytes,
                    cause,
                    execution: Execution { start, duration },
                }));
            }
            _ => {}
        }
    }

    fn execution(
        &mut self,
        origin: Origin,
        call: u64,
        (device, stream): (i32, u64),
        execution: Execution,
        node: &Node,
        visit: &mut dyn FnMut(Row),
    ) {
        let kernels = self.analyzer.replay.process(origin.process).map(|state| &state.launchables);
        let symbol = |handle| kernels?.known_kernel(handle)?.name.clone();
        let Some(task) = Submitted::of_node(node, symbol).map(|it| self.names.task(it)) else { return };
        if let Some(work) = self.pending.awaiting(origin.process, call, &task) {
            (work.device, work.stream, work.execution) = (Some(device), stream, Some(execution));
            return;
        }
        // Replay does not know every node of a graph, nor work whose call came before the trace began.
        let caller = self.pending.caller(origin.process, call);
        if call != 0 && caller.is_none() {
            self.unmatched_executions += 1;
            return;
        }
        let (process, in_graph) = (self.process(origin).process.clone(), caller.is_some());
        let (device, execution) = (Some(device), Some(execution));
        self.pending.push_done(Work {
            id: None,
            process,
            caller,
            task,
            in_graph,
            launch: None,
            stream,
            device,
            host_ns: None,
            execution,
        });
        self.pending.release(pending::WINDOW, visit);
    }

    fn process(&mut self, origin: Origin) -> &mut ProcessNames {
        self.processes.entry(origin.process).or_insert_with(|| ProcessNames::new(origin, "", &[], &mut self.names))
    }
}

/// Handles 0 and 1 are both the legacy stream.
fn plain_stream(handle: u64) -> u64 {
    if handle == 1 { 0 } else { handle }
}

fn stream_of(op: &Op) -> Option<u64> {
    match *op {
        Op::StreamCreate { stream: stream @ 1.., .. } => Some(plain_stream(stream)),
        Op::CaptureInfo { .. } | Op::CaptureDependencies { .. } => None,
        _ => cuvet_replay::stream_of(op).map(plain_stream),
    }
}
