/* Copies to pinned memory in every step, and waits for it at once, or only at the end. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    unsigned *pinned;
    CHECK(cuMemAllocHost_v2((void **)&pinned, BYTES));
    for (int run = 0; run < STEPS; run++) {
        CHECK(step(words));
        CHECK(cuMemcpyDtoHAsync_v2(pinned + run, words, sizeof *pinned, stream));
        if (faulty) CHECK(cuStreamSynchronize(stream));
    }
    CHECK(cuStreamSynchronize(stream));
}
