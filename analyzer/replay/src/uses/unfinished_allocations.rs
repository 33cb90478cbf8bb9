//! Stream-ordered allocations that their stream may not have reached yet.

use crate::streams::{StreamPosition, Streams};
use rustc_hash::FxHashMap;

/// Older ones are forgotten, which only misses races.
const LIMIT: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct UnfinishedAllocations {
    /// By address.
    pub positions: FxHashMap<u64, StreamPosition>,
    sweep_at: usize,
}

impl UnfinishedAllocations {
    pub fn add(&mut self, address: u64, position: StreamPosition, streams: &Streams) {
        if self.positions.len() >= self.sweep_at {
            self.positions.retain(|_, it| !streams.is_settled(*it) && streams.queued_after(*it) < LIMIT as u64);
            self.sweep_at = 2 * self.positions.len() + 64;
        }
        self.positions.insert(address, position);
    }
}
