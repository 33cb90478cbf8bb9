//! `--gpu-times`: puts an event before and after each launch, copy and memset, and records the time between them.
//!
//! Nothing here waits. A `Timer` keeps a context's events and reads those that have completed. The reader of the spool
//! joins each time to its call by a ticket, since only it knows a call's number in the process.

mod timer;

use crate::elf::Object;
use crate::hooks::driver::{self, in_context, is_capturing, own};
use crate::hooks::{Function, ops};
use crate::layers::shared::{Locked, Stage, context_of};
use crate::spool::process;
use crate::{recorder, settings};
use cuvet_traces::spool::Record;
use cuvet_traces::{Fact, Op};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::hash_map::Entry;
use timer::{Span, Timer};

type Why = &'static str;
type Sink<'a> = &'a mut dyn FnMut(Record);

const NO_EVENT: Why = "the driver refused an event on its stream";

#[derive(Default)]
struct State {
    /// By context.
    timers: FxHashMap<u64, Timer>,
    tickets: u64,
}

/// What an interceptor leaves for the recording of its call.
#[derive(Clone, Copy)]
enum Attempt {
    Timed(Span),
    Untimed(Why),
    Captured,
}

/// Never held across a call of the program's.
static STATE: Locked<State> = Locked::new();

thread_local! {
    static LATEST: Cell<Option<Attempt>> = const { Cell::new(None) };
}

#[inline(always)]
pub fn is_on() -> bool {
    settings::if_loaded().is_some_and(|settings| settings.gpu_times)
}

pub fn timed(stream: u64, submit: impl FnOnce() -> u32) -> u32 {
    let is_wanted = is_on() && !process::has_stopped() && !process::window().is_some_and(|it| it.is_ahead());
    let Some(attempt) = is_wanted.then(|| STATE.with(|state| state.begin(stream))).flatten() else { return submit() };
    let code = submit();
    let ended = match attempt {
        Attempt::Timed(span) => STATE.with(|state| state.end(span, code == 0)),
        _ => Some(attempt),
    };
    LATEST.set(ended.filter(|_| code == 0));
    code
}

/// Takes a call that has succeeded and been recorded.
#[cold]
pub fn observe(function: Function, op: &Op, write: Sink) {
    let stream = match op {
        Op::Launch(launch) => Some(launch.stream),
        Op::LaunchBatch { launches } => launches.first().map(|launch| launch.stream),
        Op::Copy(transfer) => Some(transfer.stream),
        Op::CopyBatch { copies } => copies.first().map(|copy| copy.stream),
        Op::Fill(memset) => Some(memset.stream),
        Op::GraphLaunch { stream, .. } => Some(*stream),
        _ if function.waits(op) => None,
        ops!(HostFunction | StreamWork | query | memory | code | context_start | context_end | streams | other) => {
            return;
        }
    };
    let attempt = stream.map(|stream| (stream, LATEST.take()));
    STATE.with(|state| {
        match attempt {
            Some((_, Some(Attempt::Timed(span)))) => state.queue(span, write),
            Some((_, Some(Attempt::Untimed(why)))) => {
                write(Record::Fact(Fact::Untimed { why }));
                state.timers.values_mut().for_each(|timer| timer.collect_if_full(write));
            }
            Some((stream, None)) if !is_capturing(stream) => {
                write(Record::Fact(Fact::Untimed { why: "cuvet does not time batches and obsolete functions" }));
            }
            _ => {}
        }
        if function.waits(op) {
            state.timers.values_mut().for_each(|timer| timer.collect(write));
        }
    });
}

pub fn context_at(context: u64, stage: Stage) {
    if stage == Stage::Closing {
        collect();
    }
    STATE.look(|state| match (stage, state.timers.get_mut(&context)) {
        (Stage::Closing, Some(timer)) => timer.closing += 1,
        (Stage::Survived, Some(timer)) => timer.closing = timer.closing.saturating_sub(1),
        _ => drop(state.timers.remove(&context)),
    });
}

fn collect() {
    recorder::annotate(|notes| {
        STATE.with(|state| state.timers.values_mut().for_each(|timer| timer.collect(&mut |it| notes.record(&it))));
    });
}

fn collect_at_exit() {
    extern "C" fn exiting() {
        // The program may have closed the driver.
        let is_loaded =
            || Object::containing(driver::address(Function::cuEventQuery)).is_some_and(|it| driver::is_driver(&it));
        if STATE.is_free() && crate::host::guarded(is_loaded) == Some(true) {
            collect();
        }
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the shim is never unloaded.
    REGISTERED.call_once(|| unsafe { _ = libc::atexit(exiting) });
}

impl State {
    fn begin(&mut self, stream: u64) -> Attempt {
        // Left by a call that was not recorded.
        if let Some(Attempt::Timed(span)) = LATEST.take() {
            self.end(span, false);
        }
        if is_capturing(stream) {
            return Attempt::Captured;
        }
        collect_at_exit();
        let Ok(context) = context_of(stream) else { return Attempt::Untimed(NO_EVENT) };
        let timer = match self.timers.entry(context) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match in_context(context, || Timer::in_current(context)) {
                Ok(timer) => new.insert(timer),
                Err(_) => return Attempt::Untimed("its context is a green one, or unusable"),
            },
        };
        timer.begin(stream).map_or_else(Attempt::Untimed, Attempt::Timed)
    }

    fn end(&mut self, span: Span, is_accepted: bool) -> Attempt {
        match self.timers.get_mut(&span.context).filter(|timer| timer.closing == 0) {
            Some(_) if is_accepted && own!(cuEventRecord(span.events[1], span.stream)).is_ok() => {
                return Attempt::Timed(span);
            }
            Some(timer) => timer.give_back(span.events),
            None => {}
        }
        Attempt::Untimed(NO_EVENT)
    }

    fn queue(&mut self, span: Span, write: Sink) {
        self.tickets += 1;
        write(Record::Timed { ticket: self.tickets });
        if let Some(timer) = self.timers.get_mut(&span.context) {
            timer.queue(self.tickets, span, write);
        }
    }
}
