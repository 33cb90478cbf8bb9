// What all parts of the runtime share. Which driver calls NVIDIA's runtime makes for each function is a guess.
#pragma once
#include "../common/driver_client.h"
#include <cuda_runtime_api.h>

// Gives the result as the runtime's error, and keeps a failure for cudaGetLastError.
cudaError_t report(CUresult result);
// Makes device 0 current if the thread has no context.
void ensure_context();
// Retains the device's primary context at its first use.
CUresult primary_context(CUcontext *context, int device);

// Calls a driver function that needs a context, as in call(DRIVER(cuMemFree), address).
template <class Function, class... Arguments> cudaError_t call(Function function, Arguments... arguments) {
    ensure_context();
    return report(function(arguments...));
}
