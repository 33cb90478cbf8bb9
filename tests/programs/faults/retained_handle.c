/* Maps and unmaps physical memory in a loop with no kernel, and releases one of its two references, or both. */
#include "setup.h"

enum { PAGE = 2 << 20, PINNED = 1, DEVICE = 1 };

int main(int argc, char **) {
    const int properties[8] = {PINNED, 0, DEVICE, 0};
    set_up();
    Address base;
    CHECK(cuMemAddressReserve(&base, PAGE, 0, 0, 0));
    for (int run = 0; run < 50; run++) {
        uint64_t created, retained;
        CHECK(cuMemCreate(&created, PAGE, properties, 0));
        CHECK(cuMemMap(base, PAGE, 0, created, 0));
        CHECK(cuMemRetainAllocationHandle(&retained, (void *)base));
        CHECK(cuMemUnmap(base, PAGE));
        CHECK(cuMemRelease(retained));
        if (argc == 1) CHECK(cuMemRelease(created));
    }
}
