//! Turns calls into records. The usual call takes no lock, allocates nothing and makes no system call, and nothing
//! is borrowed across the driver's function, so a callback may call the driver again.

pub mod bypass;
pub mod driver_log;
pub mod launcher;
pub mod library_calls;
mod notes;
mod open_calls;
pub mod quick;

pub use notes::annotate;
pub use open_calls::note_jump;

use crate::arch::{self, valgrind};
use crate::hooks::decode::{Call, SharedKnowledge, ThreadKnowledge};
use crate::hooks::driver::{self, ACTIVITY, Activity};
use crate::hooks::{self, Function, ops};
use crate::host;
use crate::settings::{self, Options};
use crate::spool::process::{self, Process, RECORDING};
use crate::spool::{Span, Writer, clock};
use crate::stacks::Stacks;
use cuvet_traces::spool::pending::Details;
use cuvet_traces::spool::{Record, ordered_by_end};
use cuvet_traces::{Fact, Op, Subject};
use open_calls::{Callee, OpenCalls};
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};

thread_local! {
    /// Has no destructor, so it still works in the program's own thread-local destructors and exit handlers.
    static THREAD: UnsafeCell<ManuallyDrop<Option<Thread>>> = const { UnsafeCell::new(ManuallyDrop::new(None)) };
}

/// Follows each call that [`quick`] does not take.
pub trait Observer {
    /// For facts that go before the call, which ran between the two ticks.
    fn before_writing(function: Function, code: u32, op: &Op, ticks: (u64, u64), writer: &mut Writer);
    fn after_success(function: Function, op: &Op, writer: &mut Writer);
}

struct Thread {
    writer: Writer,
    shared: &'static SharedKnowledge,
    knowledge: ThreadKnowledge,
    log: driver_log::Messages,
    scratch: Vec<u8>,
    stacks: Stacks,
    /// A bit for each function whose name this thread has written.
    named: [u64; hooks::COUNT.div_ceil(64)],
    library: library_calls::State,
    open: OpenCalls,
    errno: host::Errno,
    /// Neither an option nor Valgrind needs to see each call, so [`quick`] may pass [`record`] by.
    is_plain: bool,
}

/// The only way to the thread's state. Gives `None` if the shim is already at work further up the stack.
#[inline(always)]
fn exclusively<T>(work: impl FnOnce(&mut Option<Thread>) -> Option<T>) -> Option<T> {
    // SAFETY: neither has a destructor, so they live as long as this thread runs code.
    let (activity, thread) = unsafe { (&*ACTIVITY.with(std::ptr::from_ref), &*THREAD.with(std::ptr::from_ref)) };
    match activity.get() {
        Activity::Idle => activity.set(Activity::Recording),
        Activity::Querying => return None,
        Activity::Recording | Activity::Interrupted => {
            activity.set(Activity::Interrupted);
            // At once: after a handler's `exit` or `siglongjmp`, the frame further up never runs again.
            process::note_skipped_call();
            return None;
        }
    }
    compiler_fence(Ordering::SeqCst);
    // SAFETY: `activity` keeps any other frame of this thread out.
    let thread = unsafe { &mut **thread.get() };
    let outcome = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || work(thread),
    ));
    let outcome = outcome.map_err(|panic| note_bug(thread, panic));
    compiler_fence(Ordering::SeqCst);
    if activity.get() == Activity::Interrupted {
        // Again, since there may have been no spool yet.
        process::note_skipped_call();
    }
    compiler_fence(Ordering::SeqCst);
    activity.set(Activity::Idle);
    outcome.ok().flatten()
}

#[cold]
#[inline(never)]
fn note_bug(thread: &mut Option<Thread>, _panic: Box<dyn std::any::Any + Send>) {
    let reason = "a call went unrecorded because of a bug in cuvet";
    host::guarded(|| attach(thread).map(|thread| thread.writer.write_fact(clock::ticks(), Fact::Gap { reason })));
}

impl Thread {
    #[inline(always)]
    fn is_recording(&self) -> bool {
        self.writer.process().state.load(Ordering::Relaxed) == RECORDING
    }

    /// Taken before a call, so that one which never returns has a line too.
    #[inline(always)]
    fn stack_ahead(&mut self) -> u32 {
        if !self.writer.process().takes_stacks {
            return 0;
        }
        let _errno = host::SavedErrno::of(self.errno);
        let _unreported = (!self.is_plain).then(valgrind::Unreported::begin);
        let at = self.writer.latest_tick();
        self.stacks.take(&mut self.writer, at)
    }

    #[inline(always)]
    fn is_ready_for(&self, function: Function) -> bool {
        self.is_recording() && self.named[function as usize / 64] >> (function as usize % 64) & 1 == 1
    }
}

/// The thread's state in this process, made if need be; `None` if the process cannot be recorded.
fn attach(thread: &mut Option<Thread>) -> Option<&mut Thread> {
    let Some(process) = Process::recording() else {
        release_if_stopped(thread);
        return None;
    };
    if !thread.as_ref().is_some_and(Thread::is_recording) {
        let (knowledge, log, scratch, stacks, named, library, open, errno) = Default::default();
        let (writer, shared) = (Writer::new(process), SharedKnowledge::of(process)?);
        let is_plain = !settings::get().observes_calls() && !valgrind::is_running();
        let new = Thread { writer, shared, knowledge, log, scratch, stacks, named, library, open, errno, is_plain };
        // What a forked child inherited describes the parent's spool, and a mapping that it may have replaced.
        std::mem::forget(thread.replace(new));
    }
    let thread = thread.as_mut()?;
    host::guarded_deep(release_at_thread_exit);
    thread.writer.ensure_chunk();
    Some(thread)
}

/// The recording may have stopped for lack of memory, which the program needs too.
#[inline(never)]
fn release_if_stopped(thread: &mut Option<Thread>) {
    if let Some(shared) = thread.as_ref().filter(|it| it.writer.process().has_stopped()).map(|it| it.shared) {
        *thread = None;
        shared.forget();
    }
}

/// Readies the thread for its first call of `function`.
#[cold]
fn prepare(thread: &mut Option<Thread>, function: Function) -> Option<&mut Thread> {
    if process::window().is_some_and(|window| window.skips(function as usize)) {
        return None;
    }
    let prepared = host::guarded(|| {
        let thread = attach(thread)?;
        thread.writer.process().window().map_or(Some(()), |window| window.advance(&mut thread.writer))?;
        let now = clock::ticks();
        if !thread.writer.process().driver_described.swap(true, Ordering::Relaxed)
            && let Some(driver) = driver::describe()
        {
            thread.writer.write_fact(now, driver.clone());
            if let Some(rank) = settings::rank() {
                thread.writer.write_fact(now, Fact::Rank { rank });
            }
            settings::nvtx_displacement().into_iter().for_each(|fact| thread.writer.write_fact(now, fact));
            let options @ Options { hash_uploads, sync_launches } = thread.writer.process().options;
            if options.any() {
                thread.writer.write_fact(now, Fact::Options { hash_uploads, sync_launches });
            }
        }
        if thread.named.iter().any(|&bits| bits != 0) && !thread.writer.has_pending() {
            bypass::admission().into_iter().for_each(|fact| thread.writer.write_fact(now, fact));
        }
        thread.writer.write(Span::at(now), &Record::Function { number: function as u32, name: function.name() });
        thread.named[function as usize / 64] |= 1 << (function as usize % 64);
        Some(thread)
    });
    prepared.flatten()
}

#[inline(always)]
fn ready_for(thread: &mut Option<Thread>, function: Function) -> Option<&mut Thread> {
    match thread.as_ref().is_some_and(|thread| thread.is_ready_for(function)) {
        true => thread.as_mut(),
        false => prepare(thread, function),
    }
}

/// Returns the call's start, or `None` if it cannot be recorded. The caller's frame must last as long as the call.
/// A call with a `subject` has its stack taken now.
#[inline(always)]
pub fn begin(function: Function, subject: Option<Subject>) -> Option<u64> {
    #[inline(never)]
    fn shared(function: Function, subject: Option<Subject>, frame: usize) -> Option<u64> {
        begin_in(function, subject, frame)
    }
    shared(function, subject, arch::stack_pointer())
}

#[inline(always)]
fn begin_inline(function: Function, subject: Option<Subject>) -> Option<u64> {
    begin_in(function, subject, arch::stack_pointer())
}

#[inline(always)]
fn begin_in(function: Function, subject: Option<Subject>, frame: usize) -> Option<u64> {
    exclusively(
        #[inline(always)]
        |thread| {
            let thread = ready_for(thread, function)?;
            let details = match subject {
                Some(subject) => Details { stack: thread.stack_ahead(), subject },
                None => Details::default(),
            };
            let start = thread.open.begin(Callee::Driver(function), details, frame, &mut thread.writer);
            thread.writer.set_pending(function as u32, start, details);
            Some(start)
        },
    )
}

/// Reads a call's arguments, after the driver has; `None` if they cannot be read. It fills the `Op` in place, since
/// moving one just after it is built stalls the processor for longer than the rest of the call takes.
pub type Decoder<'a> = dyn for<'t> Fn(&mut Call<'t>, &mut Op<'t>) -> Option<()> + 'a;

/// Gives a closure the signature of a [`Decoder`].
pub fn decoder<D: for<'t> Fn(&mut Call<'t>, &mut Op<'t>) -> Option<()>>(decode: D) -> D {
    decode
}

#[inline(never)]
pub fn finish<O: Observer>(function: Function, start: u64, code: u32, decode: &Decoder) {
    let end = clock::ticks();
    exclusively(|thread| record::<O>(thread, function, (start, end), code, decode));
}

#[inline(never)]
fn record<O: Observer>(
    thread: &mut Option<Thread>,
    function: Function,
    (start, end): (u64, u64),
    code: u32,
    decode: &Decoder,
) -> Option<()> {
    // Checked again, since a callback may have forked.
    let Thread { writer, shared, knowledge, log, scratch, stacks, named, open, errno, .. } =
        ready_for(thread, function)?;
    let (_errno, _unreported) = (host::SavedErrno::of(*errno), valgrind::Unreported::begin());
    let window = writer.process().window();
    window.map_or(Some(()), |window| window.advance(writer))?;
    let taken = open.end(start, writer);
    let mut call = Call::new(function, start, code, writer, shared, knowledge, scratch);
    let mut record = Record::Call { function: function as u32, code, stack: 0, op: Op::None };
    let Record::Call { op, stack, .. } = &mut record else { return None };
    decode(&mut call, op);
    if call.writer.process().takes_stacks && wants_stack(code, op) {
        *stack = if taken != 0 { taken } else { stacks.take(call.writer, start) };
    }
    if code != 0 {
        log.explain_refusal(code, start, call.writer);
    }
    call.follow_up(op);
    if code == 0 {
        launcher::observe(op, stacks);
    }
    O::before_writing(function, code, op, (start, end), call.writer);
    let span = Span::new(start, end, ordered_by_end(code, op));
    if call.writer.write_fixed(span, function as u16, code, *stack, op).is_none() {
        call.writer.write(span, &record);
    }
    open.resume(call.writer);
    call.writer.hide_from_leak_check();
    let Record::Call { op, .. } = &record else { return None };
    if window.is_some_and(|window| window.follow(function as usize, code, op, call.writer)) {
        // So its next call goes through `prepare`, and the usual way has no test for windows.
        named[function as usize / 64] &= !(1 << (function as usize % 64));
    }
    if code == 0 {
        O::after_success(function, op, call.writer);
    }
    Some(())
}

/// All calls have a stack but the successful questions and switches that frameworks make around each piece of work.
#[inline(always)]
fn wants_stack(code: u32, op: &Op) -> bool {
    match op {
        ops!(query | LibraryModule | KernelFunction) => code != 0,
        ops!(ModuleLoad | ModuleUnload | FunctionGet | FunctionList) => true,
        ops!(work | memory | context_start | context_end | streams | other) => true,
    }
}

/// Records a fact outside any call. Within one, the call's own writer does that.
pub fn note(fact: Fact) {
    note_at(clock::ticks(), fact);
}

/// The thread's next call cannot stand before `tick` among the other threads' records.
pub fn note_at(tick: u64, fact: Fact) {
    exclusively(|thread| attach(thread).map(|thread| thread.writer.write_fact(tick, fact)));
}

/// Asks the driver about a kernel that it has just launched, ahead of the launch's record.
pub fn learn_kernel(handle: u64) {
    exclusively(|thread| thread.as_ref().filter(|it| it.is_recording()).map(|it| it.shared.learn_kernel(handle)));
}

/// For a callback of the driver's. A thread that has recorded no call keeps nothing, and is left so.
fn with_log(work: impl FnOnce(&mut driver_log::Messages)) {
    if ACTIVITY.get() == Activity::Idle {
        exclusively(|thread| thread.as_mut().map(|thread| work(&mut thread.log)));
    }
}

/// At exit, so that a call that has been left does not pass for the one in which the process ended.
fn note_abandoned_calls() {
    if ACTIVITY.get() == Activity::Idle {
        exclusively(|thread| {
            let Thread { open, writer, .. } = thread.as_mut().filter(|it| it.is_recording())?;
            open.abandon_left(arch::stack_pointer(), writer);
            Some(())
        });
    }
}

/// Whether a recorded call is under way on this thread.
pub fn is_in_call() -> bool {
    exclusively(|thread| Some(thread.as_ref().filter(|it| it.is_recording())?.writer.has_pending())) == Some(true)
}

fn release_at_thread_exit() {
    unsafe extern "C" fn release(_: *mut c_void) {
        exclusively(|thread| {
            let thread = thread.as_mut().filter(|thread| thread.is_recording())?;
            thread.open.abandon_all(&mut thread.writer);
            thread.writer.release();
            // A call from a later destructor finds no name written, and so attaches, and registers this, again.
            (thread.knowledge, thread.scratch, thread.stacks, thread.named, thread.library) = Default::default();
            thread.log = Default::default();
            Some(())
        });
    }
    const NO_KEY: u32 = u32::MAX;
    static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
    let mut key = KEY.load(Ordering::Acquire);
    // SAFETY: `key` is writable, and then valid. Threads that race here make a key each, which is harmless.
    unsafe {
        if key == NO_KEY && libc::pthread_key_create(&mut key, Some(release)) != 0 {
            return;
        }
        KEY.store(key, Ordering::Release);
        libc::pthread_setspecific(key, std::ptr::dangling());
    }
}
