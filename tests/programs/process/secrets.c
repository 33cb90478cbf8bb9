/* Moves the text of the variable SECRET through every kind of buffer, and passes its pointers to a kernel. */
#include "../faults/setup.h"

int main(void) {
    Address words = set_up();
    char pageable[BYTES] = {0}, back[BYTES];
    void *pinned;
    strncpy(pageable, getenv("SECRET"), BYTES - 1);
    CHECK(cuMemAllocHost_v2(&pinned, BYTES));
    memcpy(pinned, pageable, BYTES);
    CHECK(cuMemcpyHtoD_v2(words, pageable, BYTES));
    CHECK(cuMemcpyHtoDAsync_v2(words, pinned, BYTES, stream));
    CHECK(pass_range((Address)pinned, words));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpy(words, (Address)pageable, BYTES));
    CHECK(cuMemcpyDtoH_v2(back, words, BYTES));
    CHECK(strcmp(back, pageable));
    CHECK(step(words));
    CHECK(cuCtxSynchronize());
}
