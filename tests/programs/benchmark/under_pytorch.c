/* Preloaded into PyTorch on the processor. It launches and times a kernel for each tensor that PyTorch allocates, and
 * so from about the stacks, and with about the caches, of a launch on a GPU. */
#include "../driver.h"
#include <malloc.h>
#include <time.h>

static Handle function;
static __thread int is_launching;
long launches, nanoseconds;

void begin(void) {
    Handle context, module;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleLoadData(&module, "");
    cuModuleGetFunction(&function, module, "kernel_of_4");
    is_launching = 1;
}

static long now(void) {
    struct timespec time;
    return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec * 1000000000 + time.tv_nsec;
}

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    *block = memalign(alignment, bytes);
    if (is_launching) {
        is_launching = 0;
        long start = now();
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){block, block, &bytes, &bytes}, NULL);
        nanoseconds += now() - start, launches++;
        is_launching = 1;
    }
    return 0;
}
