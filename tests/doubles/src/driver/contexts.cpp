// Primary contexts, and each thread's stack of them.
#include "../common/settings.h"
#include "driver.h"
#include "timeline.h"
#include <array>
#include <atomic>
#include <vector>

struct CUctx_st {
    std::atomic<int> references;
};

namespace {

std::array<CUctx_st, settings::MAX_DEVICES> primary_contexts;
// The top of the stack stands apart, since exit handlers still call the driver after the vector is destroyed.
thread_local CUcontext current;
thread_local std::vector<CUcontext> below_current;

} // namespace

bool has_context() { return current != nullptr; }

CUdevice current_device() { return has_context() ? static_cast<CUdevice>(current - primary_contexts.data()) : 0; }

extern "C" {

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *context = &primary_contexts[device];
    (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    primary_contexts[device].references--;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *flags = 0;
    *active = primary_contexts[device].references > 0 ? 1 : 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    const std::scoped_lock lock(state_mutex);
    *context = &primary_contexts[timeline::stream_of(stream).device];
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream, CUgreenCtx *context) {
    *context = nullptr;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    below_current.push_back(current);
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    if (!has_context()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    set_if_given(context, current);
    current = nullptr;
    if (!below_current.empty()) {
        current = below_current.back();
        below_current.pop_back();
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    if (!has_context()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *device = current_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    if (!has_context()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    timeline::wait_for_device(current_device());
    return CUDA_SUCCESS;
}

// The runtime of CUDA 13 calls these two, for the current context.
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext) { return cuCtxGetDevice(device); }

CUresult cuCtxSynchronize_v2(CUcontext) { return cuCtxSynchronize(); }

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    set_if_given(least, 0);
    set_if_given(greatest, -5);
    return CUDA_SUCCESS;
}
}
