//! Replays what a program says of its pools through NVTX's memory API.

use super::{Block, Contents, Heap, Heaps, Memory, Names, Region, USE_LIMIT, Vacancy, at};
use crate::accounts::{Kind, Ledger};
use crate::stacks::Site;
use cuvet_traces::PoolChange;
use cuvet_traces::interval_map::Interval;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// Heaps that lie deeper in others are not followed.
const DEPTH_LIMIT: usize = 16;

/// What has been declared that is no pool, kept so that its end is not taken for a pool's.
#[derive(Default)]
pub(crate) struct Descriptions {
    /// By address and size.
    layouts: BTreeSet<(u64, u64)>,
    /// How many regions at each address are empty, or of a layout or of the whole process.
    regions: BTreeMap<u64, u64>,
}

impl Descriptions {
    pub fn has_region(&self, address: u64) -> bool {
        self.regions.contains_key(&address)
    }

    fn take_region(&mut self, address: u64) -> bool {
        let Some(count) = self.regions.remove(&address) else { return false };
        self.regions.extend((count > 1).then_some((address, count - 1)));
        true
    }

    fn forget_regions(&mut self, (start, end): Interval) {
        while let Some((&address, _)) = self.regions.range(start..end).next() {
            self.regions.remove(&address);
        }
    }
}

fn named(name: &str) -> Option<Rc<str>> {
    (!name.is_empty()).then(|| name.into())
}

impl Memory {
    /// Gives an address that the pool takes back though it starts no live region, and the block that it is in.
    pub(crate) fn change_pool(
        &mut self,
        change: PoolChange,
        site: &Site,
        ledger: &mut Ledger,
    ) -> Option<(u64, Rc<Block>)> {
        match change {
            PoolChange::HeapRegistered { heap, layout: true, .. } => {
                self.descriptions.layouts.insert((heap.address, heap.bytes));
            }
            PoolChange::HeapRegistered { heap, name, .. } => self.add_heap(heap, name, site, ledger),
            PoolChange::HeapUnregistered { heap } => self.clear_heap(heap, true, site, ledger),
            PoolChange::HeapReset { heap } => self.clear_heap(heap, false, site, ledger),
            PoolChange::RegionRegistered { heap, address, bytes } => {
                let added = self.add_region(heap, address, bytes, site, ledger);
                added.unwrap_or_else(|| *self.descriptions.regions.entry(address).or_default() += 1);
            }
            PoolChange::RegionResized { address, bytes } => drop(self.resize_region(address, bytes, site, ledger)),
            PoolChange::RegionUnregistered { address } => {
                return Some((address, self.free_region(address, site, ledger)?));
            }
            PoolChange::RegionNamed { address, name } => {
                let region = self.owner_of(address).and_then(|heap| heap.regions.get(address));
                region.inspect(|(_, it)| it.block.set_names(Names { own: named(name), ..it.block.names() }));
            }
            _ => {}
        }
        None
    }

    pub(crate) fn has_declared_pools(&self) -> bool {
        self.allocators.declares_pools && !self.heaps.0.is_empty()
    }

    /// Whether an allocator may have divided the driver's allocations.
    pub fn may_be_pooled(&self) -> bool {
        self.allocators.is_caching || !self.heaps.0.is_empty()
    }

    /// The innermost live region at `address`.
    pub(crate) fn region_at(&self, address: u64) -> Option<&Block> {
        self.heaps.around(address).filter_map(|heap| at(&heap.regions, address)).last().map(|it| &*it.block)
    }

    pub(crate) fn ends_region(&self, argument: &super::Argument) -> bool {
        self.heaps.judging(argument.operand.value).any(|heap| heap.ends_region(argument))
    }

    fn layout(&self, heap: cuvet_traces::Heap) -> Option<(u64, u64)> {
        let sizes = if heap.bytes == 0 { u64::MAX } else { heap.bytes };
        self.descriptions.layouts.range((heap.address, heap.bytes)..=(heap.address, sizes)).next().copied()
    }

    /// Of the innermost heap that answers to the name.
    fn depth_of(&self, heap: cuvet_traces::Heap) -> Option<usize> {
        let is_it = |it: &Block| it.start == heap.address && [0, it.bytes].contains(&heap.bytes);
        self.heaps.around(heap.address).enumerate().filter(|(_, it)| is_it(&it.block)).last().map(|it| it.0)
    }

    /// The innermost heap that has a region which starts at `address`.
    fn owner_of(&mut self, address: u64) -> Option<&mut Heap> {
        let heaps = self.heaps.around(address).enumerate();
        let (depth, _) = heaps.filter(|(_, heap)| heap.regions.get(address).is_some()).last()?;
        let is_description = self.descriptions.has_region(address);
        self.heaps.heap(address, depth).filter(|_| !is_description)
    }

    fn add_heap(&mut self, heap: cuvet_traces::Heap, name: &str, site: &Site, ledger: &mut Ledger) {
        let (start, end) = (heap.address, heap.address.saturating_add(heap.bytes));
        // A heap with the very addresses of another replaces it, unless that has handed them out.
        let holds = |outer: &&Heap| {
            end <= outer.block.end() && (heap.bytes < outer.block.bytes || at(&outer.regions, start).is_some())
        };
        let depth = self.heaps.around(start).take_while(holds).count();
        let Some(level) = self.heaps.level(start, depth).filter(|_| start < end && depth < DEPTH_LIMIT) else {
            return;
        };
        level.remove((start, end), ledger);
        let block = Block::new(site, start, end - start, Kind::Heap, false);
        block.set_names(Names { own: named(name), pool: None });
        level.0.insert((start, end), Heap::new(block, Contents::Regions));
        self.book_pools((start, end), ledger);
    }

    fn clear_heap(&mut self, heap: cuvet_traces::Heap, is_gone: bool, site: &Site, ledger: &mut Ledger) {
        if let Some(layout @ (start, bytes)) = self.layout(heap) {
            self.descriptions.forget_regions((start, start.saturating_add(bytes)));
            if is_gone {
                self.descriptions.layouts.remove(&layout);
            }
            return;
        }
        let Some(level) = self.depth_of(heap).and_then(|depth| self.heaps.level(heap.address, depth)) else {
            return;
        };
        let Some(found) = level.0.get_mut(heap.address) else { return };
        let addresses = found.block.interval();
        if is_gone {
            level.remove(addresses, ledger);
        } else {
            found.inner.remove(addresses, ledger);
            found.free(addresses, false, site, ledger);
        }
        self.descriptions.forget_regions(addresses);
    }

    /// `None` if it is no allocation from a pool.
    fn add_region(
        &mut self,
        of: cuvet_traces::Heap,
        start: u64,
        bytes: u64,
        site: &Site,
        ledger: &mut Ledger,
    ) -> Option<()> {
        let end = start.checked_add(bytes).filter(|_| bytes > 0 && self.layout(of).is_none())?;
        let (address, depth) = match of.address {
            // Filed under the whole process, it is a pool's only if it takes that pool's free space.
            0 => {
                let (depth, innermost) = self.heaps.around(start).enumerate().last()?;
                at(&innermost.regions, start).is_none().then_some((start, depth))?
            }
            address => (address, self.depth_of(of)?),
        };
        let heap = self.heaps.heap(address, depth).filter(|it| (it.block.start..it.block.end()).contains(&start))?;
        let block = Block::new(site, start, bytes, Kind::Region, false);
        block.set_names(Names { own: None, pool: heap.block.names().own });
        heap.hand_out(block, None, ledger);
        self.book_pools((start, end), ledger);
        Some(())
    }

    fn resize_region(&mut self, start: u64, bytes: u64, site: &Site, ledger: &mut Ledger) -> Option<()> {
        let (end, heap) = (start.checked_add(bytes)?, self.owner_of(start)?);
        if bytes == 0 {
            heap.free((start, start + 1), false, site, ledger);
            self.descriptions.regions.insert(start, 1);
            return None;
        }
        let (_, Region { block: old, charge, mut inherited, tensor, stream }) = heap.regions.remove(start)?;
        charge.into_iter().for_each(|charge| ledger.refund(charge));
        if end < old.end() {
            old.uses.note_free(site);
            let tail = Vacancy { block: old.clone(), was_unregistered: false, lingering: Vec::new() };
            heap.vacancies.insert((end, old.end()), tail);
        } else if end > old.end() {
            inherited.get_mut().extend(heap.make_room((old.end(), end), site, ledger));
            inherited.get_mut().truncate(USE_LIMIT);
        }
        let block = Block::new(&old.made, start, bytes, Kind::Region, false);
        block.set_names(old.names());
        block.uses.put(old.uses.take());
        heap.regions.insert((start, end), Region { block: Rc::new(block), charge: None, inherited, tensor, stream });
        self.book_pools((start, end), ledger);
        Some(())
    }

    fn free_region(&mut self, address: u64, site: &Site, ledger: &mut Ledger) -> Option<Rc<Block>> {
        if let Some(heap) = self.owner_of(address) {
            heap.free((address, address + 1), true, site, ledger);
            return None;
        }
        // A pool of plain host memory is none of CUDA's business.
        if self.descriptions.take_region(address) || self.live_at(address).is_none() {
            return None;
        }
        let heap = self.heaps.around(address).last()?;
        let freed = at(&heap.vacancies, address).filter(|it| it.was_unregistered && it.block.start == address);
        at(&heap.regions, address).map(|it| &it.block).or(freed.map(|it| &it.block)).cloned()
    }

    /// Tells the ledger of the pools and regions at these addresses. Either they or the memory behind them is new.
    pub(crate) fn book_pools(&mut self, addresses: Interval, ledger: &mut Ledger) {
        for ((start, end), heap) in self.heaps.0.overlapping(addresses) {
            let (start, end) = (start.max(addresses.0), end.min(addresses.1));
            for block in self.live_within((start, end)) {
                if let Some(stake) = self.stake_of(block) {
                    ledger.make_idle(stake, offsets(&heap.block, block));
                }
            }
        }
        let mut heaps = std::mem::take(&mut self.heaps);
        self.book_regions(&mut heaps, addresses, ledger);
        self.heaps = heaps;
    }

    fn book_regions(&self, heaps: &mut Heaps, addresses: Interval, ledger: &mut Ledger) {
        heaps.0.change_overlapping(addresses, |_, heap| {
            heap.regions.change_overlapping(addresses, |(start, end), Region { block, charge, .. }| {
                if let Some(behind) = self.live_at(start).filter(|_| charge.is_none()).and_then(|it| self.stake_of(it))
                {
                    let made = ledger.charge(behind.account, (block.kind, block.bytes, true), &block.made);
                    ledger.follow(charge.insert(made), (start, end), &block.made);
                }
                if let Some(charge) = charge {
                    for (_, inner) in heap.inner.0.overlapping((start.max(addresses.0), end.min(addresses.1))) {
                        ledger.make_idle(charge.stake(), offsets(&inner.block, block));
                    }
                }
            });
            self.book_regions(&mut heap.inner, addresses, ledger);
        });
    }
}

fn offsets(heap: &Block, within: &Block) -> Interval {
    (heap.start.saturating_sub(within.start), heap.end().min(within.end()).saturating_sub(within.start))
}
