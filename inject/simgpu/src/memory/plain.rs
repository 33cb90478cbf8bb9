//! Plain, pitched and managed memory.

use super::Location;
use super::space::{ALIGNMENT, Kind, Owner};
use crate::device::{MEMORY_BYTES, ordinal};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::ffi::{Out, OutAny};
use crate::work::Work;

const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;
const CPU_DEVICE: i32 = -1;
const ADVICE: std::ops::RangeInclusive<u32> = 1..=6;
/// Setting and unsetting "read mostly", and unsetting the preferred location.
const ADVICE_WITHOUT_LOCATION: [u32; 3] = [1, 2, 4];

impl Driver {
    /// The owner of an allocation that is not ordered on a stream, if the caller may make one now.
    pub(super) fn new_owner(&mut self) -> Result<Owner> {
        let context = self.working_context()?;
        self.forbid_unsafe_call()?;
        Ok(Owner { context, device: self.contexts.get(context)?.device })
    }

    /// Frees an allocation of an accepted kind, after the wait that such a call implies.
    pub(super) fn wait_and_free(&mut self, start: u64, accepts: fn(Kind) -> bool) -> Result {
        let allocation = self.space.starting_at(start)?;
        valid(accepts(allocation.kind))?;
        let context = allocation.owner.context;
        self.forbid_unsafe_call()?;
        if let Ok(context) = self.contexts.get_mut(context) {
            context.wait()?;
        }
        self.free_now(start)
    }

    pub fn free_now(&mut self, start: u64) -> Result {
        let allocation = self.space.starting_at(start)?;
        match allocation.kind {
            Kind::Graph => return self.space.decommit(start),
            Kind::Pool(pool) => self.return_to_pool(pool, allocation.len),
            _ => {}
        }
        self.space.remove(start);
        Ok(())
    }

    fn check_managed(&self, address: u64, len: u64) -> Result {
        let allocation = self.space.holding(address).ok_or(Error::INVALID_VALUE)?;
        valid(allocation.kind == Kind::Managed && len <= allocation.end() - address)
    }
}

fn location_of(device: i32) -> Location {
    Location { kind: if device == CPU_DEVICE { *Location::HOST_KINDS.start() } else { Location::DEVICE }, id: device }
}

fn check_location(location: Location) -> Result {
    match location.kind {
        Location::DEVICE => ordinal(location.id).map(drop),
        kind => valid(Location::HOST_KINDS.contains(&kind)),
    }
}

exports!(
    #[export(cuMemAlloc_v2 = 3020)]
    fn allocate(gpu: &mut Driver, out: Out<u64>, len: u64) -> Result {
        out.set_with(|| {
            let owner = gpu.new_owner()?;
            valid(len > 0)?;
            gpu.space.allocate(len, Kind::Plain, owner)
        })
    }

    #[export(cuMemAllocPitch_v2 = 3020)]
    fn allocate_pitched(
        gpu: &mut Driver,
        out: Out<u64>,
        pitch_out: Out<u64>,
        width: u64,
        height: u64,
        element: u32,
    ) -> Result {
        valid(matches!(element, 4 | 8 | 16))?;
        pitch_out.set_with(|| {
            let pitch = width.checked_next_multiple_of(ALIGNMENT).ok_or(Error::OUT_OF_MEMORY)?;
            allocate(gpu, out, pitch.saturating_mul(height))?;
            Ok(pitch)
        })
    }

    #[export(cuMemAllocManaged = 6000)]
    fn allocate_managed(gpu: &mut Driver, out: Out<u64>, len: u64, flags: u32) -> Result {
        out.set_with(|| {
            let owner = gpu.new_owner()?;
            valid(len > 0 && matches!(flags, ATTACH_GLOBAL | ATTACH_HOST))?;
            gpu.space.allocate_host_visible(len, Kind::Managed, owner)
        })
    }

    #[export(cuMemFree_v2 = 3020)]
    fn free(gpu: &mut Driver, start: u64) -> Result {
        if start == 0 {
            return Ok(());
        }
        gpu.wait_and_free(start, |kind| matches!(kind, Kind::Plain | Kind::Managed | Kind::Pool(_) | Kind::Graph))
    }

    #[export(cuMemGetInfo_v2 = 3020)]
    fn info(gpu: &mut Driver, free: Out<u64>, total: Out<u64>) -> Result {
        let context = gpu.working_context()?;
        free.set_optional(gpu.space.free_bytes(gpu.contexts.get(context)?.device));
        total.set_optional(MEMORY_BYTES);
        Ok(())
    }

    /// Managed memory never moves here, so this and the other hints are only checked.
    #[export(cuMemAdvise_v2 = 12020)]
    fn advise(gpu: &mut Driver, address: u64, len: u64, advice: u32, location: Location) -> Result {
        valid(len > 0 && ADVICE.contains(&advice))?;
        gpu.check_managed(address, len)?;
        if ADVICE_WITHOUT_LOCATION.contains(&advice) { Ok(()) } else { check_location(location) }
    }

    #[export(cuMemAdvise = 8000)]
    fn advise_device(gpu: &mut Driver, address: u64, len: u64, advice: u32, device: i32) -> Result {
        advise(gpu, address, len, advice, location_of(device))
    }

    #[export(cuMemRangeGetAttribute = 8000)]
    fn range_attribute(
        gpu: &mut Driver,
        _out: OutAny,
        _size: usize,
        _attribute: u32,
        address: u64,
        len: u64,
    ) -> Result {
        gpu.check_managed(address, len)?;
        Err(Error::NOT_SUPPORTED.because("hints about managed memory are not kept"))
    }

    #[export(cuMemPrefetchAsync_v2 / cuMemPrefetchAsync_v2_ptsz = 12020)]
    fn prefetch(gpu: &mut Driver, address: u64, len: u64, location: Location, flags: u32, stream: Handle) -> Result {
        let stream = gpu.open_stream(stream)?;
        valid(len > 0 && flags == 0)?;
        gpu.check_managed(address, len)?;
        check_location(location)?;
        gpu.submit(stream, Work::Empty)
    }

    #[export(cuMemPrefetchAsync / cuMemPrefetchAsync_ptsz = 8000)]
    fn prefetch_to_device(gpu: &mut Driver, address: u64, len: u64, device: i32, stream: Handle) -> Result {
        prefetch(gpu, address, len, location_of(device), 0, stream)
    }

    #[export(cuStreamAttachMemAsync / cuStreamAttachMemAsync_ptsz = 6000)]
    fn attach(gpu: &mut Driver, stream: Handle, address: u64, len: u64, flags: u32) -> Result {
        gpu.open_uncaptured_stream(stream)?;
        valid(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST | ATTACH_SINGLE))?;
        gpu.check_managed(address, len)
    }
);
