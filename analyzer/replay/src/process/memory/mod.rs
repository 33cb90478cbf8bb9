//! Replays the calls that make and release memory.

mod lifetimes;
mod tensors;

use crate::accounts::{Charge, Kind, Pool, pool_at};
use crate::graphs::Work;
use crate::memory::Block;
use crate::objects::ContextId;
use crate::process::{Process, Step};
use crate::uses::HostGap;
use cuvet_traces::{Alloc, Location, Memory, Op};
use std::rc::Rc;

impl Process {
    pub(crate) fn memory_call(&mut self, step: &mut Step) {
        match step.call.op {
            Op::Alloc(alloc) => self.allocate(step, alloc),
            Op::Free { address, stream, .. } => self.free(step, address, stream),
            Op::HostAlias { host, device } => self.alias(step, host, device),
            Op::Pool { pool, location } if location != Location::Unknown => {
                self.memory.pools.insert(pool, location);
            }
            Op::PoolDestroy { pool } => drop(self.memory.pools.remove(&pool)),
            Op::AddressReserve { address, bytes } => {
                self.memory.make_room(address, bytes, &step.site, step.ledger);
                let addresses = (address, address.saturating_add(bytes.max(1)));
                self.memory.heaps.remove(addresses, step.ledger);
                self.memory.reservations.evict(addresses);
                self.memory.reservations.insert(addresses, step.site.clone());
            }
            Op::AddressFree { address, bytes } => {
                let Some((_, made)) = self.memory.reservations.remove(address) else { return };
                self.memory.make_room(address, bytes, &step.site, step.ledger);
                let block = Block::new(&made, address, bytes, Kind::Reservation, false);
                block.uses.note_free(&step.site);
                self.memory.heaps.remove(block.interval(), step.ledger);
                self.memory.remember_freed(Rc::new(block));
            }
            Op::PhysicalCreate { handle, bytes, location } => {
                let device = self.current_device(step);
                let pool = pool_at(location, device);
                let charge = self.charge(step, pool, Kind::Physical, bytes);
                self.memory.create_physical(handle, Some(charge), pool == Pool::Pinned);
            }
            Op::PhysicalImport { handle } => self.memory.create_physical(handle, None, false),
            Op::PhysicalRetain { handle, address } => self.memory.retain_physical(handle, address),
            Op::PhysicalRelease { handle } => self.memory.release_physical(handle, step.ledger),
            Op::Map { address, bytes, handle, .. } => {
                self.memory.make_room(address, bytes, &step.site, step.ledger);
                self.redzones.allocated(Kind::Mapping);
                let physical = self.memory.map_physical(handle);
                let block =
                    Block::new(&step.site, address, bytes, Kind::Mapping, physical.is_some_and(|(_, on_host)| on_host));
                let block = self.memory.insert(block);
                self.memory.ties.entry(address).or_default().physical = physical.map(|(id, _)| id);
                self.memory.place_under_pools(&block, step.ledger);
            }
            Op::Unmap { address, bytes } => {
                self.assume_current_idle(step);
                self.memory.unmap(address, bytes, &step.site, step.ledger);
            }
            Op::ArrayCreate { array, bytes } => {
                step.totals.unsized_arrays += u64::from(bytes == 0);
                let (context, device) = self.contexts.memory_owner(step.site.origin.thread);
                let charge = self.charge(step, Pool::Device(device), Kind::Array, bytes);
                if let Some((_, replaced)) = self.memory.arrays.insert(array, (context, charge)) {
                    step.ledger.refund(replaced);
                }
            }
            Op::ArrayDestroy { array } => {
                self.assume_current_idle(step);
                if let Some((_, charge)) = self.memory.arrays.remove(&array) {
                    step.ledger.refund(charge);
                }
            }
            // Another process's uses are not in this one's calls.
            Op::IpcExport { address } => {
                let lifetimes = step.ledger.lifetimes.get_mut(self.number);
                lifetimes
                    .zip(self.memory.live_at(address))
                    .into_iter()
                    .for_each(|(all, it)| all.forget_within(it.interval()));
            }
            Op::Global { module, address, bytes, .. } => self.global(step, module, address, bytes),
            _ => {}
        }
    }

    fn allocate(&mut self, step: &mut Step, Alloc { address, bytes, memory, .. }: Alloc) {
        self.memory.latest_refused = false;
        // An allocation of no bytes gives a null pointer.
        if address == 0 {
            return;
        }
        let (context, device) = self.contexts.memory_owner(step.site.origin.thread);
        step.totals.host_gaps.extend((self.host_uses.is_on && memory == Memory::Managed).then_some(HostGap::Managed));
        let (kind, pool) = match memory {
            Memory::Device | Memory::Pitched { .. } => (Kind::Device, Some(Pool::Device(device))),
            Memory::Managed => (Kind::Managed, Some(Pool::Device(device))),
            Memory::Pinned => (Kind::Pinned, Some(Pool::Pinned)),
            Memory::Registered => (Kind::Registered, Some(Pool::Pinned)),
            Memory::StreamOrdered { stream, pool } => {
                let stream = self.stream(step, stream);
                let location = self.memory.pools.get(&pool).copied().unwrap_or(Location::Unknown);
                let pool = pool_at(location, self.contexts.device(self.streams.context_of(stream)));
                if self.is_capturing(stream) {
                    self.memory.forget_freed(address, address.saturating_add(bytes));
                    self.capture(&step.site, stream, Work::Alloc { address, bytes, pool });
                } else {
                    let position = self.streams.submit(stream);
                    self.memory.unfinished_allocations.add(address, position, &self.streams);
                    self.add_block(step, address, bytes, Kind::StreamOrdered, Some(pool), None);
                    if self.is_for_tensor(step) {
                        self.allocate_tensor(&step.site, address, bytes, step.ledger);
                    }
                }
                return;
            }
            _ => (Kind::Imported, None),
        };
        let reopened = |old: &Rc<Block>| (old.kind, old.start, old.bytes) == (Kind::Imported, address, bytes);
        if kind == Kind::Imported && self.memory.live_at(address).is_some_and(reopened) {
            self.memory.ties.entry(address).or_default().extra_opens += 1;
        } else {
            self.add_block(step, address, bytes, kind, pool, Some(context));
            if self.is_for_tensor(step) {
                self.allocate_tensor(&step.site, address, bytes, step.ledger);
            }
        }
    }

    pub(crate) fn add_block(
        &mut self,
        step: &mut Step,
        address: u64,
        bytes: u64,
        kind: Kind,
        pool: Option<Pool>,
        context: Option<ContextId>,
    ) -> Rc<Block> {
        self.redzones.allocated(kind);
        self.memory.make_room(address, bytes, &step.site, step.ledger);
        let charge = pool.map(|pool| self.charge(step, pool, kind, bytes));
        let block = Block::new(&step.site, address, bytes, kind, pool == Some(Pool::Pinned));
        charge.iter().for_each(|charge| step.ledger.follow(charge, block.interval(), &step.site));
        let block = self.memory.insert(block.charged(charge).in_context(context));
        self.memory.place_under_pools(&block, step.ledger);
        self.begin_unwritten(&block);
        block
    }

    fn free(&mut self, step: &mut Step, address: u64, stream: Option<u64>) {
        let stream = stream.map(|stream| self.stream(step, stream));
        if let Some(stream) = stream.filter(|&stream| self.is_capturing(stream)) {
            return self.capture(&step.site, stream, Work::Free(address));
        }
        let position = stream.map(|stream| self.streams.submit(stream));
        if self.is_for_tensor(step) {
            let is_graphs = stream.is_none() && self.memory.tensor_at(address).is_none();
            // `--guard` keeps what a capture has made, as the graph's private pool would.
            if self.memory.free_tensor(address, &step.site, step.ledger).is_some() && is_graphs {
                return;
            }
        }
        match self.memory.ties.get_mut(&address) {
            Some(ties) if ties.extra_opens > 0 => ties.extra_opens -= 1,
            _ => self.free_block(step, address, position, false),
        }
    }

    fn alias(&mut self, step: &mut Step, host: u64, device: u64) {
        let Some(original) = self.memory.live_at(host).filter(|block| block.on_host && host != device).cloned() else {
            return;
        };
        let Some(start) = device.checked_sub(host - original.start) else { return };
        if self.memory.live_at(start).is_some_and(|known| known.on_host && known.start == start) {
            return;
        }
        self.memory.make_room(start, original.bytes, &step.site, step.ledger);
        self.memory.insert(Block::new(&original.made, start, original.bytes, original.kind, true));
        // Making room may have freed it.
        if original.freed().is_none() {
            self.memory.ties.entry(original.start).or_default().alias = Some(start);
        }
    }

    fn global(&mut self, step: &mut Step, module: u64, address: u64, bytes: u64) {
        let known = self.memory.live_at(address);
        if address == 0 || known.is_some_and(|known| known.start == address && (bytes == 0 || known.bytes == bytes)) {
            return;
        }
        let (context, _) = self.contexts.memory_owner(step.site.origin.thread);
        let block = self.add_block(step, address, bytes, Kind::Global, None, Some(context));
        self.memory.globals.entry(module).or_default().push(block);
    }

    pub(crate) fn unload_globals(&mut self, step: &mut Step, module: u64) {
        for block in self.memory.globals.remove(&module).unwrap_or_default() {
            if block.freed().is_none() {
                self.memory.release(block.start, &step.site, step.ledger);
            }
        }
    }

    /// Where the bytes that a call asks for would count.
    pub fn pool_asked(&self, op: &Op, thread: u32) -> Option<Pool> {
        let (_, device) = self.contexts.memory_owner(thread);
        match *op {
            Op::Alloc(Alloc { memory: Memory::Pinned | Memory::Registered, .. }) => Some(Pool::Pinned),
            Op::Alloc(Alloc { memory: Memory::StreamOrdered { stream, pool }, .. }) => {
                let device =
                    self.streams.known(stream).map_or(device, |it| self.contexts.device(self.streams.context_of(it)));
                Some(pool_at(self.memory.pools.get(&pool).copied().unwrap_or(Location::Unknown), device))
            }
            Op::Alloc(Alloc { memory: Memory::Imported, .. }) => None,
            Op::Alloc(_) | Op::ArrayCreate { .. } => Some(Pool::Device(device)),
            Op::PhysicalCreate { location, .. } => Some(pool_at(location, device)),
            _ => None,
        }
    }

    pub(crate) fn current_device(&mut self, step: &Step) -> i32 {
        self.contexts.memory_owner(step.site.origin.thread).1
    }

    fn charge(&mut self, step: &mut Step, pool: Pool, kind: Kind, bytes: u64) -> Charge {
        let account = self.memory.account(step.ledger, &self.host, pool);
        let is_firm = !self.memory.recycling.depends_on_timing(&step.site, (pool, bytes), self.submissions);
        step.ledger.charge(account, (kind, bytes, is_firm), &step.site)
    }
}
