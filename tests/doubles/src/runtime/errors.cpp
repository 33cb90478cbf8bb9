// Each thread's last error.
#include "../common/errors.h"
#include "runtime.h"
#include <utility>

namespace {

thread_local cudaError_t last_error = cudaSuccess;

} // namespace

cudaError_t report(CUresult result) {
    const auto error = static_cast<cudaError_t>(result);
    if (error != cudaSuccess && error != cudaErrorNotReady) {
        last_error = error;
    }
    return error;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

const char *cudaGetErrorName(cudaError_t error) { return error_text(error).runtime_name; }

const char *cudaGetErrorString(cudaError_t error) { return error_text(error).description; }
}
