//! How much memory and how many handles a process holds, and which calls made the newest of them.

use super::Site;
use super::contexts::ContextId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of each resource's newest objects are remembered with their calls.
const RECENT_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

pub const RESOURCES: [Resource; 9] = {
    use Resource::*;
    [DeviceBytes, PinnedBytes, PooledBytes, Context, ExecutableGraph, Graph, Module, Stream, Event]
};

/// By [`Resource`].
pub type Levels = [u64; RESOURCES.len()];

pub struct Object {
    handle: u64,
    pub made: Site,
    /// The number of the call that freed or destroyed it.
    pub released: Option<u64>,
}

#[derive(Default)]
pub struct Holdings {
    /// Of the handles only: the ledger counts the bytes.
    levels: Levels,
    /// Rises whenever `levels` may have changed.
    pub(super) changes: u64,
    /// With the context that each dies with.
    handles: FxHashMap<(Resource, u64), Option<ContextId>>,
    recent: [VecDeque<Object>; RESOURCES.len()],
}

impl Holdings {
    pub(super) fn levels(&self, [device, pinned]: [u64; 2], pooled: u64) -> Levels {
        let mut levels = self.levels;
        levels[Resource::DeviceBytes as usize] = device;
        levels[Resource::PinnedBytes as usize] = pinned;
        levels[Resource::PooledBytes as usize] = pooled;
        levels
    }

    pub(super) fn remember(&mut self, resource: Resource, handle: u64, site: &Site) {
        let recent = &mut self.recent[resource as usize];
        if recent.len() == RECENT_LIMIT {
            recent.pop_front();
        }
        recent.push_back(Object { handle, made: site.clone(), released: None });
    }

    pub(super) fn create(&mut self, resource: Resource, handle: u64, context: Option<ContextId>, site: &Site) {
        if handle != 0 && self.handles.insert((resource, handle), context).is_none() {
            self.levels[resource as usize] += 1;
            self.changes += 1;
            self.remember(resource, handle, site);
        }
    }

    pub(super) fn release(&mut self, resource: Resource, handle: u64, site: &Site) {
        self.changes += 1;
        self.levels[resource as usize] -= u64::from(self.handles.remove(&(resource, handle)).is_some());
        if let Some(object) = self.recent[resource as usize].iter_mut().rfind(|it| it.handle == handle) {
            object.released.get_or_insert(site.number);
        }
    }

    pub(super) fn end_context(&mut self, context: ContextId) {
        self.changes += 1;
        for ((resource, _), _) in self.handles.extract_if(|_, owner| *owner == Some(context)) {
            self.levels[resource as usize] -= 1;
        }
    }

    /// The newest object that was live all the time between these two calls.
    pub fn survivor(&self, resource: Resource, from: u64, to: u64) -> Option<&Object> {
        let recent = &self.recent[resource as usize];
        let mut lasting = recent.iter().filter(|it| it.made.number < to && it.released.is_none_or(|call| call > to));
        lasting.clone().rfind(|it| it.made.number <= from).or_else(|| lasting.next())
    }
}
