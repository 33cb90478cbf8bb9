/* Gives up on a refused allocation, or retries with less. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address huge;
    set_up();
    CHECK(cuMemAlloc_v2(&huge, (size_t)1 << 44) != 2);
    if (!faulty) allocate(BYTES);
}
