//! Follows the driver's state through a trace, in one pass, and shows an [`Observer`] what each call did.
//!
//! Replay judges nothing. Its memory grows with the objects that the program keeps alive, not with its calls.

mod branches;
mod calls;
mod contexts;
mod failures;
mod graph_calls;
mod graphs;
mod handles;
mod heaps;
mod holdings;
mod in_use;
mod journal;
mod ledger;
mod libraries;
mod loops;
mod memory;
mod memory_calls;
mod merge;
mod observed;
mod order;
mod pool_calls;
mod pool_uses;
mod probes;
mod ranges;
pub mod redzones;
mod rhythm;
mod runners;
mod runs;
mod shape;
mod stacks;
mod streaks;
mod tallies;
mod uploads;
mod usage;
mod uses;
mod work;

pub use contexts::ContextId;
pub use failures::{Failure, Suspect};
pub use handles::{Life, Object, handles_of};
pub use holdings::{RESOURCES, Resource};
pub use in_use::{Gauge, Peak};
pub use journal::{Booking, Submitted};
pub use ledger::{Account, AccountId, Holder, Ledger, Pool};
pub use libraries::is_accepted;
pub use loops::{Beat, Figures, Loop, Occurrence, Scope};
pub use memory::{Block, Kind};
pub use order::{Doubt, Point, StreamName};
pub use probes::Launched;
pub use rhythm::{Figure, Rhythm};
pub use runners::{Runner, RunnerId};
pub use runs::{Blocking, Pattern};
pub use stacks::Source;
pub use tallies::{Activity, Tallies};
pub use uses::{Act, Race, Use};
pub use work::{Access, Argument, Role};

use crate::report::{LeftAtExit, Rank, Transfers};
use cuvet_traces::library::LibraryCall;
use cuvet_traces::{Aspect, Call, Ending, Event, Fact, Fault, FaultKind, Origin};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::rc::Rc;

/// Names one call of a trace.
#[derive(Clone, Debug)]
pub struct Site {
    /// Numbers the analyzed traces from 1.
    pub trace: u32,
    pub origin: Origin,
    /// Numbers the process's calls from 1.
    pub number: u64,
    /// As [`Call::start`].
    pub start: u64,
    pub function: Rc<str>,
    /// `None` without a call stack.
    pub source: Option<Rc<Source>>,
    /// The library's call that made this one.
    pub inside: Option<Rc<libraries::Inside>>,
    ranges: Option<Rc<Vec<Rc<str>>>>,
    /// It is in a range that the options leave out of loops and budgets.
    is_ignored: bool,
}

impl Site {
    /// Those that its thread has begun and that have not ended, outermost first.
    pub fn ranges(&self) -> &[Rc<str>] {
        self.ranges.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn range_names(&self) -> Vec<String> {
        self.ranges().iter().map(Rc::to_string).collect()
    }

    /// Equal for calls from one place in the program; `None` without a call stack.
    pub fn key(&self) -> Option<u64> {
        self.source.as_ref().map(|source| source.key)
    }
}

/// A call, and its process's state at that time.
pub struct Moment<'a> {
    pub process: &'a Process,
    pub site: &'a Site,
    pub call: &'a Call<'a>,
}

pub trait Observer {
    /// The driver has accepted a call, which is about to be replayed.
    fn accepted(&mut self, at: &Moment);
    /// Nothing orders a use of memory after an earlier one.
    fn race(&mut self, at: &Moment, race: &Race);
    /// A copy or fill touches memory, or would have if the driver had accepted it.
    fn access(&mut self, at: &Moment, access: &Access);
    /// A kernel runs with a whole 8-byte parameter.
    fn argument(&mut self, at: &Moment, argument: &Argument);
    /// A call has been replayed. Comes after its accesses and arguments.
    fn returned(&mut self, at: &Moment, failure: Option<&Failure>, ledger: &Ledger);
    /// A library's call is about to be replayed. It began after `calls_before` of the process's calls.
    fn library_returned(&mut self, at: &Moment, call: &LibraryCall, calls_before: u64);
    /// A pool takes back an address that is not the start of a live region: it is in `block`.
    fn stray_unregistration(&mut self, site: &Site, address: u64, block: &Block);
    /// A range that has a budget of memory has ended. `watch` is its place in the options.
    fn range_ended(&mut self, watch: usize, peaks: &[Peak]);
    /// Memcheck caught an access. Gives whether it is known to be wrong.
    fn bad_access(&mut self, _process: &Process, _launched: &Launched, _fault: &Fault) -> bool {
        true
    }
    /// More accesses were like the one of this kernel, site and kind.
    fn more_bad_accesses(&mut self, _process: &Process, _like: (u32, u32, FaultKind), _count: u64) {}
    /// Something has written past the end of a block, into the canary of `--redzone`.
    fn canary_damaged(&mut self, _process: &Process, _breach: &redzones::Breach) {}
    fn process_ended(&mut self, process: &Process);
}

/// What replay has gathered over all traces so far.
#[derive(Default)]
pub struct Totals {
    pub processes: u64,
    pub calls: u64,
    pub kernels: u64,
    pub graph_launches: u64,
    pub marked_steps: u64,
    pub dtoh: Transfers,
    pub htod: Transfers,
    pub left_at_exit: LeftAtExit,
    pub simulated: bool,
    pub traces_without_calls: u64,
    pub gaps: BTreeSet<String>,
    /// What the sources of the traces do not tell, and why.
    pub lacks: BTreeSet<(Aspect, String)>,
    /// The profilers whose files were imported.
    pub profilers: BTreeSet<String>,
    pub unrecorded: BTreeSet<String>,
    pub unrecorded_in_libraries: BTreeSet<String>,
    pub unfinished: Vec<(Origin, String)>,
    pub unknown_records: u64,
    /// Kernels that ran with parameters whose layout is unknown.
    pub opaque_kernels: BTreeSet<Option<String>>,
    /// Launches of graphs with work that replay cannot see or cannot be sure of.
    pub uncertain_graph_launches: u64,
    /// Why the order of some work is unknown.
    pub doubts: BTreeSet<Doubt>,
    /// Arrays whose size the trace does not give.
    pub unsized_arrays: u64,
    /// Queries for a readback that succeeded at once, in threads that never showed whether they would ask again.
    pub undecided_queries: u64,
    pub annotations: ranges::Annotations,
    pub ranks: crate::rules::Ranks,
    pub probes: crate::instrumentation::Figures,
    pub redzones: redzones::Unchecked,
}

/// What replay keeps only when it is asked to.
#[derive(Default)]
pub struct Extras {
    /// Kept only for the gate.
    pub tallies: Option<Tallies>,
    /// Kept only for rows: the latest call's work, each with its stream.
    pub journal: Option<Vec<(u64, Submitted)>>,
}

/// The driver's state in one process.
#[derive(Default)]
pub struct Process {
    /// As [`Origin::process`].
    pub number: u32,
    pub memory: memory::Memory,
    pub order: order::Order,
    pub runners: runners::Runners,
    pub runs: runs::Runs,
    pub handles: handles::Handles,
    pub libraries: libraries::Libraries,
    /// Whether it has the driver's private tables, as the CUDA runtime does. Calls through them are not in the trace.
    pub uses_private_tables: bool,
    /// Whether calls that make memory or handles may be missing for any other reason.
    pub may_lack_objects: bool,
    pub device_count: Option<i32>,
    /// Of the kernel that the current call failed to launch.
    pub kernel_limits: Option<failures::KernelLimits>,
    pub usage: usage::Usage,
    host: Rc<str>,
    rank: Option<u32>,
    calls: u64,
    /// Launches, copies and fills that the driver accepted.
    pub submissions: u64,
    /// Set when the process ends by exiting.
    pub exit_status: Option<i32>,
    contexts: contexts::Contexts,
    graphs: graphs::Graphs,
    accounts: FxHashMap<Pool, ledger::AccountId>,
    faults: failures::Faults,
    /// The trace gives no addresses, kernel parameters or contexts, and only made-up handles.
    pub lacks_arguments: bool,
    stacks: stacks::Stacks,
    ranges: ranges::Ranges,
    latest_start: u64,
    marked_steps: u64,
    descriptions: pool_calls::Descriptions,
    probes: probes::Probes,
    pub redzones: redzones::Redzones,
    levels: FxHashMap<Pool, ledger::Charge>,
}

/// What replaying one call needs besides its process.
struct Step<'a> {
    site: Site,
    call: &'a Call<'a>,
    ledger: &'a mut ledger::Ledger,
    totals: &'a mut Totals,
    extras: &'a mut Extras,
    observer: &'a mut dyn Observer,
}

#[derive(Default)]
pub struct Replay {
    pub totals: Totals,
    pub extras: Extras,
    pub ledger: ledger::Ledger,
    /// The range that marks the steps, in place of the profiler's own.
    loop_range: Option<Rc<str>>,
    watches: Vec<ranges::Watch>,
    finished_traces: u32,
    /// As [`Process::lacks_arguments`], for the current trace.
    lacks_arguments: bool,
    calls_in_finished_traces: u64,
    processes: FxHashMap<u32, Box<Process>>,
    functions: FxHashSet<Rc<str>>,
}

impl Replay {
    pub fn new(options: &crate::Options) -> Self {
        let watches = options.ranges.iter().map(ranges::Watch::new).collect();
        Self { loop_range: options.loop_range.as_deref().map(Rc::from), watches, ..Self::default() }
    }

    /// Numbers the next trace as if `count` had come before it.
    pub fn skip_traces(&mut self, count: u32) {
        self.finished_traces += count;
    }

    pub fn feed(&mut self, origin: Origin, event: &Event, observer: &mut dyn Observer) {
        match event {
            Event::Call(call) => self.call(origin, call, observer),
            Event::Fact(fact) => self.fact(origin, fact, observer),
            _ => self.totals.unknown_records += 1,
        }
    }

    /// Ends the processes that are left, so that the next trace starts from nothing.
    pub fn end_trace(&mut self, observer: &mut dyn Observer) {
        let mut numbers: Vec<u32> = self.processes.keys().copied().collect();
        numbers.sort_unstable();
        for number in numbers {
            self.end_process(number, observer);
        }
        self.ledger.end_trace();
        self.totals.annotations.peak_in_use_bytes = self.ledger.peaks_in_use().iter().map(|(it, _)| it.bytes).max();
        self.finished_traces += 1;
        self.lacks_arguments = false;
        self.totals.traces_without_calls += u64::from(self.totals.calls == self.calls_in_finished_traces);
        self.calls_in_finished_traces = self.totals.calls;
    }

    fn intern(&mut self, function: &str) -> Rc<str> {
        self.functions.get(function).cloned().unwrap_or_else(|| {
            let function = Rc::<str>::from(function);
            self.functions.insert(function.clone());
            function
        })
    }

    fn call(&mut self, origin: Origin, call: &Call, observer: &mut dyn Observer) {
        let function = self.intern(call.function);
        let process = process(&mut self.processes, origin);
        process.calls += 1;
        self.totals.calls += 1;
        if process.calls == 1 {
            self.totals.processes += 1;
            let host = Some(process.host.to_string()).filter(|host| !host.is_empty());
            let rank = Rank { rank: process.rank, host, pid: origin.pid, ..Rank::default() };
            self.totals.ranks.insert((self.finished_traces + 1, origin.process), rank);
        }
        process.latest_start = call.start;
        let mut site = process.site(self.finished_traces + 1, origin, function, call.stack);
        site.is_ignored = process.ranges.ignore(origin.thread, &self.watches);
        process.enter_call(&site, &self.watches);
        let mut step =
            Step { site, call, ledger: &mut self.ledger, totals: &mut self.totals, extras: &mut self.extras, observer };
        if let cuvet_traces::Op::Library(call) = &call.op {
            return process.library_call(&mut step, call);
        }
        let prelude = process.faults.preludes.remove(&origin.thread).unwrap_or_default();
        process.kernel_limits = prelude.limits;
        process.probes.begin_call(origin.thread);
        let failure = if call.code == 0 {
            step.observer.accepted(&Moment { process, site: &step.site, call });
            let before = step.totals.reading();
            process.succeed(&mut step);
            step.tally(before);
            process.follow_handles(&step);
            None
        } else {
            Some(process.fail(&mut step))
        };
        process.probes.has_faulted |= matches!(failure, Some(Failure::Fault { .. }));
        process.count_usage(&step);
        process.leave_call(&step, &self.watches);
        step.observer.returned(&Moment { process, site: &step.site, call }, failure.as_ref(), step.ledger);
        if failure.is_some() {
            process.clean_up_after_failure(&mut step);
        } else if let Some(code) = prelude.waited {
            process.launch_waited(&mut step, code);
        }
    }

    fn fact(&mut self, origin: Origin, fact: &Fact, observer: &mut dyn Observer) {
        let totals = &mut self.totals;
        match fact {
            Fact::Process { host, .. } => {
                let process = process(&mut self.processes, origin);
                (process.host, process.lacks_arguments) = ((*host).into(), self.lacks_arguments);
            }
            Fact::ProcessEnd { ending, .. } => {
                if let (Some(process), &Ending::Exit(status)) = (self.processes.get_mut(&origin.process), ending) {
                    process.exit_status = Some(status);
                }
                self.end_process(origin.process, observer);
            }
            Fact::Gap { reason } => {
                totals.gaps.insert((*reason).to_owned());
                let affected = self.processes.values_mut().filter(|it| [0, it.number].contains(&origin.process));
                affected.for_each(|process| process.lose_calls(None));
            }
            Fact::Driver { simulated, .. } => totals.simulated |= simulated,
            Fact::Device { ordinal, uuid } => {
                let process = process(&mut self.processes, origin);
                let pool = Pool::Device(*ordinal);
                let own = process.accounts.get(&pool).copied();
                let shared = self.ledger.shared(&process.host, Some(*uuid), pool, own);
                // Two ordinals of one process are two devices, whatever their UUIDs.
                if !process.accounts.values().any(|&account| account == shared) {
                    process.accounts.insert(pool, shared);
                }
            }
            Fact::Kernel { handle, name, parameters } => {
                process(&mut self.processes, origin).runners.describe(*handle, *name, parameters.as_deref());
            }
            Fact::Unrecorded { function } => {
                totals.unrecorded.insert((*function).to_owned());
                process(&mut self.processes, origin).lose_calls(Some(function));
            }
            &Fact::InsideLibrary { library, function } => {
                process(&mut self.processes, origin).enter_library(origin, library, function);
            }
            &Fact::UnrecordedInLibrary { library, function } => {
                totals.unrecorded_in_libraries.insert(function.to_owned());
                process(&mut self.processes, origin).libraries.may_lack_objects.insert(library);
            }
            &Fact::DeviceCount { count } => process(&mut self.processes, origin).device_count = Some(count),
            &Fact::LaunchWaited { code } => self.prelude(origin).waited = Some(code),
            &Fact::KernelLimits { handle, threads_per_block, dynamic_shared_bytes } => {
                self.prelude(origin).limits =
                    Some(failures::KernelLimits { handle, threads_per_block, dynamic_shared_bytes });
            }
            Fact::Unfinished { function, .. } => totals.unfinished.push((origin, (*function).to_owned())),
            Fact::Command { .. } | Fact::Untimed { .. } | Fact::NvtxAttached => {}
            Fact::Probe(probe) => {
                totals.unknown_records +=
                    u64::from(!process(&mut self.processes, origin).probe(origin.thread, probe, observer));
            }
            &Fact::Redzone(fact) => {
                totals.unknown_records +=
                    u64::from(!process(&mut self.processes, origin).redzone(origin.thread, fact, observer));
            }
            &Fact::Rank { rank } => process(&mut self.processes, origin).rank = Some(rank),
            &Fact::Options { hash_uploads, .. } => process(&mut self.processes, origin).usage.has_hashes = hash_uploads,
            &Fact::Uploaded { source, hash } => {
                process(&mut self.processes, origin).usage.hashed(origin.thread, source, hash);
            }
            Fact::Imported { profiler } => drop(totals.profilers.insert((*profiler).to_owned())),
            Fact::Lacks { aspect, reason } => {
                self.lacks_arguments |= *aspect == Aspect::Arguments;
                totals.lacks.insert((*aspect, (*reason).to_owned()));
            }
            Fact::Module { number, path, .. } => {
                process(&mut self.processes, origin).stacks.define_module(*number, path)
            }
            &Fact::NativeFrame { number, caller, module, offset, ref lines } => {
                process(&mut self.processes, origin).stacks.define_native(number, caller, (module, offset), lines);
            }
            &Fact::Frame { number, caller, kind, function, file, line } => {
                process(&mut self.processes, origin).stacks.define(number, caller, kind, function, (file, line));
            }
            &Fact::RangeStart { id, name, step, .. } => self.begin_range(origin, id, name, step, observer),
            &Fact::RangeEnd { id, .. } => {
                process(&mut self.processes, origin).end_range(id, &mut self.ledger, observer)
            }
            &Fact::Pool { change, stack } => self.change_pool(origin, change, stack, observer),
            Fact::RangeDomain { .. } | Fact::Mark { .. } | Fact::Execution { call: 1.., .. } => {}
            Fact::Execution { work, .. } => totals.count_execution(work),
            Fact::Graph { exec, nodes } => process(&mut self.processes, origin).adopt_graph(*exec, nodes),
            Fact::BlockingStream { stream } => {
                process(&mut self.processes, origin).adopt_blocking_stream(origin, *stream)
            }
            &Fact::MemoryLevel { location, bytes, time, stack } => {
                self.set_level(origin, location, bytes, (time, stack))
            }
            _ => totals.unknown_records += 1,
        }
    }

    fn prelude(&mut self, origin: Origin) -> &mut failures::Prelude {
        process(&mut self.processes, origin).faults.preludes.entry(origin.thread).or_default()
    }

    fn end_process(&mut self, number: u32, observer: &mut dyn Observer) {
        let Some(mut process) = self.processes.remove(&number) else { return };
        process.runs.end();
        let unfinished = process.libraries.inside.values();
        self.totals.unfinished.extend(unfinished.map(|inside| (inside.origin, inside.function.to_string())));
        self.totals.annotations.absorb(process.end_ranges(&mut self.ledger, observer));
        self.totals.marked_steps += if process.calls > 0 { process.marked_steps } else { 0 };
        process.usage.peak_device_bytes = self.ledger.device_peak(process.accounts.values());
        observer.process_ended(&process);
        process.sum_redzones(&mut self.totals.redzones);
        process.sum_probes(&mut self.totals.probes);
        self.totals.undecided_queries += process.runs.undecided_queries();
        process.levels.into_values().for_each(|charge| self.ledger.refund(charge));
        process.memory.heaps.remove(0..u64::MAX, &mut self.ledger);
        let left = &mut self.totals.left_at_exit;
        for charge in process.memory.into_charges() {
            let total = match self.ledger.pool_of(&charge) {
                Pool::Device(_) => &mut left.device_bytes,
                Pool::Pinned => &mut left.pinned_bytes,
            };
            *total = total.saturating_add(charge.bytes());
            left.allocations += 1;
            self.ledger.refund(charge);
        }
    }
}

impl Process {
    /// Of the latest call, or of something that has happened since.
    fn site(&mut self, trace: u32, origin: Origin, function: Rc<str>, stack: u32) -> Site {
        let (source, ranges) = (self.stacks.get(stack), self.ranges.around(origin.thread));
        let inside = self.libraries.inside.get(&origin.thread).cloned();
        Site {
            trace,
            origin,
            number: self.calls,
            start: self.latest_start,
            function,
            source,
            inside,
            ranges,
            is_ignored: false,
        }
    }
}

fn process(processes: &mut FxHashMap<u32, Box<Process>>, origin: Origin) -> &mut Process {
    processes
        .entry(origin.process)
        .or_insert_with(|| Box::new(Process { number: origin.process, ..Process::default() }))
}
