/* Holds two blocks of 1 MiB at once, or one after the other. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    CHECK(cuMemFree_v2(set_up()));
    Address first = allocate(1 << 20);
    if (!faulty) CHECK(cuMemFree_v2(first));
    allocate(1 << 20);
}
