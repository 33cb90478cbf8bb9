//! A process's address space: live blocks, recently freed ones, and the memory that has no address.

mod access;
mod allocators;
mod block;
mod flags;
mod heaps;
mod pointers;
mod pools;
mod tensors;
mod unwritten;

pub use access::*;
pub use allocators::*;
pub use block::*;
pub(crate) use heaps::*;
pub(crate) use pointers::*;
pub(crate) use pools::*;
pub(crate) use tensors::*;
pub use unwritten::*;

use crate::accounts::{Account, AccountId, Charge, Kind, Ledger, LeftAtExit, Pool, Stake};
use crate::objects::ContextId;
use crate::stacks::Site;
use crate::uses::UnfinishedAllocations;
use cuvet_traces::Location;
use cuvet_traces::interval_map::{Interval, IntervalMap, SortedMap};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

const UNREGISTERED_HISTORY: usize = 256;
/// At least this many of the latest frees are remembered, and at most twice as many.
const FREED_HISTORY: usize = 1 << 15;

/// What only a few live blocks have.
#[derive(Default)]
pub(crate) struct Ties {
    pub physical: Option<PhysicalId>,
    /// The start of a second block, at which the device sees this host memory.
    pub alias: Option<u64>,
    /// An import that is opened again must be closed again.
    pub extra_opens: u64,
}

/// What is left of a freed block after later allocations took their part.
#[derive(Clone)]
struct Freed {
    serial: u64,
    block: Rc<Block>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PhysicalId(u64);

struct Physical {
    charge: Option<Charge>,
    on_host: bool,
    handles: u64,
    mappings: u64,
    was_mapped: bool,
}

#[derive(Default)]
pub struct Memory {
    /// By start.
    live: SortedMap<Rc<Block>>,
    /// By the start of a live block.
    pub(crate) ties: FxHashMap<u64, Ties>,
    freed: IntervalMap<Freed>,
    /// No block has ever been outside these, which spares most scalar arguments a search.
    bounds: Range<u64>,
    recent: RecentBlocks,
    /// Those of the latest kernel that ran.
    pub(crate) pointers: Vec<LivePointer>,
    serial: u64,
    blocks_of_context: FxHashMap<ContextId, u64>,
    physical: FxHashMap<PhysicalId, Physical>,
    /// A released handle's value may be reused while its memory is still mapped.
    physical_handles: FxHashMap<u64, PhysicalId>,
    pub(crate) heaps: Heaps,
    pub(crate) descriptions: Descriptions,
    pub(crate) allocators: Allocators,
    /// The bytes in PyTorch's live tensors.
    tensor_bytes: u64,
    pub(crate) recycling: Recycling,
    pub(crate) accounts: FxHashMap<Pool, AccountId>,
    /// Where a profiler gives only totals.
    levels: FxHashMap<Pool, Charge>,
    pub(crate) arrays: FxHashMap<u64, (ContextId, Charge)>,
    pub(crate) pools: FxHashMap<u64, Location>,
    pub(crate) unfinished_allocations: UnfinishedAllocations,
    pub(crate) reservations: IntervalMap<Site>,
    pub(crate) globals: FxHashMap<u64, Vec<Rc<Block>>>,
    /// The latest first.
    unregistered: VecDeque<Rc<Block>>,
    /// Whether any allocation has been refused, and whether the latest was.
    pub any_refused: bool,
    pub latest_refused: bool,
    /// Whether any block has been freed outside a graph.
    pub(crate) has_freed: bool,
    /// Whether the process can allocate past the shim, so that a freed address may be in use again.
    pub(crate) may_be_reused_unseen: bool,
    /// Whether any freed block has been dropped from the history.
    pub(crate) has_forgotten: bool,
}

impl Memory {
    #[inline(always)]
    pub fn live_at(&self, address: u64) -> Option<&Rc<Block>> {
        self.recent.get(address).or_else(|| self.search_live(address))
    }

    #[inline(never)]
    fn search_live(&self, address: u64) -> Option<&Rc<Block>> {
        self.live_below(address).filter(|block| address < block.end())
    }

    /// The last block that starts at or before `address`.
    pub fn live_below(&self, address: u64) -> Option<&Rc<Block>> {
        self.live.at_or_below(address).map(|it| &it.1)
    }

    fn live_above(&self, address: u64) -> Option<&Rc<Block>> {
        self.live.at_or_above(address).map(|it| &it.1)
    }

    /// Those that touch these addresses, from the last to the first.
    pub fn live_within(&self, (start, end): Interval) -> impl Iterator<Item = &Rc<Block>> {
        let before = move |end: u64| self.live_below(end.checked_sub(1)?).filter(|it| it.end() > start);
        std::iter::successors(before(end), move |it| before(it.start))
    }

    /// The latest registration that began at `address`, and has ended.
    pub fn unregistered_at(&self, address: u64) -> Option<&Rc<Block>> {
        self.unregistered.iter().find(|it| it.start == address)
    }

    /// The call that reserved the address, with the whole reservation.
    pub fn reservation_at(&self, address: u64) -> Option<(Interval, &Site)> {
        self.reservations.containing(address)
    }

    /// The live and freed regions on either side of `address`, in the innermost pool that holds it.
    pub fn regions_near(&self, address: u64) -> impl Iterator<Item = &Block> {
        self.heaps.around(address).last().into_iter().flat_map(move |heap| {
            let live = heap.regions.at_or_below(address).into_iter().chain(heap.regions.at_or_above(address));
            let freed = heap.vacancies.at_or_below(address);
            live.map(|(_, it)| &*it.block).chain(freed.map(|(_, it)| &*it.block))
        })
    }

    /// The live and freed blocks on either side of `address`.
    pub fn blocks_near(&self, address: u64) -> impl Iterator<Item = &Block> {
        let live = self.live_below(address).into_iter().chain(self.live_above(address));
        let freed = self.freed.at_or_below(address).into_iter().chain(self.freed.at_or_above(address));
        live.map(Rc::as_ref).chain(freed.map(|(_, it)| &*it.block))
    }

    #[inline]
    pub(crate) fn may_know(&self, address: u64) -> bool {
        self.bounds.contains(&address)
    }

    fn widen_bounds(&mut self, block: &Block) {
        let start = if self.bounds.is_empty() { block.start } else { self.bounds.start.min(block.start) };
        self.bounds = start..self.bounds.end.max(block.end());
    }

    pub fn freed_at(&self, address: u64) -> Option<&Rc<Block>> {
        let (_, freed) = self.may_know(address).then(|| self.freed.containing(address))??;
        self.live_at(address).is_none().then_some(&freed.block)
    }

    /// Whether `address` is one past the last byte of a live block.
    pub fn is_end_pointer(&self, address: u64) -> bool {
        address.checked_sub(1).and_then(|last| self.live_at(last)).is_some_and(|block| block.end() == address)
    }

    /// Where the usable range that `block` starts ends, looking no further than `limit`: adjacent mappings are one.
    pub fn range_end(&self, block: &Block, limit: u64) -> u64 {
        let mut end = block.end();
        while block.kind == Kind::Mapping
            && end < limit
            && let Some(next) = self.live_above(end).filter(|it| (it.start, it.kind) == (end, Kind::Mapping))
        {
            end = next.end();
        }
        end
    }

    /// Of the block, or of the physical memory behind it.
    pub(crate) fn stake_of(&self, block: &Block) -> Option<Stake> {
        let physical = || self.physical.get(&self.ties.get(&block.start)?.physical?);
        block.stake().or_else(|| physical()?.charge.as_ref().map(Charge::stake))
    }

    /// Clears a range that the driver has handed out, which proves that whatever lay there is gone.
    pub(crate) fn make_room(&mut self, start: u64, bytes: u64, site: &Site, ledger: &mut Ledger) {
        let end = start.saturating_add(bytes.max(1));
        while let Some(old) = self.live_below(end - 1).filter(|it| it.end() > start).map(|it| it.start) {
            self.release(old, site, ledger);
        }
        // A block of unknown size may reach as far as the next one.
        let next = || self.live_above(end).map_or(u64::MAX, |it| it.start);
        self.forget_freed(start, if bytes == 0 { next() } else { end });
    }

    /// The caller has made room.
    pub(crate) fn insert(&mut self, block: Block) -> Rc<Block> {
        if let Some(context) = block.context() {
            *self.blocks_of_context.entry(context).or_default() += 1;
        }
        self.widen_bounds(&block);
        let block = Rc::new(block);
        self.live.insert(block.start, block.clone());
        block
    }

    /// Comes after a block has been inserted.
    pub(crate) fn place_under_pools(&mut self, block: &Block, ledger: &mut Ledger) {
        match block.kind.comes_and_goes_under_a_pool() {
            true => self.book_pools(block.interval(), ledger),
            false => self.heaps.remove(block.interval(), ledger),
        }
    }

    /// Frees the block that begins at `start`, if there is one.
    pub(crate) fn release(&mut self, start: u64, site: &Site, ledger: &mut Ledger) {
        let mut next = Some(start);
        while let Some(block) = next.and_then(|start| self.live.remove(start)) {
            let ties = self.ties.remove(&block.start).unwrap_or_default();
            if let Some(charge) = block.take_charge() {
                ledger.refund(charge);
            }
            if let Some(count) = block.context().and_then(|context| self.blocks_of_context.get_mut(&context)) {
                *count -= 1;
            }
            if let Some(id) = ties.physical {
                self.change_physical(id, ledger, |physical| physical.mappings -= 1);
            }
            block.uses.note_free(site);
            block.uses.take();
            if !block.kind.comes_and_goes_under_a_pool() {
                self.heaps.remove(block.interval(), ledger);
            }
            // Unregistered memory is still the program's, and other globals, which go unseen, take a global's place.
            match block.kind {
                Kind::Registered => {
                    self.unregistered.truncate(UNREGISTERED_HISTORY - 1);
                    self.unregistered.push_front(block);
                }
                Kind::Global => {}
                _ => self.remember_freed(block),
            }
            next = ties.alias;
        }
    }

    pub(crate) fn unmap(&mut self, start: u64, bytes: u64, site: &Site, ledger: &mut Ledger) {
        let end = start.saturating_add(bytes);
        let mut from = start;
        while let Some(live) = self.live_above(from).filter(|it| it.start < end) {
            from = live.start + 1;
            if live.kind == Kind::Mapping {
                self.release(live.start, site, ledger);
            }
        }
    }

    pub(crate) fn release_context(&mut self, context: ContextId, site: &Site, ledger: &mut Ledger) {
        if self.blocks_of_context.remove(&context).is_some_and(|count| count > 0) {
            let owned = self.live.iter_from(0).map(|it| &it.1).filter(|live| live.context() == Some(context));
            for start in owned.map(|it| it.start).collect::<Vec<_>>() {
                self.release(start, site, ledger);
            }
        }
        for (_, (_, charge)) in self.arrays.extract_if(|_, (owner, _)| *owner == context) {
            ledger.refund(charge);
        }
    }

    /// The caller has made room.
    pub(crate) fn remember_freed(&mut self, block: Rc<Block>) {
        self.widen_bounds(&block);
        self.serial += 1;
        self.freed.insert(block.interval(), Freed { serial: self.serial, block });
        self.bound_history();
    }

    pub(crate) fn forget_freed(&mut self, start: u64, end: u64) {
        self.freed.cut((start, end));
        self.bound_history();
    }

    fn bound_history(&mut self) {
        if self.freed.len() > 2 * FREED_HISTORY {
            let mut serials: Vec<u64> = self.freed.iter().map(|(_, freed)| freed.serial).collect();
            let cut = *serials.select_nth_unstable(FREED_HISTORY).1;
            self.freed.retain(|_, freed| freed.serial > cut);
            self.has_forgotten = true;
        }
    }

    pub(crate) fn create_physical(&mut self, handle: u64, charge: Option<Charge>, on_host: bool) {
        self.serial += 1;
        let id = PhysicalId(self.serial);
        self.physical.insert(id, Physical { charge, on_host, handles: 1, mappings: 0, was_mapped: false });
        self.physical_handles.insert(handle, id);
    }

    pub(crate) fn retain_physical(&mut self, handle: u64, address: u64) {
        let start = self.live_at(address).map(|block| block.start);
        if let Some(id) = start.and_then(|start| self.ties.get(&start)?.physical)
            && let Some(physical) = self.physical.get_mut(&id)
        {
            physical.handles += 1;
            self.physical_handles.insert(handle, id);
        }
    }

    pub(crate) fn release_physical(&mut self, handle: u64, ledger: &mut Ledger) {
        let Some(&id) = self.physical_handles.get(&handle) else { return };
        self.change_physical(id, ledger, |physical| physical.handles = physical.handles.saturating_sub(1));
        if self.physical.get(&id).is_none_or(|physical| physical.handles == 0) {
            self.physical_handles.remove(&handle);
        }
    }

    /// Adds a mapping of `handle`, and tells whether its memory is the host's.
    pub(crate) fn map_physical(&mut self, handle: u64) -> Option<(PhysicalId, bool)> {
        let id = *self.physical_handles.get(&handle)?;
        let physical = self.physical.get_mut(&id)?;
        (physical.mappings, physical.was_mapped) = (physical.mappings + 1, true);
        Some((id, physical.on_host))
    }

    fn change_physical(&mut self, id: PhysicalId, ledger: &mut Ledger, change: impl FnOnce(&mut Physical)) {
        let Some(physical) = self.physical.get_mut(&id) else { return };
        change(physical);
        if physical.handles == 0
            && physical.mappings == 0
            && let Some(Physical { charge: Some(charge), was_mapped, .. }) = self.physical.remove(&id)
        {
            // An expandable segment that cannot grow enough gives back what it has got so far.
            if !was_mapped && self.allocators.reports_tensors {
                ledger.make_idle(charge.stake(), (0, u64::MAX));
            }
            ledger.refund(charge);
        }
    }

    pub fn account_of<'a>(&self, pool: Pool, ledger: &'a Ledger) -> Option<&'a Account> {
        self.accounts.get(&pool).map(|account| &ledger.accounts[account.0])
    }

    /// What this process calls an account: processes may number one device differently.
    pub fn pool_of(&self, account: AccountId) -> Option<Pool> {
        self.accounts.iter().find(|(_, it)| **it == account).map(|(pool, _)| *pool)
    }

    pub(crate) fn account(&mut self, ledger: &mut Ledger, host: &Rc<str>, pool: Pool) -> AccountId {
        *self.accounts.entry(pool).or_insert_with(|| match pool {
            Pool::Pinned => ledger.shared(host, None, pool, None),
            Pool::Device(_) => ledger.open(host, pool),
        })
    }

    /// The process has ended.
    pub(crate) fn end(mut self, ledger: &mut Ledger, left: &mut LeftAtExit) {
        self.levels.into_values().for_each(|charge| ledger.refund(charge));
        self.heaps.remove((0, u64::MAX), ledger);
        let charges = (self.live.iter_from(0).filter_map(|(_, live)| live.take_charge()))
            .chain(self.physical.into_values().filter_map(|physical| physical.charge))
            .chain(self.arrays.into_values().map(|(_, charge)| charge));
        for charge in charges {
            let stake = charge.stake();
            let total = match ledger.accounts[stake.account.0].pool {
                Pool::Device(_) => &mut left.device_bytes,
                Pool::Pinned => &mut left.pinned_bytes,
            };
            *total = total.saturating_add(stake.group.bytes);
            left.allocations += 1;
            ledger.refund(charge);
        }
    }

    pub(crate) fn set_level(&mut self, (host, pool): (&Rc<str>, Pool), bytes: u64, site: &Site, ledger: &mut Ledger) {
        if let Some(earlier) = self.levels.remove(&pool) {
            ledger.refund(earlier);
        }
        let account = self.account(ledger, host, pool);
        self.levels.insert(pool, ledger.charge(account, (Kind::Level, bytes, true), site));
    }
}
