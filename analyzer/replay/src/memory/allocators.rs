//! What is known of a program's caching allocators.

use crate::accounts::Pool;
use crate::stacks::{Mark, Site};
use rustc_hash::{FxHashMap, FxHashSet};

/// Tells the blocks that a pool takes only because its others are still in use. How many those are depends on how far
/// the host runs ahead of the device, and so differs from one recording to the next.
#[derive(Default)]
pub struct Recycling {
    has_queried: bool,
    /// For each thread that has been told `NotReady`: the process's submissions then, unless a query has succeeded since.
    refused: FxHashMap<u32, Option<u64>>,
    first_thread: Option<u32>,
    pinned_sizes: FxHashSet<u64>,
}

impl Recycling {
    pub(crate) fn queried(&mut self, thread: u32, is_ready: bool, submissions: u64) {
        self.has_queried = true;
        match self.refused.get_mut(&thread) {
            Some(latest) => *latest = (!is_ready).then_some(submissions),
            None => self.refused.extend((!is_ready).then_some((thread, Some(submissions)))),
        }
    }

    pub(crate) fn depends_on_timing(&mut self, site: &Site, (pool, bytes): (Pool, u64), submissions: u64) -> bool {
        let thread = site.origin.thread;
        let (refused, is_helper) = (self.refused.get(&thread), *self.first_thread.get_or_insert(thread) != thread);
        if pool != Pool::Pinned {
            return refused == Some(&Some(submissions));
        }
        // A loader's thread fills its queue before anything is queried. The first block of a size is always needed.
        let may_be_pooled = (site.source.is_none() || site.is_in_allocator()) && (self.has_queried || is_helper);
        !self.pinned_sizes.insert(bytes) && (refused.is_some() || may_be_pooled)
    }
}

/// What is known of the code that takes a process's memory from the driver.
#[derive(Default)]
pub(crate) struct Allocators {
    /// One that is not PyTorch's.
    pub is_caching: bool,
    pub is_pytorchs: bool,
    pub reports_tensors: bool,
    pub lacks_stack: bool,
    pub declares_pools: bool,
}

impl Allocators {
    /// Takes an allocation that is not the driver's own pool's.
    pub fn see(&mut self, site: &Site, on_host: bool) {
        match &site.source {
            Some(source) if source.has(Mark::Allocator) => self.is_pytorchs |= !on_host,
            Some(source) => self.is_caching |= source.has(Mark::OtherPool),
            None => self.lacks_stack = true,
        }
    }
}
