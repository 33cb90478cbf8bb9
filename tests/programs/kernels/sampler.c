/* A little of all that a trace can hold: library calls, ranges, a pool and an instrumented kernel, each with a fault. */
#include "../libraries/api.h"
#include "../nvtx/pool.h"
#include "kit.h"

enum { POOL = 1 << 16, SIZE = 1000 };

int main(void) {
    Address words = set_up();
    Handle blas, probe = probe_in(module_with("", "st.global.u32 [%a], 7;"));
    CHECK(cublasCreate_v2(&blas));
    Address base = allocate(POOL);
    Heap heap = declare(base, POOL);
    Address weights = take(heap, base + 4096, SIZE);
    name_region(weights, "weights");
    for (int round = 0; round < 8; round++) {
        nvtxRangePushA("step");
        CHECK(cublasSscal_v2(blas, WORDS, NULL, words, 1));
        CHECK(run_on(stream, probe, (Arguments){weights, 0, SIZE - 4, {0, 0}}));
        CHECK(word_at(weights + SIZE - 4) != 7);
        nvtxRangePop();
    }
    nvtxMarkA("faults");
    cublasSgemm_v2(blas, 7);
    CHECK(run_on(stream, probe, (Arguments){weights, 0, SIZE, {0, 0}}));
    CHECK(cuCtxSynchronize());
    give_back(weights);
    give_back(weights);
    CHECK(cublasDestroy_v2(blas));
}
