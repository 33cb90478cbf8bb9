//! The types of the hook table's arguments, and the values that several layers know.

use super::Pointer;
use std::ffi::{c_char, c_void};

/// Where the driver writes a handle, an address or a size.
pub type Out = Pointer<u64>;
/// An array of handles, addresses or sizes.
pub type List = Pointer<u64>;
/// A pointer or handle that is only passed on.
pub type Any = usize;
pub type SizeOut = Pointer<usize>;
pub type Text = Pointer<u8>;
pub type OffsetAndSize = [u64; 2];
pub type Uuid = [u8; 16];
/// Of a compiler's, a linker's or a library's options. A value is a pointer or a number.
pub type Keys = Pointer<u32>;
pub type Values = Pointer<Text>;
pub type LogCallback = unsafe extern "C-unwind" fn(*mut c_void, u32, *mut c_char, usize);

pub const PER_THREAD_STREAM: u64 = 2;
/// An attribute of a function.
pub const MAX_THREADS_PER_BLOCK: u32 = 0;
/// Attributes of a launch.
pub const COOPERATIVE: u32 = 2;
pub const DEVICE_UPDATABLE: u32 = 13;
/// The keys of a launch's `extra`.
pub const BUFFER_POINTER: u64 = 1;
pub const BUFFER_SIZE: u64 = 2;

/// `void **kernelParams` or `void **extra`.
pub type Arguments = Pointer<Pointer<u8>>;

/// The fields that every launch structure has, in this order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Geometry {
    /// Of a block.
    pub fn threads(&self) -> u64 {
        self.block.into_iter().map(u64::from).fold(1, u64::saturating_mul)
    }

    pub fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).fold(1, u64::saturating_mul)
    }
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct Config {
    pub geometry: Geometry,
    pub stream: u64,
    pub attributes: Pointer<Attribute>,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`. Each value that matters here starts with a handle or an `int`.
#[repr(C)]
pub struct Attribute {
    pub id: u32,
    pub value: [u64; 8],
}

/// `CUDA_LAUNCH_PARAMS`
#[repr(C)]
pub struct DeviceLaunch {
    pub function: u64,
    pub geometry: Geometry,
    pub stream: u64,
    pub arguments: Arguments,
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`. In the later versions a `CUkernel` follows, which counts if `function` is null.
#[repr(C)]
pub struct KernelNode {
    pub function: u64,
    pub geometry: Geometry,
    pub arguments: Arguments,
    pub extra: Arguments,
}

/// `CUDA_MEMSET_NODE_PARAMS`
#[repr(C)]
pub struct MemsetNode {
    pub address: u64,
    pub pitch: u64,
    pub value: u32,
    pub element_bytes: u32,
    pub width: u64,
    pub height: u64,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[repr(C)]
pub struct AllocNode {
    pub pool: Properties,
    pub rest_of_pool: [u64; 9],
    pub access: [u64; 2],
    pub bytes: u64,
    pub address: u64,
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`
#[repr(C)]
pub struct ConditionalNode {
    pub handle: u64,
    pub kind: u32,
    pub body_count: u32,
    pub bodies: Pointer<u64>,
}

/// The start of `CUgraphNodeParams`, which a union of all nodes' structures follows.
#[repr(C)]
pub struct AnyNode {
    pub node_type: u32,
    pub reserved: [u32; 3],
}

/// `CUmemLocation`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Where {
    pub kind: u32,
    pub id: i32,
}

/// `CUmemAccessDesc`
#[repr(C)]
pub struct AccessRequest {
    pub location: Where,
    pub flags: u32,
}

/// The start of both `CUmemPoolProps` and `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Where,
}

/// `CUDA_ARRAY_DESCRIPTOR` with 2 dimensions, and `CUDA_ARRAY3D_DESCRIPTOR`, less its flags, with 3.
#[repr(C)]
pub struct ArrayShape<const DIMENSIONS: usize> {
    pub extent: [u64; DIMENSIONS],
    pub format: u32,
    pub channels: u32,
}

/// `CUipcMemHandle` and `CUipcEventHandle`, which are passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u64; 8]);

/// Where a module or a library is loaded from.
#[derive(Clone, Copy)]
pub enum Source {
    Image(Text),
    File(Text),
}
