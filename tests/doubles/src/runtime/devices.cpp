// Versions, devices and their contexts.
#include "../common/settings.h"
#include "runtime.h"
#include <array>
#include <mutex>

CUresult primary_context(CUcontext *context, int device) {
    static std::mutex mutex;
    static std::array<CUcontext, settings::MAX_DEVICES> retained;
    if (device < 0 || device >= settings::MAX_DEVICES) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    const std::scoped_lock lock(mutex);
    CUresult result = CUDA_SUCCESS;
    if (retained[device] == nullptr) {
        CUdevice handle = 0;
        result = DRIVER(cuDeviceGet)(&handle, device);
        if (result == CUDA_SUCCESS) {
            result = DRIVER(cuDevicePrimaryCtxRetain)(&retained[device], handle);
        }
    }
    *context = retained[device];
    return result;
}

void ensure_context() {
    CUcontext context = nullptr;
    DRIVER(cuCtxGetCurrent)(&context);
    if (context == nullptr) {
        cudaSetDevice(0);
    }
}

extern "C" {

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) { return report(DRIVER(cuDriverGetVersion)(version)); }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, cudaDriverEntryPointQueryResult *status) {
    auto *driver_status = reinterpret_cast<CUdriverProcAddressQueryResult *>(status);
    return report(driver_client::get_proc_address()(name, function, static_cast<int>(version), flags, driver_status));
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *status) {
    return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}
#endif

cudaError_t cudaGetDeviceCount(int *count) { return report(DRIVER(cuDeviceGetCount)(count)); }

cudaError_t cudaGetDevice(int *device) {
    if (DRIVER(cuCtxGetDevice_v2)(device, nullptr) != CUDA_SUCCESS) {
        *device = 0;
    }
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    CUcontext context = nullptr;
    const CUresult result = primary_context(&context, device);
    return report(result == CUDA_SUCCESS ? DRIVER(cuCtxSetCurrent)(context) : result);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    return report(DRIVER(cuDeviceGetAttribute)(value, static_cast<CUdevice_attribute>(attribute), device));
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int capacity, int device) {
    return report(DRIVER(cuDeviceGetPCIBusId)(id, capacity, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer) {
    return report(DRIVER(cuDeviceCanAccessPeer)(can_access, device, peer));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    *properties = {};
    if (const CUresult result = DRIVER(cuDeviceGetName)(properties->name, sizeof properties->name, device)) {
        return report(result);
    }
    DRIVER(cuDeviceGetUuid)(&properties->uuid, device);
    DRIVER(cuDeviceTotalMem)(&properties->totalGlobalMem, device);
    const auto get = [device](cudaDeviceAttr attribute) {
        int value = 0;
        cudaDeviceGetAttribute(&value, attribute, device);
        return value;
    };
    properties->major = get(cudaDevAttrComputeCapabilityMajor);
    properties->minor = get(cudaDevAttrComputeCapabilityMinor);
    properties->pciBusID = get(cudaDevAttrPciBusId);
    properties->multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
    properties->warpSize = get(cudaDevAttrWarpSize);
    properties->maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
    properties->maxThreadsDim[0] = get(cudaDevAttrMaxBlockDimX);
    properties->maxThreadsDim[1] = get(cudaDevAttrMaxBlockDimY);
    properties->maxThreadsDim[2] = get(cudaDevAttrMaxBlockDimZ);
    properties->maxGridSize[0] = get(cudaDevAttrMaxGridDimX);
    properties->maxGridSize[1] = get(cudaDevAttrMaxGridDimY);
    properties->maxGridSize[2] = get(cudaDevAttrMaxGridDimZ);
    properties->maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
    properties->maxBlocksPerMultiProcessor = get(cudaDevAttrMaxBlocksPerMultiprocessor);
    properties->regsPerBlock = get(cudaDevAttrMaxRegistersPerBlock);
    properties->regsPerMultiprocessor = get(cudaDevAttrMaxRegistersPerMultiprocessor);
    properties->sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
    properties->sharedMemPerBlockOptin = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    properties->sharedMemPerMultiprocessor = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    properties->totalConstMem = get(cudaDevAttrTotalConstantMemory);
    properties->l2CacheSize = get(cudaDevAttrL2CacheSize);
    properties->memoryBusWidth = get(cudaDevAttrGlobalMemoryBusWidth);
    properties->textureAlignment = get(cudaDevAttrTextureAlignment);
    properties->unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
    properties->cooperativeLaunch = get(cudaDevAttrCooperativeLaunch);
    properties->memoryPoolsSupported = get(cudaDevAttrMemoryPoolsSupported);
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return call(DRIVER(cuCtxSynchronize_v2), nullptr); }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return call(DRIVER(cuCtxGetStreamPriorityRange), least, greatest);
}
}
