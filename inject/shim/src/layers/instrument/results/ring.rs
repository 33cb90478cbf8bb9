//! A log that kernels write and the host reads, in host memory that the shim maps itself.

use crate::arch::page_size;
use crate::hooks::driver::{Outcome, output, own};
use crate::host::map_pages;
use cuvet_ptx::rewrite::layout::log;
use cuvet_traces::CudaErrorKind;
use cuvet_traces::interval_map::Interval;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// Its memory is never unmapped, since nothing says when the driver has let go of it.
pub struct Ring {
    words: &'static [AtomicU32],
    /// Follows the records, and tells kernels of [`room`](Self::room).
    told_room: &'static AtomicU64,
    device_address: u64,
    capacity: u64,
    record_words: usize,
    read: u64,
    /// What the device's header says.
    pub limit: u64,
    pub dropped: u64,
}

impl Ring {
    /// Makes one for the current context.
    pub fn new(capacity: u64, record_bytes: usize) -> Outcome<Self> {
        const DEVICE_MAP: u32 = 2;
        let log_bytes = capacity as usize * record_bytes;
        let bytes = (log_bytes + size_of::<u64>()).next_multiple_of(page_size());
        let memory = map_pages(bytes, 0).ok_or(CudaErrorKind::OutOfMemory)?;
        own!(cuMemHostRegister_v2(memory as u64, bytes as u64, DEVICE_MAP))?;
        let device_address = output(|out| own!(cuMemHostGetDevicePointer_v2(out, memory as u64, 0u32)))?;
        // SAFETY: zeroed, aligned and never unmapped.
        let (words, told_room) = unsafe {
            (
                std::slice::from_raw_parts(memory.cast(), log_bytes / 4),
                AtomicU64::from_ptr(memory.byte_add(log_bytes).cast()),
            )
        };
        let record_words = record_bytes / 4;
        Ok(Self { words, told_room, device_address, capacity, record_words, read: 0, limit: capacity, dropped: 0 })
    }

    pub fn header(&self) -> [u64; log::BYTES / 8] {
        let mut header = [0; log::BYTES / 8];
        header[log::LIMIT / 8] = self.limit;
        header[log::BASE / 8] = self.device_address;
        header[log::MASK / 8] = self.capacity - 1;
        header[log::RECORD_BYTES / 8] = 4 * self.record_words as u64;
        header[log::ROOM / 8] = self.device_address + size_of_val(self.words) as u64;
        header
    }

    /// Its addresses, as kernels see them.
    pub fn span(&self) -> Interval {
        (self.device_address, self.device_address + (size_of_val(self.words) + size_of::<u64>()) as u64)
    }

    fn oldest(&self) -> &'static [AtomicU32] {
        &self.words[(self.read % self.capacity) as usize * self.record_words..][..self.record_words]
    }

    pub fn has_next(&self) -> bool {
        self.oldest()[0].load(Ordering::Acquire) != 0
    }

    /// The next whole record, as u32s.
    pub fn next(&mut self) -> Option<Vec<u32>> {
        let record = self.has_next().then(|| self.oldest())?;
        let words = record.iter().map(|word| word.load(Ordering::Relaxed)).collect();
        record[0].store(0, Ordering::SeqCst);
        self.read += 1;
        self.told_room.store(self.room(), Ordering::Release);
        Some(words)
    }

    /// As [`next`](Self::next), until `end` records have been read in all.
    pub fn next_before(&mut self, end: u64) -> Option<Vec<u32>> {
        (self.read < end).then(|| self.next())?
    }

    /// The limit that the records read so far allow.
    pub fn room(&self) -> u64 {
        self.read + self.capacity
    }
}
