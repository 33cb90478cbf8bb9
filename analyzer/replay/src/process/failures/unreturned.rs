//! The calls that had not returned when a process ended, and what each was waiting for.

use crate::objects::LaunchableId;
use crate::process::{Observer, Process, Replay, Step};
use crate::stacks::Site;
use crate::streams::{StreamId, StreamPosition};
use cuvet_traces::library::Library;
use cuvet_traces::{Call, Op, Origin, Subject};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Shorter calls say nothing of how long a wait may be.
const NOTABLE_NANOS: u64 = 100_000_000;

pub struct Unreturned {
    /// Numbered after the process's last call.
    pub site: Site,
    /// The kernel or graph that it launches.
    pub launches: Option<LaunchableId>,
    /// The launches before it that no wait has covered, and that it would, the earliest first.
    pub work: Vec<Awaited>,
    /// The latest host function, or wait for a value or a semaphore, among that work.
    pub gate: Option<Gate>,
    /// The handles of the streams that it waits for, with 0 for the default ones. `None` if it may wait for any.
    pub streams: Option<Vec<u64>>,
    /// The longest that a call from this place has taken, and that any wait of the process has.
    pub longest_here: u64,
    pub longest_wait: u64,
}

/// The launches of one kernel or graph.
pub struct Awaited {
    pub launchable: LaunchableId,
    pub count: u64,
    /// The earliest that replay remembers.
    pub site: Site,
}

/// Work that holds its stream until something outside the device lets it go.
#[derive(Clone)]
pub struct Gate {
    pub site: Site,
    /// The stream has got past one from the same place.
    pub has_opened: bool,
    position: StreamPosition,
}

#[derive(Default)]
pub struct Stalls {
    pub calls: Vec<Unreturned>,
    /// When the process ended, or was last known to run.
    pub end: u64,
    pub is_running: bool,
    /// When the latest launch, copy, memset or collective began.
    pub latest_work: u64,
    /// The stack and the subject of the next unfinished call.
    pub(crate) pending: (u32, Subject),
    gates: BTreeMap<StreamId, Gate>,
    longest: FxHashMap<Option<u64>, u64>,
    longest_wait: u64,
}

impl Stalls {
    #[inline(always)]
    pub(crate) fn see(&mut self, site: &Site, call: &Call) {
        if call.duration >= NOTABLE_NANOS {
            self.see_long(site, call);
        }
    }

    #[cold]
    fn see_long(&mut self, site: &Site, call: &Call) {
        use Op::*;
        let is_wait =
            matches!(call.op, ContextSynchronize { .. } | StreamSynchronize { .. } | EventSynchronize { .. } | Copy(_));
        if is_wait {
            self.longest_wait = self.longest_wait.max(call.duration);
        }
        if site.key().is_some() {
            let longest = self.longest.entry(site.key()).or_default();
            *longest = call.duration.max(*longest);
        }
    }
}

impl Replay {
    pub(crate) fn unreturned(&mut self, origin: Origin, (function, start): (&str, u64), observer: &mut dyn Observer) {
        let (function, process) = (self.callers.intern(function), self.processes.of(origin));
        let (stack, subject) = std::mem::take(&mut process.stalls.pending);
        let stack = process.stacks.resolve(origin.thread, stack);
        let is_nccls = function.starts_with(Library::Nccl.name());
        if is_nccls {
            process.libraries.inside.remove(&origin.thread);
        }
        let site = process.site(self.finished_traces + 1, origin, function, stack);
        let site = Site { number: site.number + 1, start, ..site };
        match &site.inside {
            Some(inside) if inside.library == Library::Nccl => {
                let outer = process.site(site.trace, origin, self.callers.intern(&inside.function), stack);
                process.communicate(&outer.at_time_of(&site), None, observer);
            }
            None if is_nccls => process.communicate(&site, None, observer),
            _ => {}
        }
        let call = process.describe_unreturned(site, subject);
        process.stalls.calls.push(call);
    }
}

impl Process {
    /// A gate has just been put on the stream.
    pub(crate) fn note_gate(&mut self, step: &Step, stream: StreamId) {
        let has_opened = self.has_opened(stream, &step.site);
        let gate = Gate { site: step.site.clone(), has_opened, position: self.streams.latest(stream) };
        self.stalls.gates.insert(stream, gate);
    }

    fn has_opened(&self, stream: StreamId, site: &Site) -> bool {
        let earlier = self.stalls.gates.get(&stream).filter(|it| it.site.key() == site.key());
        earlier.is_some_and(|it| it.has_opened || self.streams.is_finished(it.position))
    }

    fn describe_unreturned(&mut self, site: Site, subject: Subject) -> Unreturned {
        let (thread, function) = (site.origin.thread, &*site.function);
        let is_copy = ["cuMemcpy", "cuMemset"].iter().any(|it| function.starts_with(it));
        let default_stream = if function.ends_with("_ptsz") || function.ends_with("_ptds") { 2 } else { 0 };
        let stream = match subject {
            Subject::Stream(handle @ 1..) => Some(handle),
            Subject::Stream(_) => Some(default_stream),
            _ => is_copy.then_some(default_stream),
        };
        let stream = stream.map(|handle| self.stream_of(thread, handle));
        let narrow = match subject {
            Subject::Event(event) if function == "cuEventSynchronize" => Some(self.streams.position_of(event)),
            _ => stream.map(|stream| self.streams.end_of(stream)),
        };
        let context = if let Subject::Context(context) = subject { context } else { 0 };
        let wait = narrow.unwrap_or_else(|| self.end_of_context(thread, context));
        let reach = self.streams.reach(wait);

        let mut work = BTreeMap::new();
        for queued in self.streams.launches_within(&reach).filter(|it| it.site.start <= site.start) {
            let first = || Awaited { launchable: queued.launchable, count: 0, site: queued.site.clone() };
            let awaited = work.entry(queued.launchable).or_insert_with(first);
            awaited.count += queued.count;
            if queued.site.number < awaited.site.number {
                awaited.site = queued.site.clone();
            }
        }
        let mut work = Vec::from_iter(work.into_values());
        work.sort_by_key(|it| it.site.number);
        let gates = self.stalls.gates.values().filter(|it| !self.streams.is_finished(it.position));
        let gate = gates.filter(|it| reach.covers(it.position)).max_by_key(|it| it.site.number).cloned();
        let launches = match subject {
            Subject::Function(handle) if function.contains("Launch") => Some(self.launchables.kernel(handle)),
            Subject::Exec(exec) if function.contains("Launch") => self.graphs.execs.get(&exec).map(|it| it.launchable),
            _ => None,
        };
        Unreturned {
            launches,
            work,
            gate,
            streams: narrow.map(|_| self.streams.handles_within(&reach)),
            longest_here: self.stalls.longest.get(&site.key()).copied().unwrap_or(0),
            longest_wait: self.stalls.longest_wait,
            site,
        }
    }
}
