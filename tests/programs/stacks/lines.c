/* A use after free from two places, through an inlined function and a library. Tests find lines by their marks. */
#include "../faults/setup.h"

int release(Address block);

static inline __attribute__((always_inline)) void fetch(Address block) {
    int word;
    cuMemcpyDtoH_v2(&word, block, sizeof word); /* first use */
}

__attribute__((noipa)) static void report(Address block) {
    fetch(block); /* inlined */
    fflush(stdout);
}

int main(void) {
    int word;
    Address block;
    set_up();
    CHECK(cuMemAlloc_v2(&block, BYTES)); /* allocation */
    CHECK(release(block));
    for (int turn = 0; turn < 3; turn++) report(block); /* outer */
    cuMemcpyDtoH_v2(&word, block, sizeof word); /* second use */
}
