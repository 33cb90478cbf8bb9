//! Bounds what a packed file can unpack to, so that a small one cannot take a reader's memory.
//!
//! Each record has a weight, which stands for what an analysis may keep of it. The reader refuses a file whose records
//! outweigh its size, and the writer weighs them too, and pads a block that would.
//!
//! | What | Weighs |
//! |---|---|
//! | a record | its bytes, names included, plus 64 |
//! | a record of over 1 MiB | 128 times its bytes |
//! | a process | 16 KiB |
//! | an item of a list in a record | 64 more, or 128 for a graph's node |
//! | a launch's parameters, if the kernel's last launch had as many and no capture is open | nothing, from 128 bytes to 64 KiB |

use crate::library::{LibraryCall, LibraryOp};
use crate::{Event, Fact, Launch, Node, Op, Origin, Probe};
use rustc_hash::{FxHashMap, FxHashSet};

pub const MAX_FUNCTION_NAME_BYTES: usize = 1024;

const FREE_WEIGHT: u64 = 32 << 20;
const WEIGHT_PER_STORED_BYTE: u64 = 1024;
/// What a record, or an item of a list, weighs beyond its bytes.
const OBJECT_WEIGHT: u64 = 64;
const PROCESS_WEIGHT: u64 = 16 << 10;

/// One byte can decode to a graph node of over a hundred, so a large record is weighed as if all of them did.
pub const LARGE_RECORD_BYTES: usize = 1 << 20;
const LARGE_RECORD_FACTOR: u64 = 128;

/// Smaller parameters are not worth a look-up, and no device takes larger ones.
const REPEATABLE_PARAMETER_BYTES: std::ops::RangeInclusive<usize> = 128..=64 << 10;

#[derive(Default)]
pub struct ExpansionMeter {
    weight: u64,
    processes: FxHashSet<u32>,
    /// By process and kernel, the size of the parameters that it was last launched with.
    launched: FxHashMap<(u32, u64), usize>,
    /// The process, thread and stream of each open capture.
    captures: FxHashSet<(u32, u32, u64)>,
}

impl ExpansionMeter {
    /// Comes before the record is decoded.
    #[inline(always)]
    pub fn add_record(&mut self, bytes: usize) {
        let factor = if bytes > LARGE_RECORD_BYTES { LARGE_RECORD_FACTOR } else { 1 };
        self.weight += OBJECT_WEIGHT + factor * bytes as u64;
    }

    pub fn add_origin(&mut self, origin: Origin) {
        self.weight += PROCESS_WEIGHT * u64::from(self.processes.insert(origin.process));
    }

    /// For bytes that are unpacked and hold no record.
    pub fn add_unused(&mut self, bytes: usize) {
        self.weight += bytes as u64;
    }

    /// Corrects the last record's weight by what it holds.
    #[inline(always)]
    pub fn add_event(&mut self, origin: Origin, event: &Event) {
        let items = match event {
            Event::Call(call) => self.items_in_call(origin, &call.op),
            Event::Fact(fact) => self.items_in_fact(origin, fact),
        };
        self.weight += OBJECT_WEIGHT * items as u64;
    }

    /// How many more bytes a file of `stored` bytes needs for the records so far.
    #[inline(always)]
    pub fn shortfall(&self, stored: u64) -> u64 {
        self.weight.saturating_sub(FREE_WEIGHT).div_ceil(WEIGHT_PER_STORED_BYTE).saturating_sub(stored)
    }

    #[inline(always)]
    fn items_in_call(&mut self, origin: Origin, op: &Op) -> usize {
        match op {
            Op::Launch(launch) if REPEATABLE_PARAMETER_BYTES.contains(&launch.parameters.len()) => {
                self.discount_if_repeated(origin, launch);
                0
            }
            Op::LaunchBatch { launches } => launches.len(),
            Op::CopyBatch { copies } => copies.len(),
            Op::FunctionList { functions, .. } => functions.len(),
            Op::CaptureBegin { stream, dependencies, .. } => {
                self.captures.insert((origin.process, origin.thread, *stream));
                dependencies.len()
            }
            Op::CaptureEnd { stream, .. } => {
                self.captures.remove(&(origin.process, origin.thread, *stream));
                0
            }
            Op::CaptureInfo { dependencies, .. } | Op::CaptureDependencies { dependencies, .. } => dependencies.len(),
            Op::NodeAdd { dependencies, work, .. } => dependencies.len() + items_in_node(work),
            Op::NodeSet { work, .. } => items_in_node(work),
            Op::Edges { from, to, .. } => from.len() + to.len(),
            Op::Library(LibraryCall { op: LibraryOp::Connect { communicators }, .. }) => communicators.len(),
            Op::Library(LibraryCall { op: LibraryOp::Product { matrices, .. }, .. }) => matrices.len(),
            Op::Library(LibraryCall { op: LibraryOp::Tensors { inputs, outputs }, .. }) => inputs.len() + outputs.len(),
            Op::Library(LibraryCall { op: LibraryOp::SetPack { addresses, .. }, .. }) => addresses.len(),
            _ => 0,
        }
    }

    fn items_in_fact(&mut self, origin: Origin, fact: &Fact) -> usize {
        match fact {
            Fact::Kernel { handle, parameters, .. } => {
                self.launched.remove(&(origin.process, *handle));
                parameters.as_ref().map_or(0, Vec::len)
            }
            Fact::Process { command, .. } | Fact::Command { command, .. } => command.len(),
            Fact::Execution { work, .. } => items_in_node(work),
            Fact::Graph { nodes, .. } => nodes.iter().map(|node| 2 + items_in_node(node)).sum(),
            Fact::KernelCode { code, .. } => code.pointers.len() + code.terms.len() + code.accesses.len(),
            Fact::NativeFrame { lines, .. } => lines.len(),
            Fact::Probe(Probe::Kernel { blind_spots, .. }) => blind_spots.len(),
            Fact::Probe(Probe::Counts { opcodes, .. }) => opcodes.len(),
            _ => 0,
        }
    }

    /// Outside a capture, a launch's parameters only replace the kernel's last ones. A steady loop with large
    /// parameters shrinks by a ratio that nothing else reaches.
    fn discount_if_repeated(&mut self, origin: Origin, launch: &Launch) {
        let bytes = launch.parameters.len();
        if self.launched.insert((origin.process, launch.function), bytes) == Some(bytes) && self.captures.is_empty() {
            self.weight -= bytes as u64;
        }
    }
}

fn items_in_node(node: &Node) -> usize {
    if let Node::Conditional { bodies } = node { bodies.len() } else { 0 }
}
