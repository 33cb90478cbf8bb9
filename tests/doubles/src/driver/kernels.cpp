// Modules, libraries, their kernels, and launches. A launch takes time and computes nothing.
#include "../common/placeholder.h"
#include "images.h"
#include "timeline.h"
#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>

// A launch accepts a CUkernel for a CUfunction, so both point to this.
struct CUfunc_st {
    std::string name;
    images::Parameters parameters;
    // What cuKernelGetFunction gave, which is a handle of its own on each device.
    std::map<CUdevice, std::unique_ptr<CUfunc_st>> functions;
};

// A CUlibrary points to this too.
struct CUmod_st {
    bool is_placeholder = false;
    images::Kernels kernels;
    std::map<std::string, CUfunc_st> handles;
};

namespace {

CUfunction function_of(CUkernel kernel) { return reinterpret_cast<CUfunction>(kernel); }

int attribute_value(CUfunction_attribute attribute) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return MAX_THREADS_PER_BLOCK;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return ARCHITECTURE;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return SHARED_BYTES_PER_BLOCK;
    default:
        return 0;
    }
}

CUresult launch(CUfunction function, CUstream stream) {
    if (!has_context()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (function == nullptr) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    timeline::enqueue(stream);
    return CUDA_SUCCESS;
}

} // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    const auto *bytes = static_cast<const char *>(image);
    auto loaded = std::make_unique<CUmod_st>();
    loaded->is_placeholder = std::strcmp(bytes, placeholder::IMAGE) == 0;
    const CUresult result = loaded->is_placeholder ? CUDA_SUCCESS : images::read(bytes, loaded->kernels);
    if (result == CUDA_SUCCESS) {
        *module = loaded.release();
    }
    return result;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
        return CUDA_ERROR_FILE_NOT_FOUND;
    }
    const std::string image(std::istreambuf_iterator<char>(file), {});
    return cuModuleLoadData(module, image.c_str());
}

CUresult cuModuleUnload(CUmodule module) {
    delete module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    const std::scoped_lock lock(state_mutex);
    if (module->is_placeholder) {
        module->kernels[name] = {{.offset = 0, .bytes = sizeof(placeholder::Parameter)}};
    }
    const auto found = module->kernels.find(name);
    if (found == module->kernels.end()) {
        return CUDA_ERROR_NOT_FOUND;
    }
    *function = &module->handles.try_emplace(name, CUfunc_st{name, found->second, {}}).first->second;
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *, void **, unsigned, CUlibraryOption *,
                           void **, unsigned) {
    return cuModuleLoadData(reinterpret_cast<CUmodule *>(library), image);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    return cuModuleGetFunction(reinterpret_cast<CUfunction *>(kernel), reinterpret_cast<CUmodule>(library), name);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    const std::scoped_lock lock(state_mutex);
    CUfunc_st &original = *function_of(kernel);
    std::unique_ptr<CUfunc_st> &on_device = original.functions[current_device()];
    if (!on_device) {
        on_device = std::make_unique<CUfunc_st>(CUfunc_st{original.name, original.parameters, {}});
    }
    *function = on_device.get();
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
    *name = function->name.c_str();
    return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char **name, CUkernel kernel) { return cuFuncGetName(name, function_of(kernel)); }

CUresult cuFuncGetParamCount(CUfunction function, size_t *count) {
    *count = function->parameters.size();
    return CUDA_SUCCESS;
}

CUresult cuKernelGetParamCount(CUkernel kernel, size_t *count) {
    return cuFuncGetParamCount(function_of(kernel), count);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes) {
    if (index >= function->parameters.size()) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *offset = function->parameters[index].offset;
    set_if_given(bytes, function->parameters[index].bytes);
    return CUDA_SUCCESS;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *bytes) {
    return cuFuncGetParamInfo(function_of(kernel), index, offset, bytes);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction) {
    *value = attribute_value(attribute);
    return CUDA_SUCCESS;
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice) {
    return cuFuncGetAttribute(value, attribute, function_of(kernel));
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) { return CUDA_SUCCESS; }

CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int block_threads, size_t) {
    if (block_threads <= 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *blocks = std::min(MAX_BLOCKS_PER_MULTIPROCESSOR, MAX_THREADS_PER_MULTIPROCESSOR / block_threads);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void **, void **) {
    return launch(function, stream);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, CUstream stream, void **) {
    return launch(function, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *configuration, CUfunction function, void **, void **) {
    return launch(function, configuration->hStream);
}
}
