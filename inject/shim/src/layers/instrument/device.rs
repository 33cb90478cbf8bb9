//! The shim's own memory and stream in one context. The program's streams never wait for them, nor they for those.

use super::choices::Choices;
use super::memory::ranges::Ranges;
use super::results::records::Records;
use super::results::ring::Ring;
use crate::hooks::driver::{Outcome, in_context, is_capturing, own};
use crate::layers::shared::{adopt_current, attribute, new_stream};
use cuvet_ptx::rewrite::Kernel;
use cuvet_ptx::rewrite::layout::{context, log, record, slot, state, table};
use cuvet_traces::interval_map::Interval;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

const CHUNK_BYTES: u64 = 4 << 20;
/// Keeps a near miss by the program from reaching what kernels' probes rely on.
const MARGIN: u64 = 64 << 10;
/// Only the first fault of a kind at a site takes a record.
const FAULT_RECORDS: u64 = 4096;

#[derive(Default)]
pub struct Device {
    pub context: u64,
    pub ordinal: i32,
    /// Whether kernels can use the host's pageable memory.
    pub reads_host_memory: bool,
    stream: u64,
    state: u64,
    /// Its logs too.
    chunks: Vec<Interval>,
    free: Interval,
    /// Whether kernels read the table of valid memory.
    has_table: bool,
    version: u32,
    generation: Option<u64>,
    /// The address of the tables of watches, and their version.
    watches: u64,
    watch_version: u32,
    /// By the bytes of a region: the address of the largest pool of shadows, and its number of regions.
    pub pools: FxHashMap<u64, (u64, u64)>,
    pub faults: Option<Ring>,
    pub records: Option<Records>,
    /// A kernel that logged would wait for ever.
    pub lacks_reader: bool,
    /// By the kernel's number.
    pub slots: FxHashMap<u32, Slot>,
    /// The slots whose counters may have changed since they were read.
    pub unread: BTreeSet<u32>,
    pub has_faults: bool,
    /// The modules whose variables in this context are listed.
    pub listed_modules: FxHashSet<u64>,
}

pub struct Slot {
    pub kernel: Arc<Kernel>,
    pub address: u64,
    /// The counters as they were last recorded.
    pub recorded: Vec<u64>,
    /// The counters of the faults that have been recorded.
    pub faults: Vec<(u32, u32)>,
}

impl Device {
    /// Sets up the current context.
    pub fn new(context: u64, choices: &Choices) -> Outcome<Self> {
        const PAGEABLE_MEMORY_ACCESS: u32 = 88;
        let (ordinal, stream) = (adopt_current()?, new_stream()?);
        let reads_host_memory = attribute(ordinal, PAGEABLE_MEMORY_ACCESS).is_ok_and(|it| it != 0);
        let mut device = Self { context, ordinal, reads_host_memory, stream, ..Self::default() };
        device.state = device.allocate(state::BYTES as u64)?;
        if choices.tools.log_faults() {
            device.faults = Some(device.new_log(log::FAULTS, FAULT_RECORDS, record::FAULT_BYTES)?);
        }
        device.has_table = choices.tools.memcheck;
        if choices.tools.initcheck {
            device.watches = device.allocate(2 * table::BYTES as u64)?;
            device.write(device.state + state::WATCHES as u64, &[device.watches])?;
        }
        if choices.tools.log_records() {
            let bytes = if choices.tools.trace { record::WARP_BYTES } else { record::USER_BYTES };
            device.records = Records::start(device.new_log(log::RECORDS, choices.records, bytes)?);
            device.lacks_reader = device.records.is_none();
        }
        Ok(device)
    }

    fn new_log(&mut self, index: usize, capacity: u64, record_bytes: usize) -> Outcome<Ring> {
        let ring = Ring::new(capacity, record_bytes)?;
        self.chunks.push(ring.span());
        self.write(self.log(index), &ring.header()).map(|()| ring)
    }

    pub fn log(&self, index: usize) -> u64 {
        self.state + (state::LOGS + index * log::BYTES) as u64
    }

    pub fn owns(&self, address: u64) -> bool {
        self.chunks.iter().any(|&(start, end)| (start..end).contains(&address))
    }

    /// The address of the kernel's slot, which is made on first use.
    pub fn slot(&mut self, number: u32, kernel: &Arc<Kernel>) -> Outcome<u64> {
        if let Some(slot) = self.slots.get(&number) {
            return Ok(slot.address);
        }
        let address =
            in_context(self.context, || self.allocate(slot::COUNTERS as u64 + 8 * u64::from(kernel.counters)))?;
        self.write(address, &[self.state, number.into()])?;
        let (recorded, faults) = Default::default();
        self.slots.insert(number, Slot { kernel: kernel.clone(), address, recorded, faults });
        self.records.iter().for_each(|records| records.add_kernel(number, kernel));
        Ok(address)
    }

    /// The address of a launch's [`context`], or 0 if no tool needs one. A node has no `stream`.
    pub fn launch_context(&mut self, stream: Option<u64>) -> Outcome<u64> {
        const BATCH_BYTES: u64 = 4096;
        let Some(records) = &self.records else { return Ok(0) };
        if let Some(address) = records.take_context(stream.is_none_or(is_capturing)) {
            return Ok(address);
        }
        let start = in_context(self.context, || self.allocate(BATCH_BYTES))?;
        self.records.iter().for_each(|it| it.add_contexts((start..start + BATCH_BYTES).step_by(context::BYTES)));
        self.launch_context(stream)
    }

    pub fn update_table(&mut self, ranges: &Ranges) -> Outcome {
        if self.has_table && self.generation != Some(ranges.generation()) {
            self.write_table(&ranges.table())?;
            self.generation = Some(ranges.generation());
        }
        Ok(())
    }

    pub fn write_table(&mut self, words: &[u64]) -> Outcome {
        self.version = self.turn_to(self.state + state::TABLES as u64, (state::VERSION, self.version), words)?;
        self.generation = None;
        Ok(())
    }

    pub fn write_watches(&mut self, words: &[u64]) -> Outcome {
        self.watch_version = self.turn_to(self.watches, (state::WATCH_VERSION, self.watch_version), words)?;
        Ok(())
    }

    /// Fills the one of two tables that no kernel should be reading, and then turns them to it. Gives its version.
    fn turn_to(&self, tables: u64, (field, version): (usize, u32), words: &[u64]) -> Outcome<u32> {
        let version = version.wrapping_add(1);
        self.write(tables + u64::from(version & 1) * table::BYTES as u64, words)?;
        self.write(self.state + field as u64, &[version.into()]).map(|()| version)
    }

    pub fn clear(&self, address: u64, bytes: u64) -> Outcome {
        self.finish(|| own!(cuMemsetD8Async(address, 0u8, bytes, self.stream)))
    }

    pub fn write(&self, address: u64, words: &[u64]) -> Outcome {
        self.finish(|| {
            own!(cuMemcpyHtoDAsync_v2(address, words.as_ptr() as u64, size_of_val(words) as u64, self.stream))
        })
    }

    pub fn read(&self, address: u64, count: usize) -> Outcome<Vec<u64>> {
        let mut words = vec![0u64; count];
        let into = words.as_mut_ptr() as u64;
        self.finish(|| own!(cuMemcpyDtoHAsync_v2(into, address, 8 * count as u64, self.stream))).map(|()| words)
    }

    fn finish(&self, submit: impl FnOnce() -> Outcome) -> Outcome {
        in_context(self.context, || submit().and_then(|()| own!(cuStreamSynchronize(self.stream))))
    }

    /// Gives zeroed memory of the current context, which lasts as long as that does.
    pub fn allocate(&mut self, bytes: u64) -> Outcome<u64> {
        let bytes = bytes.next_multiple_of(256);
        if self.free.1 - self.free.0 < bytes {
            let (mut start, size) = (0u64, (bytes + 2 * MARGIN).max(CHUNK_BYTES));
            own!(cuMemAlloc_v2(&raw mut start, size))?;
            self.chunks.push((start, start + size));
            self.clear(start, size)?;
            self.free = (start + MARGIN, start + size - MARGIN);
        }
        self.free.0 += bytes;
        Ok(self.free.0 - bytes)
    }
}
