//! The pools from which running blocks take the shadow of their shared memory, for racecheck and initcheck.

use crate::hooks::Geometry;
use crate::hooks::driver::{Outcome, output, own};
use crate::layers::instrument::device::Device;
use crate::layers::shared::attribute;
use cuvet_ptx::rewrite::layout::region;
use cuvet_ptx::rewrite::{Kernel, Tools};

const MOST_POOL_BYTES: u64 = 256 << 20;
/// So that small launches on several streams fit side by side.
const LEAST_REGIONS: u64 = 16;
/// Shared memory that lies before a kernel's own, or between its variables.
const SLACK_BYTES: u64 = 2048;

/// Upper bounds on what a multiprocessor runs at once.
const RESIDENT_BLOCKS: u64 = 32;
const RESIDENT_THREADS: u64 = 2048;
const RESIDENT_SHARED_BYTES: u64 = 256 << 10;

impl Device {
    /// The words at [`SHADOW`](cuvet_ptx::rewrite::layout::launch::SHADOW) for a launch in the current context.
    pub fn shadow(&mut self, tools: &Tools, kernel: &Kernel, function: u64, geometry: Geometry) -> Outcome<[u64; 3]> {
        const SHARED_SIZE_BYTES: u32 = 1;
        const MULTIPROCESSORS: u32 = 16;
        let fixed: u32 = output(|out| own!(cuFuncGetAttribute(out, SHARED_SIZE_BYTES, function)))?;
        let shared = u64::from(fixed) + u64::from(geometry.shared_bytes);
        let Some(form) = kernel.shadow_form.filter(|_| shared > 0) else { return Ok([0; 3]) };
        let cells = (shared + SLACK_BYTES) >> (form & region::GRANULE_MASK);
        let stride = (region::CELLS as u64 + cells * region::cell_bytes(tools.racecheck) + 16).next_power_of_two();

        let each =
            RESIDENT_BLOCKS.min(RESIDENT_THREADS / geometry.threads().max(1)).min(RESIDENT_SHARED_BYTES / shared);
        let resident = geometry.blocks().min(each * u64::from(attribute(self.ordinal, MULTIPROCESSORS)?));
        let wanted = resident.max(LEAST_REGIONS).next_power_of_two().min(MOST_POOL_BYTES / stride);
        // A smaller pool stays, since graphs and running kernels may have it.
        let (pool, count) = match self.pools.get(&stride).filter(|(_, count)| *count >= wanted) {
            Some(known) => *known,
            None if wanted == 0 => return Ok([0; 3]),
            None => (self.allocate(wanted * stride)?, wanted),
        };
        self.pools.insert(stride, (pool, count));
        Ok([pool, count << 32 | stride, u64::from(form) << 32 | cells])
    }
}
