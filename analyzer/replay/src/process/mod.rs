//! The top layer. It alone dispatches calls and facts, coordinates the subsystems, and speaks to the [`Observer`].

mod accounting;
mod calls;
mod communication;
mod facts;
mod failures;
mod graphs;
mod memory;
mod window;
mod work;

pub use accounting::*;
pub use failures::*;
pub use window::*;
use work::*;

use crate::accounts::{Ledger, Peak};
use crate::collections::MruMap;
use crate::communicators::{Communication, Communicators};
use crate::graphs::{Captures, Graphs};
use crate::instrumentation::{Breach, FaultKey, GuardUse, Launched, Probes, Redzones};
use crate::libraries::Libraries;
use crate::loops::{Loops, Run, Settings as LoopSettings};
use crate::memory::{Access, Argument, Block, Memory, Race, Unwritten, UnwrittenRead};
use crate::objects::{Contexts, Handles, Launchables};
use crate::stacks::ownership::LibraryCode;
use crate::stacks::{Caller, Callers, Site, Stacks};
use crate::streams::{Streams, Waits};
use crate::timing::Timeline;
use crate::totals::{Identity, RaceCoverage, Tallies, Totals, Unseen};
use crate::usage::{Ranges, Usage, Watch};
use crate::uses::{HostRace, HostUses};
use cuvet_traces::library::LibraryCall;
use cuvet_traces::{Call, Ending, Event, Fact, Fault, Op, Origin};
use std::rc::Rc;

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
    /// A copy or memset touches memory, or would have if the driver had accepted it.
    fn access(&mut self, at: &Moment, access: &Access);
    /// A kernel runs with a pointer into a freed block.
    fn stale_argument(&mut self, at: &Moment, argument: &Argument, block: &Block);
    /// Work reads an allocation that nothing can have written.
    fn unwritten_read(&mut self, at: &Moment, read: &UnwrittenRead);
    /// A call has been replayed. Comes after its accesses and arguments.
    fn returned(&mut self, at: &Moment, failure: Option<&Failure>, ledger: &Ledger);
    /// A library's call is about to be replayed. It began after `calls_before` of the process's calls.
    fn library_returned(&mut self, at: &Moment, call: &LibraryCall, calls_before: u64);
    /// A pool takes back an address that is not the start of a live region: it is in `block`.
    fn stray_unregistration(&mut self, site: &Site, address: u64, block: &Block);
    /// A range that has a budget of memory has ended. `watch` is its place in the options.
    fn range_ended(&mut self, watch: usize, peaks: &[Peak]);
    /// Memcheck caught an access. Its launch may be missing from the trace.
    fn bad_access(&mut self, process: &Process, launched: Option<&Launched>, fault: &Fault);
    /// More accesses were like the one of this kernel, site and kind.
    fn more_bad_accesses(&mut self, process: &Process, like: FaultKey, count: u64);
    /// Something has written past the end of a block, into the canary of `--redzone`.
    fn canary_damaged(&mut self, process: &Process, breach: &Breach);
    /// The process has done something that the other ranks of a communicator take part in.
    fn communicated(&mut self, process: &Process, communication: &Communication);
    /// The host has used or freed memory that a copy may still use, or a graph copies memory that is gone.
    fn host_race(&mut self, process: &Process, race: &HostRace);
    fn process_ended(&mut self, process: &Process);
}

/// What replay keeps only when it is asked to.
#[derive(Default)]
pub struct Extras {
    /// Kept only for the gate.
    pub tallies: Option<Tallies>,
    /// Kept only for rows: the latest call's work, each with its stream.
    pub journal: Option<Vec<(u64, Submitted)>>,
    /// The last runs of the processes that have ended, each with its process.
    pub last_runs: Vec<(u32, Run)>,
}

/// The driver's state in one process.
#[derive(Default)]
pub struct Process {
    pub memory: Memory,
    pub streams: Streams,
    pub waits: Waits,
    pub contexts: Contexts,
    pub handles: Handles,
    pub launchables: Launchables,
    graphs: Graphs,
    pub captures: Captures,
    unwritten: Unwritten,
    permissions: Permissions,
    pub device_uses: DeviceUses,
    pub libraries: Libraries,
    communicators: Communicators,
    pub stalls: Stalls,
    pub faults: Faults,
    pub loops: Loops,
    pub timeline: Timeline,
    pub usage: Usage,
    pub ranges: Ranges,
    stacks: Stacks,
    pub probes: Probes,
    pub redzones: Redzones,
    host_uses: HostUses,
    delegated: Delegated,
    race_coverage: RaceCoverage,
    pub window: Window,

    /// As [`Origin::process`].
    pub number: u32,
    host: Rc<str>,
    command: Vec<String>,
    pub rank: Option<u32>,
    /// Its trace's command was asked to stop.
    pub was_interrupted: bool,
    /// Made by `fork`, with no `exec` since.
    pub is_forked: bool,
    pub ending: Option<Ending>,
    calls: u64,
    /// Launches, copies and memsets that the driver accepted.
    pub submissions: u64,
    latest_start: u64,
    latest_stack: u32,
    /// Whether it has the driver's private tables, as the CUDA runtime does. Calls through them are not in the trace.
    pub uses_private_tables: bool,
    /// Whether calls that make memory or handles may be missing for any other reason.
    pub may_lack_objects: bool,
    /// The trace gives no addresses, kernel parameters or contexts, and only made-up handles.
    pub lacks_arguments: bool,
    /// The trace has one allocator's calls, and nothing of the work between them.
    pub lacks_work: bool,
}

/// What replaying one call needs besides its process.
pub(crate) struct Step<'a> {
    site: Site,
    call: &'a Call<'a>,
    ledger: &'a mut Ledger,
    totals: &'a mut Totals,
    extras: &'a mut Extras,
    observer: &'a mut dyn Observer,
    /// Whether the work in hand has been found in a race.
    has_raced: bool,
}

#[derive(Default)]
struct Processes {
    all: MruMap<u32, Box<Process>>,
    /// For each new one.
    loop_settings: LoopSettings,
}

#[derive(Default)]
pub struct Replay {
    pub totals: Totals,
    pub extras: Extras,
    pub ledger: Ledger,
    /// The range that marks the steps, in place of the profiler's own.
    loop_range: Option<Rc<str>>,
    watches: Vec<Watch>,
    library_code: LibraryCode,
    finished_traces: u32,
    /// As [`Process::lacks_arguments`], for the current trace.
    lacks_arguments: bool,
    /// As [`Process::was_interrupted`].
    was_interrupted: bool,
    calls_in_finished_traces: u64,
    processes: Processes,
    callers: Callers,
    windows: Windows,
}

impl Replay {
    pub fn new(
        loop_settings: LoopSettings,
        loop_range: Option<&str>,
        watches: Vec<Watch>,
        library_code: LibraryCode,
    ) -> Self {
        let processes = Processes { all: MruMap::default(), loop_settings };
        Self { loop_range: loop_range.map(Rc::from), watches, library_code, processes, ..Self::default() }
    }

    /// Numbers the next trace as if `count` had come before it.
    pub fn skip_traces(&mut self, count: u32) {
        self.finished_traces += count;
    }

    #[inline]
    pub fn feed(&mut self, origin: Origin, event: &Event, observer: &mut dyn Observer) {
        match self.windows.is_in_use || matches!(event, Event::Fact(Fact::OutsideWindow { .. })) {
            true => self.feed_by_window(origin, event, observer),
            false => self.dispatch(origin, event, observer),
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, origin: Origin, event: &Event, observer: &mut dyn Observer) {
        match event {
            Event::Call(call) => self.call(origin, call, observer),
            Event::Fact(fact) => self.fact(origin, fact, observer),
            _ => self.totals.unknown_records += 1,
        }
    }

    pub fn end_processes(&mut self, observer: &mut dyn Observer) {
        let numbers: Vec<u32> = self.processes.all.sorted().into_iter().map(|(number, _)| number).collect();
        self.callers.outdate();
        for number in numbers {
            self.end_process(number, observer);
        }
    }

    /// Ends the processes that are left, so that the next trace starts from nothing.
    pub fn end_trace(&mut self, observer: &mut dyn Observer) {
        self.end_processes(observer);
        self.ledger.end_trace();
        let part = self.windows.end_trace();
        self.totals.window.iter_mut().for_each(|it| it.times = None);
        self.sum_up_ledger();
        self.finished_traces += 1;
        self.lacks_arguments = false;
        self.was_interrupted = false;
        if self.totals.calls == self.calls_in_finished_traces && self.totals.window.is_some() {
            self.totals.empty_parts.push(part);
        }
        self.totals.traces_without_calls += u64::from(self.totals.calls == self.calls_in_finished_traces);
        self.calls_in_finished_traces = self.totals.calls;
    }

    fn sum_up_ledger(&mut self) {
        let peaks = self.ledger.peaks_in_use().into_iter().map(|(it, _)| it.bytes);
        self.totals.annotations.peak_in_use_bytes = peaks.chain(self.ledger.is_restarted().then_some(0)).max();
        self.totals.annotations.peak_without_pools = self.ledger.peak_without_pools();
    }

    fn call(&mut self, origin: Origin, call: &Call, observer: &mut dyn Observer) {
        let process = self.processes.of(origin);
        if process.calls == 0 {
            let host = Some(process.host.to_string()).filter(|host| !host.is_empty());
            let identity = Identity { pid: origin.pid, rank: process.rank, host };
            self.totals.identities.insert((self.finished_traces + 1, origin.process), identity);
            self.totals.processes += 1;
        }
        process.calls += 1;
        self.totals.calls += 1;
        process.latest_start = call.start;
        let stack = process.stacks.resolve(origin.thread, call.stack);
        process.latest_stack = stack;
        let place = (self.finished_traces + 1, origin, (call.function, stack));
        let caller = process.recent_caller(place, &mut self.callers, &self.watches);
        let mut step = Step {
            site: Site { number: process.calls, start: call.start, caller },
            call,
            ledger: &mut self.ledger,
            totals: &mut self.totals,
            extras: &mut self.extras,
            observer,
            has_raced: false,
        };
        process.stalls.see(&step.site, call);
        process.ranges.enter_call(&step.site, &process.usage.counts, &self.watches);
        if let Op::Library(call) = &call.op {
            return process.library_call(&mut step, call);
        }
        process.probes.begin_call(origin.thread);
        if call.code != 0 {
            return process.replay_failure(&mut step, &self.watches);
        }
        step.observer.accepted(&Moment { process, site: &step.site, call });
        let before = step.extras.tallies.is_some().then(|| step.totals.reading());
        let untimed = process.timeline.is_on().then(|| (process.submissions, process.streams.serial()));
        process.succeed(&mut step);
        if let Some(before) = untimed {
            process.time_call(&step, before);
        }
        if process.captures.any_is_open() || matches!(call.op, Op::CaptureBegin { .. } | Op::CaptureEnd { .. }) {
            process.follow_captures(&step);
        }
        if process.probes.has_due_faults() {
            process.show_due_faults(false, step.observer);
        }
        if let Some((tallies, before)) = step.extras.tallies.as_mut().zip(before) {
            tallies.add(&step.site, call, before, step.totals.reading());
        }
        process.usage.drop_hashes(&step.site);
        process.ranges.leave_call((&step.site, call), &process.usage.counts, &self.watches);
        step.observer.returned(&Moment { process, site: &step.site, call }, None, step.ledger);
        if !process.faults.preludes.is_empty()
            && let Some(code) = process.faults.preludes.remove(&origin.thread).and_then(|it| it.waited)
        {
            process.launch_waited(&mut step, code);
        }
        if process.redzones.is_on() {
            process.redzones.returned((&step.site, call), &mut process.streams);
        }
    }

    fn end_process(&mut self, number: u32, observer: &mut dyn Observer) {
        let Some(mut process) = self.processes.all.remove(number) else { return };
        process.was_interrupted = self.was_interrupted;
        let ranges = process.ranges.still_open();
        self.sum_up(&mut process, &ranges, observer);
        self.totals.guard = GuardUse::merge(self.totals.guard, process.redzones.guard);
        process.redzones.end(process.probes.has_faulted, &mut self.totals.redzones);
        let [hiding, in_doubt] = process.race_coverage.unjudged();
        self.totals.launches_hiding_pointers += hiding;
        self.totals.launches_in_doubt += in_doubt;
        let places = process.race_coverage.sites_in_doubt.iter().filter_map(|it| it.source.as_ref()?.location());
        self.totals.places_in_doubt.extend(places.filter(|it| it.line.is_some()));
        self.totals.undecided_queries += process.waits.undecided_queries();
        process.memory.end(&mut self.ledger, &mut self.totals.left_at_exit);
        self.ledger.lifetimes.remove(number);
    }

    /// Ends its loops and these `ranges`, and shows it to the observer.
    fn sum_up(&mut self, process: &mut Process, ranges: &[u64], observer: &mut dyn Observer) {
        let number = process.number;
        process.settle_waits();
        process.loops.end(&process.launchables);
        process.timeline.end();
        let identity = self.totals.identities.get(&(self.finished_traces + 1, number)).cloned().unwrap_or_default();
        self.totals.devices.extend(process.timeline.devices((identity.pid, identity.rank)));
        self.extras.last_runs.extend(process.loops.take_runs().map(|run| (number, run)));
        process.show_due_faults(true, observer);
        let unfinished = process.libraries.inside.values();
        self.totals.unfinished.extend(unfinished.map(|inside| (inside.origin, inside.function.to_string())));
        self.totals.unrecorded_in_libraries.extend(process.libraries.unrecorded_that_matter());
        self.totals.unrecorded_in_libraries.extend(process.libraries.seen_only_in_stacks.iter().map(Rc::to_string));
        ranges.iter().for_each(|&id| process.end_range(id, &mut self.ledger, observer));
        if process.calls > 0 {
            self.totals.annotations.absorb(std::mem::take(&mut process.ranges.seen));
        }
        self.totals.marked_steps = self.totals.marked_steps.max(process.loops.marked_steps());
        process.usage.peak_device_bytes = self.ledger.device_peak(process.memory.accounts.values());
        observer.process_ended(process);
        process.sum_unseen(&mut self.totals);
    }
}

impl Process {
    pub(crate) fn caller(&mut self, trace: u32, origin: Origin, function: Rc<str>, stack: u32) -> Caller {
        let (source, ranges) = (self.stacks.get(stack), self.ranges.around(origin.thread));
        let inside = self.libraries.inside.get(&origin.thread).cloned();
        let unseen = source.as_ref().and_then(|it| it.library_function.as_ref()).filter(|_| inside.is_none());
        self.libraries.seen_only_in_stacks.extend(unseen.filter(|&it| *it != function).cloned());
        let is_outside = self.window.is_outside;
        Caller { trace, origin, function, source, inside, ranges, is_ignored: is_outside, is_outside }
    }

    /// As [`Self::caller`], and shared with the earlier calls from that place.
    #[inline(always)]
    fn recent_caller(
        &mut self,
        (trace, origin, place): (u32, Origin, (&str, u32)),
        callers: &mut Callers,
        watches: &[Watch],
    ) -> Rc<Caller> {
        let inside = self.libraries.inside.get(&origin.thread);
        match (callers.get((origin, inside.is_some()), place), inside) {
            (Ok(caller), None) => caller.clone(),
            (Ok(caller), inside) => Rc::new(Caller { inside: inside.cloned(), ..Caller::clone(caller) }),
            (Err(slot), _) => self.new_caller((trace, origin, place), (callers, slot), watches),
        }
    }

    #[inline(never)]
    fn new_caller(
        &mut self,
        (trace, origin, (function, stack)): (u32, Origin, (&str, u32)),
        (callers, slot): (&mut Callers, usize),
        watches: &[Watch],
    ) -> Rc<Caller> {
        let is_ignored = self.window.is_outside || self.ranges.ignore(origin.thread, watches);
        let caller = Rc::new(Caller { is_ignored, ..self.caller(trace, origin, callers.intern(function), stack) });
        callers.set(slot, stack, caller.clone());
        caller
    }

    /// Of something that has happened since the latest call.
    pub(crate) fn site(&mut self, trace: u32, origin: Origin, function: Rc<str>, stack: u32) -> Site {
        let caller = Rc::new(self.caller(trace, origin, function, stack));
        Site { number: self.calls, start: self.latest_start, caller }
    }

    pub(crate) fn sum_unseen(&self, totals: &mut Totals) {
        let uses_runtime = self.calls > 0 && (self.uses_private_tables || self.stacks.has_runtime);
        let allocators = &self.memory.allocators;
        let is_opaque = !allocators.declares_pools && !self.lacks_arguments;
        let hides_tensors = is_opaque && !allocators.reports_tensors;
        let all = [
            (Unseen::RuntimeErrors, uses_runtime),
            (Unseen::Suballocations, is_opaque && allocators.is_caching),
            (Unseen::Tensors, hides_tensors && allocators.is_pytorchs),
            (Unseen::PossibleSuballocations, hides_tensors && uses_runtime && allocators.lacks_stack),
            (Unseen::NewerTensors, allocators.reports_tensors && !self.lacks_work),
            (Unseen::OldFrees, self.memory.has_forgotten),
            (
                Unseen::WorkersReadbacks,
                self.waits.awaited_without_launches >= self.loops.settings.min_runs.saturating_mul(2)
                    && self.loops.main().is_some(),
            ),
            (Unseen::DeviceTimes, self.timeline.has_holes()),
            (Unseen::LongRuns, self.loops.has_unexplained_window),
            (Unseen::UnwaitedSignals, self.streams.signals.unwaited >= self.loops.settings.min_runs),
        ];
        totals.unseen.extend(all.into_iter().filter_map(|(what, is_so)| is_so.then_some(what)));
    }
}

impl Processes {
    #[inline(always)]
    fn of(&mut self, origin: Origin) -> &mut Process {
        self.all.get_or_insert_with(origin.process, || {
            let loops = Loops::new(self.loop_settings);
            Box::new(Process { number: origin.process, loops, ..Process::default() })
        })
    }
}
