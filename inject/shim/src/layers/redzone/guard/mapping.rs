//! One block in virtual memory: pages that end where the block nearly does, and then reserved addresses with none.

use super::Guard;
use crate::hooks::driver::{Outcome, output, own};
use crate::hooks::{AccessRequest, Where};

/// The least that is left unmapped after a block. A larger block has its own length, up to the most.
const GUARD_BYTES: (u64, u64) = (16 << 20, 1 << 30);
/// How many freed blocks keep their addresses, and how much address space they may take.
const QUARANTINE: (usize, u64) = (8192, 256 << 30);
pub const READ_WRITE: u32 = 3;
pub const ON_DEVICE: u32 = 1;

/// What the driver would have allocated it from, which decides who may use it.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Context(u64),
    Pool(u64),
    OtherProcess,
}

#[derive(Clone)]
pub struct Mapping {
    /// As the program knows it.
    pub start: u64,
    pub bytes: u64,
    pub owner: Owner,
    pub context: u64,
    pub device: i32,
    /// Whether the program has freed it. It can stay mapped a while longer.
    pub is_freed: bool,
    pub(super) base: u64,
    pub(super) mapped: u64,
    /// Of its physical memory, until it is unmapped.
    pub(super) handle: Option<u64>,
    /// The other contexts whose work may use it.
    pub(super) visitors: Vec<u64>,
    /// What it takes beyond what the driver's own allocation would.
    pub(super) extra: u64,
}

impl Mapping {
    /// Takes `handle`, and maps its `mapped` bytes. The block is at `offset` in them.
    pub(super) fn new(
        (handle, mapped): (u64, u64),
        (offset, bytes): (u64, u64),
        (owner, context, device): (Owner, u64, i32),
    ) -> Outcome<Self> {
        let reserved = reserved_for(mapped);
        let map = |base: u64| {
            own!(cuMemMap(base, mapped, 0u64, handle, 0u64))?;
            set_access((base, mapped), device, READ_WRITE).inspect_err(|_| _ = own!(cuMemUnmap(base, mapped)))
        };
        let base = output(|out| own!(cuMemAddressReserve(out, reserved, 0u64, 0u64, 0u64)))
            .and_then(|base| map(base).map(|()| base).inspect_err(|_| _ = own!(cuMemAddressFree(base, reserved))))
            .inspect_err(|_| _ = own!(cuMemRelease(handle)))?;
        let (start, handle, (is_freed, visitors, extra)) = (base + offset, Some(handle), Default::default());
        Ok(Self { start, bytes, owner, context, device, is_freed, base, mapped, handle, visitors, extra })
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.handle.is_some()
    }

    /// Whether the program may use all of these bytes.
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        !self.is_freed && address >= self.start && address.saturating_add(bytes) <= self.start + self.bytes
    }

    /// Lets a device in, or with no `flags` shuts it out. `visitor` is the context that then works on the block.
    pub(super) fn admit(&mut self, device: i32, flags: u32, visitor: Option<u64>) {
        if device != self.device {
            _ = set_access((self.base, self.mapped), device, flags);
        }
        self.visitors.extend(visitor.filter(|it| *it != self.context && !self.visitors.contains(it)));
    }
}

fn reserved_for(mapped: u64) -> u64 {
    mapped + mapped.clamp(GUARD_BYTES.0, GUARD_BYTES.1)
}

fn set_access((base, bytes): (u64, u64), device: i32, flags: u32) -> Outcome {
    let request = AccessRequest { location: Where { kind: ON_DEVICE, id: device }, flags };
    own!(cuMemSetAccess(base, bytes, &raw const request, 1u64))
}

impl Guard {
    pub(super) fn add(&mut self, mapping: Mapping) {
        self.mappings.insert((mapping.base, mapping.base + reserved_for(mapping.mapped)), mapping);
    }

    /// No work may still use the block.
    pub(super) fn unmap(&mut self, start: u64) {
        self.mark_freed(start);
        let Some((_, mapping)) = self.mappings.containing_mut(start) else { return };
        let Some(handle) = mapping.handle.take() else { return };
        _ = own!(cuMemUnmap(mapping.base, mapping.mapped));
        _ = own!(cuMemRelease(handle));
        self.devices.entry(mapping.device).and_modify(|device| device.extra -= mapping.extra);
        self.quarantine.0.push_back(mapping.base);
        self.quarantine.1 += reserved_for(mapping.mapped);
        self.sharing.forget(start);
        self.trim_quarantine(QUARANTINE);
    }

    pub(super) fn mark_freed(&mut self, start: u64) {
        if let Some((_, mapping)) = self.mappings.containing_mut(start)
            && !std::mem::replace(&mut mapping.is_freed, true)
            && let Owner::Pool(pool) = mapping.owner
        {
            self.pools.entry(pool).and_modify(|(used, _)| *used -= mapping.bytes);
        }
    }

    /// Gives the oldest freed addresses back to the driver.
    pub(super) fn trim_quarantine(&mut self, (count, bytes): (usize, u64)) {
        while (self.quarantine.0.len() > count || self.quarantine.1 > bytes)
            && let Some(((base, end), _)) = self.quarantine.0.pop_front().and_then(|base| self.mappings.remove(base))
        {
            _ = own!(cuMemAddressFree(base, end - base));
            self.quarantine.1 -= end - base;
        }
    }
}
