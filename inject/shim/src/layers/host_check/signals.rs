//! Keeps the program's own view of `SIGSEGV` and `SIGTRAP`, whose handlers the shim needs from the first watch on.
//!
//! The kernel kills a thread that faults with `SIGSEGV` blocked, so that is taken out of each mask that the program sets.

use super::state;
use crate::arch::Interrupted;
use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV, SIGTRAP};
use libc::{c_int, sigaction, siginfo_t, sigset_t, ucontext_t};
use std::cell::Cell;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const TAKEN: [c_int; 2] = [SIGSEGV, SIGTRAP];

type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut ucontext_t);

/// The signals whose handlers the program believes to block `SIGSEGV`.
static BLOCKING_HANDLERS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Whether the program believes that this thread blocks it.
    static IS_BLOCKED: Cell<bool> = const { Cell::new(false) };
}

pub const fn bit(signal: c_int) -> u64 {
    1u64.wrapping_shl(signal.wrapping_sub(1) as u32)
}

/// The part of glibc's set that the kernel knows.
fn word(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of words.
    unsafe { &mut *std::ptr::from_mut(set).cast() }
}

fn set_of(bits: u64) -> sigset_t {
    // SAFETY: plain data.
    let mut set = unsafe { std::mem::zeroed() };
    *word(&mut set) = bits;
    set
}

/// Gives whether it was in the set.
fn unblock(set: &mut sigset_t) -> bool {
    let before = *word(set);
    *word(set) &= !bit(SIGSEGV);
    before != *word(set)
}

fn action_of(handler: usize, flags: c_int, mask: u64) -> sigaction {
    sigaction { sa_sigaction: handler, sa_mask: set_of(mask), sa_flags: flags, sa_restorer: None }
}

fn exchange(signal: c_int, new: Option<&sigaction>) -> sigaction {
    let mut old = action_of(SIG_DFL, 0, 0);
    // SAFETY: both are valid, and a new handler is the shim's or the default.
    unsafe { libc::sigaction(signal, new.map_or(null(), std::ptr::from_ref), &mut old) };
    old
}

/// The shim's handler, and what the program has asked for, by the place in `TAKEN`.
#[derive(Default)]
pub struct Actions(Option<(usize, [sigaction; 2])>);

impl Actions {
    /// Gives whether the handler is in place.
    pub fn take_over(&mut self, handler: Handler) -> bool {
        let handler = handler as usize;
        if self.0.is_none() {
            self.0 = Some((handler, TAKEN.map(|signal| exchange(signal, None))));
            TAKEN.into_iter().for_each(|signal| self.install(signal));
        }
        TAKEN.into_iter().all(|signal| exchange(signal, None).sa_sigaction == handler)
    }

    fn of_program(&mut self, signal: c_int) -> Option<&mut sigaction> {
        self.0.as_mut()?.1.get_mut(TAKEN.iter().position(|&it| it == signal)?)
    }

    /// The program's handler must run on the stack that it has asked for.
    fn install(&mut self, signal: c_int) {
        let flags = self.of_program(signal).map_or(0, |it| it.sa_flags & (SA_ONSTACK | SA_RESTART));
        self.0.iter().for_each(|&(handler, _)| _ = exchange(signal, Some(&action_of(handler, SA_SIGINFO | flags, !0))));
    }

    fn replace(&mut self, signal: c_int, new: Option<sigaction>) -> Option<sigaction> {
        let action = self.of_program(signal)?;
        let old = std::mem::replace(action, new.unwrap_or(*action));
        new.iter().for_each(|_| self.install(signal));
        Some(old)
    }
}

/// Does what the kernel would have done with a signal that is the program's.
///
/// # Safety
/// The arguments are those of the shim's running handler.
pub unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let action = state::with(|state| {
        let action = *state.actions.of_program(signal)?;
        let reset = (action.sa_flags & SA_RESETHAND != 0).then_some(sigaction { sa_sigaction: SIG_DFL, ..action });
        state.actions.replace(signal, reset)
    });
    let mut action = action.flatten().unwrap_or(action_of(SIG_DFL, 0, 0));
    // SAFETY: by the caller's promise; the handler is the program's, and one that takes only the signal ignores the rest.
    unsafe {
        let is_sent = (*info).si_code <= 0;
        match action.sa_sigaction {
            SIG_IGN if is_sent => {}
            SIG_DFL | SIG_IGN => {
                exchange(signal, Some(&action_of(SIG_DFL, 0, 0)));
                // A fault comes again by itself.
                if is_sent || signal == SIGTRAP {
                    libc::raise(signal);
                }
            }
            handler => {
                let own = if action.sa_flags & SA_NODEFER == 0 { bit(signal) } else { 0 };
                let mut mask =
                    set_of(Interrupted::new(context).map_or(0, Interrupted::mask) | *word(&mut action.sa_mask) | own);
                unblock(&mut mask);
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
        }
    }
}

/// A mask outlasts `exec`.
pub fn unblock_inherited() {
    let mut before = set_of(0);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(bit(SIGSEGV)), &mut before) };
    IS_BLOCKED.set(unblock(&mut before));
}

/// `sigaction`. `next` makes the real call, with the new action and a place for the old one.
pub fn set_action(
    signal: c_int,
    mut new: Option<sigaction>,
    next: impl Fn(*const sigaction, &mut sigaction) -> c_int,
) -> Result<sigaction, c_int> {
    let real = |new: &Option<sigaction>| {
        let mut old = action_of(SIG_DFL, 0, 0);
        let outcome = next(new.as_ref().map_or(null(), std::ptr::from_ref), &mut old);
        if outcome == 0 { Ok(old) } else { Err(outcome) }
    };
    if state::is_in_vfork_child() {
        return real(&new);
    }
    if TAKEN.contains(&signal) {
        // Under the lock, so that the shim does not take over in between.
        return state::with(|it| it.actions.replace(signal, new).map_or_else(|| real(&new), Ok)).unwrap_or(Err(-1));
    }
    let blocks = new.as_mut().map(|it| unblock(&mut it.sa_mask));
    let mut old = real(&new)?;
    let before = match blocks {
        Some(true) => BLOCKING_HANDLERS.fetch_or(bit(signal), Relaxed),
        Some(false) => BLOCKING_HANDLERS.fetch_and(!bit(signal), Relaxed),
        None => BLOCKING_HANDLERS.load(Relaxed),
    };
    *word(&mut old.sa_mask) |= if before & bit(signal) != 0 { bit(SIGSEGV) } else { 0 };
    Ok(old)
}

/// `signal`, whose variants differ in their `flags`. Gives the previous handler.
pub fn set_handler(signal: c_int, handler: usize, flags: c_int, next: impl Fn() -> usize) -> usize {
    if !TAKEN.contains(&signal) || handler == libc::SIG_ERR || state::is_in_vfork_child() {
        return next();
    }
    let new = Some(action_of(handler, flags, 0));
    state::with(|it| it.actions.replace(signal, new).map_or_else(next, |old| old.sa_sigaction)).unwrap_or(libc::SIG_ERR)
}

/// `sigprocmask` and `pthread_sigmask`.
pub fn set_mask(
    how: c_int,
    mut new: Option<sigset_t>,
    next: impl FnOnce(*const sigset_t, &mut sigset_t) -> c_int,
) -> Result<u64, c_int> {
    let (was_blocked, mut old) = (IS_BLOCKED.get(), set_of(0));
    let is_blocked = match (how, new.as_mut()) {
        (libc::SIG_UNBLOCK, Some(set)) => was_blocked && *word(set) & bit(SIGSEGV) == 0,
        (_, Some(set)) => unblock(set) || was_blocked && how == libc::SIG_BLOCK,
        (_, None) => was_blocked,
    };
    match next(new.as_ref().map_or(null(), std::ptr::from_ref), &mut old) {
        0 => IS_BLOCKED.set(is_blocked),
        failure => return Err(failure),
    }
    Ok(*word(&mut old) | if was_blocked { bit(SIGSEGV) } else { 0 })
}

/// For a mask that holds only during a call, or in a new thread.
pub fn without_faults(mut set: sigset_t) -> sigset_t {
    unblock(&mut set);
    set
}
