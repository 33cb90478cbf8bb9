//! What kind of call it is that failed.

use crate::replay::{Failure, Moment, handles_of};
use crate::rules::illegal_address::NULL_PAGE_END;
use cuvet_traces::{CudaErrorKind, Op, Space};

/// Whether the result answers a question, and nothing went wrong.
pub fn is_an_answer(at: &Moment, failure: &Failure) -> bool {
    use CudaErrorKind::*;
    const PROBES: &[&str] = &[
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
    const SYMBOL_PROBES: &[&str] = &["cuModuleGet", "cuLibraryGet"];
    let function = at.call.function;
    match at.call.result() {
        NotReady | Deinitialized | PeerAccessAlreadyEnabled | PrimaryContextActive => true,
        _ if matches!(failure, Failure::Aftermath { .. }) => false,
        NotFound if SYMBOL_PROBES.iter().any(|probe| function.starts_with(probe)) => {
            !matches!(at.call.op, Op::FunctionGet { .. })
        }
        _ => {
            function.contains("Get") && function.contains("Attribute")
                || PROBES.iter().any(|probe| function.starts_with(probe))
        }
    }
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
