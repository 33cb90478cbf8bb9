//! Follows the program's calls: what memory is valid, what its handles mean, and when results are ready.

use super::collect::Depth;
use super::ranges::{Block, Departing, Range};
use super::{STATE, Sink, State, choices, with_recorded_state, with_state};
use crate::contexts::is_active;
use crate::interpose::{Outcome, current_context, in_context, is_capturing, own};
use crate::table::Function;
use cuvet_traces::{Alloc, CudaErrorKind, Memory, Node, Op, Probe};

/// Takes a call that has returned, with the ticks at its start and end.
#[cold]
pub fn observe(function: Function, code: u32, op: &Op, (start, end): (u64, u64), sink: Sink) {
    if matches!(op, Op::Resolve { .. }) || CudaErrorKind::from_code(code) == CudaErrorKind::NotReady {
        return;
    }
    let is_private = matches!(function, Function::cuGetExportTable);
    if code == 0 && matches!(op, Op::None | Op::ContextGet { .. } | Op::ContextDevice { .. }) && !is_private {
        return;
    }
    with_state(|state| {
        if let Some(tools) =
            choices::get().map(|it| &it.tools).filter(|_| !std::mem::replace(&mut state.announced, true))
        {
            sink(Probe::Tools {
                memcheck: tools.memcheck,
                count: tools.count,
                trace: tools.trace,
                user: tools.user.is_some(),
            });
        }
        if is_private {
            state.ranges.note_unlisted_memory();
        }
        if code != 0 {
            return state.collect(Depth::Logs, sink);
        }
        state.follow_contexts(op, sink);
        if may_wait(op) {
            state.collect(Depth::LogsAndCounters, sink);
        }
        state.follow_code(op);
        if state.follow_memory(op, start, end) {
            // At once, since a running kernel may be handed the address.
            state.update_tables();
        }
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

fn may_wait(op: &Op) -> bool {
    use Op::*;
    match op {
        Copy(transfer) => transfer.blocking || transfer.dst.space != cuvet_traces::Space::Device,
        Free { stream, .. } => stream.is_none(),
        ContextSynchronize { .. } | StreamSynchronize { .. } | StreamQuery { .. } => true,
        EventSynchronize { .. } | EventQuery { .. } | EventElapsed { .. } | ModuleUnload { .. } => true,
        _ => false,
    }
}

impl State {
    fn follow_contexts(&mut self, op: &Op, sink: Sink) {
        match *op {
            Op::PrimaryRetain { context, device } => _ = self.primary_contexts.insert(device, context),
            Op::GreenContextConvert { context, .. } => _ = self.green_contexts.insert(context),
            Op::StreamCreate { stream, green: 0, .. } => self.streams.extend(current_context().map(|it| (stream, it))),
            Op::StreamCreate { stream, .. } => _ = self.streams.remove(&stream),
            Op::CaptureBegin { .. } | Op::GraphCreate { .. } => self.ranges.regions.has_graphs = true,
            Op::ContextSynchronize { context } => {
                self.waited(Some(context).filter(|&it| it != 0).or_else(current_context), None)
            }
            // A default stream's handle may mean another stream to each thread.
            Op::StreamSynchronize { stream: stream @ 3.. } => {
                self.waited(self.streams.get(&stream).copied(), Some(stream))
            }
            _ => {}
        }
        let ended = match *op {
            Op::ContextDestroy { context } => Some(context),
            Op::PrimaryRelease { device } if is_active(device) => None,
            Op::PrimaryRelease { device } | Op::PrimaryReset { device } => self.primary_contexts.get(&device).copied(),
            _ => None,
        };
        if let Some(context) = ended {
            self.collect(Depth::HostOnly, sink);
            self.devices.remove(&context);
            self.kernels.end_context(context);
            self.streams.retain(|_, owner| *owner != context);
            self.ranges.end_context(context);
        }
    }

    fn waited(&mut self, context: Option<u64>, stream: Option<u64>) {
        self.ranges.generation += u64::from(context.is_some_and(|context| self.ranges.regions.waited(context, stream)));
    }

    fn follow_code(&mut self, op: &Op) {
        match *op {
            Op::ModuleUnload { module } => self.unload(module),
            Op::LibraryModule { library, module } => self.kernels.add_library_module(library, module),
            Op::FunctionGet { function, module, name } => self.kernels.add(function, module, Some(name)),
            Op::FunctionList { module, ref functions } => {
                functions.iter().for_each(|&it| self.kernels.add(it, module, None))
            }
            Op::KernelFunction { kernel, function } => self.kernels.add_function(kernel, function),
            _ => {}
        }
    }

    /// Gives whether more memory may have become valid.
    fn follow_memory(&mut self, op: &Op, asked: u64, born: u64) -> bool {
        let span = |address: u64, bytes: u64| (address, address.saturating_add(bytes));
        let block = |(_, end): Range, is_exact, context| Block { end, is_exact, born, context, alias: None };
        match *op {
            Op::Alloc(Alloc { bytes: 0, memory: Memory::Imported, .. }) => self.ranges.note_unlisted_memory(),
            Op::Alloc(Alloc { bytes: 0, .. }) => return false,
            Op::Alloc(Alloc { address, bytes, memory, .. }) => match memory {
                Memory::StreamOrdered { stream, .. } if is_capturing(stream) => {
                    self.ranges.add_lasting(span(address, bytes))
                }
                Memory::Imported => self.ranges.add_lasting(span(address, bytes)),
                Memory::StreamOrdered { .. } => self.ranges.add(address, block(span(address, bytes), true, None)),
                _ => self
                    .ranges
                    .add(address, block(span(address, bytes), memory != Memory::Registered, current_context())),
            },
            Op::Map { address, bytes, .. } => self.ranges.add(address, block(span(address, bytes), false, None)),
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
                    _ => {}
                }
                return false;
            }
        }
        true
    }

    fn free(&mut self, address: u64, stream: Option<u64>, asked: u64) {
        let Some((range, stream)) = self.ranges.remove(address, asked).zip(stream) else { return };
        // Kernels that were queued before the free may still use the memory.
        let context = if stream <= 2 { current_context() } else { self.streams.get(&stream).copied() };
        match context.filter(|_| !is_capturing(stream)).map(|context| (context, in_context(context, || mark(stream)))) {
            Some((context, Ok(event))) => self.ranges.departing.push(Departing { range, event, context }),
            _ => self.ranges.add_lasting(range),
        }
    }
}

fn mark(stream: u64) -> Outcome<u64> {
    const DISABLE_TIMING: u32 = 2;
    let mut event = 0u64;
    own!(cuEventCreate(&raw mut event, DISABLE_TIMING))?;
    own!(cuEventRecord(event, stream)).map(|()| event)
}
