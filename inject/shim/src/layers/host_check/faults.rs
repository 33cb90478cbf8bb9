//! Handles an access to a protected page, and lets it go on.
//!
//! The first access to a watch's bytes is recorded, and ends the watch. One to a neighbour gets the page on loan for a
//! single instruction. Any other `SIGSEGV` or `SIGTRAP` is the program's.

use super::pages::{Borrower, Pages, around};
use super::signals::{self, bit};
use super::{is_in_driver, state};
use crate::arch::Interrupted;
use crate::elf::Object;
use crate::hooks::driver::is_driver;
use crate::spool::clock;
use crate::{host, recorder, stacks};
use cuvet_traces::{Fact, HostCheck};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, c_int, siginfo_t, ucontext_t};
use std::cell::Cell;

const SEGV_ACCERR: c_int = 2;
const VECTOR_BYTES: usize = 64;
/// No handler of the program's may run between a fault and the end of its step.
const BLOCKED_IN_A_STEP: u64 = !(bit(SIGSEGV) | bit(SIGTRAP) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL));

thread_local! {
    /// During a step: the signals that the program has blocked.
    static STEP: Cell<Option<u64>> = const { Cell::new(None) };
    /// The address of a fault that is being tried again.
    static RETRIED: Cell<usize> = const { Cell::new(0) };
}

pub unsafe extern "C-unwind" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: a handler's arguments.
    let (code, address, at) = unsafe { ((*info).si_code, (*info).si_addr() as usize, Interrupted::new(context)) };
    let is_ours = host::guarded_deep(|| {
        let Some(at) = at else { return false };
        let is_handled = (signal, code) == (SIGSEGV, SEGV_ACCERR) && let_through(address, at);
        is_handled || end_step(at) && signal == SIGTRAP && code > 0
    });
    if is_ours != Some(true) {
        // SAFETY: as above.
        unsafe { signals::pass_on(signal, info, context) };
    }
}

fn let_through(address: usize, at: Interrupted) -> bool {
    let (byte, writes) = (address..address + 1, at.writes());
    let page = around(&byte);
    // The search for a string's end loads whole vectors, and so may begin before the string.
    let is_scan = !writes && scans_string(at);
    let meant = if is_scan { address + VECTOR_BYTES - 1..address + VECTOR_BYTES } else { byte.clone() };
    let is_watched = |pages: &Pages| [&byte, &meant].into_iter().all(|it| pages.is_watched(it, writes));
    let Some(is_watched) = state::in_handler(|it| it.pages.owns(address).then(|| is_watched(&it.pages))) else {
        // Another thread may have unregistered the memory since the fault.
        let is_first_try = RETRIED.get() != address;
        RETRIED.set(if is_first_try { address } else { 0 });
        return is_first_try;
    };
    // The driver's own threads copy and run host functions in the order of their stream.
    let is_drivers =
        is_in_driver() || is_watched && stacks::frames_from(at.registers()).any(|(object, _)| is_driver(&object));
    let is_touch = state::in_handler(|state| {
        let pages = &mut state.pages;
        if is_drivers {
            state::ask_for_attention();
            pages.lend(Borrower::Driver, pages.watched_with(&page));
        }
        let is_touch = is_watched && !is_drivers && pages.touch(&byte, writes, clock::ticks());
        // The next use of a lock or a string may be a system call inside the C library, as in `fputs`.
        if !pages.allows(address, writes) && pages.wear_out(&page, at.is_atomic() || is_scan) {
            state.unwatched("the part of a copy that shares its page with a lock, a string or memory in constant use");
        }
        if !state.pages.allows(address, writes) {
            state.pages.lend(Borrower::Step(host::thread_id()), page);
            begin_step(at);
        } else if state.pages.owns(address) && !state.pages.protect(page) {
            return None;
        }
        Some(is_touch)
    });
    if is_touch == Some(true) {
        recorder::annotate(|notes| {
            let (address, stack) = (address as u64, notes.stack_from(at.registers()));
            notes.write(Fact::HostCheck(HostCheck::Touched { address, bytes: 1, writes, function: None, stack }));
        });
    }
    is_touch.is_some()
}

fn scans_string(at: Interrupted) -> bool {
    let scanners =
        [libc::strlen as *const (), libc::strnlen as _, libc::strchr as _, libc::strchrnul as _, libc::memchr as _];
    let instruction = at.registers().instruction;
    let function = Object::running(instruction).and_then(|object| stacks::function_around(&object, instruction));
    function.is_some_and(|function| scanners.iter().any(|it| function.contains(&it.addr())))
}

/// One instruction may fault on several pages.
fn begin_step(at: Interrupted) {
    STEP.set(STEP.get().or(Some(at.mask())));
    at.set_mask(BLOCKED_IN_A_STEP);
    at.set_single_step(true);
}

/// Gives whether there was one.
fn end_step(at: Interrupted) -> bool {
    let Some(mask) = STEP.take() else { return false };
    at.set_mask(mask);
    at.set_single_step(false);
    state::in_handler(|state| state.pages.end_loans(Borrower::Step(host::thread_id())));
    true
}
