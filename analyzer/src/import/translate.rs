//! Turns a profile into events, in the order of the host's clock.

use super::Visitor;
use super::api::Api;
use super::profile::{DeviceRecord, HostCall, Name, Profile, SpanKind, Thread, Time, Work, nanos_between};
use super::stacks::Stacks;
use super::waits::Waits;
use crate::words;
use cuvet_traces::{Alloc, Aspect, Call, Event, Fact, Fill, Launch, Location, Node, Op, Origin, Place, Transfer};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow::{self, Continue};
use std::ops::Range;

/// Handles 0, 1 and 2 are the default streams, so a profiler's stream with such an id is moved here.
const LOW_STREAMS: u64 = 1 << 32;

#[derive(Default)]
struct Process {
    origin: Origin,
    threads: u32,
    calls: u64,
    legacy_stream: Option<u32>,
    kernels: FxHashSet<Name>,
    graphs: FxHashSet<u64>,
    /// Captures that are open. Work that is captured leaves no device record.
    captures: u32,
    levels: FxHashMap<Location, u64>,
    stacks: Stacks,
    waits: Waits,
}

/// Calls of which the file tells too little.
#[derive(Default)]
struct Unknowns {
    launches: u64,
    copies: u64,
    graphs: u64,
    waits: u64,
}

struct Translator<'a, 'v> {
    profile: &'a Profile,
    visit: &'a mut Visitor<'v>,
    processes: Vec<Process>,
    /// Indices into `processes`.
    pids: FxHashMap<u32, usize>,
    origins: FxHashMap<Thread, Origin>,
    apis: FxHashMap<Name, Api>,
    has_results: bool,
    next_span: usize,
    next_level: usize,
    /// The ends and indices of the ranges that have started.
    open_ranges: BinaryHeap<Reverse<(Time, Reverse<usize>)>>,
    /// By device record: whether it has been emitted.
    emitted: Vec<bool>,
    unknowns: Unknowns,
}

pub fn emit(mut profile: Profile, visit: &mut Visitor) -> ControlFlow<()> {
    sort(&mut profile);
    let mut translator = Translator {
        profile: &profile,
        visit,
        processes: Vec::new(),
        pids: FxHashMap::default(),
        origins: FxHashMap::default(),
        apis: FxHashMap::default(),
        has_results: profile.lacks.iter().all(|(aspect, _)| *aspect != Aspect::Results),
        next_span: 0,
        next_level: 0,
        open_ranges: BinaryHeap::new(),
        emitted: vec![false; profile.records.len()],
        unknowns: Unknowns::default(),
    };
    translator.run()
}

fn sort(profile: &mut Profile) {
    // Some releases record a call twice, or also the driver call inside a runtime call. The outer one stays.
    profile.calls.sort_unstable_by_key(|it| (it.correlation, it.start, Reverse(it.end), it.function.0));
    profile.calls.dedup_by(|inner, outer| {
        let is_same = inner.correlation.id != 0
            && (inner.correlation, inner.thread) == (outer.correlation, outer.thread)
            && inner.start <= outer.end;
        if is_same && inner.function == outer.function {
            outer.code = outer.code.max(inner.code);
        }
        is_same
    });
    profile.calls.sort_unstable_by_key(|it| (it.start, it.correlation, it.end));
    profile.records.sort_unstable_by_key(|it| (it.correlation, it.start, it.stream));
    // Of two spans with equal times, the file has the outer one first.
    profile.spans.sort_by_key(|it| (it.start, Reverse(it.end), it.kind));
    profile.levels.sort_by_key(|it| it.time);
}

impl Translator<'_, '_> {
    fn run(&mut self) -> ControlFlow<()> {
        let profile = self.profile;
        let whole = Origin::default();
        self.fact(whole, Fact::Imported { profiler: profile.profiler })?;
        for (aspect, reason) in &profile.lacks {
            self.fact(whole, Fact::Lacks { aspect: *aspect, reason })?;
        }
        for call in &profile.calls {
            self.advance(call.start)?;
            self.call(call)?;
        }
        self.advance(Time::MAX - 1)?;
        // Work whose call came before the capture. A file with one series of ids does not say whose it is.
        let main_pid = profile.calls.first().map_or(0, |call| profile.threads[call.thread.0 as usize].0);
        for (index, record) in profile.records.iter().enumerate() {
            if !self.emitted[index] {
                let pid = record.correlation.pid;
                let process = self.process(if pid == 0 { main_pid } else { pid })?;
                self.describe_kernels(process, index..index + 1)?;
                self.execution(self.processes[process].origin, 0, index)?;
            }
        }
        for (aspect, reason) in self.unknowns.reasons() {
            self.fact(whole, Fact::Lacks { aspect, reason: &reason })?;
        }
        profile.gaps.iter().try_for_each(|reason| self.fact(whole, Fact::Gap { reason }))
    }

    fn fact(&mut self, origin: Origin, fact: Fact) -> ControlFlow<()> {
        (self.visit)(origin, &Event::Fact(fact))
    }

    fn process(&mut self, pid: u32) -> ControlFlow<(), usize> {
        if let Some(&index) = self.pids.get(&pid) {
            return Continue(index);
        }
        let (profile, index) = (self.profile, self.processes.len());
        let origin = Origin { process: index as u32 + 1, pid, thread: 0, tid: 0 };
        let streams = profile.default_streams.get(&pid);
        self.pids.insert(pid, index);
        self.processes.push(Process { origin, legacy_stream: streams.map(|it| it.0), ..Process::default() });
        self.fact(origin, Fact::Process { host: "", parent_pid: 0, command: Vec::new(), forked: false })?;
        profile.rank.into_iter().try_for_each(|rank| self.fact(origin, Fact::Rank { rank }))?;
        for &(_, ordinal, uuid) in profile.devices.iter().filter(|device| device.0 == pid) {
            self.fact(origin, Fact::Device { ordinal, uuid })?;
        }
        for &id in streams.into_iter().flat_map(|(legacy, blocking)| blocking.iter().filter(move |it| *it != legacy)) {
            self.fact(origin, Fact::BlockingStream { stream: self.processes[index].stream(id) })?;
        }
        Continue(index)
    }

    fn origin(&mut self, thread: Thread) -> ControlFlow<(), Origin> {
        if let Some(&origin) = self.origins.get(&thread) {
            return Continue(origin);
        }
        let (pid, tid) = self.profile.threads[thread.0 as usize];
        let index = self.process(pid)?;
        let process = &mut self.processes[index];
        process.threads += 1;
        let origin = Origin { thread: process.threads, tid, ..process.origin };
        self.origins.insert(thread, origin);
        Continue(origin)
    }

    fn stack(&mut self, origin: Origin, around: (Thread, Time, Time)) -> ControlFlow<(), u32> {
        self.processes[index_of(origin)].stacks.around(around, &self.profile.names, origin, self.visit)
    }

    /// Emits the memory levels and ranges up to `now`.
    fn advance(&mut self, now: Time) -> ControlFlow<()> {
        let profile = self.profile;
        while let Some(level) = profile.levels.get(self.next_level).filter(|level| level.time <= now) {
            self.next_level += 1;
            let (location, bytes) = (level.location, level.bytes);
            let origin = self.origin(level.thread)?;
            let before = self.processes[index_of(origin)].levels.insert(location, bytes);
            // Most events of a caching allocator leave its reserve as it is.
            if before == Some(bytes) {
                continue;
            }
            self.enter_spans(level.time)?;
            // The first level may have been reached long before the capture, somewhere else.
            let stack = if before.is_some() { self.stack(origin, (level.thread, level.time, level.time))? } else { 0 };
            self.fact(origin, Fact::MemoryLevel { location, bytes, time: profile.absolute(level.time), stack })?;
        }
        self.enter_spans(now)
    }

    fn enter_spans(&mut self, now: Time) -> ControlFlow<()> {
        let profile = self.profile;
        while let Some(span) = profile.spans.get(self.next_span).filter(|span| span.start <= now) {
            let index = self.next_span;
            self.next_span += 1;
            if span.kind <= SpanKind::Range {
                self.end_ranges(span.start)?;
                self.open_ranges.push(Reverse((span.end, Reverse(index))));
                let (name, time) = (&profile.names[span.name], profile.absolute(span.start));
                let origin = self.origin(span.thread)?;
                self.fact(
                    origin,
                    Fact::RangeStart { id: index as u64, name, time, step: span.kind == SpanKind::Step },
                )?;
            }
            // A step is no place: its name differs each time.
            if span.kind != SpanKind::Step && span.end >= now {
                let origin = self.origin(span.thread)?;
                self.processes[index_of(origin)].stacks.enter(*span);
            }
        }
        self.end_ranges(now)
    }

    fn end_ranges(&mut self, now: Time) -> ControlFlow<()> {
        while let Some(&Reverse((end, Reverse(index)))) = self.open_ranges.peek().filter(|it| it.0.0 <= now) {
            self.open_ranges.pop();
            let origin = self.origin(self.profile.spans[index].thread)?;
            self.fact(origin, Fact::RangeEnd { id: index as u64, time: self.profile.absolute(end) })?;
        }
        Continue(())
    }

    fn call(&mut self, call: &HostCall) -> ControlFlow<()> {
        let profile = self.profile;
        let origin = self.origin(call.thread)?;
        let process = index_of(origin);
        let function = &profile.names[call.function];
        let api = *self.apis.entry(call.function).or_insert_with(|| Api::of(function));
        let caused = self.caused_by(call);
        self.describe_kernels(process, caused.clone())?;
        let records = &profile.records[caused.clone()];
        let op = if records.is_empty() {
            self.op_without_work(process, api, call)
        } else {
            self.work(origin, api, records)?
        };
        let state = &mut self.processes[process];
        for record in records {
            let stream = if let Op::GraphLaunch { stream, .. } = op { stream } else { state.stream(record.stream) };
            state.waits.submit(call.thread, stream, record.end);
        }
        state.calls += 1;
        let number = state.calls;
        let stack = self.stack(origin, (call.thread, call.start, call.end))?;
        let (start, duration) = (profile.absolute(call.start), nanos_between(call.start, call.end));
        (self.visit)(origin, &Event::Call(Call { function, start, duration, code: call.code, stack, op }))?;
        // Replay counts no work of a failed call, though the device may have done it.
        caused.into_iter().try_for_each(|index| self.execution(origin, if call.code == 0 { number } else { 0 }, index))
    }

    /// The indices of a call's device records.
    fn caused_by(&self, call: &HostCall) -> Range<usize> {
        let records = &self.profile.records;
        let first = records.partition_point(|record| record.correlation < call.correlation);
        let count = records[first..].iter().take_while(|record| record.correlation == call.correlation).count();
        if call.correlation.id == 0 || count == 0 || self.emitted[first] { 0..0 } else { first..first + count }
    }

    fn describe_kernels(&mut self, process: usize, records: Range<usize>) -> ControlFlow<()> {
        let profile = self.profile;
        for record in &profile.records[records] {
            let Work::Kernel(kernel) = record.work else { continue };
            let name = profile.kernels[kernel as usize].name;
            if self.processes[process].kernels.insert(name) {
                let text = Some(&profile.names[name]).filter(|text| !text.is_empty());
                let fact = Fact::Kernel { handle: kernel_handle(name), name: text, parameters: None };
                self.fact(self.processes[process].origin, fact)?;
            }
        }
        Continue(())
    }

    fn execution(&mut self, origin: Origin, call: u64, index: usize) -> ControlFlow<()> {
        self.emitted[index] = true;
        let record = &self.profile.records[index];
        let stream = self.processes[index_of(origin)].stream(record.stream);
        let (start, duration) = (self.profile.absolute(record.start), nanos_between(record.start, record.end));
        let work = self.node(record, 0, false);
        self.fact(origin, Fact::Execution { call, device: record.device, stream, start, duration, work })
    }

    fn node(&self, record: &DeviceRecord, stream: u64, blocking: bool) -> Node<'static> {
        match record.work {
            Work::Kernel(kernel) => {
                let it = self.profile.kernels[kernel as usize];
                let (function, grid, block) = (kernel_handle(it.name), it.grid, it.block);
                Node::Launch(Launch {
                    function,
                    grid,
                    block,
                    shared_bytes: it.shared_bytes,
                    stream,
                    ..Launch::default()
                })
            }
            Work::Copy { from, to, bytes: width } => {
                let (src, dst) = (Place::linear(from, 0), Place::linear(to, 0));
                Node::Copy(Transfer { dst, src, width, height: 1, depth: 1, stream, blocking })
            }
            Work::Fill { bytes: width } => Node::Fill(Fill {
                address: 0,
                value: 0,
                element_bytes: 1,
                width,
                height: 1,
                pitch: 0,
                stream,
                blocking,
            }),
            Work::Graph(graph) => Node::Child { graph },
        }
    }

    /// The arguments of a call, from what the device did for it.
    fn work(&mut self, origin: Origin, api: Api, records: &[DeviceRecord]) -> ControlFlow<(), Op<'static>> {
        let process = &self.processes[index_of(origin)];
        let blocking = matches!(api, Api::Copy { blocking: true } | Api::Fill { blocking: true });
        let (mut launches, mut copies, mut fills) = (Vec::new(), Vec::new(), Vec::new());
        for record in records.iter().filter(|_| api != Api::GraphLaunch) {
            match self.node(record, process.stream(record.stream), blocking) {
                Node::Launch(launch) => launches.push(launch),
                Node::Copy(transfer) => copies.push(transfer),
                Node::Fill(fill) => fills.push(fill),
                _ => {}
            }
        }
        Continue(match records.len() {
            1 if launches.len() == 1 => Op::Launch(launches[0]),
            1 if copies.len() == 1 => Op::Copy(copies[0]),
            1 if fills.len() == 1 => Op::Fill(fills[0]),
            all if all == copies.len() => Op::CopyBatch { copies },
            all if all == launches.len() && api == Api::Launch => Op::LaunchBatch { launches },
            _ => self.graph(origin, records)?,
        })
    }

    /// Launches that did the same work are taken for launches of one graph.
    fn graph(&mut self, origin: Origin, records: &[DeviceRecord]) -> ControlFlow<(), Op<'static>> {
        // A sum, since nodes that run side by side start in any order.
        let exec = records.iter().fold(0, |sum: u64, record| {
            let mut hasher = FxHasher::default();
            match record.work {
                Work::Kernel(kernel) => (0, u64::from(kernel)).hash(&mut hasher),
                Work::Copy { from, to, bytes } => (1, from as u8, to as u8, bytes).hash(&mut hasher),
                Work::Fill { bytes } => (2, bytes).hash(&mut hasher),
                Work::Graph(graph) => (3, graph).hash(&mut hasher),
            }
            sum.wrapping_add(hasher.finish())
        });
        self.unknowns.graphs += u64::from(records.iter().any(|record| matches!(record.work, Work::Graph(_))));
        let process = &mut self.processes[index_of(origin)];
        let stream = process.stream(records[0].stream);
        if process.graphs.insert(exec) {
            let nodes = records.iter().map(|record| self.node(record, 0, false)).collect();
            self.fact(origin, Fact::Graph { exec, nodes })?;
        }
        Continue(Op::GraphLaunch { exec, stream })
    }

    fn op_without_work(&mut self, process: usize, api: Api, call: &HostCall) -> Op<'static> {
        let process = &mut self.processes[process];
        let target = self.profile.targets.get(&call.correlation).copied().unwrap_or_default();
        let (stream, event) = (target.stream.map(|id| process.stream(id)), target.event.map(u64::from));
        let was_to_run = u64::from(call.code == 0 && process.captures == 0);
        let waits = &mut process.waits;
        let op = match api {
            Api::ContextSynchronize => Some(Op::ContextSynchronize { context: 0 }),
            Api::StreamSynchronize => {
                stream.or_else(|| waits.awaited_stream(call)).map(|stream| Op::StreamSynchronize { stream })
            }
            Api::EventSynchronize => {
                event.or_else(|| waits.awaited_event(call)).map(|event| Op::EventSynchronize { event })
            }
            // Without its result, a query says nothing.
            Api::StreamQuery if self.has_results => {
                stream.or_else(|| waits.latest_stream(call.thread)).map(|stream| Op::StreamQuery { stream })
            }
            Api::EventQuery if self.has_results => Some(Op::EventQuery { event: event.unwrap_or(0) }),
            Api::EventRecord => stream.or_else(|| waits.latest_stream(call.thread)).map(|stream| Op::EventRecord {
                event: waits.record(call.thread, stream, target.event),
                stream,
                flags: 0,
            }),
            Api::StreamWaitEvent => {
                stream.zip(event).map(|(stream, event)| Op::StreamWaitEvent { stream, event, flags: 0 })
            }
            Api::Alloc(memory) if process.captures == 0 => {
                let bytes = self.profile.allocated.get(&call.correlation).copied().unwrap_or(0);
                Some(Op::Alloc(Alloc { address: 0, bytes, memory, flags: 0 }))
            }
            Api::Free(by) => Some(Op::Free { address: 0, by, stream: None }),
            _ => None,
        };
        match api {
            Api::Launch | Api::GraphLaunch => self.unknowns.launches += was_to_run,
            Api::Copy { .. } => self.unknowns.copies += was_to_run,
            Api::StreamSynchronize | Api::EventSynchronize => self.unknowns.waits += u64::from(op.is_none()),
            Api::CaptureBegin => process.captures += u32::from(call.code == 0),
            Api::CaptureEnd => process.captures = process.captures.saturating_sub(1),
            _ => {}
        }
        op.unwrap_or(Op::None)
    }
}

impl Process {
    fn stream(&self, id: u32) -> u64 {
        match id {
            _ if self.legacy_stream == Some(id) => 0,
            0..=2 => LOW_STREAMS + u64::from(id),
            _ => id.into(),
        }
    }
}

impl Unknowns {
    fn reasons(&self) -> Vec<(Aspect, String)> {
        let mut reasons = Vec::new();
        let counts = [(self.launches, "launch"), (self.copies, "copy")].into_iter().filter(|(count, _)| *count > 0);
        let missing: Vec<_> = counts.map(|(count, noun)| words::count(count, noun)).collect();
        if !missing.is_empty() {
            let calls = missing.join(" and ");
            reasons
                .push((Aspect::Work, format!("the trace has no device record of {calls}, which the counts leave out")));
        }
        if self.graphs > 0 {
            let launches = words::count(self.graphs, "graph launch");
            let reason = format!("the counts leave out the work in {launches}; profile with `--cuda-graph-trace=node`");
            reasons.push((Aspect::Work, reason));
        }
        if self.waits > 0 {
            let waits = words::count(self.waits, "wait");
            reasons.push((Aspect::Waits, format!("the trace does not tell the stream or event of {waits}")));
        }
        reasons
    }
}

fn index_of(origin: Origin) -> usize {
    origin.process as usize - 1
}

/// Never 0, which is a null handle.
fn kernel_handle(name: Name) -> u64 {
    u64::from(name.0) + 1
}
