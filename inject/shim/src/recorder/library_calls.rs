//! Records the calls of libraries, and says which driver calls were made inside them.

use super::{Callee, Thread, attach, exclusively};
use crate::arch::{thunks, valgrind};
use crate::spool::{Span, clock};
use crate::{hooks, host};
use cuvet_traces::library::{Library, LibraryCall, LibraryOp, Request};
use cuvet_traces::spool::pending::Details;
use cuvet_traces::spool::{Record, ordered_by_end};
use cuvet_traces::{Fact, Op};

/// One function of one loaded library.
pub struct Function {
    /// Of its thunk.
    pub number: usize,
    pub library: Library,
    pub name: &'static str,
}

#[derive(Default)]
pub(super) struct State {
    /// A bit for each function whose name this thread has written.
    named: Vec<u64>,
}

const _: () = assert!(hooks::COUNT + thunks::COUNT <= 1 << u16::BITS);

pub(super) fn number_of(function: &Function) -> u32 {
    (hooks::COUNT + function.number) as u32
}

#[inline(always)]
fn ready_for<'t>(thread: &'t mut Option<Thread>, function: &Function) -> Option<&'t mut Thread> {
    let is_named =
        |it: &State| it.named.get(function.number / 64).is_some_and(|bits| bits >> (function.number % 64) & 1 == 1);
    match thread.as_ref().is_some_and(|thread| thread.is_recording() && is_named(&thread.library)) {
        true => thread.as_mut(),
        false => prepare(thread, function),
    }
}

#[cold]
fn prepare<'t>(thread: &'t mut Option<Thread>, function: &Function) -> Option<&'t mut Thread> {
    let prepared = host::guarded(|| {
        let (thread, now) = (attach(thread)?, clock::ticks());
        thread.writer.write(Span::at(now), &Record::Function { number: number_of(function), name: function.name });
        thread.library.named.resize(thunks::COUNT.div_ceil(64), 0);
        thread.library.named[function.number / 64] |= 1 << (function.number % 64);
        Some(thread)
    });
    prepared.flatten()
}

/// Returns the call's start, or `None` if it cannot be recorded. `frame` is an address in the caller's own.
pub fn begin(function: &'static Function, request: Option<Request>, frame: usize) -> Option<u64> {
    exclusively(|thread| {
        let thread = ready_for(thread, function)?;
        // Of the libraries, only NCCL waits for something other than the driver.
        let stack = if function.library == Library::Nccl { thread.stack_ahead() } else { 0 };
        let details = Details { stack, ..Details::default() };
        let start = thread.open.begin(Callee::Library(function), details, frame, &mut thread.writer);
        if let Some(request) = request {
            thread.writer.write_fact(start, Fact::Request(request));
        }
        thread.writer.set_pending(number_of(function), start, details);
        Some(start)
    })
}

/// Whether the page above a live frame can be read. Only another stack than the thread's own takes a system call.
pub fn is_stack_readable(page: usize) -> bool {
    let _errno = host::SavedErrno::new();
    let is_own = exclusively(|thread| thread.as_ref().map(|it| it.stacks.is_own(page - 1) && it.stacks.is_own(page)));
    is_own == Some(true) || host::readable_page(page).is_some()
}

/// `decode` is given room for a text.
pub fn finish(function: &Function, start: u64, status: Option<u32>, decode: impl FnOnce(&mut Vec<u8>) -> LibraryOp) {
    let end = clock::ticks();
    exclusively(|thread| {
        let Thread { writer, scratch, stacks, open, .. } = ready_for(thread, function)?;
        let (_errno, _unreported) = (host::SavedErrno::new(), valgrind::Unreported::begin());
        let window = writer.process().window().map(|window| (window, open.is_latest(start)));
        let taken = open.end(start, writer);
        let call = LibraryCall { library: function.library, status, op: decode(scratch) };
        if window.is_some_and(|(window, is_alone)| window.holds_call(number_of(function), &call, is_alone, writer)) {
            open.resume(writer);
            return None;
        }
        let is_plain = status.unwrap_or(0) == 0 && call.op == LibraryOp::None;
        let stack = match taken {
            _ if is_plain || !writer.process().takes_stacks => 0,
            0 => stacks.take(writer, start),
            taken => taken,
        };
        let op = Op::Library(call);
        let (span, function) = (Span::new(start, end, ordered_by_end(0, &op)), number_of(function));
        if writer.write_fixed(span, function as u16, 0, stack, &op).is_none() {
            writer.write(span, &Record::Call { function, code: 0, stack, op });
        }
        open.resume(writer);
        writer.hide_from_leak_check();
        Some(())
    });
}
