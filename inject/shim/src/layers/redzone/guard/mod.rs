//! `--guard`: ends each device allocation at unmapped addresses, and keeps freed addresses unmapped.
//!
//! Such a block is a [`Mapping`] of the virtual-memory API, so the shim stands in for the driver's allocator: `place`
//! and `free` for its calls, `access` for peers, and `ipc` for other processes. `launches` pins a fault on its kernel.

mod access;
mod free;
mod ipc;
mod launches;
mod mapping;
mod place;

pub use access::{allow_copy, set_peer_access, set_pool_access};
pub use free::free;
pub use ipc::{close, export, open};
pub use launches::launch;
pub use mapping::{Mapping, Owner};
pub use place::{Request, allocate, correct_free_memory, correct_pool_figure, reset_pool_figure};

use super::{STATE, State};
use crate::settings;
use cuvet_traces::interval_map::IntervalMap;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub struct Guard {
    /// By their reservations, the freed ones too.
    mappings: IntervalMap<Mapping>,
    /// The bases of the freed ones, oldest first, and the address space that they take.
    quarantine: (VecDeque<u64>, u64),
    devices: FxHashMap<i32, place::Device>,
    /// By pool: the bytes that it would have in use, and the most.
    pools: FxHashMap<u64, (u64, u64)>,
    grants: Vec<access::Grant>,
    /// By address: what `cuMemAlloc` gave a process whose PyTorch has no cache.
    tensors: FxHashMap<u64, free::Postponed>,
    postponed: Vec<free::Postponed>,
    /// Blocks that a stream frees.
    leaving: Vec<(launches::Marker, u64)>,
    /// How many graphs and executable graphs there are.
    graphs: u64,
    launches: launches::Launches,
    sharing: ipc::Sharing,
    has_told_of_tensors: bool,
}

static HAS_PYTORCH: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_on() -> bool {
    settings::if_loaded().is_some_and(|settings| settings.guard)
}

pub fn note_pytorch() {
    HAS_PYTORCH.store(true, Ordering::Relaxed);
}

/// Takes the result of a call that makes a graph or an executable one, or with a `change` of -1 destroys it.
pub fn count_graph(code: u32, change: i64) -> u32 {
    if code == 0 {
        STATE.look(|state| state.guard.graphs = state.guard.graphs.saturating_add_signed(change));
    }
    code
}

/// Whether each tensor is an allocation of its own.
fn is_uncached() -> bool {
    HAS_PYTORCH.load(Ordering::Relaxed) && settings::get().turns_cache_off
}

impl Guard {
    /// The mapping whose reservation holds `address`.
    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.containing(address).map(|(_, mapping)| mapping)
    }

    fn live(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().map(|(_, mapping)| mapping).filter(|mapping| mapping.is_mapped())
    }
}

impl State {
    /// Virtual memory belongs to no context, so the driver would keep it.
    pub(super) fn free_mappings_of(&mut self, context: u64) {
        let guard = &mut self.guard;
        let owned = guard.live().filter(|it| it.context == context && !matches!(it.owner, Owner::Pool(_)));
        let mut gone = Vec::from_iter(owned.map(|it| it.start));
        gone.extend(guard.leaving.extract_if(.., |(marker, _)| marker.context == context).map(|(_, start)| start));
        gone.into_iter().for_each(|start| guard.unmap(start));
        guard.mappings.change_overlapping((0, u64::MAX), |_, it| it.visitors.retain(|&visitor| visitor != context));
        guard.grants.retain(|grant| grant.owner != Owner::Context(context) && grant.visitor != Some(context));
        guard.tensors.retain(|_, tensor| tensor.context != context);
        guard.postponed.retain(|block| block.context != context);
        guard.launches.unfinished.take_if(|marker| marker.context == context);
    }
}
