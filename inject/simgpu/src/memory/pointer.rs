//! Questions about an address.

use super::Access;
use super::host::REGISTER_READ_ONLY;
use super::space::{Allocation, Kind};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::ffi::{In, Out, OutAny};

// CUpointer_attribute
const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_IPC_CAPABLE: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ALLOWED_HANDLE_TYPES: u32 = 14;
const IS_RDMA_CAPABLE: u32 = 15;
const ACCESS_FLAGS: u32 = 16;
const POOL: u32 = 17;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;
const MEMORY_BLOCK_ID: u32 = 20;

pub const HOST_TYPE: u32 = 1;
pub const DEVICE_TYPE: u32 = 2;
const INVALID_ORDINAL: i32 = -2;

impl Driver {
    /// What kernels of a context may do with an allocation.
    pub fn kernel_access(&self, context_handle: Handle, allocation: &Allocation) -> Access {
        let Ok(context) = self.contexts.get(context_handle) else { return Access::None };
        let owner = allocation.owner;
        let all_if = |allowed| if allowed { Access::ReadWrite } else { Access::None };
        match allocation.kind {
            Kind::Registered { flags } if flags & REGISTER_READ_ONLY != 0 => Access::Read,
            Kind::Managed | Kind::Pinned { .. } | Kind::Registered { .. } => Access::ReadWrite,
            Kind::Mapped { access, .. } => access[context.device],
            Kind::Pool(pool) => self.pools.get(pool).map_or(Access::None, |pool| pool.access[context.device]),
            Kind::Graph => all_if(owner.device == context.device),
            Kind::Plain | Kind::Global { .. } | Kind::Imported => {
                all_if(owner.context == context_handle || context.peers.contains(&owner.context))
            }
        }
    }

    /// `None` where the attribute does not apply to the address.
    fn pointer_attribute(&mut self, attribute: u32, address: u64) -> Option<u64> {
        let context = self.current_context().unwrap_or(0);
        let allocation = self.space.holding(address)?;
        let (range_start, range_len) = match allocation.kind {
            Kind::Mapped { reservation, .. } => (reservation, self.reservations.get(&reservation)?.len()),
            _ => (allocation.start, allocation.len),
        };
        Some(match (attribute, allocation.kind) {
            (CONTEXT, _) => allocation.owner.context,
            (MEMORY_TYPE, kind) => u64::from(if kind.is_host() { HOST_TYPE } else { DEVICE_TYPE }),
            (DEVICE_POINTER, _) => address,
            (HOST_POINTER, kind) => kind.is_host_visible().then_some(address)?,
            (SYNC_MEMOPS, kind) => u64::from(allocation.sync_memops || kind == Kind::Managed),
            (BUFFER_ID | MEMORY_BLOCK_ID, _) => allocation.id,
            (IS_MANAGED, kind) => u64::from(kind == Kind::Managed),
            (DEVICE_ORDINAL, _) => allocation.owner.device as u64,
            (IS_LEGACY_IPC_CAPABLE, kind) => u64::from(kind == Kind::Plain),
            (RANGE_START, _) => range_start,
            (RANGE_SIZE, _) => range_len,
            (MAPPED, _) => 1,
            (ALLOWED_HANDLE_TYPES, Kind::Mapped { physical, .. }) => {
                u64::from(self.physical.get(physical).ok()?.properties.handle_types)
            }
            (ACCESS_FLAGS, _) => self.kernel_access(context, allocation) as u64,
            (POOL, Kind::Pool(pool)) => pool,
            (MAPPING_START, _) => allocation.start,
            (MAPPING_SIZE, _) => allocation.len,
            _ => 0,
        })
    }
}

fn write_attribute(attribute: u32, value: u64, out: OutAny) -> Result {
    match attribute {
        MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED | DEVICE_ORDINAL | IS_LEGACY_IPC_CAPABLE | MAPPED => {
            out.cast().set(value as u32)
        }
        ALLOWED_HANDLE_TYPES | IS_RDMA_CAPABLE | ACCESS_FLAGS => out.cast().set(value as u32),
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START | RANGE_SIZE | POOL => out.cast().set(value),
        MAPPING_SIZE | MAPPING_START | MEMORY_BLOCK_ID => out.cast().set(value),
        _ => Err(Error::INVALID_VALUE),
    }
}

exports!(
    #[export(cuPointerGetAttribute = 4000)]
    fn get_one(gpu: &mut Driver, out: OutAny, attribute: u32, address: u64) -> Result {
        write_attribute(attribute, gpu.pointer_attribute(attribute, address).ok_or(Error::INVALID_VALUE)?, out)
    }

    /// Unlike the singular call, this one succeeds for an unknown address, with null values.
    #[export(cuPointerGetAttributes = 7000)]
    fn get_many(gpu: &mut Driver, count: u32, attributes: In<u32>, outs: In<OutAny>, address: u64) -> Result {
        valid(count > 0)?;
        (0..count as usize).try_for_each(|index| {
            let attribute = attributes.at(index)?;
            let null = if attribute == DEVICE_ORDINAL { INVALID_ORDINAL as u64 } else { 0 };
            write_attribute(attribute, gpu.pointer_attribute(attribute, address).unwrap_or(null), outs.at(index)?)
        })
    }

    #[export(cuPointerSetAttribute = 6000)]
    fn set(gpu: &mut Driver, value: In<u32>, attribute: u32, address: u64) -> Result {
        valid(attribute == SYNC_MEMOPS)?;
        let start = gpu.space.holding(address).ok_or(Error::INVALID_VALUE)?.start;
        gpu.space.starting_at_mut(start)?.sync_memops = value.get()? != 0;
        Ok(())
    }

    #[export(cuMemGetAddressRange_v2 = 3020)]
    fn address_range(gpu: &mut Driver, start: Out<u64>, len: Out<u64>, address: u64) -> Result {
        gpu.current_context()?;
        let allocation = gpu.space.holding(address).ok_or(Error::NOT_FOUND)?;
        start.set_optional(allocation.start);
        len.set_optional(allocation.len);
        Ok(())
    }
);
