//! The unified address space: what lies at each address, and where its bytes are on the host.

use std::collections::BTreeMap;
use std::fs::File;

use super::Access;
use super::addresses::Addresses;
use super::pages::{Pages, is_mapped};
use crate::device::{DEVICE_COUNT, MEMORY_BYTES};
use crate::driver::{Handle, new_handle};
use crate::error::{Error, Result, ensure, valid};

pub const ALIGNMENT: u64 = 512;
/// Far from where Linux puts heaps and libraries, so that addresses are the same in every run.
const PREFERRED_START: u64 = 0x2000_0000_0000;
/// Sizes to try for the device's addresses, as powers of two. The smaller ones are for processes under `ulimit -v`.
const ARENA_BITS: std::ops::RangeInclusive<u32> = 28..=40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// A module's variable.
    Global {
        alignment: u64,
    },
    /// Another process's memory.
    Imported,
    Pool(Handle),
    /// Keeps its address for good, but has pages only between a graph's allocation node and the next free.
    Graph,
    Mapped {
        physical: Handle,
        reservation: u64,
        access: [Access; DEVICE_COUNT],
    },
    Managed,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
}

impl Kind {
    pub fn is_host(self) -> bool {
        matches!(self, Self::Pinned { .. } | Self::Registered { .. })
    }

    /// Whether the host can use the address.
    pub fn is_host_visible(self) -> bool {
        self.is_host() || self == Self::Managed
    }

    fn uses_device_capacity(self) -> bool {
        matches!(self, Self::Plain | Self::Global { .. } | Self::Pool(_) | Self::Graph)
    }
}

#[derive(Clone, Copy)]
pub struct Owner {
    /// Null for memory that outlives contexts.
    pub context: Handle,
    pub device: usize,
}

pub struct Allocation {
    pub start: u64,
    pub len: u64,
    pub kind: Kind,
    pub owner: Owner,
    pub id: u64,
    /// The address of the bytes in this process; 0 while a graph allocation has none.
    pub host: u64,
    pub pages: Option<Pages>,
    /// Holds the bytes once they are shared with other processes.
    pub shared_file: Option<File>,
    pub sync_memops: bool,
}

impl Allocation {
    pub fn new(start: u64, len: u64, kind: Kind, owner: Owner, host: u64) -> Self {
        Self { start, len, kind, owner, id: new_handle(), host, pages: None, shared_file: None, sync_memops: false }
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    pub fn set_pages(&mut self, pages: Option<Pages>) {
        self.host = pages.as_ref().map_or(0, Pages::start);
        self.pages = pages;
    }

    fn copy_access(&self) -> Access {
        match self.kind {
            Kind::Mapped { access, .. } => access.into_iter().max().unwrap_or(Access::None),
            _ => Access::ReadWrite,
        }
    }
}

/// What a call says that a pointer points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    Device,
    Any,
}

/// The bytes of one side of a copy or fill.
#[derive(Clone, Copy)]
pub struct Bytes {
    host: u64,
    pub pageable: bool,
}

impl Bytes {
    /// Fails for a graph allocation that is not live.
    pub fn pointer(self) -> Result<*mut u8> {
        valid(self.host != 0)?;
        Ok(self.host as *mut u8)
    }
}

pub struct Space {
    /// Keeps host memory away from device addresses.
    arena: Pages,
    pub addresses: Addresses,
    allocations: BTreeMap<u64, Allocation>,
    used: [u64; DEVICE_COUNT],
}

impl Space {
    pub fn new() -> Result<Self> {
        let arena = ARENA_BITS.rev().find_map(|bits| Pages::inaccessible(PREFERRED_START, 1 << bits).ok());
        let arena = arena.ok_or(Error::OUT_OF_MEMORY)?;
        let addresses = Addresses::new(arena.start(), arena.len());
        Ok(Self { arena, addresses, allocations: BTreeMap::new(), used: [0; DEVICE_COUNT] })
    }

    pub fn free_bytes(&self, device: usize) -> u64 {
        MEMORY_BYTES - self.used[device]
    }

    pub fn charge(&mut self, device: usize, len: u64) -> Result {
        ensure(len <= self.free_bytes(device), Error::OUT_OF_MEMORY)?;
        self.used[device] += len.next_multiple_of(ALIGNMENT);
        Ok(())
    }

    pub fn refund(&mut self, device: usize, len: u64) {
        self.used[device] -= len.next_multiple_of(ALIGNMENT);
    }

    pub fn insert(&mut self, allocation: Allocation) {
        self.allocations.insert(allocation.start, allocation);
    }

    /// Gives a device address to an allocation that has no pages yet.
    pub fn reserve(&mut self, len: u64, kind: Kind, owner: Owner) -> Result<u64> {
        ensure(len <= MEMORY_BYTES, Error::OUT_OF_MEMORY)?;
        let alignment = if let Kind::Global { alignment } = kind { alignment.max(ALIGNMENT) } else { ALIGNMENT };
        let start = self.addresses.take(len.next_multiple_of(ALIGNMENT), alignment).ok_or(Error::OUT_OF_MEMORY)?;
        self.insert(Allocation::new(start, len, kind, owner, 0));
        Ok(start)
    }

    /// Gives pages to a reserved allocation, unless it has some.
    pub fn commit(&mut self, start: u64) -> Result {
        let &Allocation { len, owner, host, .. } = self.starting_at(start)?;
        if host == 0 {
            let pages = Pages::zeroed(len)?;
            self.charge(owner.device, len)?;
            self.starting_at_mut(start)?.set_pages(Some(pages));
        }
        Ok(())
    }

    /// Takes a graph allocation's pages, and leaves its address.
    pub fn decommit(&mut self, start: u64) -> Result {
        let allocation = self.starting_at_mut(start)?;
        valid(allocation.host != 0)?;
        allocation.set_pages(None);
        let (device, len) = (allocation.owner.device, allocation.len);
        self.refund(device, len);
        Ok(())
    }

    pub fn allocate(&mut self, len: u64, kind: Kind, owner: Owner) -> Result<u64> {
        let start = self.reserve(len, kind, owner)?;
        self.commit(start).inspect_err(|_| self.remove(start))?;
        Ok(start)
    }

    pub fn allocate_host_visible(&mut self, len: u64, kind: Kind, owner: Owner) -> Result<u64> {
        let pages = Pages::zeroed(len)?;
        let start = pages.start();
        self.insert(Allocation { pages: Some(pages), ..Allocation::new(start, len, kind, owner, start) });
        Ok(start)
    }

    pub fn remove(&mut self, start: u64) {
        let Some(allocation) = self.allocations.remove(&start) else { return };
        if allocation.kind.uses_device_capacity() && allocation.host != 0 {
            self.refund(allocation.owner.device, allocation.len);
        }
        if allocation.kind.uses_device_capacity() || allocation.kind == Kind::Imported {
            self.addresses.give_back(start, allocation.len.next_multiple_of(ALIGNMENT));
        }
    }

    pub fn remove_owned_by(&mut self, context: Handle) {
        let owned = self.allocations.values().filter(|allocation| allocation.owner.context == context);
        for start in owned.map(|allocation| allocation.start).collect::<Vec<_>>() {
            self.remove(start);
        }
    }

    pub fn starting_at(&self, start: u64) -> Result<&Allocation> {
        self.allocations.get(&start).ok_or(Error::INVALID_VALUE)
    }

    pub fn starting_at_mut(&mut self, start: u64) -> Result<&mut Allocation> {
        self.allocations.get_mut(&start).ok_or(Error::INVALID_VALUE)
    }

    /// The last allocation that has a byte in `start..end`.
    pub fn overlapping(&self, start: u64, end: u64) -> Option<&Allocation> {
        self.allocations.range(..end).next_back().map(|(_, last)| last).filter(|last| last.end() > start)
    }

    /// The live allocation that holds an address.
    pub fn holding(&self, address: u64) -> Option<&Allocation> {
        self.overlapping(address, address.saturating_add(1)).filter(|allocation| allocation.host != 0)
    }

    /// The live allocation that holds an address, or that ends in its granule. A GPU checks no finer than that.
    pub fn holding_or_padding(&self, address: u64) -> Option<&Allocation> {
        let granule = address - address % ALIGNMENT;
        self.overlapping(granule, address.saturating_add(1)).filter(|allocation| allocation.host != 0)
    }

    pub fn is_device_address(&self, address: u64) -> bool {
        address.wrapping_sub(self.arena.start()) < self.arena.len()
    }

    /// Finds the bytes of a copy or fill. They must lie in one allocation, in adjacent mappings of one reservation,
    /// or in the program's own memory.
    pub fn locate(&self, address: u64, len: u64, place: Place, needed: Access) -> Result<Bytes> {
        let end = address.checked_add(len).ok_or(Error::INVALID_VALUE)?;
        let Some(first) = self.overlapping(address, address.saturating_add(1)) else {
            valid(place != Place::Device && !self.is_device_address(address) && is_mapped(address, len))?;
            return Ok(Bytes { host: address, pageable: true });
        };
        valid((place != Place::Host || first.kind.is_host_visible()) && first.copy_access() >= needed)?;
        let mut last = first;
        while last.end() < end {
            let next = self.starting_at(last.end())?;
            let joined = matches!(
                (last.kind, next.kind),
                (Kind::Mapped { reservation, .. }, Kind::Mapped { reservation: other, .. }) if reservation == other
            );
            valid(joined && next.copy_access() >= needed)?;
            last = next;
        }
        let host = if first.host == 0 { 0 } else { first.host + (address - first.start) };
        Ok(Bytes { host, pageable: false })
    }

    /// Copies bytes into the start of a live allocation.
    pub fn initialize(&mut self, start: u64, bytes: &[u8]) -> Result {
        let target = self.locate(start, bytes.len() as u64, Place::Device, Access::ReadWrite)?.pointer()?;
        // SAFETY: `locate` found room for the bytes, in pages to which no Rust reference points.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
