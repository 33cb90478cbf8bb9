//! Keeps the shim's own work from showing in the program.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Runs `work` so that it leaves `errno` alone, is no cancellation point, and lets no panic out: that gives `None`.
pub fn run<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _errno = SavedErrno::new();
    let mut cancel_state = 0;
    // SAFETY: touches only this thread's own state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state) };
    let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(cancel_state, &mut cancel_state) };
    outcome
}

/// Puts `errno` back when dropped.
pub struct SavedErrno(*mut c_int, c_int);

impl SavedErrno {
    #[inline(always)]
    pub fn new() -> Self {
        // SAFETY: this thread's `errno` lives as long as the thread.
        unsafe {
            let errno = libc::__errno_location();
            Self(errno, *errno)
        }
    }
}

impl Drop for SavedErrno {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as above; the raw pointer keeps the value on its thread.
        unsafe { *self.0 = self.1 };
    }
}
