/* `pooled CASE [faulty]`: a kernel on the regions of a pool that NVTX is told of. */
#include "../nvtx/pool.h"
#include "kit.h"

enum { POOL = 1 << 16, SIZE = 1000 };

int main(int count, char **words) {
    int faulty = count > 2, is_direct = strcmp(words[1], "neighbour") == 0;
    set_up();
    Handle probe = probe_in(
        module_with("", is_direct ? "st.global.u32 [%a], 7;" : "ld.param.u64 %x, [s+8]; add.s64 %x, %x, %n; st.u32 [%x], 7;"));
    Address base = allocate(POOL);
    Heap heap = declare(base, POOL);
    Address first = take(heap, base + 4096, SIZE);
    if (is_direct) take(heap, first + SIZE, SIZE);
    Arguments given = {is_direct ? first : 0, 0, SIZE - 4, {0, first}};
    CHECK(run_on(stream, probe, given));
    if (strcmp(words[1], "freed") == 0) {
        /* A pool may take a region back while its last kernel is still queued. */
        give_back(first);
        CHECK(cuStreamSynchronize(stream));
        if (!faulty) take(heap, first, SIZE);
    } else if (faulty) {
        given.n = SIZE;
    }
    CHECK(run_on(stream, probe, given));
    CHECK(cuCtxSynchronize());
}
