//! `--redzone` and `--guard`: put a canary after each allocation, and read it at waits and frees.
//!
//! `allocate` and `release` act around the calls that make and free memory, `check` reads canaries with what `reader`
//! keeps in each context, and `hide` keeps them out of the program's copies and queries. `guard` puts
//! unmapped addresses after a block where it can, and the canary then covers what alignment leaves.

mod allocate;
mod blocks;
mod check;
pub mod guard;
mod hide;
mod interceptors;
mod reader;
mod release;

pub use hide::{copy, memset};
pub use interceptors::intercept;
pub use release::{before_holding_a_stream, context_at};

use crate::hooks::{Function, ops};
use crate::layers::shared::Locked;
use crate::{host, recorder, settings};
use cuvet_traces::{Fact, Op, Redzone, Space};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::OnceLock;

/// What each byte of a canary holds: rare in integers, floats and text.
const CANARY: u8 = 0xa5;
const MOST_BYTES: u64 = 1 << 20;
/// With `--guard`, canaries are at least as long as what alignment can leave.
const GUARDS_BYTES: u64 = 512;

#[derive(Default)]
struct State {
    blocks: blocks::Blocks,
    guard: guard::Guard,
    /// By context.
    readers: FxHashMap<u64, reader::Reader>,
    departures: VecDeque<release::Departure>,
    tickets: u64,
    checks: u64,
    announced: bool,
    /// Set once the shim must copy nothing more.
    is_disabled: bool,
    has_launched: bool,
    /// Since the latest check.
    has_new_launch: bool,
    /// Facts that the thread which holds the lock is about to write.
    notes: Vec<Redzone<'static>>,
}

/// Held across the shim's own copies, but never across a call of the program's or a wait for its work.
static STATE: Locked<State> = Locked::new();
static BYTES: OnceLock<Option<u64>> = OnceLock::new();

/// Reads the size, and gives whether there are canaries.
pub fn start() -> bool {
    let read = || {
        let asked = settings::get().redzone.as_deref()?;
        let bytes = parse_size::parse_size(asked.trim()).ok().filter(|bytes| *bytes <= MOST_BYTES);
        if bytes.is_none() {
            host::tell(&format!("cuvet: CUVET_REDZONE is {asked:?}, no size up to 1MiB; nothing is guarded\n"));
            return Some(0);
        }
        bytes.filter(|&bytes| bytes > 0)
    };
    let least = guard::is_on().then_some(GUARDS_BYTES);
    BYTES.get_or_init(|| read().max(least)).is_some_and(|bytes| bytes > 0)
}

/// The size is read when the driver is found, and so before its first call.
#[inline(always)]
pub fn is_on() -> bool {
    matches!(BYTES.get(), Some(Some(_)))
}

/// 0 if the variable is wrong.
fn zone() -> u64 {
    BYTES.get().copied().flatten().unwrap_or(0)
}

/// Takes a call that has succeeded and been recorded. `write` gives a fact the time at which it is called: under the
/// lock, that is after every launch that can have caused damage, and before the address can be allocated again.
#[cold]
pub fn observe(function: Function, op: &Op, write: &mut dyn FnMut(Fact)) {
    use Op::*;
    // These wait too, but come in long series with no kernel between them.
    let is_routine = matches!(op, Free { .. }) || matches!(op, Copy(transfer) if transfer.dst.space == Space::Device);
    let waits = match op {
        _ if function.waits(op) => true,
        Copy(transfer) => matches!(transfer.dst.space, Space::Host | Space::FoundPageable),
        ops!(Launch | LaunchBatch | GraphLaunch | StreamWork | Alloc | Free | ModuleLoad | context_start) => false,
        ops!(CopyBatch | Fill | HostFunction | Map | Unmap | HostAlias | AddressReserve | Global | NodeAdd) => return,
        ops!(ModuleUnload | LibraryModule | FunctionGet | FunctionList | KernelFunction) => return,
        ops!(query | context_end | streams | other) => return,
    };
    let follow = |state: &mut State| {
        if !std::mem::replace(&mut state.announced, true) {
            write(Fact::Redzone(Redzone::On { bytes: zone() }));
            guard::is_on().then(|| write(Fact::Redzone(Redzone::GuardOn)));
        }
        if waits {
            state.collect_leaving();
        }
        match op {
            Launch(launch) => state.launched(launch.parameters),
            LaunchBatch { launches } => launches.iter().for_each(|launch| state.launched(launch.parameters)),
            GraphLaunch { .. } => state.launched(&[]),
            _ if function.traits().discards => state.give_up_managed(),
            _ if is_routine && !state.has_new_launch && state.blocks.unread == 0 => {}
            _ if waits && zone() > 0 => _ = state.check(|_| true),
            _ => {}
        }
        state.notes.drain(..).for_each(|note| write(Fact::Redzone(note)));
    };
    _ = if waits { STATE.with(follow) } else { STATE.look(follow) };
}

/// For an interceptor. The facts come before the program's call.
fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    let (outcome, notes) = STATE.with(|state| (work(state), std::mem::take(&mut state.notes)))?;
    notes.into_iter().for_each(|note| recorder::note(Fact::Redzone(note)));
    Some(outcome)
}
