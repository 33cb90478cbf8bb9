// Virtual memory, for PyTorch's expandable segments. A reservation is usable as it is, so mapping changes nothing.
#include "address_space.h"

using address_space::Kind;
using address_space::Region;

namespace {

struct PhysicalMemory {
    CUdevice device;
    size_t bytes;
};

} // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    *bytes = address_space::PAGE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
    *start = address_space::map_pages(bytes);
    if (*start == 0) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    address_space::add({.start = *start, .bytes = bytes, .kind = Kind::Reserved, .device = current_device()});
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t) {
    const std::optional<Region> region = address_space::remove(start, Kind::Reserved);
    if (!region) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    address_space::unmap_pages(*region);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long) {
    const CUdevice device = properties->location.id;
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    if (!address_space::charge(device, bytes)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new PhysicalMemory{.device = device, .bytes = bytes});
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    const auto *memory = reinterpret_cast<PhysicalMemory *>(handle);
    address_space::refund(memory->device, memory->bytes);
    delete memory;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) {
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr, size_t) { return CUDA_SUCCESS; }

CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t) { return CUDA_SUCCESS; }
}
