//! Copies of rectangles and boxes.

use super::{NO_PARTICULAR_COPY, Side, Transfer};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::ffi::{In, Out};
use crate::memory::pointer::{DEVICE_TYPE, HOST_TYPE};
use crate::memory::space::Place;

const ARRAY_TYPE: u32 = 3;
const UNIFIED_TYPE: u32 = 4;
const POINTER_OPERAND: u32 = 1;

fn no_arrays() -> Error {
    Error::NOT_SUPPORTED.because("CUDA arrays are not simulated")
}

/// One half of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Side2D {
    pub x: u64,
    pub y: u64,
    pub memory_type: u32,
    pub host: u64,
    pub device: u64,
    pub array: Handle,
    pub pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy2D {
    pub from: Side2D,
    pub to: Side2D,
    pub width: u64,
    pub height: u64,
}

/// One half of `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Side3D {
    pub x: u64,
    pub y: u64,
    pub z: u64,
    pub level_of_detail: u64,
    pub memory_type: u32,
    pub host: u64,
    pub device: u64,
    pub array: Handle,
    /// Only in the peer form.
    pub context: Handle,
    pub pitch: u64,
    pub height: u64,
}

/// `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy3D {
    pub from: Side3D,
    pub to: Side3D,
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// `CUmemcpy3DOperand`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operand {
    kind: u32,
    address: u64,
    /// This and the next are 0 for tight packing.
    row_length: u64,
    layer_height: u64,
    location_hint: u64,
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BatchCopy {
    from: Operand,
    to: Operand,
    width: u64,
    height: u64,
    depth: u64,
    access_order: u32,
    flags: u32,
}

impl Copy3D {
    fn side(&self, side: Side3D) -> Result<Side> {
        let (place, base) = match side.memory_type {
            HOST_TYPE => (Place::Host, side.host),
            DEVICE_TYPE => (Place::Device, side.device),
            UNIFIED_TYPE => (Place::Any, side.device),
            ARRAY_TYPE => return Err(no_arrays()),
            _ => return Err(Error::INVALID_VALUE),
        };
        valid((self.height <= 1 && self.depth <= 1) || side.x.saturating_add(self.width) <= side.pitch)?;
        valid(self.depth <= 1 || side.y.saturating_add(self.height) <= side.height)?;
        // A sum that saturates is refused later, as it lies in no memory.
        let layer_pitch = side.pitch.saturating_mul(side.height);
        let offsets = [side.z.saturating_mul(layer_pitch), side.y.saturating_mul(side.pitch), side.x];
        let address = offsets.into_iter().fold(base, u64::saturating_add);
        Ok(Side { place, address, row_pitch: side.pitch, layer_pitch })
    }

    pub fn transfer(self) -> Result<Transfer> {
        let Self { width, height, depth, .. } = self;
        Ok(Transfer { to: self.side(self.to)?, from: self.side(self.from)?, width, height, depth })
    }

    fn peer_transfer(self, gpu: &Driver) -> Result<Transfer> {
        for side in [self.from, self.to].into_iter().filter(|side| side.memory_type == DEVICE_TYPE) {
            gpu.contexts.get(side.context)?;
        }
        self.transfer()
    }
}

impl Copy2D {
    fn transfer(self) -> Result<Transfer> {
        let side = |Side2D { x, y, memory_type, host, device, pitch, .. }| Side3D {
            x,
            y,
            memory_type,
            host,
            device,
            pitch,
            ..Side3D::default()
        };
        Copy3D { from: side(self.from), to: side(self.to), width: self.width, height: self.height, depth: 1 }.transfer()
    }
}

impl BatchCopy {
    fn transfer(self) -> Result<Transfer> {
        let Self { width, height, depth, .. } = self;
        let side = |operand: Operand| match operand.kind {
            POINTER_OPERAND => Ok(Side3D {
                memory_type: UNIFIED_TYPE,
                device: operand.address,
                pitch: if operand.row_length == 0 { width } else { operand.row_length },
                height: if operand.layer_height == 0 { height } else { operand.layer_height },
                ..Side3D::default()
            }),
            _ => Err(no_arrays()),
        };
        Copy3D { from: side(self.from)?, to: side(self.to)?, width, height, depth }.transfer()
    }
}

exports!(
    #[export(cuMemcpy2D_v2 / cuMemcpy2D_v2_ptds = 3020, cuMemcpy2DUnaligned_v2 / cuMemcpy2DUnaligned_v2_ptds = 3020)]
    fn copy_2d(gpu: &mut Driver, copy: In<Copy2D>) -> Result {
        gpu.copy_blocking(copy.get()?.transfer()?)
    }

    #[export(cuMemcpy2DAsync_v2 / cuMemcpy2DAsync_v2_ptsz = 3020)]
    fn copy_2d_async(gpu: &mut Driver, copy: In<Copy2D>, stream: Handle) -> Result {
        gpu.copy_on(stream, copy.get()?.transfer()?)
    }

    #[export(cuMemcpy3D_v2 / cuMemcpy3D_v2_ptds = 3020)]
    fn copy_3d(gpu: &mut Driver, copy: In<Copy3D>) -> Result {
        gpu.copy_blocking(copy.get()?.transfer()?)
    }

    #[export(cuMemcpy3DAsync_v2 / cuMemcpy3DAsync_v2_ptsz = 3020)]
    fn copy_3d_async(gpu: &mut Driver, copy: In<Copy3D>, stream: Handle) -> Result {
        gpu.copy_on(stream, copy.get()?.transfer()?)
    }

    #[export(cuMemcpy3DPeer / cuMemcpy3DPeer_ptds = 4000)]
    fn peer_3d(gpu: &mut Driver, copy: In<Copy3D>) -> Result {
        gpu.copy_blocking(copy.get()?.peer_transfer(gpu)?)
    }

    #[export(cuMemcpy3DPeerAsync / cuMemcpy3DPeerAsync_ptsz = 4000)]
    fn peer_3d_async(gpu: &mut Driver, copy: In<Copy3D>, stream: Handle) -> Result {
        gpu.copy_on(stream, copy.get()?.peer_transfer(gpu)?)
    }

    #[export(cuMemcpy3DBatchAsync_v2 / cuMemcpy3DBatchAsync_v2_ptsz = 13000)]
    fn batch(gpu: &mut Driver, count: usize, copies: In<BatchCopy>, flags: u64, stream: Handle) -> Result {
        valid(flags == 0)?;
        gpu.copy_batch(stream, (0..count).map(|index| copies.at(index)?.transfer()).collect::<Result<_>>()?)
    }

    #[export(cuMemcpy3DBatchAsync / cuMemcpy3DBatchAsync_ptsz = 12080)]
    fn batch_v1(
        gpu: &mut Driver,
        count: usize,
        copies: In<BatchCopy>,
        failed_index: Out<usize>,
        flags: u64,
        stream: Handle,
    ) -> Result {
        failed_index.set_optional(NO_PARTICULAR_COPY);
        batch(gpu, count, copies, flags, stream)
    }
);
