//! The options that must act around a driver call, and not only record it.
//!
//! Wrappers call the outermost interceptor, and so record the program's own arguments. `actions` intercepts functions
//! by what the hook table says that they are, and each layer any others by name. With no option on, only the driver's
//! log and host functions have interceptors.
//!
//! Nothing with a destructor may live across a call of the program's, but in [`shared::holding`]. The shim has an
//! unwinder of its own, which would abort the program if it had to clean up for an exception or a cancellation.

mod actions;
mod context_lifecycle;
mod driver_log;
pub mod host_check;
mod host_functions;
pub mod instrument;
mod primary_context_lock;
pub mod redzone;
mod shared;
mod times;

use crate::hooks::Function;
use crate::recorder::Observer;
use crate::recorder::driver_log::driver_has_log;
use crate::spool::{Span, Writer, clock};
use cuvet_traces::spool::ordered_by_end;
use cuvet_traces::{Fact, Op};

type Intercept = fn(Function, usize) -> Option<usize>;

/// Puts the layers around the driver's function, which is at `address` unless that is 0, and gives the outermost.
pub fn wrap(function: Function, address: usize) -> usize {
    let (instruments, guards) = (instrument::choices().is_some(), redzone::start());
    let is_any_on = instruments || redzone::is_on() || times::is_on() || host_check::is_on();
    let outwards: [(bool, Intercept); 7] = [
        (true, host_functions::intercept),
        (driver_has_log(), driver_log::intercept),
        (host_check::is_on(), host_check::intercept),
        (guards, redzone::intercept),
        (instruments, instrument::intercept),
        (is_any_on, context_lifecycle::intercept),
        (is_any_on, actions::intercept),
    ];
    let layers = outwards.into_iter().filter(|&(is_on, _)| is_on && address != 0);
    layers.fold(address, |inner, (_, intercept)| intercept(function, inner).unwrap_or(inner))
}

pub enum Layers {}

impl Observer for Layers {
    #[inline(always)]
    fn before_writing(function: Function, code: u32, op: &Op, (start, end): (u64, u64), writer: &mut Writer) {
        if instrument::is_on() {
            // As of where the call will stand among other threads' calls, which a later fact would move.
            let at = if ordered_by_end(code, op) { end } else { start };
            instrument::observe(function, code, op, (start, end), &mut |it| writer.write_fact(at, Fact::Probe(it)));
        }
        if host_check::is_on() {
            host_check::observe(function, code, op, (start, end), &mut |it| {
                writer.write_fact(start, Fact::HostCheck(it))
            });
        }
    }

    #[inline(always)]
    fn after_success(function: Function, op: &Op, writer: &mut Writer) {
        if times::is_on() {
            times::observe(function, op, &mut |record| writer.write(Span::at(clock::ticks()), &record));
        }
        if redzone::is_on() {
            redzone::observe(function, op, &mut |fact| writer.write_fact(clock::ticks(), fact));
        }
    }
}
