//! Replays what PyTorch's allocator reports. Tensors are no events of the loops, so they cannot change what a run is.

use crate::accounts::{Kind, Ledger};
use crate::memory::Block;
use crate::process::{Failure, Moment, Observer, Process, Replay, Step};
use crate::stacks::{Mark, Site, TENSOR_ALLOCATOR};
use cuvet_traces::{Alloc, Call, CudaErrorKind, Memory, Op, Origin};

impl Replay {
    /// Without `bytes`, the tensor is freed.
    pub(crate) fn change_tensor(&mut self, origin: Origin, address: u64, bytes: Option<u64>, stack: u32) {
        let process = self.processes.of(origin);
        // Before a window the shim holds tensors back, and any thread may write them.
        let stack = match process.window.is_unrecorded {
            true => process.stacks.resolve_alone(stack),
            false => process.stacks.resolve_quietly(origin.thread, stack),
        };
        let origin = Origin { thread: process.stacks.works_for(origin.thread).unwrap_or(origin.thread), ..origin };
        let place = (self.finished_traces + 1, origin, (TENSOR_ALLOCATOR, stack));
        let caller = process.recent_caller(place, &mut self.callers, &self.watches);
        let site = Site { number: process.calls, start: process.latest_start, caller };
        match bytes {
            Some(bytes) => process.allocate_tensor(&site, address, bytes, &mut self.ledger),
            None => drop(process.memory.free_tensor(address, &site, &mut self.ledger)),
        }
    }

    /// Shows it as a failed call. The driver sees only a part of the request, or none.
    pub(crate) fn refuse_tensor(&mut self, origin: Origin, bytes: u64, stack: u32, observer: &mut dyn Observer) {
        let process = self.processes.of(origin);
        let stack = process.stacks.resolve_quietly(origin.thread, stack);
        let site = &process.site(self.finished_traces + 1, origin, TENSOR_ALLOCATOR.into(), stack);
        let op = Op::Alloc(Alloc { address: 0, bytes, memory: Memory::Device, flags: 0 });
        let call = &Call {
            function: TENSOR_ALLOCATOR,
            start: site.start,
            duration: 0,
            code: CudaErrorKind::OutOfMemory.code(),
            stack,
            op,
        };
        observer.returned(&Moment { process, site, call }, Some(&Failure::Refusal), &self.ledger);
    }
}

impl Process {
    /// Whether the call makes or frees one tensor, which PyTorch does not report: with `backend:cudaMallocAsync`, or
    /// with no cache.
    pub(crate) fn is_for_tensor(&self, step: &Step) -> bool {
        match step.call.op {
            Op::Alloc(Alloc { memory: Memory::StreamOrdered { .. }, .. }) | Op::Free { stream: Some(_), .. } => {
                step.site.is_in_allocator()
            }
            Op::Alloc(Alloc { address, .. }) | Op::Free { address, .. } if self.redzones.has_uncached_tensors() => {
                let block = self.memory.live_at(address).or_else(|| self.memory.freed_at(address));
                block.is_some_and(|block| self.is_uncached_tensor(block))
            }
            _ => false,
        }
    }

    fn is_uncached_tensor(&self, block: &Block) -> bool {
        let is_allocators = || block.made.source.is_none() || block.made.is_in_allocator();
        self.redzones.has_uncached_tensors() && block.kind == Kind::Device && is_allocators()
    }

    pub(crate) fn allocate_tensor(&mut self, site: &Site, address: u64, bytes: u64, ledger: &mut Ledger) {
        // Graph trees also fill their pool before a capture, with its inputs.
        let is_for_graph = self.graphs.is_any_capturing() || site.has(Mark::GraphTrees);
        if let Some(tensor) = self.memory.allocate_tensor((address, bytes), is_for_graph, site, ledger) {
            let thread = self.thread_for(site);
            let is_from_loader = self.faults.latest_launch.is_some() && !self.waits.has_launched(thread);
            self.loops.make_tensor(thread, tensor, is_from_loader);
        }
        match self.memory.tensor_at(address).cloned() {
            Some(tensor) => self.begin_unwritten(&tensor),
            None => self.unwritten.forget((address, address.saturating_add(bytes))),
        }
    }

    /// Whether a use of a freed block is not to be taken for a fault.
    pub(crate) fn excuses_stale_use(&self, step: &Step, block: &Block) -> bool {
        let is_tensor = |_: &_| block.kind == Kind::Tensor || self.is_uncached_tensor(block);
        let Some(freed) = block.freed().filter(is_tensor) else { return false };
        // An operator may drop a temporary just before its launch, since nothing else can take the block meanwhile.
        !matches!(step.call.op, Op::GraphLaunch { .. })
            && freed.shares_operation(&step.site)
            && freed.shares_operation(&block.made)
    }
}
