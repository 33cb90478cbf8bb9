//! Allocations of all kinds.

use super::Call;
use crate::hooks::driver::{ask, own};
use crate::hooks::{ArrayShape, Pointer, Properties, Where};
use cuvet_traces::{Alloc, Location, Memory, Op, Release};
use std::cell::Cell;

thread_local! {
    /// The size of what the current call has imported, if a layer did that and the driver knows only its mapping.
    pub static IMPORTED_BYTES: Cell<Option<u64>> = const { Cell::new(None) };
}

const ALLOCATION_TYPE_MANAGED: u32 = 2;

impl Where {
    pub fn location(self, allocation_type: u32) -> Location {
        match self.kind {
            _ if allocation_type == ALLOCATION_TYPE_MANAGED => Location::Managed,
            1 => Location::Device(self.id),
            2..=4 => Location::Host,
            // A locality domain, whose first byte is the device.
            6 => Location::Device(self.id & 0xff),
            _ => Location::Unknown,
        }
    }
}

impl Properties {
    pub fn location(self) -> Location {
        self.location.location(self.allocation_type)
    }
}

pub fn free(address: u64, by: Release) -> Op<'static> {
    Op::Free { address, by, stream: None }
}

pub fn register(address: u64, bytes: u64, flags: u32) -> Op<'static> {
    Op::Alloc(Alloc { address, bytes, memory: Memory::Registered, flags })
}

impl<'t> Call<'t> {
    pub fn alloc(&self, out: Pointer<u64>, bytes: u64, memory: Memory, flags: u32) -> Op<'t> {
        Op::Alloc(Alloc { address: self.output(out), bytes, memory, flags })
    }

    pub fn alloc_pitched(&self, out: Pointer<u64>, pitch: Pointer<u64>, [width, height]: [u64; 2]) -> Op<'t> {
        let pitch = self.output(pitch);
        self.alloc(out, pitch.max(width).saturating_mul(height), Memory::Pitched { pitch, width, height }, 0)
    }

    /// An import whose size only the driver knows.
    pub fn import(&self, out: Pointer<u64>, flags: u32) -> Op<'t> {
        let (address, mut base) = (self.output(out), 0u64);
        let size = (address != 0).then(|| ask(|out| own!(cuMemGetAddressRange_v2(&raw mut base, out, address))));
        let bytes = IMPORTED_BYTES.take().or(size.flatten().filter(|_| base == address)).unwrap_or(0);
        Op::Alloc(Alloc { address, bytes, memory: Memory::Imported, flags })
    }

    pub fn array<const DIMENSIONS: usize>(
        &self,
        out: Pointer<u64>,
        shape: Pointer<ArrayShape<DIMENSIONS>>,
    ) -> Option<Op<'t>> {
        const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;
        let ArrayShape { extent, format, channels } = self.input(shape)?;
        let flags = if DIMENSIONS == 3 { self.input(shape.at(1).cast::<u32>())? } else { 0 };
        let channel_bytes: u64 = match format {
            _ if flags & SPARSE_OR_DEFERRED != 0 => 0,
            0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 1,
            0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => 0,
        };
        // A dimension that the array does not have is 0.
        let lengths = extent.into_iter().map(|length| length.max(1));
        let bytes = lengths.fold(channel_bytes * u64::from(channels), u64::saturating_mul);
        Some(Op::ArrayCreate { array: self.output(out), bytes })
    }
}
