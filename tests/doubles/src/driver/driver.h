// What all parts of the driver share.
#pragma once
#include <cuda.h>
#include <mutex>

// PyTorch's wheel has machine code for this architecture, from which the kernels' parameter tables are read.
constexpr int ARCHITECTURE = 80;
constexpr int MAX_THREADS_PER_BLOCK = 1024;
constexpr int MAX_THREADS_PER_MULTIPROCESSOR = 2048;
constexpr int MAX_BLOCKS_PER_MULTIPROCESSOR = 32;
constexpr int SHARED_BYTES_PER_BLOCK = 48 << 10;

// Guards all of the driver's state. Nothing sleeps while holding it.
inline std::mutex state_mutex;

bool is_device(CUdevice device);
bool has_context();
// The device of the thread's context, or 0 if it has none.
CUdevice current_device();

// Sets an output parameter that the caller may leave out.
template <class Output, class Value> void set_if_given(Output *output, Value value) {
    if (output != nullptr) {
        *output = value;
    }
}
