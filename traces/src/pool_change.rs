//! What a program's own allocators tell of themselves: through NVTX's memory API, or as PyTorch's does.
//!
//! The order of variants and fields is the file format: only append variants.

use serde::{Deserialize, Serialize};

/// The memory that a pool hands out. Heaps nest, so it takes both numbers to name one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Heap {
    /// 0 for the heap that stands for the whole process.
    pub address: u64,
    /// 0 where the program named the heap by its address alone.
    pub bytes: u64,
}

/// A region is one allocation from a heap, and is named by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PoolChange<'a> {
    /// With `layout`, the heap is no pool: all of it may be used, and its regions only describe it.
    HeapRegistered {
        heap: Heap,
        layout: bool,
        name: &'a str,
    },
    HeapUnregistered {
        heap: Heap,
    },
    /// All its regions are gone.
    HeapReset {
        heap: Heap,
    },
    RegionRegistered {
        heap: Heap,
        address: u64,
        bytes: u64,
    },
    RegionResized {
        address: u64,
        bytes: u64,
    },
    RegionUnregistered {
        address: u64,
    },
    RegionNamed {
        address: u64,
        name: &'a str,
    },
    /// PyTorch's device allocator has handed out a block, with its size as rounded. It names no heap: that is the
    /// driver's allocation or address reservation around the block.
    TensorAllocated {
        address: u64,
        bytes: u64,
    },
    TensorFreed {
        address: u64,
    },
    /// The allocation or mapping at `address` is a segment of that allocator, though it may never hold a tensor.
    TensorSegment {
        address: u64,
    },
    /// That allocator is about to raise its error for a lack of memory, or of the share that the program may take.
    TensorRefused {
        bytes: u64,
    },
    /// A change of a kind that a later release added.
    #[serde(other)]
    Unknown,
}
