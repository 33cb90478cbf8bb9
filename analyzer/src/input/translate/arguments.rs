//! Works out a call's arguments, which no profiler records, from what the device did for it.

use super::{Translator, index_of, kernel_handle};
use crate::input::api::Api;
use crate::input::profile::{DeviceRecord, HostCall, Work};
use crate::words;
use cuvet_traces::{Alloc, Aspect, Fact, Fill, Launch, Node, Op, Origin, Place, Transfer};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow::{self, Continue};

/// Calls of which the file tells too little.
#[derive(Default)]
pub struct Unknowns {
    launches: u64,
    copies: u64,
    graphs: u64,
    waits: u64,
}

impl Unknowns {
    /// A capture ends before its last few launches have run. If most have no record, the profiler saw only the host.
    pub fn gap(&self, recorded_launches: usize) -> Option<String> {
        (self.launches > recorded_launches as u64).then(|| {
            let launches = words::count(self.launches, "launch");
            // Cuspy leaves out the work that starts after it stops, and does not wait for it.
            let wait = if recorded_launches > 0 { " and a wait for the device before it stops" } else { "" };
            format!("the profiler has no device record of {launches}: profile again, with its CUDA activities on{wait}")
        })
    }

    pub fn reasons(&self) -> Vec<(Aspect, String)> {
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

impl Translator<'_, '_> {
    pub fn node(&self, record: &DeviceRecord, stream: u64, blocking: bool) -> Node<'static> {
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
            Work::Memset { bytes: width } => Node::Fill(Fill {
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
    pub fn work(&mut self, origin: Origin, api: Api, records: &[DeviceRecord]) -> ControlFlow<(), Op<'static>> {
        let process = &self.processes[index_of(origin)];
        let blocking = matches!(api, Api::Copy { blocking: true } | Api::Memset { blocking: true });
        let (mut launches, mut copies, mut memsets) = (Vec::new(), Vec::new(), Vec::new());
        for record in records.iter().filter(|_| api != Api::GraphLaunch) {
            match self.node(record, process.stream(record.stream), blocking) {
                Node::Launch(launch) => launches.push(launch),
                Node::Copy(transfer) => copies.push(transfer),
                Node::Fill(memset) => memsets.push(memset),
                _ => {}
            }
        }
        Continue(match records.len() {
            1 if launches.len() == 1 => Op::Launch(launches[0]),
            1 if copies.len() == 1 => Op::Copy(copies[0]),
            1 if memsets.len() == 1 => Op::Fill(memsets[0]),
            all if all == copies.len() => Op::CopyBatch { copies },
            all if all == launches.len() && api == Api::Launch => Op::LaunchBatch { launches },
            _ => self.graph(origin, records)?,
        })
    }

    /// Launches that did the same work are taken for launches of one graph.
    fn graph(&mut self, origin: Origin, records: &[DeviceRecord]) -> ControlFlow<(), Op<'static>> {
        // A sum, since nodes that run side by side start in any order. Fx hashes of small numbers have equal sums.
        let exec = records.iter().fold(0, |sum: u64, record| {
            let mut hasher = DefaultHasher::new();
            match record.work {
                Work::Kernel(kernel) => (0, u64::from(kernel)).hash(&mut hasher),
                Work::Copy { from, to, bytes } => (1, from as u8, to as u8, bytes).hash(&mut hasher),
                Work::Memset { bytes } => (2, bytes).hash(&mut hasher),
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

    pub fn op_without_work(&mut self, process: usize, api: Api, call: &HostCall) -> Op<'static> {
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
