// How the runtime and the libraries reach the driver. As NVIDIA's do, they open it and ask cuGetProcAddress.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <dlfcn.h>

// The driver's function of that name, as in DRIVER(cuMemFree)(address).
#define DRIVER(name)                                                                                                   \
    ([] {                                                                                                              \
        static const auto function = reinterpret_cast<decltype(&(name))>(driver_client::resolve(#name));               \
        return function;                                                                                               \
    }())

namespace driver_client {

// At this version each function that the doubles call has the signature that CUDA 13's cuda.h gives it.
constexpr int API_VERSION = 12080;

using GetProcAddress = decltype(&cuGetProcAddress);

inline GetProcAddress open_and_initialize() {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) {
        std::fprintf(stderr, "doubles: %s\n", dlerror());
        std::abort();
    }
    const auto get = reinterpret_cast<GetProcAddress>(dlsym(driver, "cuGetProcAddress_v2"));
    void *initialize = nullptr;
    get("cuInit", &initialize, API_VERSION, 0, nullptr);
    reinterpret_cast<decltype(&cuInit)>(initialize)(0);
    return get;
}

inline GetProcAddress get_proc_address() {
    static const GetProcAddress get = open_and_initialize();
    return get;
}

inline void *resolve(const char *name) {
    void *function = nullptr;
    get_proc_address()(name, &function, API_VERSION, 0, nullptr);
    return function;
}

} // namespace driver_client
