//! Stream-ordered memory and its pools. A pool keeps nothing in reserve: a free goes straight back to the device.

use super::space::{Kind, Owner};
use super::{Access, AccessRequest, Location, PINNED_TYPE};
use crate::device::{DEVICE_COUNT, ordinal};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::{In, Out, OutAny};
use crate::work::Work;

// CUmemPool_attribute
const FIRST_REUSE_POLICY: u32 = 1;
const LAST_REUSE_POLICY: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED_NOW: u32 = 7;
const USED_PEAK: u32 = 8;

pub struct Pool {
    pub access: [Access; DEVICE_COUNT],
    device: usize,
    /// 0 for no limit.
    max_bytes: u64,
    reuse_policies: [i32; 3],
    release_threshold: u64,
    used: u64,
    used_peak: u64,
    reserved_peak: u64,
    /// A destroyed pool stays until its last allocation is freed.
    destroyed: bool,
}

impl Pool {
    pub fn new(device: usize, max_bytes: u64) -> Self {
        Self {
            access: std::array::from_fn(|other| if other == device { Access::ReadWrite } else { Access::None }),
            device,
            max_bytes,
            reuse_policies: [1; 3],
            release_threshold: 0,
            used: 0,
            used_peak: 0,
            reserved_peak: 0,
            destroyed: false,
        }
    }
}

/// The start of `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub security_attributes: usize,
    pub max_bytes: u64,
}

impl Driver {
    fn live_pool(&mut self, handle: Handle) -> Result<&mut Pool> {
        let pool = self.pools.get_mut(handle)?;
        valid(!pool.destroyed)?;
        Ok(pool)
    }

    pub(super) fn return_to_pool(&mut self, handle: Handle, len: u64) {
        if let Ok(pool) = self.pools.get_mut(handle) {
            pool.used -= len;
        }
        self.pools.remove_if(|pool| pool.destroyed && pool.used == 0);
    }
}

fn refuse_sharing() -> Result {
    Err(Error::NOT_SUPPORTED.because("pools that can be exported are not simulated"))
}

exports!(
    #[export(cuMemAllocFromPoolAsync / cuMemAllocFromPoolAsync_ptsz = 11020)]
    fn allocate_from(gpu: &mut Driver, out: Out<u64>, len: u64, handle: Handle, stream: Handle) -> Result {
        out.set_with(|| {
            let stream = gpu.open_stream(stream)?;
            let pool = gpu.live_pool(handle)?;
            let owner = Owner { context: 0, device: pool.device };
            if len == 0 {
                return Ok(0);
            }
            if stream.capture.is_some() {
                let start = gpu.space.reserve(len, Kind::Graph, owner)?;
                gpu.submit(stream, Work::Allocate(start))?;
                return Ok(start);
            }
            ensure(pool.max_bytes == 0 || len <= pool.max_bytes - pool.used, Error::OUT_OF_MEMORY)?;
            let start = gpu.space.allocate(len, Kind::Pool(handle), owner)?;
            let pool = gpu.live_pool(handle)?;
            pool.used += len;
            pool.used_peak = pool.used_peak.max(pool.used);
            pool.reserved_peak = pool.reserved_peak.max(pool.used);
            Ok(start)
        })
    }

    #[export(cuMemAllocAsync / cuMemAllocAsync_ptsz = 11020)]
    fn allocate(gpu: &mut Driver, out: Out<u64>, len: u64, stream: Handle) -> Result {
        let context = gpu.find_stream(stream)?.context;
        let pool = gpu.devices[gpu.contexts.get(context)?.device].current_pool;
        allocate_from(gpu, out, len, pool, stream)
    }

    #[export(cuMemFreeAsync / cuMemFreeAsync_ptsz = 11020)]
    fn free(gpu: &mut Driver, start: u64, stream: Handle) -> Result {
        let stream = gpu.open_stream(stream)?;
        if start == 0 {
            return Ok(());
        }
        match (gpu.space.starting_at(start)?.kind, stream.capture) {
            (Kind::Graph, Some(_)) => gpu.submit(stream, Work::Free(start)),
            (Kind::Plain | Kind::Pool(_) | Kind::Graph, None) => gpu.free_now(start),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    #[export(cuMemPoolCreate = 11020)]
    fn create(gpu: &mut Driver, out: Out<Handle>, properties: In<PoolProperties>) -> Result {
        let properties = properties.get()?;
        valid(properties.kind == PINNED_TYPE)?;
        if properties.handle_types != 0 {
            return refuse_sharing();
        }
        out.set_with(|| Ok(gpu.pools.add(Pool::new(properties.location.device()?, properties.max_bytes))))
    }

    #[export(cuMemPoolDestroy = 11020)]
    fn destroy(gpu: &mut Driver, handle: Handle) -> Result {
        let ordinal = gpu.live_pool(handle)?.device;
        let device = &mut gpu.devices[ordinal];
        valid(device.default_pool != handle)?;
        if device.current_pool == handle {
            device.current_pool = device.default_pool;
        }
        gpu.live_pool(handle)?.destroyed = true;
        gpu.return_to_pool(handle, 0);
        Ok(())
    }

    #[export(cuDeviceGetDefaultMemPool = 11020)]
    fn default_pool(gpu: &mut Driver, out: Out<Handle>, device: i32) -> Result {
        out.set(gpu.devices[ordinal(device)?].default_pool)
    }

    #[export(cuDeviceGetMemPool = 11020)]
    fn current_pool(gpu: &mut Driver, out: Out<Handle>, device: i32) -> Result {
        out.set(gpu.devices[ordinal(device)?].current_pool)
    }

    #[export(cuDeviceSetMemPool = 11020)]
    fn set_current_pool(gpu: &mut Driver, device: i32, handle: Handle) -> Result {
        let ordinal = ordinal(device)?;
        valid(gpu.live_pool(handle)?.device == ordinal)?;
        gpu.devices[ordinal].current_pool = handle;
        Ok(())
    }

    /// UCX's CUDA module loads only on a driver that has these four.
    #[export(cuMemPoolExportToShareableHandle = 11020)]
    fn export(gpu: &mut Driver, _out: OutAny, handle: Handle, _handle_type: u32, _flags: u64) -> Result {
        gpu.live_pool(handle).and_then(|_| refuse_sharing())
    }

    #[export(cuMemPoolImportFromShareableHandle = 11020)]
    fn import(_gpu: &mut Driver, _out: Out<Handle>, _shared: usize, _handle_type: u32, _flags: u64) -> Result {
        refuse_sharing()
    }

    #[export(cuMemPoolExportPointer = 11020)]
    fn export_pointer(_gpu: &mut Driver, _out: OutAny, _address: u64) -> Result {
        refuse_sharing()
    }

    #[export(cuMemPoolImportPointer = 11020)]
    fn import_pointer(gpu: &mut Driver, _out: Out<u64>, handle: Handle, _shared: In<u8>) -> Result {
        gpu.live_pool(handle).and_then(|_| refuse_sharing())
    }

    #[export(cuMemPoolTrimTo = 11020)]
    fn trim(gpu: &mut Driver, handle: Handle, _keep_bytes: u64) -> Result {
        gpu.live_pool(handle).map(drop)
    }

    #[export(cuMemPoolGetAttribute = 11020)]
    fn get_attribute(gpu: &mut Driver, handle: Handle, attribute: u32, out: OutAny) -> Result {
        let pool = gpu.live_pool(handle)?;
        match attribute {
            FIRST_REUSE_POLICY..=LAST_REUSE_POLICY => out.cast().set(pool.reuse_policies[attribute as usize - 1]),
            RELEASE_THRESHOLD => out.cast().set(pool.release_threshold),
            RESERVED_NOW | USED_NOW => out.cast().set(pool.used),
            RESERVED_PEAK => out.cast().set(pool.reserved_peak),
            USED_PEAK => out.cast().set(pool.used_peak),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    #[export(cuMemPoolSetAttribute = 11020)]
    fn set_attribute(gpu: &mut Driver, handle: Handle, attribute: u32, value: In<u64>) -> Result {
        let pool = gpu.live_pool(handle)?;
        match attribute {
            FIRST_REUSE_POLICY..=LAST_REUSE_POLICY => {
                pool.reuse_policies[attribute as usize - 1] = value.cast().get()?
            }
            RELEASE_THRESHOLD => pool.release_threshold = value.get()?,
            RESERVED_PEAK if value.get()? == 0 => pool.reserved_peak = pool.used,
            USED_PEAK if value.get()? == 0 => pool.used_peak = pool.used,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }

    #[export(cuMemPoolSetAccess = 11020)]
    fn set_access(gpu: &mut Driver, handle: Handle, requests: In<AccessRequest>, count: usize) -> Result {
        let pool = gpu.live_pool(handle)?;
        for index in 0..count {
            let (device, access) = requests.at(index)?.parse()?;
            ensure(device != pool.device || access == Access::ReadWrite, Error::INVALID_DEVICE)?;
            pool.access[device] = access;
        }
        Ok(())
    }

    #[export(cuMemPoolGetAccess = 11020)]
    fn get_access(gpu: &mut Driver, out: Out<u32>, handle: Handle, location: In<Location>) -> Result {
        out.set(gpu.live_pool(handle)?.access[location.get()?.device()?] as u32)
    }
);
