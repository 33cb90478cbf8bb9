//! `--check-host`: protects the pinned memory of each asynchronous copy, and records the host's first use of it. Replay
//! decides whether a wait came between the two.
//!
//! `pages` keeps the watches and sets the protections, `faults` handles the accesses, and `graphs` follows the memory
//! that graphs copy. `signals`, `libc_calls` and `system_calls` keep all that from showing in the program.

mod faults;
mod filter;
mod graphs;
pub mod libc_calls;
mod pages;
mod signals;
mod state;
mod system_calls;

use crate::arch::{Interrupted, PAGE, valgrind};
use crate::elf::Object;
use crate::hooks::driver::{ACTIVITY, Activity, as_shim, current_context, is_capturing};
use crate::hooks::{Function, PER_THREAD_STREAM, ops};
use crate::layers::shared::{Stage, interceptors, peek, stream_key};
use crate::stacks::FrameIdentity;
use crate::{host, recorder, settings};
use cuvet_traces::{Alloc, Fact, HostCheck, Memory, Node, Op, Transfer};
use pages::{Allocation, Borrower, Queue, Side};
use state::State;
use std::ops::Range;
use std::sync::OnceLock;

/// Why no page may be protected, once a library bypasses the C library.
static UNSEEN_TRANSFERS: OnceLock<String> = OnceLock::new();

interceptors! {
    next, this;

    // Before the call, after which the addresses may be another thread's.
    cuMemFreeHost | cuMemHostUnregister | cuMemFree_v2(address) => {
        if filter::may_hold(&(address as usize..(address as usize).saturating_add(1))) {
            state::with(|state| state.forget(|it| it.bytes.start == address as usize));
        }
        next(address)
    };
}

#[inline(always)]
pub fn is_on() -> bool {
    settings::if_loaded().is_some_and(|settings| settings.check_host)
}

/// From the shim's constructor.
pub fn start() {
    if is_on() {
        state::watch_forks();
        signals::unblock_inherited();
    }
}

/// A protected page would fail the system calls that such a library makes past the C library, or in another process.
pub fn object_loaded(object: &Object) {
    let is_unseen = || host::guarded_deep(|| system_calls::bypasses_libc(object)) != Some(false);
    if settings::checks_host() && Interrupted::CAN_STEP && UNSEEN_TRANSFERS.get().is_none() && is_unseen() {
        let name = String::from_utf8_lossy(object.file_name());
        let name = if name.is_empty() { "the program" } else { &name };
        let why =
            UNSEEN_TRANSFERS.get_or_init(|| format!("pinned memory, since {name} can hand it to the kernel unseen"));
        state::with(|state| state.pages.lift(|_| true).then(|| state.unwatched(why)));
    }
}

pub fn context_at(context: u64, stage: Stage) {
    state::with(|state| match stage {
        Stage::Closing => state.pages.lift_in(|it| it.context == context),
        Stage::Ended => _ = state.forget(|it| it.context == context),
        Stage::Survived => {}
    });
}

/// Takes a call that is about to be recorded, and that ran between the two ticks.
#[cold]
pub fn observe(function: Function, code: u32, op: &Op, (start, end): (u64, u64), write: &mut dyn FnMut(HostCheck)) {
    if code == 0 {
        follow(function, op, (start, end), write);
    }
    if state::needs_attention() {
        let notes = state::with(|state| {
            state.pages.end_loans(Borrower::Driver);
            state.take_notes()
        });
        notes.into_iter().flatten().for_each(write);
    }
}

fn follow(function: Function, op: &Op, (start, end): (u64, u64), write: &mut dyn FnMut(HostCheck)) {
    match *op {
        Op::Alloc(alloc @ Alloc { memory: Memory::Pinned | Memory::Registered, bytes: 1.., .. }) => allocated(alloc),
        Op::Copy(ref copy) => copied(function, copy, end),
        Op::CopyBatch { ref copies } => copies.iter().for_each(|copy| copied(function, copy, end)),
        Op::NodeAdd { work: Node::Copy(ref copy), .. } | Op::NodeSet { work: Node::Copy(ref copy), .. } => {
            graphs::add_node(copy)
        }
        Op::GraphLaunch { stream, .. } => graphs::launched(|| queue_of(stream), end, write),

        // The plainest waits end a watch, which spares a correct program the faults. After any other it stays.
        Op::EventRecord { event, stream, .. } if pages::has_watches() => {
            let queue = queue_of(stream);
            state::with(|state| state.pages.events.insert(event, (queue, start)));
        }
        Op::EventSynchronize { event } | Op::EventQuery { event } if pages::has_watches() => {
            state::with(|state| {
                let (queue, recorded) = state.pages.events.remove(&event)?;
                state.pages.lift(|it| it.queue == queue && it.since <= recorded);
                Some(())
            });
        }
        Op::EventDestroy { event } if pages::has_watches() => _ = state::with(|it| it.pages.events.remove(&event)),
        Op::StreamSynchronize { stream } | Op::StreamQuery { stream } if pages::has_watches() => {
            let queue = queue_of(stream);
            state::with(|state| state.pages.lift(|it| it.queue == queue && it.since <= start));
        }
        Op::ContextSynchronize { context } if pages::has_watches() => {
            let context = if context == 0 { context_now() } else { context };
            state::with(|state| state.pages.lift(|it| it.queue.context == context && it.since <= start));
        }
        ops!(Launch | LaunchBatch | Fill | HostFunction | StreamWork) => {}
        ops!(query | memory | code | context_start | context_end | streams | other) => {}
    }
}

fn context_now() -> u64 {
    as_shim(current_context).flatten().unwrap_or(0)
}

fn queue_of(stream: u64) -> Queue {
    // 0 and 1 are both the legacy stream.
    Queue { stream: stream_key(stream.max(PER_THREAD_STREAM - 1)), context: context_now() }
}

fn allocated(Alloc { address, bytes, memory, flags }: Alloc) {
    const READ_ONLY: u32 = 8;
    let bytes = address as usize..address.saturating_add(bytes) as usize;
    let pages = match memory {
        Memory::Registered if flags & READ_ONLY != 0 || FrameIdentity::holding(bytes.start).is_some() => 0..0,
        // Its neighbours may be anything, such as a lock or the buffer of a system call inside the C library.
        Memory::Registered if !has_own_mapping(&bytes) => bytes.start.next_multiple_of(PAGE)..bytes.end & !(PAGE - 1),
        _ => pages::around(&bytes),
    };
    let context = context_now();
    filter::add(&pages::around(&bytes));
    state::with(|state| state.pages.add(Allocation { bytes, pages, context }));
}

/// Whether it starts a large block of glibc's `malloc`, which shares its pages with nothing but its header.
fn has_own_mapping(bytes: &Range<usize>) -> bool {
    const HEADER: usize = 2 * size_of::<usize>();
    const IS_MAPPED: usize = 2;
    let header = (bytes.start % PAGE == HEADER).then(|| peek(((bytes.start - HEADER) as *const [usize; 2]).into()));
    matches!(header, Some(Some([0, size])) if size % PAGE == IS_MAPPED && size > bytes.len())
}

fn copied(function: Function, copy: &Transfer, now: u64) {
    let sides = || Side::of(copy).filter(|it| it.is_host || filter::may_hold(&it.bytes));
    if copy.blocking || sides().next().is_none() {
        return;
    }
    if as_shim(|| is_capturing(copy.stream)) != Some(false) {
        return graphs::add_node(copy);
    }
    for side in sides().filter(|it| filter::may_hold(&it.bytes)) {
        let queue = queue_of(copy.stream);
        // Their attributes may promise that the source has been read when the call returns.
        let may_be_read = !side.is_destination && ["Batch", "Attributes"].iter().any(|it| function.name().contains(it));
        state::with(|state| match may_be_read {
            true if state.pages.holds(&side.bytes) => {
                state.unwatched("the sources of batches and of copies with attributes")
            }
            true => {}
            false => state.watch(side, queue, now),
        });
    }
}

impl State {
    fn watch(&mut self, side: Side, queue: Queue, now: u64) {
        if !self.pages.holds(&side.bytes) {
            return;
        }
        let watched = match UNSEEN_TRANSFERS.get() {
            Some(why) => Err(why.as_str()),
            _ if valgrind::is_running() => Err("pinned memory under Valgrind"),
            _ if !Interrupted::CAN_STEP => Err("pinned memory, since `--check-host` needs x86-64"),
            _ if !self.actions.take_over(faults::handle) => {
                Err("pinned memory, since a handler for SIGSEGV or SIGTRAP was installed past the C library")
            }
            _ => self.pages.watch(side, queue, now),
        };
        watched.err().into_iter().for_each(|why| self.unwatched(why));
    }

    /// Gives whether there was such an allocation.
    fn forget(&mut self, is_meant: impl Fn(&Allocation) -> bool) -> bool {
        let forgotten = self.pages.remove(is_meant);
        forgotten.iter().for_each(|it| self.nodes.unpin(&it.bytes));
        !forgotten.is_empty()
    }
}

/// Whether the thread is running the driver's code or the shim's, or a host function that the driver runs at once.
fn is_in_driver() -> bool {
    ACTIVITY.get() != Activity::Idle || recorder::is_in_call()
}

/// Records what the program has just done, with its stack.
fn note_with_stack<'a>(fact: impl FnOnce(u32) -> HostCheck<'a>) {
    host::guarded(|| {
        recorder::annotate(|notes| {
            let stack = notes.stack();
            notes.write(Fact::HostCheck(fact(stack)));
        })
    });
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Option<Range<usize>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|it| !it.is_empty())
}
