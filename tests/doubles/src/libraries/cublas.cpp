// cuBLAS. Its header comes only in a wheel of 400 MB, so enumerations and statuses are plain integers here.
#include "aliases.h"
#include "placeholder_kernel.h"
#include <array>

namespace {

constexpr int SUCCESS = 0;
constexpr int ALLOC_FAILED = 3;
constexpr int EXECUTION_FAILED = 13;
constexpr int NOT_SUPPORTED = 15;
constexpr int POINTER_MODE_HOST = 0;

// What cuBLAS 13.1 allocates for each handle on an H100.
constexpr std::array<size_t, 3> OWN_BYTES = {1 << 10, 128 << 10, 64 << 20};

struct Handle {
    std::array<CUdeviceptr, OWN_BYTES.size()> own = {};
    CUstream stream = nullptr;
    int math_mode = 0;
    int pointer_mode = POINTER_MODE_HOST;
};

// An operand or a scale, of whatever element type.
using Data = const void *;

int gemm(const Handle *handle, Data a, Data b, Data c) {
    static const PlaceholderKernel kernel("doubles_gemm");
    return kernel.launch(handle->stream, {a, b, c}, EXECUTION_FAILED);
}

int batched_gemm(const Handle *handle, Data a, Data b, Data c) {
    static const PlaceholderKernel kernel("doubles_batched_gemm");
    return kernel.launch(handle->stream, {a, b, c}, EXECUTION_FAILED);
}

int dot(const Handle *handle, Data x, Data y, Data result) {
    // A result on the host would need a readback. PyTorch always keeps it on the device.
    if (handle->pointer_mode == POINTER_MODE_HOST) {
        return NOT_SUPPORTED;
    }
    static const PlaceholderKernel kernel("doubles_dot");
    return kernel.launch(handle->stream, {x, y, result}, EXECUTION_FAILED);
}

} // namespace

extern "C" {

int cublasCreate_v2(Handle **handle) {
    *handle = new Handle;
    DRIVER(cuMemFree)(0);
    for (size_t index = 0; index < OWN_BYTES.size(); index++) {
        if (DRIVER(cuMemAlloc)(&(*handle)->own.at(index), OWN_BYTES.at(index)) != CUDA_SUCCESS) {
            return ALLOC_FAILED;
        }
    }
    return SUCCESS;
}

int cublasDestroy_v2(Handle *handle) {
    for (const CUdeviceptr block : handle->own) {
        DRIVER(cuMemFree)(block);
    }
    delete handle;
    return SUCCESS;
}

int cublasSetStream_v2(Handle *handle, CUstream stream) {
    handle->stream = stream;
    return SUCCESS;
}

int cublasSetWorkspace_v2(Handle *, void *, size_t) { return SUCCESS; }

int cublasSetMathMode(Handle *handle, int mode) {
    handle->math_mode = mode;
    return SUCCESS;
}

int cublasGetMathMode(Handle *handle, int *mode) {
    *mode = handle->math_mode;
    return SUCCESS;
}

int cublasSetPointerMode_v2(Handle *handle, int mode) {
    handle->pointer_mode = mode;
    return SUCCESS;
}

int cublasGetPointerMode_v2(Handle *handle, int *mode) {
    *mode = handle->pointer_mode;
    return SUCCESS;
}

int cublasSgemm_v2(Handle *handle, int, int, int, int, int, Data, Data a, int, Data b, int, Data, Data c, int) {
    return gemm(handle, a, b, c);
}

int cublasSgemmEx(Handle *handle, int, int, int, int, int, Data, Data a, int, int, Data b, int, int, Data, Data c, int,
                  int) {
    return gemm(handle, a, b, c);
}

int cublasGemmEx(Handle *handle, int, int, int, int, int, Data, Data a, int, int, Data b, int, int, Data, Data c, int,
                 int, int, int) {
    return gemm(handle, a, b, c);
}

int cublasSgemmStridedBatched(Handle *handle, int, int, int, int, int, Data, Data a, int, long long, Data b, int,
                              long long, Data, Data c, int, long long, int) {
    return batched_gemm(handle, a, b, c);
}

int cublasGemmStridedBatchedEx(Handle *handle, int, int, int, int, int, Data, Data a, int, int, long long, Data b, int,
                               int, long long, Data, Data c, int, int, long long, int, int, int) {
    return batched_gemm(handle, a, b, c);
}

int cublasSgemv_v2(Handle *handle, int, int, int, Data, Data a, int, Data x, int, Data, Data y, int) {
    static const PlaceholderKernel kernel("doubles_gemv");
    return kernel.launch(handle->stream, {a, x, y}, EXECUTION_FAILED);
}

int cublasSdot_v2(Handle *handle, int, Data x, int, Data y, int, Data result) { return dot(handle, x, y, result); }

int cublasDotEx(Handle *handle, int, Data x, int, int, Data y, int, int, Data result, int, int) {
    return dot(handle, x, y, result);
}

int cublasStrsm_v2(Handle *handle, int, int, int, int, int, int, Data, Data a, int, Data b, int) {
    static const PlaceholderKernel kernel("doubles_trsm");
    return kernel.launch(handle->stream, {a, b}, EXECUTION_FAILED);
}

int cublasStrsmBatched(Handle *handle, int, int, int, int, int, int, Data, Data a, int, Data b, int, int) {
    static const PlaceholderKernel kernel("doubles_batched_trsm");
    return kernel.launch(handle->stream, {a, b}, EXECUTION_FAILED);
}

int cublasSgetrfBatched(Handle *handle, int, Data a, int, Data pivots, Data info, int) {
    static const PlaceholderKernel kernel("doubles_batched_getrf");
    return kernel.launch(handle->stream, {a, pivots, info}, EXECUTION_FAILED);
}

int cublasSgetrsBatched(Handle *handle, int, int, int, Data a, int, Data pivots, Data b, int, int *host_info, int) {
    static const PlaceholderKernel kernel("doubles_batched_getrs");
    *host_info = 0;
    return kernel.launch(handle->stream, {a, pivots, b}, EXECUTION_FAILED);
}

FOR_ALL_ELEMENT_TYPES(cublas, gemm_v2);
FOR_ALL_ELEMENT_TYPES(cublas, gemmStridedBatched);
FOR_ALL_ELEMENT_TYPES(cublas, gemv_v2);
FOR_ALL_ELEMENT_TYPES(cublas, trsm_v2);
FOR_ALL_ELEMENT_TYPES(cublas, trsmBatched);
FOR_ALL_ELEMENT_TYPES(cublas, getrfBatched);
FOR_ALL_ELEMENT_TYPES(cublas, getrsBatched);
ALIAS(cublasDdot_v2, cublasSdot_v2);
}
