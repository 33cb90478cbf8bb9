//! The two simulated devices, and what they say about themselves.

use std::ffi::c_char;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::{In, Out};

pub const DEVICE_COUNT: usize = 2;
pub const MEMORY_BYTES: u64 = 16 << 30;
/// The newest for which tinygrad emits no tensor-core instructions.
pub const COMPUTE_CAPABILITY: (i32, i32) = (7, 0);
pub const MULTIPROCESSORS: u32 = 4;
pub const WARP_SIZE: u32 = 32;
pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const SHARED_BYTES_PER_BLOCK: u32 = 48 << 10;
/// Also the most that a block can opt in to.
pub const SHARED_BYTES_PER_MULTIPROCESSOR: u32 = 96 << 10;

/// One past the last `CUdevice_attribute` of CUDA 13.0.
const ATTRIBUTE_END: u32 = 148;

pub struct Device {
    /// Kept across resets, so that the primary context has one handle for life.
    pub primary_context: Handle,
    pub primary_users: u32,
    pub primary_flags: u32,
    pub default_pool: Handle,
    pub current_pool: Handle,
}

impl Device {
    pub fn new(pool: Handle) -> Self {
        let primary_context = crate::driver::new_handle();
        Self { primary_context, primary_users: 0, primary_flags: 0, default_pool: pool, current_pool: pool }
    }
}

/// Checks a `CUdevice`.
pub fn ordinal(device: i32) -> Result<usize> {
    usize::try_from(device).ok().filter(|&ordinal| ordinal < DEVICE_COUNT).ok_or(Error::INVALID_DEVICE)
}

fn pci_bus(ordinal: usize) -> u32 {
    ordinal as u32 + 1
}

fn pci_address(ordinal: usize) -> String {
    format!("0000:{:02x}:00.0", pci_bus(ordinal))
}

/// Features that are not listed are absent, and their limits zero.
fn attribute_value(ordinal: usize, attribute: u32) -> u32 {
    match attribute {
        1 => MAX_THREADS_PER_BLOCK,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => SHARED_BYTES_PER_BLOCK,
        9 => 64 << 10, // constant memory
        10 => WARP_SIZE,
        11 => i32::MAX as u32, // pitch
        12 | 82 => 64 << 10,   // registers per block and per multiprocessor
        13 | 36 => 1_000_000,  // core and memory clocks, in kHz
        14 => 512,             // texture alignment
        15 => 1,               // copies overlap kernels
        16 => MULTIPROCESSORS,
        19 => 1, // can map host memory
        31 => 1, // concurrent kernels
        33 => pci_bus(ordinal),
        37 => 256,     // memory bus width
        38 => 4 << 20, // L2 cache
        39 => MAX_THREADS_PER_MULTIPROCESSOR,
        40 => 2,  // copy engines
        41 => 1,  // unified addressing
        51 => 32, // texture pitch alignment
        75 => COMPUTE_CAPABILITY.0 as u32,
        76 => COMPUTE_CAPABILITY.1 as u32,
        78 => 1, // stream priorities
        81 | 97 => SHARED_BYTES_PER_MULTIPROCESSOR,
        83 | 89 => 1,       // managed memory, and concurrent access to it
        87 => 2,            // single to double precision speed
        91 | 99 | 113 => 1, // registered memory: by its host pointer, at all, read-only
        95 => 1,            // cooperative launch
        102 | 103 => 1,     // virtual memory, and its export as a file descriptor
        106 => MAX_BLOCKS_PER_MULTIPROCESSOR,
        115 => 1,              // memory pools
        122 | 123 => 1,        // 64-bit and NOR value waits
        125 => 1,              // IPC events
        126 => 1,              // memory synchronization domains
        131 | 134 => u32::MAX, // NUMA ids: -1, none
        _ => 0,
    }
}

exports!(
    #[export(cuDeviceGetCount = 2000)]
    fn count(_gpu: &mut Driver, out: Out<i32>) -> Result {
        out.set(DEVICE_COUNT as i32)
    }

    #[export(cuDeviceGet = 2000)]
    fn get(_gpu: &mut Driver, out: Out<i32>, device: i32) -> Result {
        out.set(ordinal(device)? as i32)
    }

    #[export(cuDeviceGetName = 2000)]
    fn name(_gpu: &mut Driver, out: Out<u8>, capacity: i32, device: i32) -> Result {
        ordinal(device)?;
        out.set_text(capacity.max(0) as usize, "cuvet simulated GPU").map(drop)
    }

    #[export(cuDeviceGetUuid = 9020, cuDeviceGetUuid_v2 = 11040)]
    fn uuid(_gpu: &mut Driver, out: Out<[u8; 16]>, device: i32) -> Result {
        let mut uuid = *b"cuvet-simgpu-000";
        uuid[15] += ordinal(device)? as u8;
        out.set(uuid)
    }

    #[export(cuDeviceTotalMem_v2 = 3020)]
    fn total_memory(_gpu: &mut Driver, out: Out<u64>, device: i32) -> Result {
        ordinal(device)?;
        out.set(MEMORY_BYTES)
    }

    #[export(cuDeviceComputeCapability = 2000)]
    fn compute_capability(_gpu: &mut Driver, major: Out<i32>, minor: Out<i32>, device: i32) -> Result {
        ordinal(device)?;
        major.set(COMPUTE_CAPABILITY.0)?;
        minor.set(COMPUTE_CAPABILITY.1)
    }

    #[export(cuDeviceGetAttribute = 2000)]
    fn attribute(_gpu: &mut Driver, out: Out<u32>, attribute: u32, device: i32) -> Result {
        let ordinal = ordinal(device)?;
        valid((1..ATTRIBUTE_END).contains(&attribute))?;
        out.set(attribute_value(ordinal, attribute))
    }

    #[export(cuDeviceGetPCIBusId = 4010)]
    fn bus_id(_gpu: &mut Driver, out: Out<u8>, capacity: i32, device: i32) -> Result {
        out.set_text(capacity.max(0) as usize, &pci_address(ordinal(device)?)).map(drop)
    }

    #[export(cuDeviceGetByPCIBusId = 4010)]
    fn by_bus_id(_gpu: &mut Driver, out: Out<i32>, id: In<c_char>) -> Result {
        let id = id.text()?;
        // The domain and the function are optional.
        let spellings = [0..12, 0..10, 5..12];
        let matches = |&ordinal: &usize| {
            spellings.iter().any(|part| pci_address(ordinal).as_bytes()[part.clone()].eq_ignore_ascii_case(id))
        };
        out.set((0..DEVICE_COUNT).find(matches).ok_or(Error::INVALID_DEVICE)? as i32)
    }

    #[export(cuDeviceCanAccessPeer = 4000)]
    fn can_access_peer(_gpu: &mut Driver, out: Out<i32>, device: i32, peer: i32) -> Result {
        out.set(i32::from(ordinal(device)? != ordinal(peer)?))
    }

    #[export(cuDeviceGetP2PAttribute = 8000)]
    fn peer_attribute(_gpu: &mut Driver, out: Out<i32>, attribute: u32, device: i32, peer: i32) -> Result {
        const ACCESS_SUPPORTED: u32 = 2;
        const NATIVE_ATOMICS: u32 = 3;
        ensure(ordinal(device)? != ordinal(peer)?, Error::INVALID_DEVICE)?;
        valid((1..=5).contains(&attribute))?;
        out.set(i32::from(matches!(attribute, ACCESS_SUPPORTED | NATIVE_ATOMICS)))
    }
);
