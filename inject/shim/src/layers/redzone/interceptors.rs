//! The driver functions that redzones and guard pages act around, besides launches, copies and memsets.

use super::blocks::Kind;
use super::hide::{RANGE_SIZE, RANGE_START};
use super::{allocate, guard, hide, release};
use crate::layers::shared::{interceptors, stream_of};

interceptors! {
    next, this;

    cuMemAlloc_v2(out, bytes) => allocate::linear(Kind::Device, out, bytes, (0, 0), |bytes| next(out, bytes));
    cuMemAllocPitch_v2(out, pitch, width, height, element)
        => allocate::pitched(out, pitch, [width, height], element, |height| next(out, pitch, width, height, element));
    cuMemAllocManaged(out, bytes, flags)
        => allocate::linear(Kind::Managed, out, bytes, (0, 0), |bytes| next(out, bytes, flags));
    cuMemAllocHost_v2(out, bytes) => allocate::linear(Kind::Pinned, out, bytes, (0, 0), |bytes| next(out, bytes));
    cuMemHostAlloc(out, bytes, flags)
        => allocate::linear(Kind::Pinned, out, bytes, (0, 0), |bytes| next(out, bytes, flags));
    cuMemAllocAsync | cuMemAllocAsync_ptsz(out, bytes, stream) => {
        let make = |bytes| next(out, bytes, stream);
        allocate::linear(Kind::StreamOrdered, out, bytes, (stream_of(this, stream), 0), make)
    };
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz(out, bytes, pool, stream) => {
        let make = |bytes| next(out, bytes, pool, stream);
        allocate::linear(Kind::StreamOrdered, out, bytes, (stream_of(this, stream), pool), make)
    };

    cuMemFree_v2(address) => guard::free(address, None, next);
    cuMemFreeHost(address) => release::free(address, None, || next(address));
    cuMemFreeAsync | cuMemFreeAsync_ptsz(address, stream)
        => guard::free(address, Some(stream_of(this, stream)), |address| next(address, stream));

    cuIpcGetMemHandle(out, address) => guard::export(out, address, || next(out, address));
    cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2(out, handle, flags)
        => guard::open(out, handle, || next(out, handle, flags));
    cuIpcCloseMemHandle(address) => guard::close(address, || next(address));
    cuMemPoolExportPointer(out, address) => release::share(address, || next(out, address));
    cuCtxEnablePeerAccess(context, flags) => guard::set_peer_access(next(context, flags), context, true);
    cuCtxDisablePeerAccess(context) => guard::set_peer_access(next(context), context, false);
    cuMemPoolSetAccess(pool, requests, count)
        => guard::set_pool_access(next(pool, requests, count), pool, requests, count);

    cuStreamEndCapture | cuStreamEndCapture_ptsz | cuGraphCreate | cuGraphClone(a, b)
        => guard::count_graph(next(a, b), 1);
    cuGraphInstantiate | cuGraphInstantiate_v2(out, graph, failed, log, bytes)
        => guard::count_graph(next(out, graph, failed, log, bytes), 1);
    cuGraphInstantiateWithFlags | cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz(out, graph, flags)
        => guard::count_graph(next(out, graph, flags), 1);
    cuGraphDestroy | cuGraphExecDestroy(graph) => guard::count_graph(next(graph), -1);

    cuMemGetAddressRange_v2(start, size, address) => {
        let answers = [(RANGE_START, start), (RANGE_SIZE, size)].into_iter();
        hide::query(address, answers, |address| next(start, size, address))
    };
    cuPointerGetAttribute(value, attribute, address)
        => hide::query(address, [(attribute, value.cast())].into_iter(), |address| next(value, attribute, address));
    cuPointerGetAttributes(count, attributes, values, address) => {
        // SAFETY: this runs only once the driver has read the same.
        let answers = (0..count as usize).filter_map(|at| unsafe { attributes.at(at).read().zip(values.at(at).read()) });
        hide::query(address, answers, |address| next(count, attributes, values, address))
    };
    cuMemRetainAllocationHandle(out, address) => next(out, hide::unless_mapped(address));
    cuMemGetAccess(out, location, address) => next(out, location, hide::unless_mapped(address));
    cuMemGetInfo_v2(free, total) => guard::correct_free_memory(next(free, total), free);
    cuMemPoolGetAttribute(pool, attribute, value)
        => guard::correct_pool_figure(next(pool, attribute, value), pool, attribute, value);
    cuMemPoolSetAttribute(pool, attribute, value)
        => guard::reset_pool_figure(next(pool, attribute, value), pool, attribute);
    cuStreamAttachMemAsync | cuStreamAttachMemAsync_ptsz(stream, address, bytes, flags)
        => next(stream, address, hide::attached_length(address, bytes), flags);
}
