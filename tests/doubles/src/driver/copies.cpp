// Copies and memsets. The bytes move during the call, whenever the clock says that the operation runs.
#include "../common/settings.h"
#include "address_space.h"
#include "timeline.h"
#include <algorithm>
#include <cstring>

namespace {

// Larger operations leave memory as it is, so that a program that fills a device does not fill the host.
constexpr size_t MAX_WRITTEN_BYTES = 16 << 20;

enum class Mode : std::uint8_t { Blocking, Asynchronous };

CUdeviceptr address_of(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// The shim reads its canaries back too, and that of `--guard` can be as short as a scalar.
bool is_canary(CUdeviceptr from, size_t bytes) {
    constexpr unsigned char CANARY = 0xa5;
    const auto *start = reinterpret_cast<const unsigned char *>(from);
    return (from + bytes) % address_space::PAGE_BYTES == 0 && std::find(start, start + bytes, CANARY) != start + bytes;
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream, Mode mode) {
    if (address_space::is_out_of_bounds(to, bytes) || address_space::is_out_of_bounds(from, bytes)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (!timeline::enqueue(stream)) {
        return CUDA_SUCCESS;
    }
    const auto destination = address_space::find(to);
    const bool is_readback = is_on_device(address_space::find(from)) && !is_on_device(destination);
    // A readback into pageable memory blocks even if it is asked not to.
    if (mode == Mode::Blocking || (is_readback && !destination)) {
        cuStreamSynchronize(stream);
    }
    // No kernel has computed the scalar, and a stale one would send the program down a different path in each run.
    const long scalar = settings::scalar();
    const bool is_scalar = is_readback && bytes <= sizeof scalar && scalar >= 0 && !is_canary(from, bytes);
    if (bytes <= MAX_WRITTEN_BYTES) {
        std::memmove(reinterpret_cast<void *>(to), is_scalar ? &scalar : reinterpret_cast<const void *>(from), bytes);
    }
    return CUDA_SUCCESS;
}

} // namespace

extern "C" {

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return copy(to, from, bytes, nullptr, Mode::Blocking);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return cuMemcpy(to, address_of(from), bytes); }

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return cuMemcpy(address_of(to), from, bytes); }

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return cuMemcpyAsync(to, from, bytes, nullptr);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy(to, from, bytes, stream, Mode::Asynchronous);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, address_of(from), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(address_of(to), from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t bytes, CUstream stream) {
    if (address_space::is_out_of_bounds(start, bytes)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (timeline::enqueue(stream) && bytes <= MAX_WRITTEN_BYTES) {
        std::memset(reinterpret_cast<void *>(start), value, bytes);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr start, unsigned char value, size_t bytes) {
    return cuMemsetD8Async(start, value, bytes, nullptr);
}
}
