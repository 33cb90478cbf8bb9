//! Follows the program's calls: what memory is valid, what its handles mean, and when results are ready.

use super::memory::ranges::{Block, Departing};
use super::memory::watches::Watches;
use super::results::collect::Depth;
use super::{STATE, Sink, State, choices, with_recorded_state, with_state};
use crate::hooks::driver::{current_context, in_context, is_capturing};
use crate::hooks::{Function, PER_THREAD_STREAM, ops};
use crate::layers::shared::{Stage, mark, stream_of};
use cuvet_ptx::rewrite::Tools;
use cuvet_traces::{Alloc, CudaErrorKind, Memory, Node, Op, PoolChange, Probe};

/// Takes a call that has returned, with the ticks at its start and end.
#[cold]
pub fn observe(function: Function, code: u32, op: &Op, (start, end): (u64, u64), sink: Sink) {
    if matches!(op, Op::Resolve { .. }) || CudaErrorKind::from_code(code) == CudaErrorKind::NotReady {
        return;
    }
    let is_private = matches!(function, Function::cuGetExportTable);
    let is_undecoded = matches!(op, Op::None | Op::StreamWork { .. }) && writes_memory(function);
    if code == 0
        && matches!(op, Op::None | Op::ContextGet { .. } | Op::ContextDevice { .. })
        && !is_private
        && !is_undecoded
    {
        return;
    }
    with_state(|state| {
        if let Some(choices) = choices::get().filter(|_| !std::mem::replace(&mut state.announced, true)) {
            let Tools { memcheck, count, trace, racecheck, initcheck, ref user } = choices.tools;
            sink(Probe::Tools { memcheck, count, trace, user: user.is_some() });
            choices.tools.have_shadows().then(|| sink(Probe::Checks { racecheck, initcheck }));
            state.watches = initcheck.then(Watches::default);
        }
        if is_private {
            state.ranges.note_unlisted_memory();
        }
        if code != 0 {
            return state.collect(Depth::Logs, sink);
        }
        state.follow_contexts(function, op, start);
        if may_wait(function, op) {
            state.collect(Depth::LogsAndCounters, sink);
        }
        state.follow_code(op);
        state.follow_writes(op, is_undecoded);
        if state.follow_memory(op, start, end) {
            state.memory_added();
        }
    });
}

pub fn context_at(context: u64, stage: Stage) {
    if stage == Stage::Ended {
        with_recorded_state(|state, sink| state.collect(Depth::HostOnly, sink));
    }
    with_state(|state| match stage {
        Stage::Closing => state.closing.push(context),
        Stage::Survived => state.reopen(context),
        Stage::Ended => state.end_context(context),
    });
}

/// Reads what kernels that nothing waited for have logged so far.
pub fn collect_at_exit() {
    extern "C" fn exiting() {
        if STATE.is_free() {
            with_recorded_state(|state, sink| state.collect(Depth::HostOnly, sink));
        }
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the shim is never unloaded.
    REGISTERED.call_once(|| unsafe { _ = libc::atexit(exiting) });
}

/// A look that finds nothing new does no harm, so this errs on that side.
fn may_wait(function: Function, op: &Op) -> bool {
    function.waits(op)
        || matches!(op, ops!(EventElapsed | ModuleUnload))
        || matches!(op, Op::Copy(copy) if copy.dst.space != cuvet_traces::Space::Device)
}

/// Whether it may write device memory, for a function whose arguments do not say where.
fn writes_memory(function: Function) -> bool {
    ["cuLaunch", "cuMemcpy", "cuMemset", "cuMemBatchDecompress"].iter().any(|start| function.name().starts_with(start))
}

impl State {
    /// `is_undecoded` says that the call may write anywhere.
    pub(super) fn follow_writes(&mut self, op: &Op, is_undecoded: bool) {
        let Some(watches) = &mut self.watches else { return };
        let (has_graphs, is_busy) = (self.ranges.regions.has_graphs, self.running.is_busy());
        let (address, bytes, is_watched) = match *op {
            _ if is_undecoded => return watches.unknown_work(has_graphs, is_busy),
            Op::Alloc(Alloc { address, bytes, memory, .. }) => match memory {
                Memory::StreamOrdered { stream, .. } => (address, bytes, !is_capturing(stream)),
                Memory::Managed => {
                    watches
                        .blind_spots
                        .insert("reads of unwritten managed memory, whose writes by the host are unseen");
                    (address, bytes, false)
                }
                _ => (address, bytes, matches!(memory, Memory::Device | Memory::Pitched { .. })),
            },
            Op::Map { address, bytes, .. } | Op::NodeAdd { work: Node::Alloc { address, bytes, .. }, .. } => {
                (address, bytes, false)
            }
            _ => return watches.follow(op, has_graphs, is_busy),
        };
        watches.allocated((address, address.saturating_add(bytes)), current_context().filter(|_| is_watched));
    }

    /// A graph's pool hands out tensors that a replay has filled already.
    pub(super) fn watch_tensors(&mut self, change: PoolChange) {
        let Some(watches) = &mut self.watches else { return };
        match change {
            PoolChange::TensorAllocated { address, bytes } => {
                let has_graphs = self.ranges.regions.has_graphs;
                watches.allocated((address, address.saturating_add(bytes)), current_context().filter(|_| !has_graphs));
                if has_graphs {
                    watches.blind_spots.insert("reads of unwritten tensors that were made after the first CUDA graph");
                }
            }
            PoolChange::TensorFreed { address } => {
                self.ranges.regions.starting_at(address).into_iter().for_each(|range| watches.written(range, false));
            }
            _ => {}
        }
    }

    pub(super) fn context_of(&self, stream: u64) -> Option<u64> {
        if stream <= PER_THREAD_STREAM { current_context() } else { self.streams.get(&stream).copied() }
    }

    fn follow_contexts(&mut self, function: Function, op: &Op, asked: u64) {
        match *op {
            Op::GreenContextConvert { context, .. } => _ = self.green_contexts.insert(context),
            Op::StreamCreate { stream, green, .. } => {
                // Not at its namesake's destruction, which may be seen after this.
                self.streams.remove(&stream).into_iter().for_each(|context| self.running.end_stream(context, stream));
                self.streams.extend(current_context().filter(|_| green == 0).map(|context| (stream, context)));
            }
            Op::CaptureBegin { .. } | Op::GraphCreate { .. } => self.ranges.regions.has_graphs = true,
            Op::ContextSynchronize { context } => {
                self.waited(Some(context).filter(|&it| it != 0).or_else(current_context), None, asked)
            }
            Op::StreamSynchronize { stream } => {
                self.waited(self.context_of(stream), Some(stream_of(function, stream)), asked)
            }
            ops!(query | work | memory | code | context_start | context_end | other) => {}
        }
    }

    fn waited(&mut self, context: Option<u64>, stream: Option<u64>, asked: u64) {
        context.into_iter().for_each(|context| self.running.waited(context, stream, asked));
        if !self.running.is_busy() {
            self.ranges.all_have_ended();
            self.watches.iter_mut().for_each(Watches::all_have_ended);
        }
    }

    fn reopen(&mut self, context: u64) {
        self.closing.iter().position(|it| *it == context).map(|index| self.closing.swap_remove(index));
        if self.is_disabled { self.list_everything() } else { self.memory_added() }
    }

    fn end_context(&mut self, context: u64) {
        self.closing.retain(|it| *it != context);
        self.devices.remove(&context);
        self.kernels.end_context(context);
        self.streams.retain(|_, owner| *owner != context);
        self.running.end_context(context);
        self.footprints.end_context(context);
        self.ranges.end_context(context);
        self.watches.iter_mut().for_each(|watches| watches.end_context(context));
    }

    fn follow_code(&mut self, op: &Op) {
        match *op {
            Op::ModuleUnload { module } => self.unload(module),
            Op::LibraryModule { library, module } => _ = self.kernels.library_of_module.insert(module, library),
            Op::FunctionGet { function, module, name } => self.kernels.add(function, module, Some(name)),
            Op::FunctionList { module, ref functions } => {
                functions.iter().for_each(|&it| self.kernels.add(it, module, None))
            }
            Op::KernelFunction { kernel, function } => self.kernels.add_function(kernel, function),
            ops!(ModuleLoad | query | work | memory | context_start | context_end | streams | other) => {}
        }
    }

    /// Gives whether more memory may have become valid.
    fn follow_memory(&mut self, op: &Op, asked: u64, born: u64) -> bool {
        let span = |address: u64, bytes: u64| (address, address.saturating_add(bytes));
        let block = |is_exact, context| Block { is_exact, born, context, alias: None };
        match *op {
            Op::Alloc(Alloc { bytes: 0, memory: Memory::Imported, .. }) => self.ranges.note_unlisted_memory(),
            Op::Alloc(Alloc { bytes: 0, .. }) => return false,
            Op::Alloc(Alloc { address, bytes, memory, .. }) => match memory {
                Memory::StreamOrdered { stream, .. } if is_capturing(stream) => {
                    self.ranges.add_lasting(span(address, bytes))
                }
                Memory::Imported => self.ranges.add_lasting(span(address, bytes)),
                Memory::StreamOrdered { .. } => self.ranges.add(span(address, bytes), block(true, None)),
                _ => self.ranges.add(span(address, bytes), block(memory != Memory::Registered, current_context())),
            },
            Op::Map { address, bytes, .. } => self.ranges.add(span(address, bytes), block(false, None)),
            Op::HostAlias { host, device } if host != device => self.ranges.add_alias(host, device),
            Op::Global { address: address @ 1.., bytes: bytes @ 1.., .. }
            | Op::NodeAdd { work: Node::Alloc { address, bytes, .. }, .. } => {
                self.ranges.add_lasting(span(address, bytes))
            }
            _ => {
                match *op {
                    Op::AddressReserve { address, bytes } => self.ranges.reserve(span(address, bytes)),
                    Op::Unmap { address, bytes } => self.ranges.unmap(span(address, bytes), asked),
                    Op::Free { address, stream, .. } => self.free(address, stream, asked),
                    ops!(Alloc | Map | HostAlias | Global | NodeAdd) => {}
                    ops!(query | work | code | context_start | context_end | streams | other) => {}
                }
                return false;
            }
        }
        true
    }

    fn free(&mut self, address: u64, stream: Option<u64>, asked: u64) {
        let Some(range) = self.ranges.remove(address, asked) else { return };
        // Kernels that were queued before a stream's free are still to be checked.
        let Some(stream) = stream else { return self.watches.iter_mut().for_each(|it| it.written(range, false)) };
        // Kernels that were queued before the free may still use the memory.
        let context = self.context_of(stream);
        match context.filter(|_| !is_capturing(stream)).map(|context| (context, in_context(context, || mark(stream)))) {
            Some((context, Ok(event))) => self.ranges.depart(Departing { range, event, context }),
            _ => self.ranges.add_lasting(range),
        }
    }
}
