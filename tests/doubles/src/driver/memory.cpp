// Device, pinned and pooled memory, and questions about pointers.
#include "../common/settings.h"
#include "address_space.h"
#include "timeline.h"
#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>

using address_space::Kind;
using address_space::Region;

// A default pool keeps no memory of its own: its allocations are plain ones, which it counts.
struct CUmemPoolHandle_st {
    std::map<CUdeviceptr, size_t> sizes;
    size_t bytes = 0;
    size_t peak_bytes = 0;
};

namespace {

std::array<CUmemPoolHandle_st, settings::MAX_DEVICES> default_pools;
std::mutex pools_mutex;

// An allocation node's addresses are its graph's, freed or not. No other allocation gets them.
std::mutex graph_memory_mutex;
std::set<CUdeviceptr> graph_memory;

CUresult release(CUdeviceptr address) {
    if (const std::scoped_lock lock(graph_memory_mutex); graph_memory.contains(address)) {
        return CUDA_SUCCESS;
    }
    const std::optional<Region> region = address_space::remove(address, Kind::Device);
    if (!region) {
        return address == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    }
    address_space::refund(region->device, region->bytes);
    const std::scoped_lock lock(pools_mutex);
    CUmemPoolHandle_st &pool = default_pools.at(region->device);
    if (const auto entry = pool.sizes.extract(address)) {
        pool.bytes -= entry.mapped();
    }
    return CUDA_SUCCESS;
}

CUresult describe(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    const std::optional<Region> region = address_space::find(address);
    const bool on_device = is_on_device(region);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: {
        const unsigned known_type = on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        *static_cast<unsigned *>(value) = region ? known_type : 0;
        return CUDA_SUCCESS;
    }
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *static_cast<int *>(value) = region ? region->device : CU_DEVICE_INVALID;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *static_cast<CUdeviceptr *>(value) = region ? address : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *static_cast<CUdeviceptr *>(value) = on_device ? 0 : address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *static_cast<unsigned *>(value) = 0;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

} // namespace

extern "C" {

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    if (!has_context()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (bytes == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (!address_space::charge(current_device(), bytes)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *address = address_space::allocate(current_device(), bytes);
    if (*address == 0) {
        address_space::refund(current_device(), bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned) { return cuMemAlloc(address, bytes); }

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    const CUresult result = cuMemAlloc(address, bytes);
    if (result == CUDA_SUCCESS) {
        const std::scoped_lock lock(pools_mutex);
        CUmemPoolHandle_st &pool = default_pools.at(current_device());
        pool.bytes += pool.sizes[*address] = bytes;
        pool.peak_bytes = std::max(pool.peak_bytes, pool.bytes);
    }
    if (result == CUDA_SUCCESS && timeline::capture_of(stream).graph != nullptr) {
        const std::scoped_lock lock(graph_memory_mutex);
        graph_memory.insert(*address);
    }
    return result;
}

CUresult cuMemFree(CUdeviceptr address) {
    if (address == 0) {
        return CUDA_SUCCESS;
    }
    timeline::wait_for_device(current_device());
    return release(address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) { return release(address); }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    *total = settings::device_bytes();
    *free = *total - address_space::used_bytes(current_device());
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
    const CUdeviceptr start = address_space::map_pages(bytes);
    if (start == 0) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    address_space::add({.start = start, .bytes = bytes, .kind = Kind::Pinned, .device = current_device()});
    *pointer = reinterpret_cast<void *>(start);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
    const std::optional<Region> region = address_space::remove(reinterpret_cast<CUdeviceptr>(pointer), Kind::Pinned);
    if (!region) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    address_space::unmap_pages(*region);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *pointer, size_t bytes, unsigned) {
    const auto start = reinterpret_cast<CUdeviceptr>(pointer);
    address_space::add({.start = start, .bytes = bytes, .kind = Kind::Registered, .device = current_device()});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *pointer) {
    const auto start = reinterpret_cast<CUdeviceptr>(pointer);
    return address_space::remove(start, Kind::Registered) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
    const std::optional<Region> region = address_space::find(address);
    if (!region) {
        return CUDA_ERROR_NOT_FOUND;
    }
    set_if_given(start, region->start);
    set_if_given(bytes, region->bytes);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    return address_space::find(address) ? describe(value, attribute, address) : CUDA_ERROR_INVALID_VALUE;
}

// Unlike cuPointerGetAttribute, this one accepts a pointer that the driver does not know.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++) {
        result = describe(values[i], attributes[i], address);
    }
    return result;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *pool = &default_pools[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) { return cuDeviceGetDefaultMemPool(pool, device); }

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    const std::scoped_lock lock(pools_mutex);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        *static_cast<cuuint64_t *>(value) = pool->bytes;
        return CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        *static_cast<cuuint64_t *>(value) = pool->peak_bytes;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) { return CUDA_SUCCESS; }

CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) { return CUDA_SUCCESS; }

CUresult cuDeviceGetGraphMemAttribute(CUdevice, CUgraphMem_attribute, void *value) {
    *static_cast<cuuint64_t *>(value) = 0;
    return CUDA_SUCCESS;
}
}
