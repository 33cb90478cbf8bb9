//! `--instrument`: runs a kernel's instrumented clone in its place, and records what the clone's probes find.
//!
//! `observe` follows the program's calls, and `device` holds the shim's own memory in each context.
//! Whatever goes wrong, the program's own kernel runs, and the trace says why.

mod choices;
mod code;
mod device;
mod disabling;
mod interceptors;
mod launching;
mod memory;
mod observe;
mod results;

pub use choices::{get as choices, is_on};
pub use disabling::before_holding_a_stream;
pub use interceptors::intercept;
pub use launching::launches::{launch, launch_graph};
pub use observe::{context_at, observe};

use crate::hooks::driver::{self, relaxed};
use crate::layers::shared::Locked;
use crate::recorder;
use cuvet_traces::{Fact, PoolChange, Probe};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
struct State {
    kernels: code::kernels::Kernels,
    ranges: memory::ranges::Ranges,
    footprints: results::footprints::Footprints,
    /// Only with initcheck.
    watches: Option<memory::watches::Watches>,
    running: launching::running::Running,
    devices: FxHashMap<u64, device::Device>,
    links: code::linker::Links,
    /// The context of each stream that the program has made.
    streams: FxHashMap<u64, u64>,
    green_contexts: FxHashSet<u64>,
    /// A context for each call under way that may end it.
    closing: Vec<u64>,
    selection: launching::selection::Selection,
    /// The number of the latest.
    launches: u32,
    announced: bool,
    is_disabled: bool,
}

/// Where the facts of a piece of work go.
type Sink<'a> = &'a mut dyn FnMut(Probe);

/// Held across the shim's own copies, but never across a call of the program's or a compilation.
static STATE: Locked<State> = Locked::new();

pub fn pool_changed(change: PoolChange) {
    if choices::get().is_some() {
        with_state(|state| {
            state.watch_tensors(change);
            state.ranges.change_pool(change, state.running.is_busy());
            if matches!(change, PoolChange::RegionRegistered { .. } | PoolChange::RegionResized { .. }) {
                state.memory_added();
            }
        });
    }
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    STATE.with(work)
}

/// As [`with_state`], and `None` too if the process is not being recorded.
fn with_recorded_state<T>(work: impl FnOnce(&mut State, Sink) -> T) -> Option<T> {
    let mut outcome = None;
    recorder::annotate(|notes| outcome = with_state(|state| work(state, &mut |probe| notes.write(Fact::Probe(probe)))));
    outcome
}

fn as_shim<T>(work: impl FnOnce() -> T) -> Option<T> {
    (!driver::is_querying()).then(|| driver::as_shim(|| relaxed(work)))?
}
