//! Pinned and registered host memory. Kernels use it by its host address.

use super::pages::is_mapped;
use super::space::{Allocation, Kind};
use crate::driver::Driver;
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::Out;

const ALL_ALLOCATION_FLAGS: u32 = 0x7;
const ALL_REGISTRATION_FLAGS: u32 = 0xf;
const DEVICE_MAP: u32 = 0x2;
pub const REGISTER_READ_ONLY: u32 = 0x8;

exports!(
    #[export(cuMemHostAlloc = 2020)]
    fn allocate(gpu: &mut Driver, out: Out<u64>, len: u64, flags: u32) -> Result {
        out.set_with(|| {
            let owner = gpu.new_owner()?;
            valid(flags <= ALL_ALLOCATION_FLAGS)?;
            if len == 0 { Ok(0) } else { gpu.space.allocate_host_visible(len, Kind::Pinned { flags }, owner) }
        })
    }

    #[export(cuMemAllocHost_v2 = 3020)]
    fn allocate_without_flags(gpu: &mut Driver, out: Out<u64>, len: u64) -> Result {
        allocate(gpu, out, len, 0)
    }

    #[export(cuMemFreeHost = 2000)]
    fn free(gpu: &mut Driver, start: u64) -> Result {
        if start == 0 { Ok(()) } else { gpu.wait_and_free(start, |kind| matches!(kind, Kind::Pinned { .. })) }
    }

    #[export(cuMemHostRegister = 4000, cuMemHostRegister_v2 = 6050)]
    fn register(gpu: &mut Driver, start: u64, len: u64, flags: u32) -> Result {
        let owner = gpu.new_owner()?;
        valid(len > 0 && flags <= ALL_REGISTRATION_FLAGS)?;
        valid(!gpu.space.is_device_address(start) && is_mapped(start, len))?;
        if let Some(other) = gpu.space.overlapping(start, start + len) {
            valid(matches!(other.kind, Kind::Registered { .. }))?;
            return Err(Error::HOST_MEMORY_ALREADY_REGISTERED);
        }
        gpu.space.insert(Allocation::new(start, len, Kind::Registered { flags }, owner, start));
        Ok(())
    }

    #[export(cuMemHostUnregister = 4000)]
    fn unregister(gpu: &mut Driver, start: u64) -> Result {
        valid(start != 0)?;
        ensure(gpu.space.holding(start).is_some(), Error::HOST_MEMORY_NOT_REGISTERED)?;
        gpu.wait_and_free(start, |kind| matches!(kind, Kind::Registered { .. }))
    }

    #[export(cuMemHostGetDevicePointer_v2 = 3020)]
    fn device_pointer(gpu: &mut Driver, out: Out<u64>, address: u64, flags: u32) -> Result {
        gpu.working_context()?;
        valid(flags == 0 && gpu.space.holding(address).is_some_and(|found| found.kind.is_host_visible()))?;
        out.set(address)
    }

    #[export(cuMemHostGetFlags = 2030)]
    fn get_flags(gpu: &mut Driver, out: Out<u32>, address: u64) -> Result {
        match gpu.space.holding(address).map(|allocation| allocation.kind) {
            Some(Kind::Pinned { flags } | Kind::Registered { flags }) => out.set(flags | DEVICE_MAP),
            _ => Err(Error::INVALID_VALUE),
        }
    }
);
