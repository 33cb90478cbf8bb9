// Records each thread's accesses of global memory, for a cache simulator such as cache.py.
#include "cuvet.cuh"

extern "C" __device__ void cuvet_at_access(void *context, unsigned site, size_t address, unsigned bytes,
                                           unsigned flags) {
    bool is_global = flags & cuvet_generic ? __isGlobal((void *)address) : !(flags & cuvet_shared);
    if (is_global) cuvet_record(context, site, address, bytes, flags & (cuvet_reads | cuvet_writes));
}
