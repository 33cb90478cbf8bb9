//! What kind of call it is that failed.

use crate::rules::illegal_address::NULL_PAGE_END;
use cuvet_replay::{Failure, Mark, Moment, handles_of, is_about_capture};
use cuvet_traces::{CudaErrorKind, Op, Release, Space};

/// Whether the result answers a question, and nothing went wrong.
pub fn is_an_answer(at: &Moment, failure: &Failure) -> bool {
    use CudaErrorKind::*;
    const QUESTIONS: &[&str] = &[
        "cuGetProcAddress",
        "cudaGetDriverEntryPoint",
        "cudaGetLastError",
        "cudaPeekAtLastError",
        "cudaHostGetDevicePointer",
        "cuGetExportTable",
        "cuGetError",
        "cuMemGetAddressRange",
        "cuMemHostGetDevicePointer",
        "cuMemHostGetFlags",
        "cuMemGetAccess",
        "cuMemRetainAllocationHandle",
        "cuCtxGet",
        "cuFuncGetName",
        "cuKernelGetName",
        "cuFuncGetParamInfo",
        "cuKernelGetParamInfo",
    ];
    const SYMBOL_QUESTIONS: &[&str] = &["cuModuleGet", "cuLibraryGet"];
    let function = at.call.function;
    match at.call.result() {
        NotReady | Deinitialized | PeerAccessAlreadyEnabled | PrimaryContextActive => true,
        _ if matches!(failure, Failure::Aftermath { .. }) || super::captures::invalidated(at).is_some() => false,
        NotFound if SYMBOL_QUESTIONS.iter().any(|start| function.starts_with(start)) => {
            !matches!(at.call.op, Op::FunctionGet { .. })
        }
        _ => {
            function.contains("Get") && function.contains("Attribute")
                || QUESTIONS.iter().any(|start| function.starts_with(start))
        }
    }
}

/// Whether the call only sets something up, so that code can do without it. Work, its order and the release of what it
/// used are what the program asked for, through whatever framework, and a refusal leaves them undone.
pub fn may_be_a_probe(at: &Moment) -> bool {
    const NEEDED: [&str; 4] = ["Launch", "Memcpy", "Memset", "cuInit"];
    let op = &at.call.op;
    if matches!(op, Op::Launch(_)) && at.site.has(Mark::Autotuner) {
        return true;
    }
    // Open MPI asks so whether the driver has shut down. Nothing is left undone.
    if let Op::Free { address, by: Release::Unregister, .. } = *op {
        return at.process.memory.live_at(address).is_none();
    }
    // A call has no `Op` if its arguments could not be read. A process can do without `cuInit`, but not on a GPU.
    let is_named_so = |part: &&str| matches!(op, Op::None | Op::Unknown) && at.call.function.contains(part);
    let is_needed = is_work(op) || waits(op) || releases(op) || queues(op) || NEEDED.iter().any(is_named_so);
    !is_needed && !is_about_capture(at.call.result())
}

/// Whether the call puts something other than a kernel, copy or memset in a stream or a graph.
fn queues(op: &Op) -> bool {
    matches!(
        op,
        Op::LaunchBatch { .. }
            | Op::HostFunction { .. }
            | Op::StreamWork { .. }
            | Op::HiddenOrder { .. }
            | Op::EventRecord { .. }
            | Op::StreamWaitEvent { .. }
            | Op::ContextRecordEvent { .. }
            | Op::ContextWaitEvent { .. }
            | Op::CaptureBegin { .. }
            | Op::CaptureEnd { .. }
            | Op::NodeAdd { .. }
            | Op::NodeSet { .. }
    )
}

pub fn is_allocation(op: &Op) -> bool {
    matches!(op, Op::Alloc(_) | Op::PhysicalCreate { .. } | Op::ArrayCreate { .. } | Op::AddressReserve { .. })
}

pub fn makes_something(op: &Op) -> bool {
    matches!(
        op,
        Op::Alloc(_)
            | Op::PhysicalCreate { .. }
            | Op::AddressReserve { .. }
            | Op::ModuleLoad { .. }
            | Op::FunctionGet { .. }
            | Op::FunctionList { .. }
            | Op::LibraryModule { .. }
            | Op::KernelFunction { .. }
            | Op::ContextCreate { .. }
            | Op::PrimaryRetain { .. }
            | Op::StreamCreate { .. }
            | Op::EventCreate { .. }
            | Op::EventImport { .. }
            | Op::GraphCreate { .. }
            | Op::GraphClone { .. }
            | Op::CaptureEnd { .. }
            | Op::GraphInstantiate { .. }
    )
}

/// Whether the call was given a null pointer or handle.
pub fn lacks_its_object(op: &Op) -> bool {
    match op {
        Op::Copy(copy) => [copy.src, copy.dst].iter().any(|it| it.space != Space::Array && it.address < NULL_PAGE_END),
        Op::Fill(fill) => fill.address < NULL_PAGE_END,
        Op::Map { address, handle, .. } => *address == 0 || *handle == 0,
        Op::StreamDestroy { stream } => *stream == 0,
        _ => handles_of(op).any(|(_, handle)| handle == 0),
    }
}

pub fn is_work(op: &Op) -> bool {
    matches!(op, Op::Launch(_) | Op::Copy(_) | Op::CopyBatch { .. } | Op::Fill(_) | Op::GraphLaunch { .. })
}

pub fn waits(op: &Op) -> bool {
    matches!(
        op,
        Op::ContextSynchronize { .. }
            | Op::StreamSynchronize { .. }
            | Op::StreamQuery { .. }
            | Op::EventSynchronize { .. }
            | Op::EventQuery { .. }
            | Op::EventElapsed { .. }
    )
}

pub fn releases(op: &Op) -> bool {
    matches!(
        op,
        Op::Free { .. }
            | Op::Unmap { .. }
            | Op::AddressFree { .. }
            | Op::PhysicalRelease { .. }
            | Op::PoolDestroy { .. }
            | Op::ArrayDestroy { .. }
            | Op::StreamDestroy { .. }
            | Op::EventDestroy { .. }
            | Op::ModuleUnload { .. }
            | Op::GraphDestroy { .. }
            | Op::GraphExecDestroy { .. }
            | Op::ContextDestroy { .. }
            | Op::PrimaryRelease { .. }
    )
}

pub fn bytes_asked(op: &Op) -> u64 {
    match op {
        Op::Alloc(alloc) => alloc.bytes,
        Op::PhysicalCreate { bytes, .. } | Op::ArrayCreate { bytes, .. } | Op::AddressReserve { bytes, .. } => *bytes,
        _ => 0,
    }
}
