// Allocations, copies and memsets. The runtime answers a request for no bytes itself, since the driver may refuse it.
#include "runtime.h"
#include <array>

namespace {

CUdeviceptr address_of(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUdeviceptr *as_output(void **pointer) { return reinterpret_cast<CUdeviceptr *>(pointer); }

// cudaFree(nullptr) is the usual way to get a context.
cudaError_t only_ensure_context() {
    ensure_context();
    return cudaSuccess;
}

} // namespace

extern "C" {

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { return call(DRIVER(cuMemGetInfo), free, total); }

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
    *pointer = nullptr;
    return bytes == 0 ? only_ensure_context() : call(DRIVER(cuMemAlloc), as_output(pointer), bytes);
}

cudaError_t cudaMallocAsync(void **pointer, size_t bytes, cudaStream_t stream) {
    *pointer = nullptr;
    return bytes == 0 ? only_ensure_context() : call(DRIVER(cuMemAllocAsync), as_output(pointer), bytes, stream);
}

cudaError_t cudaMallocManaged(void **pointer, size_t bytes, unsigned flags) {
    return call(DRIVER(cuMemAllocManaged), as_output(pointer), bytes, flags);
}

cudaError_t cudaFree(void *pointer) {
    return pointer == nullptr ? only_ensure_context() : call(DRIVER(cuMemFree), address_of(pointer));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) {
    return pointer == nullptr ? only_ensure_context() : call(DRIVER(cuMemFreeAsync), address_of(pointer), stream);
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    *pointer = nullptr;
    return bytes == 0 ? only_ensure_context() : call(DRIVER(cuMemHostAlloc), pointer, bytes, flags);
}

cudaError_t cudaMallocHost(void **pointer, size_t bytes) { return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault); }

cudaError_t cudaFreeHost(void *pointer) {
    return pointer == nullptr ? only_ensure_context() : call(DRIVER(cuMemFreeHost), pointer);
}

cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags) {
    return call(DRIVER(cuMemHostRegister), pointer, bytes, flags);
}

cudaError_t cudaHostUnregister(void *pointer) { return call(DRIVER(cuMemHostUnregister), pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
    std::array asked = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    std::array<void *, asked.size()> values = {&attributes->type, &attributes->device,
                                               static_cast<void *>(&attributes->devicePointer),
                                               static_cast<void *>(&attributes->hostPointer)};
    return call(DRIVER(cuPointerGetAttributes), asked.size(), asked.data(), values.data(), address_of(pointer));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return call(DRIVER(cuDeviceGetDefaultMemPool), pool, device);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) {
    return call(DRIVER(cuMemPoolGetAttribute), pool, static_cast<CUmemPool_attribute>(attribute), value);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) {
    return call(DRIVER(cuMemPoolSetAttribute), pool, static_cast<CUmemPool_attribute>(attribute), value);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes) { return call(DRIVER(cuMemPoolTrimTo), pool, bytes); }

cudaError_t cudaDeviceGetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute, void *value) {
    return call(DRIVER(cuDeviceGetGraphMemAttribute), device, static_cast<CUgraphMem_attribute>(attribute), value);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    if (bytes == 0) {
        return only_ensure_context();
    }
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return call(DRIVER(cuMemcpyHtoD), address_of(to), from, bytes);
    case cudaMemcpyDeviceToHost:
        return call(DRIVER(cuMemcpyDtoH), to, address_of(from), bytes);
    case cudaMemcpyDeviceToDevice:
        return call(DRIVER(cuMemcpyDtoD), address_of(to), address_of(from), bytes);
    default:
        return call(DRIVER(cuMemcpy), address_of(to), address_of(from), bytes);
    }
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    if (bytes == 0) {
        return only_ensure_context();
    }
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return call(DRIVER(cuMemcpyHtoDAsync), address_of(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
        return call(DRIVER(cuMemcpyDtoHAsync), to, address_of(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
        return call(DRIVER(cuMemcpyDtoDAsync), address_of(to), address_of(from), bytes, stream);
    default:
        return call(DRIVER(cuMemcpyAsync), address_of(to), address_of(from), bytes, stream);
    }
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream) {
    CUcontext to_context = nullptr;
    CUcontext from_context = nullptr;
    if (primary_context(&to_context, to_device) != CUDA_SUCCESS ||
        primary_context(&from_context, from_device) != CUDA_SUCCESS) {
        return report(CUDA_ERROR_INVALID_DEVICE);
    }
    return call(DRIVER(cuMemcpyPeerAsync), address_of(to), to_context, address_of(from), from_context, bytes, stream);
}

cudaError_t cudaMemset(void *start, int value, size_t bytes) {
    return bytes == 0 ? only_ensure_context() : call(DRIVER(cuMemsetD8), address_of(start), value, bytes);
}

cudaError_t cudaMemsetAsync(void *start, int value, size_t bytes, cudaStream_t stream) {
    return bytes == 0 ? only_ensure_context() : call(DRIVER(cuMemsetD8Async), address_of(start), value, bytes, stream);
}
}
