//! A process's side of a capture window.
//!
//! Before the window, the calls that only queue work, wait or ask go unrecorded, except in a capture, which makes an
//! object of them. What changes with each operator, such as the live tensors, is held here until the window opens.
//! After the window nothing is recorded.

use super::{Span, Writer, clock};
use crate::host::{self, Room};
use cuvet_traces::library::{Library, LibraryCall, LibraryOp};
use cuvet_traces::spool::Record;
use cuvet_traces::spool::window::{self as shared, Plan, Trigger};
use cuvet_traces::{CudaErrorKind, Fact, Op, PoolChange, is_numbered};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// More than the driver has.
const FUNCTIONS: usize = 1 << 10;

pub struct Window {
    shared: shared::Window,
    plan: &'static Plan,
    /// Not where an option needs every call to follow memory.
    may_skip: bool,
    has_opened: AtomicBool,
    /// By function: whether a call of it has shown that it makes and ends nothing.
    is_routine: Box<[AtomicBool]>,
    captures: AtomicU32,
    /// The id of the range that triggered it, or 0.
    range: AtomicU64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// By address: the bytes and the stack.
    tensors: FxHashMap<u64, (u64, u32)>,
    /// The latest call that set each handle's stream, and its workspace, with their functions. Oldest first.
    settings: Vec<(u32, LibraryCall<'static>)>,
}

impl Window {
    pub fn new(shared: shared::Window, plan: &'static Plan, may_skip: bool) -> Self {
        let (has_opened, captures, range, held) = Default::default();
        let is_routine = std::iter::repeat_with(AtomicBool::default).take(FUNCTIONS).collect();
        Self { shared, plan, may_skip, has_opened, is_routine, captures, range, held }
    }

    pub fn is_ahead(&self) -> bool {
        let times = self.shared.times();
        !self.has_opened.load(SeqCst) && shared::now() < times.opens.min(times.closes)
    }

    fn is_skipping(&self) -> bool {
        self.may_skip && self.captures.load(SeqCst) == 0 && self.is_ahead()
    }

    /// Whether to leave the function's call unrecorded.
    #[inline(never)]
    pub fn skips(&self, function: usize) -> bool {
        self.is_routine.get(function).is_some_and(|it| it.load(SeqCst)) && self.is_skipping()
    }

    /// Opens or closes the window if it is time, which the trace must say before any call is treated differently.
    /// Gives `None` once it has closed.
    #[inline(never)]
    pub fn advance(&self, writer: &mut Writer) -> Option<()> {
        let (times, now) = (self.shared.times(), shared::now());
        if now >= times.closes {
            writer.write_fact(clock::ticks(), Fact::OutsideWindow { has_ended: true, time: 0 });
            writer.process().stop_at_window_end();
            return None;
        }
        if now >= times.opens && !self.has_opened.load(SeqCst) {
            let mut held = self.held();
            if !self.has_opened.load(SeqCst) {
                held.write(writer);
                writer.write_fact(clock::ticks(), Fact::InsideWindow { time: 0 });
                self.has_opened.store(true, SeqCst);
            }
        }
        Some(())
    }

    /// Takes a call that has been recorded. Gives whether the next one of its function is to be asked about.
    #[inline(never)]
    pub fn follow(&self, function: usize, code: u32, op: &Op, writer: &mut Writer) -> bool {
        use CudaErrorKind::{NotReady, StreamCaptureInvalidated, StreamCaptureUnjoined, Success};
        use Op::*;
        if !self.may_skip || self.has_opened.load(SeqCst) {
            return false;
        }
        let is_routine = match (op, CudaErrorKind::from_code(code)) {
            (CaptureBegin { .. }, Success) => {
                self.captures.fetch_add(1, SeqCst);
                // The graph is bound to the tensors that are there now.
                self.held().write(writer);
                false
            }
            (CaptureEnd { .. }, Success | StreamCaptureInvalidated | StreamCaptureUnjoined) => {
                _ = self.captures.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
                false
            }
            (Alloc(_) | Map { .. }, Success) => {
                writer.has_new_block = true;
                false
            }
            // A graph's launch is none, since it can allocate, and can hold collectives.
            (Launch(_) | LaunchBatch { .. } | Copy(_) | CopyBatch { .. } | Fill(_), Success)
            | (HostFunction { .. } | StreamWork { .. } | HiddenOrder { .. }, Success)
            | (ContextSynchronize { .. } | StreamSynchronize { .. } | EventSynchronize { .. }, Success)
            | (StreamQuery { .. } | EventQuery { .. } | EventElapsed { .. }, Success | NotReady)
            | (
                EventRecord { .. } | StreamWaitEvent { .. } | ContextRecordEvent { .. } | ContextWaitEvent { .. },
                Success,
            )
            | (None | DeviceCount { .. } | DeviceGet { .. } | ContextGet { .. } | ContextDevice { .. }, Success)
            | (CaptureInfo { .. }, Success) => true,
            _ => false,
        };
        self.is_routine.get(function).filter(|_| is_routine).inspect(|it| it.store(true, SeqCst)).is_some()
    }

    /// Gives whether the change is not to be written now.
    #[inline(never)]
    pub fn holds_tensor(&self, change: PoolChange, stack: u32, writer: &mut Writer) -> bool {
        if self.advance(writer).is_none() {
            return true;
        }
        let mut held = self.held();
        match change {
            // It shows that its block is the allocator's, which would otherwise seem in use once it is empty.
            PoolChange::TensorAllocated { .. } if std::mem::take(&mut writer.has_new_block) => false,
            PoolChange::TensorAllocated { address, bytes } if self.is_skipping() => {
                held.tensors.with_room(1).insert(address, (bytes, stack));
                true
            }
            PoolChange::TensorFreed { address } => held.tensors.remove(&address).is_some(),
            _ => false,
        }
    }

    /// As [`Self::holds_tensor`], for a library's call. `is_alone` if no call inside it has been recorded.
    #[inline(never)]
    pub fn holds_call(&self, function: u32, call: &LibraryCall, is_alone: bool, writer: &mut Writer) -> bool {
        use LibraryOp::*;
        // Ranks are compared from their first collective on.
        if self.advance(writer).is_none() || self.has_opened.load(SeqCst) || call.library == Library::Nccl {
            return writer.process().has_stopped();
        }
        let mut held = self.held();
        let may_hold = is_alone && call.status.unwrap_or(0) == 0 && self.is_skipping();
        let op = match call.op {
            None | Use { .. } | Run { .. } | Product { .. } | Tensors { .. } | SetPack { .. } | RunPack { .. } => {
                return may_hold;
            }
            SetStream { handle, stream } => SetStream { handle, stream },
            SetWorkspace { handle, workspace } => SetWorkspace { handle, workspace },
            Destroy { handle, .. } => {
                held.settings.retain(|(_, it)| handle_of(&it.op) != Some(handle));
                return false;
            }
            _ => return false,
        };
        held.settings.retain(|(other, it)| (*other, handle_of(&it.op)) != (function, handle_of(&op)));
        let call = LibraryCall { library: call.library, status: call.status, op };
        held.settings.with_room(1).extend(may_hold.then_some((function, call)));
        may_hold
    }

    /// Comes before the range's fact.
    #[inline(never)]
    pub fn enter_range(&self, id: u64, name: &str, writer: &mut Writer) {
        if matches!(&self.plan.trigger, Some(Trigger::Range(wanted)) if is_numbered(name, wanted))
            && self.range.compare_exchange(0, id, SeqCst, SeqCst).is_ok()
            && !self.shared.enter_range()
        {
            self.range.store(0, SeqCst);
        }
        self.advance(writer);
    }

    /// Comes after the range's fact.
    #[inline(never)]
    pub fn leave_range(&self, id: u64, writer: &mut Writer) {
        if id != 0 && self.range.compare_exchange(id, 0, SeqCst, SeqCst).is_ok() {
            self.shared.leave_range();
            self.advance(writer);
        }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        let _errno = host::SavedErrno::new();
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn handle_of(op: &LibraryOp) -> Option<u64> {
    match *op {
        LibraryOp::SetStream { handle, .. } | LibraryOp::SetWorkspace { handle, .. } => Some(handle),
        _ => None,
    }
}

impl Held {
    fn write(&mut self, writer: &mut Writer) {
        let (Self { tensors, settings }, now) = (std::mem::take(self), clock::ticks());
        for (address, (bytes, stack)) in tensors {
            writer.write_pool_change(now, PoolChange::TensorAllocated { address, bytes }, stack);
        }
        for (function, call) in settings {
            writer.write(Span::at(now), &Record::Call { function, code: 0, stack: 0, op: Op::Library(call) });
        }
    }
}
