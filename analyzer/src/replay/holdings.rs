//! How much memory and how many handles a process holds.

use super::contexts::ContextId;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    DeviceBytes,
    PinnedBytes,
    /// In the regions of the program's own pools.
    PooledBytes,
    Context,
    ExecutableGraph,
    Graph,
    Module,
    Stream,
    Event,
}

impl Resource {
    pub fn is_memory(self) -> bool {
        matches!(self, Self::DeviceBytes | Self::PinnedBytes | Self::PooledBytes)
    }
}

pub const RESOURCES: [Resource; 9] = {
    use Resource::*;
    [DeviceBytes, PinnedBytes, PooledBytes, Context, ExecutableGraph, Graph, Module, Stream, Event]
};

/// By [`Resource`].
pub type Levels = [u64; RESOURCES.len()];

#[derive(Default)]
pub struct Holdings {
    /// Of the handles only: the ledger counts the bytes.
    levels: Levels,
    /// Rises whenever `levels` may have changed.
    pub(super) changes: u64,
    /// With the context that each dies with.
    handles: FxHashMap<(Resource, u64), Option<ContextId>>,
    /// What the process held when the loops were last told, and how many changes there had been by then.
    pub(super) told: (Levels, u64),
}

impl Holdings {
    pub(super) fn levels(&self, [device, pinned]: [u64; 2], pooled: u64) -> Levels {
        let mut levels = self.levels;
        levels[Resource::DeviceBytes as usize] = device;
        levels[Resource::PinnedBytes as usize] = pinned;
        levels[Resource::PooledBytes as usize] = pooled;
        levels
    }

    pub(super) fn create(&mut self, resource: Resource, handle: u64, context: Option<ContextId>) {
        if handle != 0 && self.handles.insert((resource, handle), context).is_none() {
            self.levels[resource as usize] += 1;
            self.changes += 1;
        }
    }

    pub(super) fn release(&mut self, resource: Resource, handle: u64) {
        self.changes += 1;
        self.levels[resource as usize] -= u64::from(self.handles.remove(&(resource, handle)).is_some());
    }

    pub(super) fn end_context(&mut self, context: ContextId) {
        self.changes += 1;
        for ((resource, _), _) in self.handles.extract_if(|_, owner| *owner == Some(context)) {
            self.levels[resource as usize] -= 1;
        }
    }

    /// As of the latest call.
    pub fn level(&self, resource: Resource) -> u64 {
        self.told.0[resource as usize]
    }
}
