// What the CUDA C++ programs share.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define OK(call)                                                         \
    do {                                                                 \
        cudaError_t error = (call);                                      \
        if (error != cudaSuccess) {                                      \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(error)); \
            exit(1);                                                     \
        }                                                                \
    } while (0)

struct Scenario {
    const char *name;
    void (*run)();
};

// Runs the scenario that the first argument names.
template <size_t COUNT> int run_scenario(const Scenario (&scenarios)[COUNT], int argc, char **argv) {
    for (const auto &scenario : scenarios) {
        if (argc >= 2 && !strcmp(argv[1], scenario.name)) {
            scenario.run();
            return 0;
        }
    }
    fprintf(stderr, "usage: %s SCENARIO, one of:\n", argv[0]);
    for (const auto &scenario : scenarios) fprintf(stderr, "  %s\n", scenario.name);
    return 2;
}

// A device array whose element `i` is `value(i)`.
template <typename T, typename F> T *filled(size_t count, F value) {
    std::vector<T> host(count);
    for (size_t i = 0; i < count; i++) host[i] = value(i);
    T *device = nullptr;
    OK(cudaMalloc(&device, count * sizeof(T)));
    OK(cudaMemcpy(device, host.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    return device;
}

// A hash of the bits of `count` 4-byte elements.
inline unsigned checksum(const void *device, size_t count) {
    std::vector<unsigned> host(count);
    OK(cudaMemcpy(host.data(), device, count * sizeof(unsigned), cudaMemcpyDeviceToHost));
    unsigned sum = 0;
    for (unsigned word : host) sum = 31 * sum + word;
    return sum;
}
