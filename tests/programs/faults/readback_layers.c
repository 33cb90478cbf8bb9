/* Twelve layers and a head. Reads into registered memory, and waits in every step or in every fifth. */
#include "setup.h"

int main(int argc, char **) {
    int period = argc > 1 ? 1 : 5;
    Address words = set_up();
    Address weights = allocate(12 * BYTES);
    unsigned *losses = aligned_alloc(4096, 4096);
    CHECK(cuMemHostRegister_v2(losses, 4096, 0));
    for (int run = 1; run <= STEPS; run++) {
        for (int layer = 0; layer < 12; layer++) CHECK(pass_range(weights + layer * BYTES, words));
        CHECK(step(words));
        CHECK(cuMemcpyDtoHAsync_v2(losses + run, words, sizeof *losses, stream));
        CHECK(cuMemcpyDtoH_v2(losses, words + BYTES, 0));
        if (run % period == 0) CHECK(cuStreamSynchronize(stream));
    }
    CHECK(cuMemHostUnregister(losses));
}
