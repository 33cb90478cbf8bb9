//! The calls that a thread is in, so that one which never returns is told of.
//!
//! An exception, a `longjmp` or a cancellation leaves a wrapper without running any of its code. So each call that
//! begins inside another asks whether that one's frame is still on the stack.

use crate::host::Room;
use crate::spool::{Writer, clock};
use crate::stacks;
use cuvet_traces::Fact;
use cuvet_traces::library::Library;
use cuvet_traces::spool::pending::Details;
use std::sync::atomic::{AtomicU32, Ordering};

/// Counts the exceptions that leave a library's call, and all `longjmp`s.
static JUMPS: AtomicU32 = AtomicU32::new(0);

pub fn note_jump() {
    JUMPS.fetch_add(1, Ordering::Relaxed);
}

#[derive(Clone, Copy)]
pub enum Callee {
    Driver(crate::hooks::Function),
    Library(&'static super::library_calls::Function),
}

struct OpenCall {
    callee: Callee,
    start: u64,
    details: Details,
    /// An address in its wrapper's frame.
    frame: usize,
    /// [`JUMPS`] when it was last known to be under way.
    jumps: u32,
    /// Whether the trace is yet to say that driver calls are inside it. Most calls of libraries make none.
    is_unannounced: bool,
}

#[derive(Default)]
pub struct OpenCalls {
    /// The call that began last, until it ends. Most have none inside them, and never get into `outer`.
    latest: Option<OpenCall>,
    /// Outermost first.
    outer: Vec<OpenCall>,
}

impl OpenCalls {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.latest.is_none() && self.outer.is_empty()
    }

    /// Gives the call's start.
    #[inline(always)]
    pub fn begin(&mut self, callee: Callee, details: Details, frame: usize, writer: &mut Writer) -> u64 {
        if !self.is_empty() {
            self.begin_inside(callee, frame, writer);
        }
        let (jumps, is_unannounced) = (JUMPS.load(Ordering::Relaxed), matches!(callee, Callee::Library(_)));
        let start = clock::ticks();
        self.latest = Some(OpenCall { callee, start, details, frame, jumps, is_unannounced });
        start
    }

    #[inline(never)]
    fn begin_inside(&mut self, callee: Callee, frame: usize, writer: &mut Writer) {
        self.abandon_left(frame, writer);
        if let (Some(outer), Callee::Driver(_)) = (self.outer.last_mut(), callee)
            && let Callee::Library(it) = outer.callee
            && std::mem::take(&mut outer.is_unannounced)
        {
            writer.write_fact(outer.start, Fact::InsideLibrary { library: it.library, function: it.name });
        }
    }

    /// Keeps the calls that the frame which holds the address `frame` is inside.
    pub fn abandon_left(&mut self, frame: usize, writer: &mut Writer) {
        self.list_latest();
        let jumps = JUMPS.load(Ordering::Relaxed);
        while let Some(outer) = self.outer.last_mut() {
            // Libraries call the driver too often to walk the stack each time.
            let is_certain = matches!(outer.callee, Callee::Library(_)) && outer.jumps == jumps && frame < outer.frame;
            if is_certain || stacks::may_be_under_way(outer.frame, frame) {
                outer.jumps = jumps;
                return;
            }
            self.abandon_from(self.outer.len() - 1, writer);
        }
    }

    /// Whether no call has begun since the one that began at `start`.
    pub fn is_latest(&self, start: u64) -> bool {
        self.latest.as_ref().is_some_and(|it| it.start == start)
    }

    /// Comes before the record of the call that began at `start`. Gives the stack that was taken then, or 0.
    #[inline(always)]
    pub fn end(&mut self, start: u64, writer: &mut Writer) -> u32 {
        match self.latest {
            Some(OpenCall { start: latest, details, .. }) if latest == start => {
                self.latest = None;
                details.stack
            }
            _ => self.end_outer(start, writer),
        }
    }

    /// Any that are still open inside it were left. It may not be listed, as after a fork.
    #[inline(never)]
    fn end_outer(&mut self, start: u64, writer: &mut Writer) -> u32 {
        self.list_latest();
        let Some(index) = self.outer.iter().rposition(|it| it.start == start) else { return 0 };
        self.abandon_from(index + 1, writer);
        self.outer.pop().map_or(0, |it| it.details.stack)
    }

    /// Comes after a call's record, so that a crash or a hang names the call of the driver or of NCCL around it.
    #[inline(always)]
    pub fn resume(&self, writer: &Writer) {
        match self.outer.last() {
            Some(&OpenCall { callee: Callee::Driver(function), start, details, .. }) => {
                writer.set_pending(function as u32, start, details)
            }
            Some(&OpenCall { callee: Callee::Library(function), start, details, .. })
                if function.library == Library::Nccl =>
            {
                writer.set_pending(super::library_calls::number_of(function), start, details)
            }
            _ => writer.clear_pending(),
        }
    }

    /// The thread is ending.
    pub fn abandon_all(&mut self, writer: &mut Writer) {
        self.list_latest();
        self.abandon_from(0, writer);
        self.outer = Vec::new();
    }

    fn list_latest(&mut self) {
        if let Some(latest) = self.latest.take() {
            self.outer.with_room(1).push(latest);
        }
    }

    fn abandon_from(&mut self, depth: usize, writer: &mut Writer) {
        for call in self.outer.drain(depth..).rev() {
            let (library, function) = match call.callee {
                Callee::Driver(function) => (None, function.name()),
                Callee::Library(function) => (Some(function.library), function.name),
            };
            writer.write_fact(clock::ticks(), Fact::Abandoned { library, function });
        }
        self.resume(writer);
    }
}
