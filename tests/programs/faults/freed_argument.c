/* Passes a freed block to a kernel. The twin passes a reused address, and an end pointer at a freed block. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up(), next = allocate(BYTES), gap = allocate(BYTES), scratch = allocate(BYTES);
    CHECK(next != words + BYTES || !gap);
    CHECK(cuMemFree_v2(scratch));
    if (!faulty) CHECK(allocate(BYTES) != scratch);
    CHECK(cuMemFree_v2(next));
    CHECK(pass_range(words, words + BYTES));
    CHECK(pass_range(scratch, scratch + 4));
    CHECK(cuCtxSynchronize());
}
