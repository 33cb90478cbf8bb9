//! What pools have handed out, as NVTX or PyTorch tells it. The rest of a declared pool is out of bounds, but real, so
//! nothing is skipped.

use super::ranges::{place, widened};
use cuvet_traces::PoolChange;
use cuvet_traces::interval_map::{Interval, IntervalMap};

#[derive(Default)]
pub struct Regions {
    heaps: Vec<Interval>,
    /// The addresses of heaps that are no pools.
    layouts: Vec<u64>,
    /// A nested pool's region takes the place of the one that it lies in.
    live: IntervalMap,
    /// Given back while clones may have been running, which a pool may do. They last until those have ended.
    leaving: IntervalMap,
    /// What a graph or an outer pool may still use.
    kept: IntervalMap,
    pub has_graphs: bool,
    /// Where [`holes`](Self::holes) may have changed since this was last emptied.
    pub changed: Vec<Interval>,
}

impl Regions {
    /// `is_busy` says whether a clone may be running.
    pub fn change(&mut self, change: PoolChange, is_busy: bool) {
        match change {
            PoolChange::HeapRegistered { heap, layout: true, .. } => self.layouts.push(heap.address),
            PoolChange::HeapRegistered { heap, .. } => {
                let range = (heap.address, heap.address.saturating_add(heap.bytes));
                self.heaps.push(range);
                self.changed.push(range);
            }
            PoolChange::HeapUnregistered { heap } | PoolChange::HeapReset { heap } => {
                let is_named =
                    |&(start, end): &Interval| start == heap.address && [0, end - start].contains(&heap.bytes);
                let index = self.heaps.iter().rposition(is_named);
                let (start, end) =
                    index.map_or((0, if heap.address == 0 { u64::MAX } else { 0 }), |index| self.heaps[index]);
                let inside: Vec<_> = self.live.starting_in((start, end)).map(|((start, _), _)| start).collect();
                inside.into_iter().for_each(|start| self.give_back(start, is_busy));
                if let (Some(index), PoolChange::HeapUnregistered { .. }) = (index, change) {
                    self.changed.push(self.heaps.remove(index));
                }
            }
            PoolChange::RegionRegistered { heap, .. } if self.layouts.contains(&heap.address) => {}
            PoolChange::RegionResized { address, .. } if self.live.get(address).is_none() => {}
            PoolChange::RegionRegistered { address, bytes, .. } | PoolChange::RegionResized { address, bytes } => {
                if matches!(change, PoolChange::RegionResized { .. }) {
                    self.give_back(address, is_busy);
                }
                let end = address.saturating_add(bytes);
                self.live.evict((address, end)).into_iter().for_each(|outer| self.kept.join(outer));
                let replaced = self.live.insert((address, end), ());
                self.changed.push((address, replaced.map_or(end, |(old, ())| old.1.max(end))));
            }
            PoolChange::RegionUnregistered { address } => self.give_back(address, is_busy),
            // PyTorch names no heap, so its tensors only bound the pointers into them.
            PoolChange::TensorAllocated { address, bytes } if self.heaps.is_empty() => {
                let tensor = (address, address.saturating_add(bytes));
                self.live.evict(tensor);
                self.live.insert(tensor, ());
            }
            PoolChange::TensorFreed { address } if self.heaps.is_empty() => _ = self.live.remove(address),
            _ => {}
        }
    }

    fn give_back(&mut self, start: u64, is_busy: bool) {
        let Some((region, ())) = self.live.remove(start) else { return };
        match (self.has_graphs, is_busy) {
            (true, _) => self.kept.join(region),
            (false, true) => self.leaving.join(region),
            (false, false) => self.changed.push(region),
        }
    }

    /// The driver has handed the range out anew.
    pub fn forget(&mut self, (start, end): Interval) {
        self.changed.extend(self.live.evict((start, end)));
        self.changed.extend(self.heaps.extract_if(.., |heap| start < heap.1 && heap.0 < end));
    }

    /// No clone is running any more.
    pub fn all_have_ended(&mut self) {
        self.changed.extend(std::mem::take(&mut self.leaving).intervals());
    }

    /// The parts of pools in `window` that no kernel should touch.
    pub fn holes(&self, window: Interval) -> IntervalMap {
        let mut holes = IntervalMap::within(window, self.heaps.iter().copied());
        let in_use = [&self.live, &self.leaving, &self.kept].into_iter().flat_map(|it| it.overlapping(window));
        in_use.for_each(|(region, ())| holes.cut(region));
        holes
    }

    pub fn starting_at(&self, start: u64) -> Option<Interval> {
        self.live.get(start).map(place)
    }

    /// What a pointer into a region may be meant to reach.
    pub fn reach_of(&self, pointer: u64) -> Option<Interval> {
        let (region, ()) = self.live.containing(pointer)?;
        Some(widened(pointer, region, self.live.at_or_above(region.1).map(place)))
    }
}
