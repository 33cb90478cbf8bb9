//! Reads PyTorch's memory snapshot, the pickle that `torch.cuda.memory._dump_snapshot` writes.
//!
//! `pickle` parses it, `layout` picks its fields, and `course` puts each device's changes in order. Here a segment
//! becomes the call that PyTorch makes for it, and a block a tensor.

mod course;
mod fields;
mod frames;
mod layout;
mod pickle;
mod sizes;

pub use pickle::is_pickle;

use super::Visitor;
use crate::words;
use course::{Change, Course, Step};
use cuvet_replay::TENSOR_ALLOCATOR;
use cuvet_traces::{
    Alloc, Aspect, Call, CudaErrorKind, Event, Fact, Location, Memory, Op, Origin, PoolChange, Release,
};
use layout::{Action, Snapshot};
use std::io::BufRead;
use std::ops::ControlFlow::{self, Continue};

/// A snapshot names no process and no thread.
const PROCESS: Origin = Origin { process: 1, pid: 0, thread: 0, tid: 0 };
const ONLY_THE_ALLOCATOR: &str = "a memory snapshot has only PyTorch's allocator: no launch, copy or wait, and no \
                                  memory that other code took";
const EMPTY: &str = "is a PyTorch memory snapshot that holds no memory and no history; dump it after the program has \
                     used the GPU";
const NO_HISTORY: &str = "the snapshot has no history, so it shows one moment and not the peak; call \
                          `torch.cuda.memory._record_memory_history()` when the program starts";
const LOST_ENTRIES: &str = "the snapshot's history has lost its first entries, so the peak may be missing; pass a \
                            larger `max_entries` to `torch.cuda.memory._record_memory_history`";
const INCONSISTENT: &str = "the snapshot's history does not lead to the memory that it ends with; keep the history on \
                            until the dump, and skip none of its actions";

pub fn read(input: impl BufRead, visit: &mut Visitor) -> Result<(), String> {
    let pickle = pickle::read(input).map_err(|error| error.to_string())?;
    let snapshot = Snapshot::read(&fields::Reader::new(&pickle))?;
    let entries = || snapshot.devices.values().flat_map(|device| &device.history);
    let last_time = entries().map(|it| it.time).max().unwrap_or(0);
    let mut courses = Vec::new();
    for (&index, device) in &snapshot.devices {
        courses.push((index, course::of(device, &snapshot.settings, last_time)?));
    }
    if courses.iter().all(|(_, course)| course.steps.is_empty()) {
        return Err(EMPTY.into());
    }
    // With `enabled="state"`, a device keeps its latest entry.
    let has_history = snapshot.devices.values().any(|device| device.history.len() > 1)
        && entries().any(|it| it.action != Action::OutOfMemory);
    let _ = emit(&snapshot, &courses, has_history, visit);
    Ok(())
}

fn emit(snapshot: &Snapshot, courses: &[(i32, Course)], has_history: bool, visit: &mut Visitor) -> ControlFlow<()> {
    let mut fact = |origin, fact: Fact| visit(origin, &Event::Fact(fact));
    let whole = Origin::default();
    fact(whole, Fact::Imported { profiler: "PyTorch memory snapshot" })?;
    let reason = "cuvet reads no pinned memory from a memory snapshot";
    fact(whole, Fact::Lacks { aspect: Aspect::PinnedMemory, reason })?;
    let has_lost_entries = courses.iter().any(|(_, it)| it.has_lost_entries);
    let gap = if has_history { has_lost_entries.then_some(LOST_ENTRIES) } else { Some(NO_HISTORY) };
    if let (None, Some(bytes @ 1..)) = (gap, courses.iter().map(|(_, it)| it.earlier_bytes).max()) {
        let reason =
            format!("the time before the snapshot's history, which begins with {} reserved", words::size(bytes));
        fact(whole, Fact::Lacks { aspect: Aspect::EarlierMemory, reason: &reason })?;
    }
    let mut gaps = gap.into_iter().chain(courses.iter().any(|(_, it)| it.is_inconsistent).then_some(INCONSISTENT));
    gaps.try_for_each(|reason| fact(whole, Fact::Gap { reason }))?;
    fact(PROCESS, Fact::Process { host: "", parent_pid: 0, command: Vec::new(), forked: false })?;
    fact(PROCESS, Fact::Lacks { aspect: Aspect::AllButAllocator, reason: ONLY_THE_ALLOCATOR })?;
    snapshot.stacks.facts().try_for_each(|frame| fact(PROCESS, frame))?;

    // One device can get the addresses that another has given back, so their order matters.
    let of_all = courses.iter().flat_map(|(device, course)| course.steps.iter().map(move |step| (*device, step)));
    let mut steps = Vec::from_iter(of_all);
    steps.sort_by_key(|(_, step)| step.time);
    let mut devices = Vec::new();
    for (device, step) in steps {
        let mut emitter = Emitter { origin: Origin { thread: device as u32 + 1, ..PROCESS }, step, visit };
        if !devices.contains(&device) {
            devices.push(device);
            emitter.call("cudaSetDevice", 0, Op::ContextCreate { context: device as u64 + 1, device, flags: 0 })?;
        }
        emitter.change(device)?;
    }
    Continue(())
}

/// Each device gets a thread of its own.
struct Emitter<'a, 'v> {
    origin: Origin,
    step: &'a Step,
    visit: &'a mut Visitor<'v>,
}

impl Emitter<'_, '_> {
    fn call(&mut self, function: &str, code: u32, op: Op) -> ControlFlow<()> {
        let call = Call { function, start: self.step.time, duration: 0, code, stack: self.step.stack, op };
        (self.visit)(self.origin, &Event::Call(call))
    }

    fn pool(&mut self, change: PoolChange) -> ControlFlow<()> {
        (self.visit)(self.origin, &Event::Fact(Fact::Pool { change, stack: self.step.stack }))
    }

    fn change(&mut self, device: i32) -> ControlFlow<()> {
        let malloc = |address, bytes| Op::Alloc(Alloc { address, bytes, memory: Memory::Device, flags: 0 });
        match self.step.change {
            Change::Reserve { addresses: (address, end), is_expandable } => {
                let (bytes, handle) = (end - address, address);
                if is_expandable {
                    self.call(
                        "cuMemCreate",
                        0,
                        Op::PhysicalCreate { handle, bytes, location: Location::Device(device) },
                    )?;
                    self.call("cuMemMap", 0, Op::Map { address, bytes, handle, offset: 0 })?;
                } else {
                    self.call("cudaMalloc", 0, malloc(address, bytes))?;
                }
                self.pool(PoolChange::TensorSegment { address })
            }
            Change::Release { addresses: (address, end), is_expandable: true } => {
                self.call("cuMemUnmap", 0, Op::Unmap { address, bytes: end - address })?;
                self.call("cuMemRelease", 0, Op::PhysicalRelease { handle: address })
            }
            Change::Release { addresses: (address, _), .. } => {
                self.call("cudaFree", 0, Op::Free { address, by: Release::Free, stream: None })
            }
            Change::Allocate((address, end)) => {
                self.pool(PoolChange::TensorAllocated { address, bytes: end - address })
            }
            Change::Free(address) => self.pool(PoolChange::TensorFreed { address }),
            Change::OutOfMemory { bytes } => {
                self.call(TENSOR_ALLOCATOR, CudaErrorKind::OutOfMemory.code(), malloc(0, bytes))
            }
        }
    }
}
