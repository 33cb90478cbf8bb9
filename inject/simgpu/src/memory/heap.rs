//! The heap of a kernel's `malloc`. As on a GPU, copies and pointer queries do not know it.

use std::collections::BTreeMap;

use super::addresses::Addresses;
use super::pages::Pages;
use super::space::ALIGNMENT;
use crate::exec::Region;

const BLOCK_ALIGNMENT: u64 = 16;

pub struct Heap {
    start: u64,
    pages: Pages,
    unused: Addresses,
    /// The size of each, by its address.
    blocks: BTreeMap<u64, u64>,
}

impl Heap {
    pub fn new(limit: u64, device_addresses: &mut Addresses) -> Option<Self> {
        let pages = Pages::zeroed(limit.checked_next_multiple_of(ALIGNMENT)?).ok()?;
        let start = device_addresses.take(pages.len(), ALIGNMENT)?;
        Some(Self { start, unused: Addresses::new(start, pages.len()), pages, blocks: BTreeMap::new() })
    }

    pub fn close(self, device_addresses: &mut Addresses) {
        device_addresses.give_back(self.start, self.pages.len());
    }

    pub fn region(&self) -> Region {
        Region { start: self.start, len: self.pages.len(), host: self.pages.start() as *mut u8, writable: true }
    }

    pub fn malloc(&mut self, size: u64) -> Option<u64> {
        let size = size.max(1).checked_next_multiple_of(BLOCK_ALIGNMENT)?;
        self.unused.take(size, BLOCK_ALIGNMENT).inspect(|&address| _ = self.blocks.insert(address, size))
    }

    pub fn free(&mut self, address: u64) -> bool {
        self.blocks.remove(&address).map(|size| self.unused.give_back(address, size)).is_some()
    }
}
