//! What pools have handed out, as NVTX tells it. The rest of a pool is out of bounds, but real, so nothing is skipped.

use super::ranges::{Range, evict, merge, widened, without};
use cuvet_traces::PoolChange;
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Regions {
    heaps: Vec<Range>,
    /// The addresses of heaps that are no pools.
    layouts: Vec<u64>,
    /// Ends by start. A nested pool's region takes the place of the one that it lies in.
    ends: BTreeMap<u64, u64>,
    /// The contexts and streams that may be running a twin.
    busy: FxHashSet<(u64, u64)>,
    /// Given back while some were, which a pool may do. They last until those have been waited for.
    leaving: Vec<Range>,
    /// What a graph or an outer pool may still use.
    kept: BTreeSet<Range>,
    pub has_graphs: bool,
}

impl Regions {
    pub fn change(&mut self, change: PoolChange) {
        match change {
            PoolChange::HeapRegistered { heap, layout: true, .. } => self.layouts.push(heap.address),
            PoolChange::HeapRegistered { heap, .. } => {
                self.heaps.push((heap.address, heap.address.saturating_add(heap.bytes)))
            }
            PoolChange::HeapUnregistered { heap } | PoolChange::HeapReset { heap } => {
                let is_named = |&(start, end): &Range| start == heap.address && [0, end - start].contains(&heap.bytes);
                let index = self.heaps.iter().rposition(is_named);
                let (start, end) =
                    index.map_or((0, if heap.address == 0 { u64::MAX } else { 0 }), |index| self.heaps[index]);
                let inside: Vec<_> = self.ends.range(start..end).map(|(start, _)| *start).collect();
                inside.into_iter().for_each(|start| self.give_back(start));
                if let (Some(index), PoolChange::HeapUnregistered { .. }) = (index, change) {
                    self.heaps.remove(index);
                }
            }
            PoolChange::RegionRegistered { heap, .. } if self.layouts.contains(&heap.address) => {}
            PoolChange::RegionResized { address, .. } if !self.ends.contains_key(&address) => {}
            PoolChange::RegionRegistered { address, bytes, .. } | PoolChange::RegionResized { address, bytes } => {
                if matches!(change, PoolChange::RegionResized { .. }) {
                    self.give_back(address);
                }
                let end = address.saturating_add(bytes);
                self.kept.extend(evict(&mut self.ends, (address, end), |end| *end));
                self.ends.insert(address, end);
            }
            PoolChange::RegionUnregistered { address } => self.give_back(address),
            _ => {}
        }
    }

    fn give_back(&mut self, start: u64) {
        let region = self.ends.remove(&start).map(|end| (start, end));
        if self.has_graphs {
            self.kept.extend(region);
        } else if self.is_busy() {
            self.leaving.extend(region);
            self.leaving = merge(std::mem::take(&mut self.leaving));
        }
    }

    /// The driver has handed the range out anew.
    pub fn forget(&mut self, (start, end): Range) {
        evict(&mut self.ends, (start, end), |end| *end);
        self.heaps.retain(|heap| heap.1 <= start || end <= heap.0);
    }

    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    pub fn launched(&mut self, context: u64, stream: u64) {
        self.busy.insert((context, stream));
    }

    /// Gives whether memory has ceased to be valid. With no stream, the whole context has been waited for.
    pub fn waited(&mut self, context: u64, stream: Option<u64>) -> bool {
        self.busy.retain(|it| it.0 != context || stream.is_some_and(|stream| stream != it.1));
        !self.is_busy() && !std::mem::take(&mut self.leaving).is_empty()
    }

    /// The parts of pools that no kernel should touch.
    pub fn holes(&self) -> Vec<Range> {
        if self.heaps.is_empty() {
            return Vec::new();
        }
        let in_use = self.ends.iter().map(|(start, end)| (*start, *end));
        without(
            &merge(self.heaps.clone()),
            &merge(in_use.chain(self.leaving.iter().chain(&self.kept).copied()).collect()),
        )
    }

    /// What a pointer into a region may be meant to reach.
    pub fn reach_of(&self, pointer: u64) -> Option<Range> {
        let pair = |(start, end): (&u64, &u64)| (*start, *end);
        let region = self.ends.range(..=pointer).next_back().map(pair).filter(|region| pointer < region.1)?;
        let before = self.ends.range(..region.0).next_back().map(pair);
        Some(widened(pointer, region, before, self.ends.range(region.1..).next().map(pair)))
    }
}
