//! The state that a process's threads share: its spool file, and what is known of its kernels and memory.
//!
//! It is made on the first call and never destroyed. A forked child makes its own, so it inherits no held lock.

use super::file::{Spool, header_page};
use super::mapping::Mapping;
use super::window::Window;
use super::{clock, manifest};
use crate::arch::{self, HUGE_PAGE};
use crate::host;
use crate::settings::{self, Options};
use cuvet_traces::Ending;
use cuvet_traces::spool::manifest::SPOOL;
use cuvet_traces::spool::{End, header, seal, stop_code, stop_reason};
use std::any::Any;
use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, Ordering};

/// The values of [`Process::state`].
const INHERITED: u8 = 0;
pub const RECORDING: u8 = 1;
const STOPPED: u8 = 2;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());

pub struct Process {
    /// Lies in a page that the kernel zeroes in every child, even one made by a raw `clone`.
    pub state: &'static AtomicU8,
    pub options: Options,
    /// What the decoders have learnt. Only they know its type.
    pub knowledge: OnceLock<Box<dyn Any + Send + Sync>>,
    pub threads: AtomicU32,
    pub takes_stacks: bool,
    /// How many frames and modules have been given a number.
    pub stack_numbers: AtomicU32,
    pub driver_described: AtomicBool,
    pid: u32,
    spool: Option<Spool>,
}

impl Process {
    fn if_open() -> Option<&'static Process> {
        // SAFETY: null, or leaked.
        let process = unsafe { CURRENT.load(Ordering::Acquire).as_ref() }?;
        (process.state.load(Ordering::Acquire) != INHERITED).then_some(process)
    }

    /// This process's state, if it can be recorded.
    pub fn recording() -> Option<&'static Process> {
        /// The id of the process that has a thread in `open`. A mutex would stay locked in a child forked meanwhile.
        static OPENER: AtomicU32 = AtomicU32::new(0);
        let process = Self::if_open().or_else(|| {
            let pid = std::process::id();
            while OPENER.swap(pid, Ordering::Acquire) == pid {
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
            let process = Self::if_open().or_else(|| host::guarded_deep(|| Self::open(pid)));
            OPENER.store(0, Ordering::Release);
            process
        })?;
        (process.state.load(Ordering::Acquire) == RECORDING).then_some(process)
    }

    fn open(pid: u32) -> &'static Process {
        let settings = settings::get();
        let folder = settings.folder.path();
        watch_exit();
        clock::choose();
        let header = header_page(pid, settings);
        // Whoever can write to the folder can replace a spool, so that is not left to the umask.
        let make = || std::fs::DirBuilder::new().recursive(true).mode(0o755).create(folder);
        let made = if manifest::is_closed() { Ok(()) } else { make() };
        let created = made.and_then(|()| settings.folder.create(pid));
        let left_evidence = created.is_ok();
        let name = created.as_ref().map_or_else(|_| folder.join("unmade"), |(path, _)| path.clone());
        let spool = created.and_then(|(path, file)| Spool::begin(path, file?, &header, settings));
        let spool = spool.inspect_err(|error| tell_of_loss(error, left_evidence)).ok();
        manifest::add(SPOOL, name.as_os_str().as_encoded_bytes());
        let state = wiped_in_children();
        state.store(if spool.is_some() { RECORDING } else { STOPPED }, Ordering::Release);
        let (knowledge, threads, stack_numbers, driver_described) = Default::default();
        let (options, takes_stacks) = (settings.options, settings.stacks);
        let process =
            Self { state, options, knowledge, threads, takes_stacks, stack_numbers, driver_described, pid, spool };
        let process = Box::leak(Box::new(process));
        CURRENT.store(process, Ordering::Release);
        process
    }

    /// The size of a busy thread's chunks. Under a tight limit they are smaller, since one counts in full until it is
    /// finished and compressed.
    pub fn usual_chunk_bytes(&self) -> usize {
        match self.spool.as_ref().and_then(|spool| spool.quota.as_ref()) {
            Some(&(_, limit)) if limit < 512 * HUGE_PAGE as u64 => HUGE_PAGE / 4,
            _ => HUGE_PAGE,
        }
    }

    /// Maps `length` more bytes of the spool for one thread, and has `begin` write the chunk's header.
    pub fn claim_chunk(&self, length: usize, begin: impl FnOnce(&mut Mapping)) -> Option<Mapping> {
        // A later record could refer to a function or a frame whose own record was lost.
        let spool = self.spool.as_ref().filter(|_| !self.has_stopped())?;
        if spool.quota.as_ref().is_some_and(|(quota, limit)| !quota.claim(length as u64, *limit)) {
            self.stop_for(header::SIZE_LIMIT);
            return None;
        }
        // An aligned chunk gets larger pages of the page cache, which cost a third less. What is skipped is a hole.
        let place = |claimed: u64| claimed.next_multiple_of(length as u64);
        let claim = |claimed| Some(place(claimed) + length as u64);
        let offset = place(spool.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).ok()?);
        let mut chunk = spool.extend(offset, length).inspect_err(|error| self.stop(error)).ok()?;
        begin(&mut chunk);
        spool.header.word(header::LENGTH).fetch_max(offset + length as u64, Ordering::Release);
        spool.header.word(header::CHUNKS).fetch_add(1, Ordering::Release);
        Some(chunk)
    }

    #[inline(always)]
    pub fn window(&self) -> Option<&Window> {
        self.spool.as_ref()?.window.as_deref()
    }

    /// As [`Self::stop`], but nothing is lost.
    pub fn stop_at_window_end(&self) {
        self.state.store(STOPPED, Ordering::Release);
    }

    pub fn has_stopped(&self) -> bool {
        self.state.load(Ordering::Acquire) == STOPPED
    }

    /// Stops all threads, since a history that lacks one thread's calls would raise false alarms.
    pub fn stop(&self, cause: &io::Error) {
        self.stop_for(stop_code(cause));
    }

    fn stop_for(&self, code: u32) {
        if let (Some(spool), RECORDING) = (&self.spool, self.state.swap(STOPPED, Ordering::AcqRel)) {
            spool.header.half_word(header::LOST).fetch_or(code, Ordering::Release);
            tell_of_loss(&stop_reason(code).unwrap_or_default(), true);
        }
    }
}

/// Whether a call has reached a wrapper, as far as a process that cannot be recorded can tell.
pub fn has_calls() -> bool {
    Process::if_open().is_some_and(|process| process.driver_described.load(Ordering::Relaxed) || process.has_stopped())
}

pub fn has_stopped() -> bool {
    Process::if_open().is_some_and(Process::has_stopped)
}

/// The window of a process that has made a call.
pub fn window() -> Option<&'static Window> {
    Process::if_open()?.window()
}

/// A process that has made no call yet has nothing to stop.
#[cold]
pub fn stop_for_lack_of_memory() {
    if let Some(process) = Process::if_open().filter(|process| !process.has_stopped()) {
        host::guarded_deep(|| process.stop_for(libc::ENOMEM as u32));
    }
}

/// Notes that a call of this process goes unrecorded. Safe in a signal handler.
#[cold]
pub fn note_skipped_call() {
    if let Some(spool) = Process::if_open().and_then(|process| process.spool.as_ref()) {
        spool.header.half_word(header::LOST).fetch_or(header::SKIPPED_CALL, Ordering::Release);
    }
}

/// Notes that this process is ending, or, with `None`, that it is not after all. Safe in a signal handler.
pub fn note_ending(ending: Option<Ending>) {
    // The child of a `vfork` shares even the wiped page.
    let process = Process::if_open().filter(|process| process.pid == std::process::id());
    if let Some(spool) = process.and_then(|process| process.spool.as_ref()) {
        let mut slot = [0; header::IDENTITY - header::END];
        ending.and_then(|ending| seal(&End { at: clock::moment(), reaped: false, ending }, &mut slot));
        spool.header.overwrite(header::END, &slot);
    }
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: extern "C" fn(*mut c_void, c_int), object: *mut c_void) -> c_int;
}

/// Handlers run last to first, so these, registered before `main`, follow the program's handlers and destructors.
/// Calls that come later still are recorded all the same: nothing is ever torn down.
pub fn watch_exit() {
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        note_exit(status);
    }
    extern "C" fn exiting_quickly(_: *mut c_void, status: c_int) {
        note_exit(status);
    }
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    if IS_WATCHED.swap(true, Ordering::Relaxed) {
        return;
    }
    // SAFETY: the handlers have the types that glibc calls, and the shim is never unloaded.
    unsafe {
        on_exit(exiting, null_mut());
        __cxa_at_quick_exit(exiting_quickly, null_mut());
    }
}

pub fn note_exit(status: c_int) {
    note_ending(Some(Ending::Exit(status & 0xff)));
}

fn wiped_in_children() -> &'static AtomicU8 {
    /// For kernels and sandboxes that lack `MADV_WIPEONFORK`.
    extern "C" fn forked() {
        Process::if_open().inspect(|parent| parent.state.store(INHERITED, Ordering::Release));
    }
    let page = host::map_pages(arch::PAGE, 0);
    // SAFETY: a new page that is never unmapped, and a handler that is safe after `fork`.
    unsafe {
        // An emulator may accept any advice, and follow none.
        let is_wiped = |page| [libc::MADV_WIPEONFORK, -1].map(|it| libc::madvise(page, arch::PAGE, it)) == [0, -1];
        if !page.is_some_and(is_wiped) {
            libc::pthread_atfork(None, None, Some(forked));
        }
        page.map_or_else(|| &*Box::leak(Box::default()), |page| AtomicU8::from_ptr(page.cast()))
    }
}

fn tell_of_loss(cause: &dyn std::fmt::Display, trace_says_so: bool) {
    let settings = settings::get();
    if !(settings.quiet && trace_says_so) {
        let (pid, folder) = (std::process::id(), settings.folder.path().display());
        host::tell(&format!(
            "cuvet: cannot record process {pid} in {folder}: {cause}; the program runs on, and the trace is incomplete\n"
        ));
    }
}

/// For a loop of small allocations, which could use up the reserve. Unwinds as [`host::Room`] does.
pub fn give_up_if_stopped() {
    if has_stopped() {
        host::give_up();
    }
}
