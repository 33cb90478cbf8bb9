/* A preloaded library that records one driver function with LTTng-UST. */
#include "../driver.h"
#include <dlfcn.h>

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tracepoints.h"

int cuMemcpyDtoHAsync_v2(void *dst, Address src, size_t bytes, Handle stream) {
    static typeof(cuMemcpyDtoHAsync_v2) *real;
    if (!real) {
        /* Otherwise this would time tracepoints that do nothing. */
        CHECK(!lttng_ust_tracepoint_enabled(cuvet_benchmark, entry));
        real = dlsym(RTLD_NEXT, "cuMemcpyDtoHAsync_v2");
    }
    lttng_ust_tracepoint(cuvet_benchmark, entry, (uint64_t)dst, src, bytes, (uint64_t)stream);
    int code = real(dst, src, bytes, stream);
    lttng_ust_tracepoint(cuvet_benchmark, exit, code);
    return code;
}
