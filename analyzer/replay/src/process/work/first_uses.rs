//! Follows each new device allocation up to its first use, and shows the observer those whose first use reads them.
//!
//! Any other use counts as a write, since a kernel can keep a pointer for later. So does whatever could write to an
//! allocation without naming it.

use crate::accounts::Kind;
use crate::instrumentation::{Launched, ReadDoubt};
use crate::memory::{Block, UnwrittenRead};
use crate::objects::LaunchableId;
use crate::process::{Moment, Process, Step, Via};
use crate::stacks::{Mark, ownership};
use crate::streams::StreamPosition;
use cuvet_traces::library::{LibraryCall, LibraryOp};
use cuvet_traces::{Fault, FaultKind, Fill, Launch, Op, Place, Space, Transfer};
use std::rc::Rc;

/// How the file names start of libraries that write device memory by RDMA, from storage or with a fixed-function engine.
const DIRECT_WRITERS: &[&str] = &[
    "libmpi",
    "libopen-pal",
    "libucp.",
    "libuct",
    "libfabric",
    "libibverbs",
    "libgdrapi",
    "libnixl",
    "libnvshmem",
    "libcufile",
    "libnvcuvid",
    "libnvidia-encode",
    "libnvidia-opticalflow",
    "libnvjpeg",
    "libnvoptix",
];

/// Whether the function prepares memory for another process or a device to write to.
fn exposes_memory(function: &str) -> bool {
    matches!(
        function,
        "cuIpcGetMemHandle"
            | "cuMemPoolExportPointer"
            | "cuMemExportToShareableHandle"
            | "cuMemRetainAllocationHandle"
            | "cuMemGetHandleForAddressRange"
            | "cuMemGetAddressRange_v2"
            | "cuPointerSetAttribute"
            | "cuFlushGPUDirectRDMAWrites"
            | "cuMulticastAddDevice"
    )
}

impl Process {
    /// Takes a new block of the driver's, or a new tensor.
    pub(crate) fn begin_unwritten(&mut self, block: &Rc<Block>) {
        self.unwritten.forget(block.interval());
        let is_tensor = block.kind == Kind::Tensor;
        if self.probes.tools.is_some_and(|tools| tools.initcheck) {
            self.unwritten.note_reach(block.interval(), is_tensor, &self.streams);
        }
        let Some(behind) = (if is_tensor { self.memory.live_at(block.start) } else { Some(block) }) else { return };
        let is_followed = self.is_private(behind) && block.made.inside.is_none();
        if is_followed && !self.unwritten.is_within_reach(is_tensor, &self.streams) {
            self.unwritten.add(block.clone());
        }
    }

    /// Whether only this process's own work on the device can write to a block of the driver's.
    fn is_private(&self, block: &Block) -> bool {
        let exposed_at = self.unwritten.exposed_at;
        !block.on_host
            && match block.kind {
                Kind::Device | Kind::StreamOrdered | Kind::Graph => exposed_at.is_none_or(|it| it < block.made.number),
                // Its physical memory can be exported before it is mapped, or be another process's.
                Kind::Mapping => exposed_at.is_none() && self.memory.stake_of(block).is_some(),
                _ => false,
            }
    }

    /// Takes any fault that a check has logged.
    pub(crate) fn doubt_about_read(&self, launched: Option<&Launched>, fault: &Fault) -> Option<ReadDoubt> {
        let has_other_writers = || {
            let block = self.memory.live_at(fault.address);
            !block.map_or(self.unwritten.exposed_at.is_none(), |it| self.is_private(it))
                || self.unwritten.was_within_reach(fault.address, launched.map(|it| it.position))
                || self.lacks_work
        };
        match fault.kind {
            FaultKind::Copied => Some(ReadDoubt::Copied),
            _ if fault.kind != FaultKind::Unwritten || fault.in_shared => None,
            _ if launched.is_some_and(|it| it.site.has(Mark::Autotuner)) => Some(ReadDoubt::Autotuner),
            _ => has_other_writers().then_some(ReadDoubt::OtherWriter),
        }
    }

    pub(crate) fn see_module(&mut self, path: &str) {
        if DIRECT_WRITERS.iter().any(|start| ownership::file_name(path).starts_with(start)) {
            self.unwritten.turn_off();
        }
    }

    /// Takes a successful call that is no launch.
    pub(crate) fn see_other_writers(&mut self, step: &Step) {
        match step.call.op {
            Op::None | Op::IpcExport { .. } | Op::PhysicalRetain { .. } if exposes_memory(step.call.function) => {
                self.unwritten.exposed_at = Some(step.site.number);
                self.unwritten.forget_all();
            }
            Op::StreamWork { .. } if step.call.function.contains("Decompress") => self.unwritten.forget_all(),
            _ => {}
        }
    }

    #[inline(always)]
    pub(crate) fn first_uses_of_kernel(
        &mut self,
        step: &mut Step,
        kernel: LaunchableId,
        launch: &Launch,
        position: StreamPosition,
    ) {
        if step.site.inside.is_some() {
            return self.unwritten.give_to_library(step.site.origin.thread, self.memory.pointed_at());
        }
        let signature = self.launchables[kernel].parameters.as_deref();
        let waits = signature.and_then(|it| it.waits);
        if self.unwritten.is_empty() && waits == Some(false) {
            return;
        }
        if signature.is_some_and(|it| it.confines_writes(launch.parameters, &self.memory)) {
            return self.first_uses_of_pointers(step, kernel, launch, position);
        }
        self.unwritten.forget_all();
        if waits != Some(false) {
            self.unwritten.note_running(position, waits.is_some(), &self.streams);
        }
    }

    #[inline(never)]
    fn first_uses_of_pointers(
        &mut self,
        step: &mut Step,
        kernel: LaunchableId,
        launch: &Launch,
        position: StreamPosition,
    ) {
        let Some(signature) = self.launchables[kernel].parameters.as_deref() else { return };
        let (words, waits) = (self.memory.pointed_at(), signature.waits);
        // An autotuner's reads are no fault, so the kernel's real launch is left to be the first.
        if let Some(changed) = signature.changed(launch.parameters).filter(|_| step.site.has(Mark::Autotuner)) {
            return changed.for_each(|address| drop(self.unwritten.take(address)));
        }
        let is_given_any = words.clone().any(|word| self.unwritten.holds(word));
        let reads = if is_given_any { signature.certain_reads(launch, &self.memory) } else { Vec::new() };
        let others = signature.other_targets(launch, &self.memory);
        for (index, address) in reads.into_iter().filter(|_| waits == Some(false)) {
            if let Some(block) = self.unwritten.take(address) {
                let read = UnwrittenRead { block: &block, address, kernel: Some((kernel, index)) };
                self.show_unwritten(step, &read, Some(position));
            }
        }
        words.filter(|_| is_given_any).chain(others).for_each(|address| drop(self.unwritten.take(address)));
    }

    pub(crate) fn first_uses_of_copy(&mut self, step: &mut Step, transfer: &Transfer, via: Via) {
        let shape = [transfer.width, transfer.height, transfer.depth];
        if self.unwritten.is_empty() || shape.contains(&0) {
            return;
        }
        let start = |place: &Place| (place.space != Space::Array).then(|| place.address.saturating_add(place.offset));
        if let Some(address) = start(&transfer.src)
            && let Some(block) = self.unwritten.take(address)
            && via.position().is_some()
        {
            // PyTorch clones and resizes tensors that are yet to be filled.
            let stays_on_device = self.memory.live_at(transfer.dst.address).is_some_and(|it| !it.on_host);
            // Its size is the fault then.
            let overruns = [&transfer.src, &transfer.dst].into_iter().filter_map(start).any(|start| {
                self.memory.live_at(start).is_some_and(|it| start.saturating_add(transfer.width) > it.end())
            });
            if step.site.inside.is_none() && !overruns && !(block.kind == Kind::Tensor && stays_on_device) {
                self.show_unwritten(step, &UnwrittenRead { block: &block, address, kernel: None }, via.position());
            }
        }
        let Place { pitch, slice_pitch, .. } = transfer.dst;
        if let Some(address) = start(&transfer.dst) {
            self.count_as_written(address, shape, [pitch, slice_pitch]);
        }
    }

    pub(crate) fn first_use_of_memset(&mut self, memset: &Fill) {
        let width = memset.width.saturating_mul(memset.element_bytes.into());
        if !self.unwritten.is_empty() && width > 0 && memset.height > 0 {
            self.count_as_written(memset.address, [width, memset.height, 1], [memset.pitch, 0]);
        }
    }

    fn count_as_written(&mut self, start: u64, [width, height, depth]: [u64; 3], [pitch, slice_pitch]: [u64; 2]) {
        let steps = [width, (height - 1).saturating_mul(pitch), (depth - 1).saturating_mul(slice_pitch)];
        self.unwritten.forget((start, steps.into_iter().fold(start, u64::saturating_add)));
    }

    pub(crate) fn first_uses_of_library(&mut self, step: &mut Step, call: &LibraryCall, is_accepted: bool) {
        let given = self.unwritten.in_library.remove(&step.site.origin.thread);
        let manages =
            || ["Set", "Get", "Create", "Destroy", "Init", "Finalize"].iter().any(|it| step.call.function.contains(it));
        match &call.op {
            LibraryOp::Product { matrices, workspace, .. } if is_accepted && !matrices.is_empty() => {
                let mut given = given.unwrap_or_default();
                for (index, matrix) in matrices.iter().enumerate() {
                    let address = matrix.address;
                    let held = given.iter().position(|it| (it.start..it.end()).contains(&address));
                    let block = held.map(|at| given.swap_remove(at)).or_else(|| self.unwritten.take(address));
                    let is_read = index + 1 < matrices.len() && (matrix.size.is_none() || matrix.extent().is_some());
                    if let Some(block) = block.filter(|_| is_read) {
                        self.show_unwritten(step, &UnwrittenRead { block: &block, address, kernel: None }, None);
                    }
                }
                workspace.iter().for_each(|it| drop(self.unwritten.take(it.address)));
            }
            // Programs reduce an empty buffer as a barrier, or to set the connections up.
            LibraryOp::Collective { send, receive, .. } => {
                send.iter().chain(receive).for_each(|it| drop(self.unwritten.take(it.address)));
            }
            LibraryOp::GroupStart | LibraryOp::GroupEnd | LibraryOp::SetStream { .. } => {}
            LibraryOp::SetWorkspace { workspace, .. } => drop(self.unwritten.take(workspace.address)),
            _ if given.is_none() && manages() => {}
            _ => self.unwritten.forget_all(),
        }
    }

    fn show_unwritten(&self, step: &mut Step, read: &UnwrittenRead, position: Option<StreamPosition>) {
        // The write may be missing from the trace, be in a graph that has yet to run, or be queued after the read.
        let is_in_doubt = self.may_lack_objects
            || self.lacks_arguments
            || self.lacks_work
            || self.graphs.is_any_capturing()
            || !self.unwritten.in_library.is_empty()
            || matches!(step.call.op, Op::GraphLaunch { .. }) && !self.graphs.knows_edges
            || position.is_some_and(|it| self.streams.adrift(it.stream()).is_some());
        if !is_in_doubt && !step.site.has(Mark::Autotuner) && !read.block.made.has(Mark::Autotuner) {
            step.observer.unwritten_read(&Moment { process: self, site: &step.site, call: step.call }, read);
        }
    }
}
