// The entry points that nvcc's host code calls, and launches.
#include "runtime.h"
#include <mutex>
#include <unordered_map>
#include <vector>

namespace {

struct Fatbin {
    const void *image;
    CUlibrary library;
};

struct Function {
    Fatbin *fatbin;
    const char *name;
    CUkernel kernel;
};

// What stands between <<< and >>>.
struct Configuration {
    dim3 grid;
    dim3 block;
    size_t shared_bytes;
    cudaStream_t stream;
};

std::mutex functions_mutex;
// By the address of the host stub. Never destroyed, since exit handlers may launch.
auto &functions = *new std::unordered_map<const void *, Function>;
// A stack, since evaluating a launch's arguments may launch.
thread_local std::vector<Configuration> configurations;

// Loads lazily, as CUDA 12 and later do. A kernel that cannot be loaded is null, which the driver refuses to launch.
CUkernel kernel_of(const void *stub_or_kernel) {
    const std::scoped_lock lock(functions_mutex);
    const auto found = functions.find(stub_or_kernel);
    if (found == functions.end()) {
        return static_cast<CUkernel>(const_cast<void *>(stub_or_kernel));
    }
    Function &function = found->second;
    Fatbin &fatbin = *function.fatbin;
    if (fatbin.library == nullptr) {
        DRIVER(cuLibraryLoadData)(&fatbin.library, fatbin.image, nullptr, nullptr, 0, nullptr, nullptr, 0);
    }
    if (fatbin.library != nullptr && function.kernel == nullptr) {
        DRIVER(cuLibraryGetKernel)(&function.kernel, fatbin.library, function.name);
    }
    return function.kernel;
}

CUfunction function_of(const void *stub_or_kernel) { return reinterpret_cast<CUfunction>(kernel_of(stub_or_kernel)); }

} // namespace

extern "C" {

void **__cudaRegisterFatBinary(void *image) {
    return reinterpret_cast<void **>(new Fatbin{.image = image, .library = nullptr});
}

void __cudaRegisterFunction(void **fatbin, const char *stub, char *, const char *name, int, uint3 *, uint3 *, dim3 *,
                            dim3 *, int *) {
    const std::scoped_lock lock(functions_mutex);
    functions[stub] = {.fatbin = reinterpret_cast<Fatbin *>(fatbin), .name = name, .kernel = nullptr};
}

// Only kernels would use a device variable.
void __cudaRegisterVar(void **, char *, char *, const char *, int, size_t, int, int) {}

void __cudaRegisterFatBinaryEnd(void **) {}

// Called at exit, when the libraries can as well stay loaded.
void __cudaUnregisterFatBinary(void **) {}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    configurations.push_back({.grid = grid, .block = block, .shared_bytes = shared_bytes, .stream = stream});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    const Configuration &last = configurations.back();
    *grid = last.grid;
    *block = last.block;
    *shared_bytes = last.shared_bytes;
    *stream = last.stream;
    configurations.pop_back();
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
    *kernel = kernel_of(stub);
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                               cudaStream_t stream) {
    return call(DRIVER(cuLaunchKernel), reinterpret_cast<CUfunction>(kernel), grid.x, grid.y, grid.z, block.x, block.y,
                block.z, shared_bytes, stream, arguments, nullptr);
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t stream) {
    return __cudaLaunchKernel(kernel_of(stub), grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
    return call(DRIVER(cuLaunchCooperativeKernel), function_of(stub), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                shared_bytes, stream, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launch, const void *stub, void **arguments) {
    const CUlaunchConfig configuration = {
        .gridDimX = launch->gridDim.x,
        .gridDimY = launch->gridDim.y,
        .gridDimZ = launch->gridDim.z,
        .blockDimX = launch->blockDim.x,
        .blockDimY = launch->blockDim.y,
        .blockDimZ = launch->blockDim.z,
        .sharedMemBytes = static_cast<unsigned>(launch->dynamicSmemBytes),
        .hStream = launch->stream,
        .attrs = reinterpret_cast<CUlaunchAttribute *>(launch->attrs),
        .numAttrs = launch->numAttrs,
    };
    return call(DRIVER(cuLaunchKernelEx), &configuration, function_of(stub), arguments, nullptr);
}

cudaError_t cudaFuncSetAttribute(const void *stub, cudaFuncAttribute attribute, int value) {
    int device = 0;
    cudaGetDevice(&device);
    const auto driver_attribute = static_cast<CUfunction_attribute>(attribute);
    return call(DRIVER(cuKernelSetAttribute), driver_attribute, value, kernel_of(stub), device);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *stub) {
    int device = 0;
    cudaGetDevice(&device);
    const auto get = [device, kernel = kernel_of(stub)](CUfunction_attribute attribute) {
        int value = 0;
        DRIVER(cuKernelGetAttribute)(&value, attribute, kernel, device);
        return value;
    };
    *attributes = {};
    attributes->maxThreadsPerBlock = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    attributes->numRegs = get(CU_FUNC_ATTRIBUTE_NUM_REGS);
    attributes->ptxVersion = get(CU_FUNC_ATTRIBUTE_PTX_VERSION);
    attributes->binaryVersion = get(CU_FUNC_ATTRIBUTE_BINARY_VERSION);
    attributes->maxDynamicSharedSizeBytes = get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int block_threads,
                                                          size_t shared_bytes) {
    return call(DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor), blocks, function_of(stub), block_threads,
                shared_bytes);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int block_threads,
                                                                   size_t shared_bytes, unsigned) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, block_threads, shared_bytes);
}
}
