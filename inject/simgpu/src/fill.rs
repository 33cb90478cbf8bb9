//! Fills of device memory.

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::memory::Access;
use crate::memory::space::{Bytes, Place, Space};
use crate::work::Work;

#[derive(Clone, Copy)]
pub struct Fill {
    pub address: u64,
    pub pitch: u64,
    pub element_size: u64,
    pub value: u64,
    /// In elements.
    pub width: u64,
    pub height: u64,
}

impl Fill {
    pub fn row(address: u64, element_size: u64, value: u64, width: u64) -> Self {
        Self { address, pitch: 0, element_size, value, width, height: 1 }
    }

    /// `None` if there is nothing to fill.
    fn locate(&self, space: &Space) -> Result<Option<Bytes>> {
        if self.width == 0 || self.height == 0 {
            return Ok(None);
        }
        let row_len = self.width.checked_mul(self.element_size).ok_or(Error::INVALID_VALUE)?;
        valid(self.address.is_multiple_of(self.element_size))?;
        valid(self.height == 1 || (self.pitch >= row_len && self.pitch.is_multiple_of(self.element_size)))?;
        let span = (self.height - 1).checked_mul(self.pitch).and_then(|last_row| last_row.checked_add(row_len));
        space.locate(self.address, span.ok_or(Error::INVALID_VALUE)?, Place::Device, Access::ReadWrite).map(Some)
    }

    pub fn check(&self, space: &Space) -> Result {
        self.locate(space).map(drop)
    }

    pub fn run(&self, space: &Space) -> Result {
        let Some(bytes) = self.locate(space)? else { return Ok(()) };
        let start = bytes.pointer()?;
        let element = &self.value.to_le_bytes()[..self.element_size as usize];
        let row_len = (self.width * self.element_size) as usize;
        for row in 0..self.height {
            // SAFETY: the row lies in the span that `locate` found, and the driver's lock keeps other work out.
            let row = unsafe { std::slice::from_raw_parts_mut(start.add((row * self.pitch) as usize), row_len) };
            // Doubling what is filled takes few, large copies.
            row[..element.len()].copy_from_slice(element);
            let mut filled = element.len();
            while filled < row_len {
                row.copy_within(..filled.min(row_len - filled), filled);
                filled *= 2;
            }
        }
        Ok(())
    }
}

impl Driver {
    /// No fill waits for earlier work, not even one without `Async` in its name.
    pub fn fill(&mut self, fill: Fill, stream: Handle) -> Result {
        let stream = self.open_stream(stream)?;
        fill.check(&self.space)?;
        self.submit(stream, Work::Fill(fill))
    }
}

exports!(
    #[export(cuMemsetD8Async / cuMemsetD8Async_ptsz = 3020)]
    fn row_8_async(gpu: &mut Driver, address: u64, value: u8, width: u64, stream: Handle) -> Result {
        gpu.fill(Fill::row(address, 1, value.into(), width), stream)
    }

    #[export(cuMemsetD8_v2 / cuMemsetD8_v2_ptds = 3020)]
    fn row_8(gpu: &mut Driver, address: u64, value: u8, width: u64) -> Result {
        row_8_async(gpu, address, value, width, 0)
    }

    #[export(cuMemsetD2D8Async / cuMemsetD2D8Async_ptsz = 3020)]
    fn rows_8_async(
        gpu: &mut Driver,
        address: u64,
        pitch: u64,
        value: u8,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        gpu.fill(Fill { address, pitch, element_size: 1, value: value.into(), width, height }, stream)
    }

    #[export(cuMemsetD2D8_v2 / cuMemsetD2D8_v2_ptds = 3020)]
    fn rows_8(gpu: &mut Driver, address: u64, pitch: u64, value: u8, width: u64, height: u64) -> Result {
        rows_8_async(gpu, address, pitch, value, width, height, 0)
    }

    #[export(cuMemsetD16Async / cuMemsetD16Async_ptsz = 3020)]
    fn row_16_async(gpu: &mut Driver, address: u64, value: u16, width: u64, stream: Handle) -> Result {
        gpu.fill(Fill::row(address, 2, value.into(), width), stream)
    }

    #[export(cuMemsetD16_v2 / cuMemsetD16_v2_ptds = 3020)]
    fn row_16(gpu: &mut Driver, address: u64, value: u16, width: u64) -> Result {
        row_16_async(gpu, address, value, width, 0)
    }

    #[export(cuMemsetD2D16Async / cuMemsetD2D16Async_ptsz = 3020)]
    fn rows_16_async(
        gpu: &mut Driver,
        address: u64,
        pitch: u64,
        value: u16,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        gpu.fill(Fill { address, pitch, element_size: 2, value: value.into(), width, height }, stream)
    }

    #[export(cuMemsetD2D16_v2 / cuMemsetD2D16_v2_ptds = 3020)]
    fn rows_16(gpu: &mut Driver, address: u64, pitch: u64, value: u16, width: u64, height: u64) -> Result {
        rows_16_async(gpu, address, pitch, value, width, height, 0)
    }

    #[export(cuMemsetD32Async / cuMemsetD32Async_ptsz = 3020)]
    fn row_32_async(gpu: &mut Driver, address: u64, value: u32, width: u64, stream: Handle) -> Result {
        gpu.fill(Fill::row(address, 4, value.into(), width), stream)
    }

    #[export(cuMemsetD32_v2 / cuMemsetD32_v2_ptds = 3020)]
    fn row_32(gpu: &mut Driver, address: u64, value: u32, width: u64) -> Result {
        row_32_async(gpu, address, value, width, 0)
    }

    #[export(cuMemsetD2D32Async / cuMemsetD2D32Async_ptsz = 3020)]
    fn rows_32_async(
        gpu: &mut Driver,
        address: u64,
        pitch: u64,
        value: u32,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        gpu.fill(Fill { address, pitch, element_size: 4, value: value.into(), width, height }, stream)
    }

    #[export(cuMemsetD2D32_v2 / cuMemsetD2D32_v2_ptds = 3020)]
    fn rows_32(gpu: &mut Driver, address: u64, pitch: u64, value: u32, width: u64, height: u64) -> Result {
        rows_32_async(gpu, address, pitch, value, width, height, 0)
    }
);
