//! Records what the program says of itself between its calls of the driver.

use super::{Thread, attach, exclusively};
use crate::arch::Registers;
use crate::host;
use crate::spool::{Span, clock};
use crate::stacks::PythonThread;
use cuvet_traces::{Fact, PoolChange};

/// Writes facts as of one moment.
pub struct Notes<'a> {
    thread: &'a mut Thread,
    now: u64,
}

impl Notes<'_> {
    pub fn write(&mut self, fact: Fact) {
        self.thread.writer.write_fact(self.now, fact);
    }

    /// Writes a record as of this very moment, and so after any that another thread has already written.
    pub fn record(&mut self, record: &cuvet_traces::spool::Record) {
        self.thread.writer.write(Span::at(clock::ticks()), record);
    }

    /// Writes a fact as of an earlier moment.
    pub fn write_at(&mut self, at: u64, fact: Fact) {
        self.thread.writer.write_fact(at, fact);
    }

    /// The number of the stack of another thread's Python frames, or 0.
    pub fn stack_of(&mut self, thread: &PythonThread) -> u32 {
        let Thread { writer, stacks, .. } = self.thread;
        if writer.process().takes_stacks { stacks.take_other(thread, writer, self.now) } else { 0 }
    }

    /// On Python's main thread its stack has only Python's frames, since those of the allocator and the operator say nothing more.
    pub fn tensor_changed(&mut self, change: PoolChange) {
        let Thread { writer, stacks, .. } = self.thread;
        let stack = if writer.process().takes_stacks { stacks.take_brief(writer, self.now) } else { 0 };
        if !writer.process().window().is_some_and(|window| window.holds_tensor(change, stack, writer)) {
            writer.write_pool_change(self.now, change, stack);
        }
    }

    pub fn range_starts(&mut self, id: u64, name: &str) {
        let writer = &mut self.thread.writer;
        writer.process().window().into_iter().for_each(|window| window.enter_range(id, name, writer));
        self.write(Fact::RangeStart { id, name, time: 0, step: false });
    }

    pub fn range_ends(&mut self, id: u64) {
        self.write(Fact::RangeEnd { id, time: 0 });
        let writer = &mut self.thread.writer;
        writer.process().window().into_iter().for_each(|window| window.leave_range(id, writer));
    }

    /// The number of the stack of the code that a fault has interrupted, or 0.
    pub fn stack_from(&mut self, registers: Registers) -> u32 {
        let Thread { writer, stacks, .. } = self.thread;
        if writer.process().takes_stacks { stacks.take_from(registers, writer, self.now) } else { 0 }
    }

    /// The number of the caller's stack, or 0.
    pub fn stack(&mut self) -> u32 {
        let Thread { writer, stacks, .. } = self.thread;
        if writer.process().takes_stacks { stacks.take(writer, self.now) } else { 0 }
    }
}

/// As cheap as a call: once the thread has a chunk, it takes no lock and makes no system call.
pub fn annotate(write: impl FnOnce(&mut Notes)) {
    exclusively(|thread| {
        let _errno = host::SavedErrno::new();
        let thread = match thread.as_ref().is_some_and(|it| it.is_recording() && it.writer.has_chunk()) {
            true => thread.as_mut(),
            false => host::guarded(|| attach(thread)).flatten(),
        };
        thread.map(|thread| write(&mut Notes { thread, now: clock::ticks() }))
    });
}
