/* Copies to pinned memory in every step, and polls until it is there, or only looks once and goes on. */
#include "setup.h"

int cuStreamQuery(Handle stream);

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    unsigned *pinned;
    CHECK(cuMemAllocHost_v2((void **)&pinned, BYTES));
    for (int run = 0; run < STEPS; run++) {
        CHECK(step(words));
        CHECK(cuMemcpyDtoHAsync_v2(pinned + run, words, sizeof *pinned, stream));
        while (cuStreamQuery(stream) == 600 && faulty) continue;
    }
    CHECK(cuStreamSynchronize(stream));
}
