//! Virtual memory management.
//!
//! Physical memory is a file in memory. Each reservation has a host range of its own size into which those files are
//! mapped, so adjacent mappings are adjacent on the host too, and two mappings of one handle show the same bytes.

use std::fs::File;
use std::os::fd::{BorrowedFd, IntoRawFd};

use super::pages::{Pages, memory_file};
use super::space::{Allocation, Kind, Owner};
use super::{Access, AccessRequest, Location, PINNED_TYPE};
use crate::device::{DEVICE_COUNT, MEMORY_BYTES};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::{In, Out};

pub const GRANULARITY: u64 = 2 << 20;
const FILE_DESCRIPTOR_TYPE: u32 = 1;

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub windows_metadata: usize,
    pub flags: u64,
}

pub struct Physical {
    pub properties: Properties,
    file: File,
    len: u64,
    device: usize,
    imported: bool,
    references: u32,
    mappings: u32,
}

pub struct Reservation {
    host: Pages,
}

impl Reservation {
    pub fn len(&self) -> u64 {
        self.host.len()
    }
}

fn check_granular(len: u64) -> Result {
    valid(len > 0 && len.is_multiple_of(GRANULARITY))
}

impl Driver {
    fn held_physical(&mut self, handle: Handle) -> Result<&mut Physical> {
        let physical = self.physical.get_mut(handle)?;
        valid(physical.references > 0)?;
        Ok(physical)
    }

    fn drop_physical_if_unused(&mut self, handle: Handle) -> Result {
        let &Physical { references, mappings, device, len, imported, .. } = self.physical.get(handle)?;
        if references == 0 && mappings == 0 {
            self.physical.remove(handle)?;
            if !imported {
                self.space.refund(device, len);
            }
        }
        Ok(())
    }

    /// The starts of the whole mappings that exactly cover a range.
    fn mappings_covering(&self, start: u64, len: u64) -> Result<Vec<u64>> {
        check_granular(len)?;
        let mut starts = Vec::new();
        let mut next = start;
        while next - start < len {
            let mapping = self.space.starting_at(next)?;
            valid(matches!(mapping.kind, Kind::Mapped { .. }))?;
            starts.push(next);
            next = mapping.end();
        }
        valid(next - start == len)?;
        Ok(starts)
    }

    fn kind_at(&self, address: u64) -> Option<Kind> {
        self.space.holding(address).map(|allocation| allocation.kind)
    }
}

exports!(
    #[export(cuMemGetAllocationGranularity = 10020)]
    fn granularity(_gpu: &mut Driver, out: Out<u64>, properties: In<Properties>, option: u32) -> Result {
        properties.get()?.location.device()?;
        valid(option <= 1)?;
        out.set(GRANULARITY)
    }

    #[export(cuMemAddressReserve = 10020)]
    fn reserve(gpu: &mut Driver, out: Out<u64>, len: u64, alignment: u64, hint: u64, flags: u64) -> Result {
        check_granular(len)?;
        valid(flags == 0 && (alignment == 0 || alignment.is_power_of_two()))?;
        out.set_with(|| {
            let host = Pages::inaccessible(0, len)?;
            let (addresses, alignment) = (&mut gpu.space.addresses, alignment.max(GRANULARITY));
            let start = addresses.take_from(hint, len, alignment).or_else(|| addresses.take(len, alignment));
            let start = start.ok_or(Error::OUT_OF_MEMORY)?;
            gpu.reservations.insert(start, Reservation { host });
            Ok(start)
        })
    }

    #[export(cuMemAddressFree = 10020)]
    fn free_addresses(gpu: &mut Driver, start: u64, len: u64) -> Result {
        valid(gpu.reservations.get(&start).is_some_and(|reservation| reservation.len() == len))?;
        valid(gpu.space.overlapping(start, start + len).is_none())?;
        gpu.reservations.remove(&start);
        gpu.space.addresses.give_back(start, len);
        Ok(())
    }

    #[export(cuMemCreate = 10020)]
    fn create(gpu: &mut Driver, out: Out<Handle>, len: u64, properties: In<Properties>, flags: u64) -> Result {
        let properties = properties.get()?;
        check_granular(len)?;
        valid(flags == 0 && properties.kind == PINNED_TYPE)?;
        ensure(properties.handle_types <= FILE_DESCRIPTOR_TYPE, Error::NOT_SUPPORTED)?;
        ensure(len <= MEMORY_BYTES, Error::OUT_OF_MEMORY)?;
        let device = properties.location.device()?;
        out.set_with(|| {
            let file = memory_file(len)?;
            gpu.space.charge(device, len)?;
            Ok(gpu.physical.add(Physical {
                properties,
                file,
                len,
                device,
                imported: false,
                references: 1,
                mappings: 0,
            }))
        })
    }

    #[export(cuMemRelease = 10020)]
    fn release(gpu: &mut Driver, handle: Handle) -> Result {
        gpu.held_physical(handle)?.references -= 1;
        gpu.drop_physical_if_unused(handle)
    }

    #[export(cuMemMap = 10020)]
    fn map(gpu: &mut Driver, start: u64, len: u64, offset: u64, handle: Handle, flags: u64) -> Result {
        check_granular(len)?;
        valid(flags == 0 && start.is_multiple_of(GRANULARITY) && len <= gpu.held_physical(handle)?.len)?;
        ensure(offset == 0, Error::NOT_SUPPORTED)?;
        let (&base, reservation) = gpu.reservations.range_mut(..=start).next_back().ok_or(Error::INVALID_VALUE)?;
        valid((start - base).saturating_add(len) <= reservation.len())?;
        valid(gpu.space.overlapping(start, start + len).is_none())?;

        let physical = gpu.physical.get_mut(handle)?;
        reservation.host.replace(start - base, len, Some(&physical.file))?;
        physical.mappings += 1;
        let kind = Kind::Mapped { physical: handle, reservation: base, access: [Access::None; DEVICE_COUNT] };
        let owner = Owner { context: 0, device: physical.device };
        gpu.space.insert(Allocation::new(start, len, kind, owner, reservation.host.start() + (start - base)));
        Ok(())
    }

    #[export(cuMemUnmap = 10020)]
    fn unmap(gpu: &mut Driver, start: u64, len: u64) -> Result {
        for start in gpu.mappings_covering(start, len)? {
            let &Allocation { kind, len, .. } = gpu.space.starting_at(start)?;
            if let Kind::Mapped { physical, reservation: base, .. } = kind {
                gpu.space.remove(start);
                gpu.reservations.get_mut(&base).ok_or(Error::INVALID_VALUE)?.host.replace(start - base, len, None)?;
                gpu.physical.get_mut(physical)?.mappings -= 1;
                gpu.drop_physical_if_unused(physical)?;
            }
        }
        Ok(())
    }

    #[export(cuMemSetAccess = 10020)]
    fn set_access(gpu: &mut Driver, start: u64, len: u64, requests: In<AccessRequest>, count: usize) -> Result {
        valid(count > 0)?;
        let grants = (0..count).map(|index| requests.at(index)?.parse()).collect::<Result<Vec<_>>>()?;
        for start in gpu.mappings_covering(start, len)? {
            if let Kind::Mapped { access, .. } = &mut gpu.space.starting_at_mut(start)?.kind {
                grants.iter().for_each(|&(device, granted)| access[device] = granted);
            }
        }
        Ok(())
    }

    #[export(cuMemGetAccess = 10020)]
    fn get_access(gpu: &mut Driver, out: Out<u64>, location: In<Location>, address: u64) -> Result {
        let Some(Kind::Mapped { access, .. }) = gpu.kind_at(address) else { return Err(Error::INVALID_VALUE) };
        out.set(access[location.get()?.device()?] as u64)
    }

    #[export(cuMemRetainAllocationHandle = 11000)]
    fn retain(gpu: &mut Driver, out: Out<Handle>, address: u64) -> Result {
        let Some(Kind::Mapped { physical, .. }) = gpu.kind_at(address) else { return Err(Error::INVALID_VALUE) };
        out.set(physical)?;
        gpu.physical.get_mut(physical)?.references += 1;
        Ok(())
    }

    #[export(cuMemGetAllocationPropertiesFromHandle = 10020)]
    fn properties_of(gpu: &mut Driver, out: Out<Properties>, handle: Handle) -> Result {
        out.set(gpu.held_physical(handle)?.properties)
    }

    #[export(cuMemExportToShareableHandle = 10020)]
    fn export(gpu: &mut Driver, out: Out<i32>, handle: Handle, handle_type: u32, flags: u64) -> Result {
        let physical = gpu.held_physical(handle)?;
        valid(flags == 0 && handle_type == FILE_DESCRIPTOR_TYPE && physical.properties.handle_types == handle_type)?;
        out.set_with(|| Ok(physical.file.try_clone().or(Err(Error::OPERATING_SYSTEM))?.into_raw_fd()))
    }

    /// A descriptor does not say which device it came from, so imported memory claims to be on the first.
    #[export(cuMemImportFromShareableHandle = 10020)]
    fn import(gpu: &mut Driver, out: Out<Handle>, descriptor: usize, handle_type: u32) -> Result {
        ensure(handle_type == FILE_DESCRIPTOR_TYPE, Error::NOT_SUPPORTED)?;
        let descriptor = i32::try_from(descriptor).or(Err(Error::INVALID_VALUE))?;
        // SAFETY: the descriptor is not -1, and is only duplicated, which fails if it is not open.
        let duplicate = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let file = File::from(duplicate.or(Err(Error::INVALID_VALUE))?);
        let len = file.metadata().or(Err(Error::INVALID_VALUE))?.len();
        check_granular(len)?;
        let location = Location { kind: Location::DEVICE, id: 0 };
        let properties =
            Properties { kind: PINNED_TYPE, handle_types: handle_type, location, windows_metadata: 0, flags: 0 };
        let physical = Physical { properties, file, len, device: 0, imported: true, references: 1, mappings: 0 };
        out.set_with(|| Ok(gpu.physical.add(physical)))
    }
);
