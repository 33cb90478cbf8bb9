//! Records the tensors that PyTorch's caching allocator hands out, takes back and refuses.
//!
//! `libc10_cuda.so` reports each to `libc10.so`, whether a profiler is on or not. Only that library's reference is
//! rewritten. The shim exports no such symbol, so look-ups and the CPU's allocator are as they would be without it.

use crate::elf::Object;
use crate::layers::{instrument, redzone};
use crate::recorder;
use crate::spool::process;
use cuvet_traces::{Fact, PoolChange};
use std::ffi::CStr;
use std::mem::transmute;
use std::sync::atomic::{AtomicUsize, Ordering};

/// `c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, c10::Device)`.
static USAGE: Report = Report::new(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
/// `c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, c10::Device)`.
static REFUSAL: Report = Report::new(c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
/// `c10::DeviceType::CUDA`, which is the low byte of a `c10::Device`.
const CUDA: u8 = 1;

type Usage = unsafe extern "C-unwind" fn(address: u64, bytes: i64, allocated: u64, reserved: u64, device: u64);
type Refusal = unsafe extern "C-unwind" fn(bytes: u64, allocated: u64, reserved: u64, device: u64);

struct Report {
    name: &'static CStr,
    /// PyTorch's function.
    next: AtomicUsize,
}

impl Report {
    const fn new(name: &'static CStr) -> Self {
        Self { name, next: AtomicUsize::new(0) }
    }
}

/// Whether this reference of `asker` is one of the allocator's reports. A wheel may add a hash to the library's name.
pub fn is_wanted(name: &CStr, asker: &Object) -> bool {
    [USAGE.name, REFUSAL.name].contains(&name) && asker.file_name().starts_with(b"libc10_cuda")
}

/// What to give the allocator, which would have got `found`. A second copy of PyTorch keeps its own.
pub fn wrapper_for(found: usize, name: &CStr) -> usize {
    let (report, ours) = match name == USAGE.name {
        true => (&USAGE, report_usage as Usage as usize),
        false => (&REFUSAL, report_refusal as Refusal as usize),
    };
    let next = report.next.load(Ordering::Acquire);
    if [0, ours].contains(&found) || next != found && Object::containing(next).is_some() {
        return found;
    }
    report.next.store(found, Ordering::Release);
    redzone::guard::note_pytorch();
    ours
}

unsafe extern "C-unwind" fn report_refusal(bytes: u64, allocated: u64, reserved: u64, device: u64) {
    if device as u8 == CUDA && process::has_calls() {
        recorder::annotate(|notes| {
            let stack = notes.stack();
            notes.write(Fact::Pool { change: PoolChange::TensorRefused { bytes }, stack });
        });
    }
    // SAFETY: it was set to PyTorch's function before this one was given out, and the call is the allocator's own.
    unsafe { transmute::<usize, Refusal>(REFUSAL.next.load(Ordering::Acquire))(bytes, allocated, reserved, device) }
}

/// The allocator holds its lock, so the facts of all threads are in the order in which it acted.
unsafe extern "C-unwind" fn report_usage(address: u64, bytes: i64, allocated: u64, reserved: u64, device: u64) {
    // A forked child frees tensors that are not in its own trace.
    if device as u8 == CUDA && bytes != 0 && process::has_calls() {
        let change = match u64::try_from(bytes) {
            Ok(bytes) => PoolChange::TensorAllocated { address, bytes },
            Err(_) => PoolChange::TensorFreed { address },
        };
        recorder::annotate(|notes| notes.tensor_changed(change));
        if instrument::is_on() {
            instrument::pool_changed(change);
        }
    }
    // SAFETY: it was set to PyTorch's function before this one was given out, and the call is the allocator's own.
    unsafe {
        transmute::<usize, Usage>(USAGE.next.load(Ordering::Acquire))(address, bytes, allocated, reserved, device);
    }
}
