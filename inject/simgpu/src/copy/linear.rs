//! Copies of one run of bytes.

use super::Transfer;
use crate::driver::{Driver, Handle};
use crate::error::{Result, valid};
use crate::export::exports;
use crate::ffi::{In, Out};
use crate::memory::space::Place::{Any, Device, Host};

exports!(
    #[export(cuMemcpy / cuMemcpy_ptds = 4000)]
    fn untyped(gpu: &mut Driver, to: u64, from: u64, len: u64) -> Result {
        gpu.copy_blocking(Transfer::linear((Any, to), (Any, from), len))
    }

    #[export(cuMemcpyAsync / cuMemcpyAsync_ptsz = 4000)]
    fn untyped_async(gpu: &mut Driver, to: u64, from: u64, len: u64, stream: Handle) -> Result {
        gpu.copy_on(stream, Transfer::linear((Any, to), (Any, from), len))
    }

    #[export(cuMemcpyHtoD_v2 / cuMemcpyHtoD_v2_ptds = 3020)]
    fn upload(gpu: &mut Driver, to: u64, from: u64, len: u64) -> Result {
        gpu.copy_blocking(Transfer::linear((Device, to), (Host, from), len))
    }

    #[export(cuMemcpyHtoDAsync_v2 / cuMemcpyHtoDAsync_v2_ptsz = 3020)]
    fn upload_async(gpu: &mut Driver, to: u64, from: u64, len: u64, stream: Handle) -> Result {
        gpu.copy_on(stream, Transfer::linear((Device, to), (Host, from), len))
    }

    #[export(cuMemcpyDtoH_v2 / cuMemcpyDtoH_v2_ptds = 3020)]
    fn download(gpu: &mut Driver, to: u64, from: u64, len: u64) -> Result {
        gpu.copy_blocking(Transfer::linear((Host, to), (Device, from), len))
    }

    #[export(cuMemcpyDtoHAsync_v2 / cuMemcpyDtoHAsync_v2_ptsz = 3020)]
    fn download_async(gpu: &mut Driver, to: u64, from: u64, len: u64, stream: Handle) -> Result {
        gpu.copy_on(stream, Transfer::linear((Host, to), (Device, from), len))
    }

    #[export(cuMemcpyDtoD_v2 / cuMemcpyDtoD_v2_ptds = 3020)]
    fn on_device(gpu: &mut Driver, to: u64, from: u64, len: u64) -> Result {
        gpu.copy_blocking(Transfer::linear((Device, to), (Device, from), len))
    }

    #[export(cuMemcpyDtoDAsync_v2 / cuMemcpyDtoDAsync_v2_ptsz = 3020)]
    fn on_device_async(gpu: &mut Driver, to: u64, from: u64, len: u64, stream: Handle) -> Result {
        gpu.copy_on(stream, Transfer::linear((Device, to), (Device, from), len))
    }

    #[export(cuMemcpyPeer / cuMemcpyPeer_ptds = 4000)]
    fn peer(gpu: &mut Driver, to: u64, to_context: Handle, from: u64, from_context: Handle, len: u64) -> Result {
        gpu.contexts.get(to_context).and(gpu.contexts.get(from_context))?;
        on_device(gpu, to, from, len)
    }

    #[export(cuMemcpyPeerAsync / cuMemcpyPeerAsync_ptsz = 4000)]
    fn peer_async(
        gpu: &mut Driver,
        to: u64,
        to_context: Handle,
        from: u64,
        from_context: Handle,
        len: u64,
        stream: Handle,
    ) -> Result {
        gpu.contexts.get(to_context).and(gpu.contexts.get(from_context))?;
        on_device_async(gpu, to, from, len, stream)
    }

    /// The attributes only allow a GPU to read sources late, which never happens here.
    #[export(cuMemcpyBatchAsync_v2 / cuMemcpyBatchAsync_v2_ptsz = 13000)]
    fn batch(
        gpu: &mut Driver,
        to: In<u64>,
        from: In<u64>,
        lens: In<u64>,
        count: usize,
        attributes: In<u8>,
        attribute_starts: In<usize>,
        attribute_count: usize,
        stream: Handle,
    ) -> Result {
        valid(!attributes.is_null() && (1..=count).contains(&attribute_count) && attribute_starts.get()? == 0)?;
        let transfer = |index| Ok(Transfer::linear((Any, to.at(index)?), (Any, from.at(index)?), lens.at(index)?));
        gpu.copy_batch(stream, (0..count).map(transfer).collect::<Result<_>>()?)
    }

    #[export(cuMemcpyBatchAsync / cuMemcpyBatchAsync_ptsz = 12080)]
    fn batch_v1(
        gpu: &mut Driver,
        to: In<u64>,
        from: In<u64>,
        lens: In<u64>,
        count: usize,
        attributes: In<u8>,
        attribute_starts: In<usize>,
        attribute_count: usize,
        failed_index: Out<usize>,
        stream: Handle,
    ) -> Result {
        failed_index.set_optional(super::NO_PARTICULAR_COPY);
        batch(gpu, to, from, lens, count, attributes, attribute_starts, attribute_count, stream)
    }
);
