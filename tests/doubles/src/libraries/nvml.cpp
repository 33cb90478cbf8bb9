// NVML, through which PyTorch counts devices without starting CUDA, and words an out-of-memory error.
#include "../common/settings.h"
#include <cuda.h>

namespace {

constexpr int SUCCESS = 0;
constexpr int NOT_SUPPORTED = 3;

// No answer depends on the device, so one handle serves for all.
struct Device {};
Device any_device;

} // namespace

extern "C" {

int nvmlInit() { return SUCCESS; }

int nvmlInit_v2() { return SUCCESS; }

int nvmlInitWithFlags(unsigned) { return SUCCESS; }

int nvmlShutdown() { return SUCCESS; }

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = CUDA_VERSION;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = settings::device_count();
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *, Device **device) {
    *device = &any_device;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(Device *, unsigned *count, void *) {
    *count = 0;
    return SUCCESS;
}

// The devices have no NVLink.
int nvmlDeviceGetNvLinkRemoteDeviceType(Device *, unsigned, int *) { return NOT_SUPPORTED; }

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device *, unsigned, void *) { return NOT_SUPPORTED; }

int nvmlDeviceGetGpuFabricInfoV(Device *, void *) { return NOT_SUPPORTED; }
}
